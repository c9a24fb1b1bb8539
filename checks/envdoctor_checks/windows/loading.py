"""What Windows' loader will do with torch and the packages beside it, in the terms that glibc's is described in.

A DLL's imports are followed through the files. What they leave in doubt, Windows is asked in a child.
https://learn.microsoft.com/en-us/windows/win32/dlls/dynamic-link-library-search-order
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from envdoctor.sdk.facts import LibraryCopy, LoadFault, Loading, Torch, known
from envdoctor.sdk.loading import (
    TORCH_LIBRARY,
    BinaryError,
    Copies,
    ForeignBinary,
    LinkVerdict,
    LoaderFault,
    PeFile,
    Provider,
    unlinkable,
)
from envdoctor.sdk.probing import Examination, installed_packages, probe_torch
from envdoctor.sdk.versions import release
from envdoctor_checks.windows.cures import INTEL_OPENMP, VISUAL_CPP

_CXX_LIBRARY = "msvcp140.dll"
# API sets are names that Windows resolves without a file, and NVIDIA's driver has checks of its own.
_LEFT_ALONE = re.compile(r"(api|ext)-ms-.*|nvcuda\.dll|nvml\.dll", re.IGNORECASE)
_VISUAL_CPP_MAJOR = 14
_CRASHED = -1
# A missing function, an access violation, and an initialisation that failed.
_OF_AN_OLD_RUNTIME = (127, 998, 1114, _CRASHED)
_PAYLOAD = os.path.join(os.path.dirname(__file__), "payloads", "load_dlls.py")
_MOST_FAULTS, _LONGEST_NAME = 24, 300


def start(examination: Examination) -> "WindowsLoader | None":
    """A 32-bit Python has no torch, and its DLLs are not read."""
    torch = known(examination.result(probe_torch))
    dlls = Dlls(examination, torch)
    program = next(dlls.copies("python.exe", [dlls.application]), None)
    return None if program and not isinstance(dlls.read(program), PeFile) else WindowsLoader(examination, dlls, torch)


def rival_openmps(examination: Examination) -> tuple[str, ...]:
    """torch's OpenMP, and the one that conda's MKL loads by its path for NumPy. Both or neither."""
    host, prefix, torch = examination.host, examination.python.prefix, known(examination.result(probe_torch))
    if not (prefix and torch and torch.folder):
        return ()
    copies = (os.path.join(torch.folder, "lib", INTEL_OPENMP), os.path.join(prefix, "Library", "bin", INTEL_OPENMP))
    if not all(map(host.is_file, copies)) or not host.list_dir(os.path.join(prefix, "conda-meta"), "*blas-*mkl.json"):
        return ()
    numpy = installed_packages(examination).get("numpy")
    return copies if numpy and numpy.installer == "conda" else ()


class Dlls:
    """Where CPython and torch have Windows look for a DLL, and the files and Windows' answers, each got once."""

    def __init__(self, examination: Examination, torch: Torch | None) -> None:
        self._examination, self.host = examination, examination.host
        self.machine = "arm64" if examination.markers.get("platform_machine") == "ARM64" else "x86_64"
        self.read, self._listing = cache(_read), cache(self._list)
        self._errors: dict[str, int] = {}
        # A virtual environment's python.exe only starts its base's.
        self.application = examination.python.base_prefix or ""
        self.added = self._existing(self._added(torch))
        environ = self.host.environ
        simulated = environ.get("ENVDOCTOR_SYSROOT")
        windows = os.path.join(simulated, "Windows") if simulated else environ.get("SYSTEMROOT") or r"C:\Windows"
        self.system = self._existing([os.path.join(windows, "System32")])
        # torch falls back on PATH, and so does conda's Python.
        self.path = self._existing(entry.strip('"') for entry in environ.get("PATH", "").split(os.pathsep))

    def inside(self, own: str) -> list[str]:
        """The environment's folders, in order. `own` is that of the DLL which was asked for by its path."""
        return list(dict.fromkeys(filter(None, (own, self.application, *self.added))))

    def copies(self, name: str, folders: Iterable[str]) -> Iterator[str]:
        return filter(None, (self._listing(folder).get(name.lower()) for folder in folders))

    def errors(self, dlls: Sequence[str]) -> Mapping[str, int]:
        """Windows' error code for each name or path that it answered for: 0 if it loads."""
        if new := [dll for dll in dict.fromkeys(dlls) if dll not in self._errors]:
            arguments = {"folders": self.added, "dlls": new}
            answer = self.host.ask_payload("Windows' loader", self._examination.executable, _PAYLOAD, arguments, ())
            self._errors |= {said["dll"]: said["error"] for said in answer.messages if "error" in said}
            if answer.last and "error" not in answer.last and not answer.process.timed_out:
                self._errors[answer.last["dll"]] = _CRASHED
        return self._errors

    def _list(self, folder: str) -> dict[str, str]:
        return {name.lower(): os.path.join(folder, name) for name in self.host.list_dir(folder)}

    def _added(self, torch: Torch | None) -> Iterator[str]:
        """What `torch/__init__.py` passes to `os.add_dll_directory`."""
        python, environ = self._examination.python, self.host.environ
        if torch and torch.folder:
            yield os.path.join(torch.folder, "lib")
        roots = (python.prefix, python.base_prefix, os.path.dirname(os.path.dirname(python.user_site or "")))
        yield from (os.path.join(root, "Library", "bin") for root in roots if root)
        if python.prefix:
            yield os.path.join(python.prefix, "bin")
        if torch and torch.cuda:
            programs = environ.get("PROGRAMFILES") or r"C:\Program Files"
            tools = environ.get("NVTOOLSEXT_PATH") or os.path.join(programs, "NVIDIA Corporation", "NvToolsExt")
            yield os.path.join(tools, "bin", "x64")
            toolkit = os.path.join(programs, "NVIDIA GPU Computing Toolkit", "CUDA", f"v{torch.cuda}")
            yield os.path.join(environ.get(f"CUDA_PATH_V{torch.cuda.replace('.', '_')}") or toolkit, "bin")
        # AMD's wheels preload theirs, which comes to the same.
        for entry in python.sys_path if torch and torch.hip else ():
            yield from (os.path.join(entry, name, "bin") for name in self.host.list_dir(entry, "_rocm_sdk_*"))

    def _existing(self, folders: Iterable[str]) -> list[str]:
        return [folder for folder in dict.fromkeys(folders) if os.path.isabs(folder) and self.host.is_dir(folder)]


