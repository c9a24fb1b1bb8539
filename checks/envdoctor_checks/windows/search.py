"""Where CPython and torch have Windows look for a DLL.

https://learn.microsoft.com/en-us/windows/win32/dlls/dynamic-link-library-search-order
"""

import os
from collections.abc import Iterable, Iterator

from envdoctor.sdk.facts import Torch
from envdoctor.sdk.probing import Examination


class Search:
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
