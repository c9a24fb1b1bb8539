"""Follows a DLL's imports through the files. What they leave in doubt, Windows is asked in a child.

https://learn.microsoft.com/en-us/windows/win32/dlls/dynamic-link-library-search-order
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from envdoctor.sdk.facts import Torch
from envdoctor.sdk.loading import (
    BinaryError,
    ForeignBinary,
    LoaderFault,
    PeFile,
    Provider,
)
from envdoctor.sdk.probing import Examination
from envdoctor.sdk.versions import release
from envdoctor_checks.windows.names import CXX_LIBRARY, VISUAL_CPP

# API sets are names that Windows resolves without a file, and NVIDIA's driver has checks of its own.
_LEFT_ALONE = re.compile(r"(api|ext)-ms-.*|nvcuda\.dll|nvml\.dll", re.IGNORECASE)
_VISUAL_CPP_MAJOR = 14
_CRASHED = -1
# A missing function, an access violation, and an initialisation that failed.
_OF_AN_OLD_RUNTIME = (127, 998, 1114, _CRASHED)
_PAYLOAD = os.path.join(os.path.dirname(__file__), "payloads", "load_dlls.py")


class DllFolders:
    """Where CPython and torch have Windows look for a DLL."""

    def __init__(self, examination: Examination, torch: Torch | None) -> None:
        self._host, python = examination.host, examination.python
        self._listings: dict[str, dict[str, str]] = {}
        # A virtual environment's python.exe only starts its base's.
        self.application = python.base_prefix or ""
        self.added = self._existing(self._added(examination, torch))
        simulated = self._variable("ENVDOCTOR_SYSROOT")
        windows = os.path.join(simulated, "Windows") if simulated else self._variable("SystemRoot") or r"C:\Windows"
        self.system = self._existing([os.path.join(windows, "System32")])
        # torch falls back on PATH, and so does conda's Python.
        self.path = self._existing(entry.strip('"') for entry in self._variable("PATH").split(os.pathsep))

    def inside(self, own: str | None) -> list[str]:
        """The environment's folders, in order. `own` is that of the DLL which was asked for by its path."""
        return list(dict.fromkeys(filter(None, (own, self.application, *self.added))))

    def copies(self, name: str, folders: Iterable[str]) -> Iterator[str]:
        for folder in folders:
            if folder not in self._listings:
                self._listings[folder] = {entry.lower(): entry for entry in self._host.list_dir(folder)}
            if entry := self._listings[folder].get(name.lower()):
                yield os.path.join(folder, entry)

    def _added(self, examination: Examination, torch: Torch | None) -> Iterator[str]:
        """What `torch/__init__.py` passes to `os.add_dll_directory`."""
        python = examination.python
        if torch and torch.folder:
            yield os.path.join(torch.folder, "lib")
        user_base = os.path.dirname(os.path.dirname(python.user_site or ""))
        yield from (os.path.join(root, "Library", "bin") for root in (python.prefix, python.base_prefix) if root)
        if user_base:
            yield os.path.join(user_base, "Library", "bin")
        if python.prefix:
            yield os.path.join(python.prefix, "bin")
        if torch and torch.cuda:
            programs = self._variable("ProgramFiles") or r"C:\Program Files"
            tools = self._variable("NVTOOLSEXT_PATH") or os.path.join(programs, "NVIDIA Corporation", "NvToolsExt")
            yield os.path.join(tools, "bin", "x64")
            toolkit = os.path.join(programs, "NVIDIA GPU Computing Toolkit", "CUDA", f"v{torch.cuda}")
            yield os.path.join(self._variable(f"CUDA_PATH_V{torch.cuda.replace('.', '_')}") or toolkit, "bin")
        # AMD's wheels preload theirs, which comes to the same.
        for entry in python.sys_path if torch and torch.hip else ():
            yield from (os.path.join(entry, name, "bin") for name in self._host.list_dir(entry, "_rocm_sdk_*"))

    def _existing(self, folders: Iterable[str]) -> list[str]:
        return [folder for folder in dict.fromkeys(folders) if os.path.isabs(folder) and self._host.is_dir(folder)]

    def _variable(self, name: str) -> str:
        return self._host.environ.get(name.upper(), "")


class Dlls:
    """The files and Windows' answers, each got once."""

    def __init__(self, examination: Examination, search: DllFolders) -> None:
        self._examination, self.search = examination, search
        self.machine = "arm64" if examination.markers.get("platform_machine") == "ARM64" else "x86_64"
        self._files: dict[str, PeFile | BinaryError] = {}
        self._errors: dict[str, int] = {}

    def read(self, path: str) -> PeFile | BinaryError:
        if path not in self._files:
            try:
                self._files[path] = PeFile(path)
            except BinaryError as error:
                self._files[path] = error
        return self._files[path]

    def is_denied(self, path: str) -> bool:
        return self._examination.host.is_denied(path)

    def errors(self, dlls: Sequence[str]) -> Mapping[str, int]:
        """Windows' error code for each name or path that it answered for: 0 if it loads."""
        if new := [dll for dll in dict.fromkeys(dlls) if dll not in self._errors]:
            host, python = self._examination.host, self._examination.executable
            arguments = {"folders": self.search.added, "dlls": new}
            answer = host.ask_payload("Windows' loader", python, _PAYLOAD, arguments, ())
            self._errors |= {said["dll"]: said["error"] for said in answer.messages if "error" in said}
            if answer.last and "error" not in answer.last and not answer.process.timed_out:
                self._errors[answer.last["dll"]] = _CRASHED
        return self._errors


class Load:
    """Some DLLs of one folder, loaded by their paths into a process that has `loaded` already."""

    def __init__(self, dlls: Dlls, paths: Sequence[str], loaded: Mapping[str, str], provider: Provider) -> None:
        self._dlls, self._search, self._provider = dlls, dlls.search, provider
        self._inside = self._search.inside(os.path.dirname(paths[0]))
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
        copies = sorted(self._search.copies(name, self._inside), key=self._is_foreign)
        outside = next(self._search.copies(name, (*self._search.system, *self._search.path)), None)
        if copies and not (outside and self._is_foreign(copies[0])):
            return self._take(name, asker.path, copies[0])
        absent = LoaderFault("not-found", name, asker.path, searched=(*self._inside, *self._search.system, "PATH"))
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
        elif not self._dlls.is_denied(path):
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
            exports, version = found.exports, found.version if name.lower() == CXX_LIBRARY else None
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
        def asked(fault: LoaderFault) -> str:
            return fault.path or fault.name

        errors = self._dlls.errors([*map(asked, self._unless_loaded), *(dll for dll, _ in self._if_refused)])
        yield from (fault for fault in self._unless_loaded if errors.get(asked(fault)) != 0)
        yield from self._certain
        for dll, fault in self._if_refused:
            error = errors.get(dll)
            if fault.kind == "not-found":
                if error:
                    yield fault
            elif error in _OF_AN_OLD_RUNTIME and not self._certain:
                yield fault


def _is_microsofts(file: PeFile | None) -> bool:
    """Whether Visual C++ 2015 or later linked it."""
    return file is not None and file.linker[0] == _VISUAL_CPP_MAJOR
