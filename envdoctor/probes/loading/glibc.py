"""What glibc's loader will do with torch and the packages beside it."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.process import Binder, LoadOutcome, Process, start
from envdoctor.binaries.search import Files, FoundLibrary, LdCache, LoaderFault
from envdoctor.model.fact import Unknown
from envdoctor.model.loading import LibraryCopy, LoadFault, Loading, Stage, VariableChange
from envdoctor.model.runtime import Torch
from envdoctor.model.versions import release
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.loading.explanation import Copies, Explainer, candidate_changes
from envdoctor.probes.loading.linking import TORCH_CXX_SYMBOL, TORCH_LIBRARY, LinkVerdict, Provider, unlinkable
from envdoctor.probes.loading.torch_import import Emulator, cudnn_of, is_part_of_torch
from envdoctor.probes.packages import read_version_file

_NOTABLE = re.compile(
    r"lib(cu(?!rl|dnn_)|nv|nccl|amd|hip|hsa|roc|rccl|MIOpen|sycl|stdc\+\+|mkl_(core|rt)|openblas|[gi]?omp\d?[.-])"
)
_TORCH_C_SYMBOL = re.compile(r"aoti_torch_|torch_|THP")
_LATER: tuple[Stage, ...] = ("cudnn", "nvrtc", "linalg")
_DRIVER = re.compile(r"libcuda\.so|libnvidia-")


@probe("process")
def probe_process(examination: Examination) -> "GlibcLoader | Unknown":
    if not examination.markers.get("glibc"):
        return Unknown("the dynamic loader is followed only on Windows, and on Linux with glibc")
    files, python = Files(), examination.python
    # What was named may be a script that starts the real one, as pyenv's are.
    for path in (python.base_executable, f"{python.base_prefix}/bin/python{python.tag}"):
        if path and isinstance(program := files.read(path), ElfFile):
            return GlibcLoader(examination, Emulator(examination, files, program))
    return Unknown("the interpreter is not a dynamically linked 64-bit program")


class GlibcLoader:
    """`process` is the examined interpreter after `import torch`. Any thread may branch from it with `load`."""

    def __init__(self, examination: Examination, emulator: Emulator) -> None:
        self._host, self._emulator, self._copies = examination.host, emulator, Copies(examination)
        self._import = emulator.import_torch()
        self.process, self.torch_fails = self._import.process, bool(self._import.faults)
        self.torch_imports = bool(emulator.module) and not self.torch_fails

    def loading(self) -> Loading:
        if not self._emulator.module:
            return Loading()
        stages: dict[Stage, LoadOutcome] = {"import": self._import}
        faults: list[LoadFault] = []
        if self.torch_imports:
            stages |= {stage: self._emulator.first_use(stage, self.process) for stage in _LATER}
            faults += self._mixed_torch()
        faults = faults or [
            replace(fault, stage=stage)
            for stage, outcome in stages.items()
            for fault in self._explainer(outcome, partial(self._emulator.first_use, stage)).explain("torch")
        ]
        if self.torch_imports and not any(fault.stage == "cudnn" for fault in faults):
            faults += self._mixed_cudnn(stages["cudnn"])
        libraries = {each.file: each for outcome in stages.values() for each in outcome.libraries}
        notable = (each for each in libraries.values() if _NOTABLE.match(os.path.basename(each.path)))
        return Loading(tuple(map(self._copies.loaded, notable)), tuple(faults))

    def read(self, path: str) -> ElfFile | None:
        file = self.process.read(path)
        return file if isinstance(file, ElfFile) else None

    def judge(self, path: str, provider: Provider, torch: Torch | None = None) -> LinkVerdict:
        if torch:
            outcome = _load_with_provided(path, self.process, provider, set())
        else:
            # Their symbols are many, and come from libraries of their own, to which their RPATH leads.
            outcome = self.process.load(path, check_symbols=False)
        refused = unlinkable(path, outcome.faults, _undefined_in_torch(outcome), torch) if torch else None
        outcome = _without_driver(outcome)
        explainer = self._explainer(outcome, lambda process: _without_driver(process.load(path)))
        return LinkVerdict(path, outcome.faults, explainer.explain, refused)

    def _explainer(self, outcome: LoadOutcome, load: Callable[[Process], LoadOutcome]) -> Explainer:
        """`load` repeats what led to this outcome, after `import torch`."""

        def retry(change: VariableChange) -> LoadOutcome:
            again = self._emulator.import_torch(change)
            return again if again.faults else load(again.process)

        return Explainer(self._host, self._copies, outcome, retry)

    def _mixed_torch(self) -> Iterator[LoadFault]:
        """A part of another release that loads without complaint, under the front of the installed one."""
        host, installed = self._host, self._emulator.torch
        if installed and (stray := self._stray("import", self._import)):
            # A wheel states its version in one file, and a LibTorch archive in another.
            root = os.path.dirname(os.path.dirname(os.path.abspath(stray[0].path)))
            version = read_version_file(host, f"{root}/version.py").get("__version__")
            version = version or (host.read_text(f"{root}/build-version", 100) or "").strip() or None
            if release(version) != release(installed.version):
                front = LibraryCopy("torch", installed.folder or "", installed.version)
                yield self._mixed("import", front, replace(self._copies.loaded(stray[0]), version=version), stray[1])

    def _mixed_cudnn(self, outcome: LoadOutcome) -> Iterator[LoadFault]:
        if (cudnn := cudnn_of(self.process)) and (stray := self._stray("cudnn", outcome)):
            front, winner = self._copies.loaded(cudnn), self._copies.loaded(stray[0])
            if not front.version or release(front.version)[:3] != release(winner.version)[:3]:
                yield self._mixed("cudnn", front, winner, stray[1])

    def _mixed(self, stage: Stage, front: LibraryCopy, winner: LibraryCopy, displaced: str) -> LoadFault:
        def cures(change: VariableChange) -> bool:
            again = self._emulator.import_torch(change)
            return not again.faults and not self._stray(stage, self._emulator.first_use(stage, again.process))

        good = self._copies.at(displaced)
        changes = tuple(filter(cures, candidate_changes(self._host, winner, good)))
        return LoadFault(
            "mixed", "torch", winner.name, front, winner=winner, good_copy=good, changes=changes, stage=stage
        )

    def _stray(self, stage: Stage, outcome: LoadOutcome) -> tuple[FoundLibrary, str] | None:
        """A part of torch, or of cuDNN, that a variable brought in, and the path of the copy that it displaces."""
        if stage == "import":
            parts, home = list(filter(is_part_of_torch, outcome.libraries)), f"{self._emulator.folder}/lib"
        elif (cudnn := cudnn_of(outcome.process)) and outcome.process.search.library_path:
            parts = [library for library in outcome.scope if "libcudnn_" in library.name]
            home = os.path.dirname(cudnn.path)
        else:
            return None
        for library in parts:
            if library.route in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
                path = f"{home}/{os.path.basename(library.path)}"
                if self.read(path) not in (None, library.file):
                    return library, path
        return None


def faults_without_python(examination: Examination, path: str) -> tuple[LoaderFault, ...]:
    """Those of a program that links to this library. The shell stands for it: unlike Python, it has no search path."""
    host, files = examination.host, Files()
    glibc, program = release(examination.markers.get("glibc")), files.read(host.real_path("/bin/sh"))
    if not (glibc and isinstance(program, ElfFile) and host.is_file(path)):
        return ()
    environ = {"LD_LIBRARY_PATH": ":".join(filter(None, (os.path.dirname(path), host.environ.get("LD_LIBRARY_PATH"))))}
    process = start(program, environ, glibc=glibc, files=files, cache=LdCache(host.system_path("/etc/ld.so.cache")))
    faults = _without_driver(process.load(path, check_symbols=False)).faults
    return tuple(fault for fault in faults if fault.kind != "executable-stack")


def _without_driver(outcome: LoadOutcome) -> LoadOutcome:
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