def _read(path: str) -> PeFile | BinaryError:
    try:
        return PeFile(path)
    except BinaryError as error:
        return error


class Load:
    """Some DLLs of one folder, loaded by their paths into a process that has `loaded` already."""

    def __init__(self, dlls: Dlls, paths: Sequence[str], loaded: Mapping[str, str], provider: Provider) -> None:
        self._dlls, self._provider = dlls, provider
        self._inside = self._dlls.inside(os.path.dirname(paths[0]))
        # The path of each DLL, by its name in small letters.
        self.loaded = dict(loaded)
        self._queue: list[PeFile] = []
        self._certain: list[LoaderFault] = []
        # Faults that hold if Windows cannot load that name or path, and those that hold unless it can.
        self._if_refused: list[tuple[str, LoaderFault]] = []
        self._unless_loaded: list[LoaderFault] = []
        for path in paths:
            self._take(os.path.basename(path), None, path)
        for file in self._queue:
            self._follow(file)
        self.faults = tuple(self._confirmed())

    def _follow(self, file: PeFile) -> None:
        try:
            for name in file.needed:
                if not _LEFT_ALONE.fullmatch(name) and (found := self._resolve(name, file)):
                    self._compare(file, name, found)
        except BinaryError as error:
            self._certain.append(LoaderFault("malformed", os.path.basename(file.path), None, reason=str(error)))

    def _resolve(self, name: str, asker: PeFile) -> PeFile | None:
        """None for a DLL that is missing, or is taken on trust."""
        if path := self.loaded.get(name.lower()):
            return self._usable(path)
        # Windows passes over a copy for another processor.
        copies = sorted(self._dlls.copies(name, self._inside), key=self._is_foreign)
        outside = next(self._dlls.copies(name, (*self._dlls.system, *self._dlls.path)), None)
        if copies and not (outside and self._is_foreign(copies[0])):
            return self._take(name, asker.path, copies[0])
        absent = LoaderFault("not-found", name, asker.path, searched=(*self._inside, *self._dlls.system, "PATH"))
        if outside and VISUAL_CPP.fullmatch(name):
            if _is_microsofts(self._usable(outside)):
                return self._take(name, asker.path, outside)
            self._if_refused.append((name, absent))
        elif not outside and not self._provider(name):
            self._unless_loaded.append(absent)
        return None

    def _take(self, name: str, asker: str | None, path: str) -> PeFile | None:
        self.loaded.setdefault(name.lower(), path)
        if file := self._usable(path):
            self._queue.append(file)
        elif not self._dlls.host.is_denied(path):
            other = self._dlls.read(path)
            reason = f"is built for {other.machine}" if isinstance(other, PeFile) else str(other)
            fault = LoaderFault("malformed", name, asker, path, reason=reason)
            self._unless_loaded.append(replace(fault, kind="wrong-machine") if self._is_foreign(path) else fault)
        return file

    def _usable(self, path: str) -> PeFile | None:
        file = self._dlls.read(path)
        return file if isinstance(file, PeFile) and file.machine == self._dlls.machine else None

    def _is_foreign(self, path: str) -> bool:
        return isinstance(self._dlls.read(path), PeFile | ForeignBinary) and not self._usable(path)

    def _compare(self, file: PeFile, name: str, found: PeFile) -> None:
        try:
            exports, version = found.exports, found.version if name.lower() == _CXX_LIBRARY else None
        except BinaryError as error:
            self._unless_loaded.append(LoaderFault("malformed", name, file.path, found.path, reason=str(error)))
            return
        if lacking := tuple(symbol for symbol in file.imports[name] if symbol not in exports):
            self._certain.append(LoaderFault("symbols", name, file.path, missing=lacking))
        elif version and _is_microsofts(file) and release(version)[:2] < file.linker:
            # Microsoft does not support that, but it often works.
            built_with = "{}.{}".format(*file.linker)
            self._if_refused.append((file.path, LoaderFault("versions", name, file.path, found.path, (built_with,))))

    def _confirmed(self) -> Iterator[LoaderFault]:
        doubtful = [(fault.path or fault.name, fault) for fault in self._unless_loaded]
        errors = self._dlls.errors([dll for dll, _ in doubtful + self._if_refused])
        yield from (fault for dll, fault in doubtful if errors.get(dll) != 0)
        yield from self._certain
        for dll, fault in self._if_refused:
            is_absent = fault.kind == "not-found" and errors.get(dll)
            if is_absent or (errors.get(dll) in _OF_AN_OLD_RUNTIME and not self._certain):
                yield fault


