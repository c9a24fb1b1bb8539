"""What Windows' loader will do with torch and the packages beside it, in the terms that glibc's is described in."""

import contextlib
import os
from dataclasses import replace
from functools import partial

from envdoctor.sdk.facts import LibraryCopy, LoadFault, Loading, Torch, known
from envdoctor.sdk.loading import (
    TORCH_LIBRARY,
    BinaryError,
    Copies,
    LinkVerdict,
    PeFile,
    Provider,
    fault_facts,
    unlinkable,
)
from envdoctor.sdk.probing import Examination, probe_packages, probe_torch
from envdoctor.sdk.versions import release
from envdoctor_checks.windows.dependencies import DllFolders, Dlls, Load
from envdoctor_checks.windows.names import CXX_LIBRARY, INTEL_OPENMP, VISUAL_CPP

_MOST_FAULTS, _LONGEST_NAME = 24, 300


def start(examination: Examination) -> "WindowsLoader | None":
    """A 32-bit Python has no torch, and its DLLs are not read."""
    loader = WindowsLoader(examination)
    return None if loader.is_32_bit else loader


def rival_openmps(examination: Examination) -> tuple[str, ...]:
    """torch's OpenMP, and the one that conda's MKL loads by its path for NumPy. Both or neither."""
    host, prefix, torch = examination.host, examination.python.prefix, known(examination.result(probe_torch))
    if not (prefix and torch and torch.folder):
        return ()
    copies = (os.path.join(torch.folder, "lib", INTEL_OPENMP), os.path.join(prefix, "Library", "bin", INTEL_OPENMP))
    if not all(map(host.is_file, copies)) or not host.list_dir(os.path.join(prefix, "conda-meta"), "*blas-*mkl.json"):
        return ()
    packages = known(examination.result(probe_packages))
    numpy = packages.get("numpy") if packages else None
    return copies if numpy and numpy.installer == "conda" else ()


class WindowsLoader:
    def __init__(self, examination: Examination) -> None:
        self._examination, self._copies = examination, Copies(examination)
        torch = known(examination.result(probe_torch))
        self._search = DllFolders(examination, torch)
        self._dlls = Dlls(examination, self._search)
        program = next(self._search.copies("python.exe", [self._search.application]), None)
        self.is_32_bit = program is not None and self.read(program) is None
        self._torch = self._import_torch(torch.folder) if torch and torch.folder and not self.is_32_bit else []
        self.torch_fails = any(load.faults for load in self._torch)
        self.torch_imports = bool(self._torch) and not self.torch_fails

    def loading(self) -> Loading:
        if not self._torch:
            return Loading()
        runtime = self._torch[-1].loaded.get(CXX_LIBRARY)
        notable = (*filter(None, [runtime]), *rival_openmps(self._examination))
        faults = [fault for load in self._torch for fault in self._explain(load, "torch")]
        return Loading(tuple(map(self._copy, notable)), tuple(faults))

    def read(self, path: str) -> PeFile | None:
        file = self._dlls.read(path)
        return file if isinstance(file, PeFile) else None

    def judge(self, path: str, torch: Torch, provider: Provider) -> LinkVerdict:
        load = Load(self._dlls, [path], self._torch[-1].loaded, provider)
        lacking = [
            symbol
            for fault in load.faults
            if fault.kind == "symbols" and TORCH_LIBRARY.fullmatch(fault.name)
            for symbol in fault.missing
        ]
        refused = unlinkable(path, load.faults, lacking, torch)
        return LinkVerdict(path, load.faults, partial(self._explain, load), refused)

    def judge_standalone(self, path: str, provider: Provider) -> LinkVerdict:
        load = Load(self._dlls, [path], {}, provider)
        return LinkVerdict(path, load.faults, partial(self._explain, load))

    def _import_torch(self, folder: str) -> list[Load]:
        """torch loads every DLL in its `lib`, needed or not, and then its module."""
        host, tag = self._examination.host, self._examination.python.tag.replace(".", "")
        modules = [os.path.join(folder, name) for name in host.list_dir(folder, f"_C.cp{tag}-*.pyd")]
        if not modules:
            return []
        own = os.path.join(folder, "lib")
        groups = ([os.path.join(own, name) for name in host.list_dir(own, "*.dll")], modules)
        loads: list[Load] = []
        for paths in filter(None, groups):
            if not any(load.faults for load in loads):
                loads.append(Load(self._dlls, paths, loads[-1].loaded if loads else {}, lambda _name: None))
        return loads

    def _explain(self, load: Load, package: str) -> tuple[LoadFault, ...]:
        """One for each DLL at fault."""
        by_dll: dict[str, LoadFault] = {}
        for fault in load.faults:
            name = fault.name
            if name.lower() in by_dll or len(by_dll) == _MOST_FAULTS:
                continue
            facts, taken = fault_facts(fault, package, self._copies), load.loaded.get(name.lower())
            by_dll[name.lower()] = replace(
                facts,
                # Import tables write Microsoft's names in capitals.
                library=name.lower() if name.partition(".")[0].isupper() else name,
                needed_by=self._copy(fault.needed_by) if fault.needed_by else None,
                missing=tuple(symbol[:_LONGEST_NAME] for symbol in facts.missing),
                winner=self._copy(taken) if taken else None,
                good_copy=self._newer_runtime(name, taken, fault.needed_by) if taken else None,
            )
        return tuple(by_dll.values())

    def _newer_runtime(self, name: str, taken: str, asker: str | None) -> LibraryCopy | None:
        """The copy that would be taken without this one, if it is new enough."""
        if not (asker and VISUAL_CPP.fullmatch(name) and (file := self.read(asker))):
            return None
        folders = (*self._search.inside(os.path.dirname(asker)), *self._search.system)
        other = next((self._copy(path) for path in self._search.copies(name, folders) if path != taken), None)
        return other if other and release(other.version)[:2] >= file.linker else None

    def _copy(self, path: str) -> LibraryCopy:
        copy, file = self._copies.at(path), self.read(path)
        if file and VISUAL_CPP.fullmatch(copy.name):
            with contextlib.suppress(BinaryError):
                return replace(copy, version=file.version)
        return copy
