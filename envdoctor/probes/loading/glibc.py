"""What glibc's loader will do with torch and the packages beside it."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.faults import LoaderFault
from envdoctor.binaries.process import Binder, LoadOutcome, Process
from envdoctor.binaries.search import FoundLibrary
from envdoctor.model.fact import known
from envdoctor.model.loading import LibraryCopy, LoadFault, Loading, Stage, VariableChange
from envdoctor.model.runtime import Torch
from envdoctor.model.versions import release
from envdoctor.probes.examination import Examination
from envdoctor.probes.loading.copies import Copies
from envdoctor.probes.loading.explanation import candidate_changes, explain_faults
from envdoctor.probes.loading.linking import TORCH_CXX_SYMBOL, TORCH_LIBRARY, LinkVerdict, Provider, unlinkable
from envdoctor.probes.loading.torch_import import TorchProcess, is_part_of_torch
from envdoctor.probes.metadata import read_version_file
from envdoctor.probes.packs import probe_torch

_NOTABLE = re.compile(
    r"lib(cu(?!rl|dnn_)|nv|nccl|amd|hip|hsa|roc|rccl|MIOpen|sycl|stdc\+\+|mkl_(core|rt)|openblas|[gi]?omp\d?[.-])"
)
_TORCH_C_SYMBOL = re.compile(r"aoti_torch_|torch_|THP")
_DRIVER = re.compile(r"libcuda\.so|libnvidia-")


class GlibcLoader:
    def __init__(self, examination: Examination, torch: TorchProcess) -> None:
        self._examination, self._torch, self._copies = examination, torch, Copies(examination)
        self.torch_imports, self.torch_fails = torch.imported, bool(torch.faults)

    def loading(self) -> Loading:
        torch = self._torch
        if torch.failure:
            faults = self._explain("import", torch.failure)
        elif torch.imported:
            faults = list(self._mixed_torch()) or list(self._later_faults())
            if not any(fault.stage == "cudnn" for fault in faults):
                faults += self._mixed_cudnn()
        else:
            return Loading()
        later = (library for loads in torch.later.values() for load in loads for library in load.scope)
        libraries = {each.file: each for each in (*torch.libraries, *later)}
        notable = (each for each in libraries.values() if _NOTABLE.match(os.path.basename(each.path)))
        return Loading(tuple(map(self._copies.loaded, notable)), tuple(faults))

    def read(self, path: str) -> ElfFile | None:
        file = self._torch.process.read(path)
        return file if isinstance(file, ElfFile) else None

    def judge(self, path: str, torch: Torch, provider: Provider) -> LinkVerdict:
        outcome = _load_with_provided(path, self._torch.process, provider, set())
        refused = unlinkable(path, outcome.faults, _undefined_in_torch(outcome), torch)
        return replace(self._verdict(path, outcome), unlinkable=refused)

    def judge_standalone(self, path: str, provider: Provider) -> LinkVerdict:
        # Their symbols are many, and come from libraries of their own, to which their RPATH leads.
        return self._verdict(path, self._torch.process.load(path, check_symbols=False))

    def _verdict(self, path: str, outcome: LoadOutcome) -> LinkVerdict:
        def retry(changes: Mapping[str, str | None]) -> tuple[LoaderFault, ...]:
            again = self._torch.emulator.import_torch(changes)
            return again.faults or without_driver(again.process.load(path)).faults

        outcome = without_driver(outcome)
        return LinkVerdict(path, outcome.faults, partial(explain_faults, self._examination, outcome, retry))

    def _later_faults(self) -> Iterator[LoadFault]:
        for stage, loads in self._torch.later.items():
            faults = tuple(fault for load in loads for fault in load.faults)
            scope = tuple(library for load in loads for library in load.scope)
            yield from self._explain(stage, LoadOutcome(loads[-1].process, faults, scope))

    def _explain(self, stage: Stage, outcome: LoadOutcome) -> list[LoadFault]:
        def retry(changes: Mapping[str, str | None]) -> tuple[LoaderFault, ...]:
            again = self._torch.emulator.import_torch(changes)
            later = () if stage == "import" else again.later.get(stage, ())
            return (*again.faults, *(fault for load in later for fault in load.faults))

        return [replace(fault, stage=stage) for fault in explain_faults(self._examination, outcome, retry, "torch")]

    def _mixed_torch(self) -> Iterator[LoadFault]:
        """A part of another release that loads without complaint, under the front of the installed one."""
        host, installed = self._examination.host, known(self._examination.result(probe_torch))
        if installed and (stray := _stray(self._torch, "import")):
            # A wheel states its version in one file, and a LibTorch archive in another.
            root = os.path.dirname(os.path.dirname(os.path.abspath(stray[0].path)))
            version = read_version_file(host, f"{root}/version.py").get("__version__")
            version = version or (host.read_text(f"{root}/build-version", 100) or "").strip() or None
            if release(version) != release(installed.version):
                front = LibraryCopy("torch", installed.folder or "", installed.version)
                yield self._mixed("import", front, replace(self._copies.loaded(stray[0]), version=version), stray[1])

    def _mixed_cudnn(self) -> Iterator[LoadFault]:
        if self._torch.cudnn and (stray := _stray(self._torch, "cudnn")):
            front, winner = self._copies.loaded(self._torch.cudnn), self._copies.loaded(stray[0])
            if not front.version or release(front.version)[:3] != release(winner.version)[:3]:
                yield self._mixed("cudnn", front, winner, stray[1])

    def _mixed(self, stage: Stage, front: LibraryCopy, winner: LibraryCopy, displaced: str) -> LoadFault:
        def cures(change: VariableChange) -> bool:
            again = self._torch.emulator.import_torch({change.name: change.value})
            return again.imported and _stray(again, stage) is None

        good = self._copies.at(displaced)
        changes = tuple(filter(cures, candidate_changes(self._examination.host, winner, good)))
        return LoadFault(
            "mixed", "torch", winner.name, front, winner=winner, good_copy=good, changes=changes, stage=stage
        )


def without_driver(outcome: LoadOutcome) -> LoadOutcome:
    faults = [each for each in outcome.faults if not (each.kind == "not-found" and _DRIVER.match(each.name))]
    return replace(outcome, faults=tuple(faults))


def _load_with_provided(path: str, process: Process, provider: Provider, tried: set[str]) -> LoadOutcome:
    tried.add(path)
    outcome = process.load(path)
    for fault in outcome.faults:
        if fault.kind == "not-found" and (earlier := provider(fault.name)) and earlier not in tried:
            first = _load_with_provided(earlier, process, provider, tried)
            return first if first.faults else _load_with_provided(path, first.process, provider, tried)
    return outcome


def _undefined_in_torch(outcome: LoadOutcome) -> list[str]:
    faults = [fault for fault in outcome.faults if fault.kind == "symbols"]
    absent = [fault.name for fault in outcome.faults if fault.kind == "not-found"]
    # The loader stops at an absent driver or FFmpeg, but what it would meet next can be known all the same.
    if absent and outcome.scope and not any(map(TORCH_LIBRARY.fullmatch, absent)):
        scope = (*outcome.process.global_scope, *outcome.scope)
        faults = Binder(scope, outcome.process.by_name, lazy=False).bind(outcome.scope[:1], ())
    names = (name for fault in faults for name in fault.missing)
    return [name for name in names if TORCH_CXX_SYMBOL.match(name) or _TORCH_C_SYMBOL.match(name)]


def _stray(torch: TorchProcess, stage: Stage) -> tuple[FoundLibrary, str] | None:
    """A part of torch, or of cuDNN, that a variable brought in, and the path of the copy that it displaces."""
    if stage == "import":
        parts, home = list(filter(is_part_of_torch, torch.libraries)), f"{torch.emulator.folder}/lib"
    elif torch.cudnn and torch.process.search.library_path:
        parts = [load.scope[0] for load in torch.later.get("cudnn", ()) if load.scope]
        home = os.path.dirname(torch.cudnn.path)
    else:
        return None
    for library in parts:
        if library.route in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
            path = f"{home}/{os.path.basename(library.path)}"
            if isinstance(own := torch.process.read(path), ElfFile) and own is not library.file:
                return library, path
    return None