def _is_microsofts(file: PeFile | None) -> bool:
    """Whether Visual C++ 2015 or later linked it."""
    return file is not None and file.linker[0] == _VISUAL_CPP_MAJOR


class WindowsLoader:
    def __init__(self, examination: Examination, dlls: Dlls, torch: Torch | None) -> None:
        self._examination, self._copies, self._dlls = examination, Copies(examination), dlls
        self._torch = self._import_torch(torch.folder) if torch and torch.folder else None
        self.torch_fails = bool(self._torch and self._torch.faults)
        self.torch_imports = bool(self._torch) and not self.torch_fails

    def loading(self) -> Loading:
        if not self._torch:
            return Loading()
        runtime = self._torch.loaded.get(_CXX_LIBRARY)
        notable = (*filter(None, [runtime]), *rival_openmps(self._examination))
        return Loading(tuple(map(self._copy, notable)), self._explain(self._torch, "torch"))

    def read(self, path: str) -> PeFile | None:
        file = self._dlls.read(path)
        return file if isinstance(file, PeFile) else None

    def judge(self, path: str, provider: Provider, torch: Torch | None = None) -> LinkVerdict:
        load = Load(self._dlls, [path], self._torch.loaded if torch and self._torch else {}, provider)
        of_torch = (fault for fault in load.faults if fault.kind == "symbols" and TORCH_LIBRARY.fullmatch(fault.name))
        lacking = [symbol for fault in of_torch for symbol in fault.missing]
        refused = unlinkable(path, load.faults, lacking, torch) if torch else None
        return LinkVerdict(path, load.faults, partial(self._explain, load), refused)

    def _import_torch(self, folder: str) -> Load | None:
        """torch loads every DLL in its `lib`, needed or not, and then its module."""
        host, tag = self._examination.host, self._examination.python.tag.replace(".", "")
        modules = [os.path.join(folder, name) for name in host.list_dir(folder, f"_C.cp{tag}-*.pyd")]
        if not modules:
            return None
        own = os.path.join(folder, "lib")
        dlls = [os.path.join(own, name) for name in host.list_dir(own, "*.dll")]
        first = Load(self._dlls, dlls or modules, {}, lambda _name: None)
        return first if first.faults or not dlls else Load(self._dlls, modules, first.loaded, lambda _name: None)

    def _explain(self, load: Load, package: str) -> tuple[LoadFault, ...]:
        """One for each DLL at fault."""
        by_dll: dict[str, LoadFault] = {}
        for fault in load.faults:
            name = fault.name
            if name.lower() in by_dll or len(by_dll) == _MOST_FAULTS:
                continue
            facts, taken = self._copies.fault_facts(fault, package), load.loaded.get(name.lower())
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
        folders = (*self._dlls.inside(os.path.dirname(asker)), *self._dlls.system)
        other = next((self._copy(path) for path in self._dlls.copies(name, folders) if path != taken), None)
        return other if other and release(other.version)[:2] >= file.linker else None

    def _copy(self, path: str) -> LibraryCopy:
        copy, file = self._copies.at(path), self.read(path)
        if file and VISUAL_CPP.fullmatch(copy.name):
            with contextlib.suppress(BinaryError):
                return replace(copy, version=file.version)
        return copy
