"""Copies of a library: whose they are, and where others lie."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor import catalogue
from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.process import Process
from envdoctor.binaries.search import FoundLibrary
from envdoctor.model.fact import known
from envdoctor.model.loading import LibraryCopy
from envdoctor.probes.examination import Examination
from envdoctor.probes.records import probe_records

_FULL_VERSION = re.compile(r"\.so\.(\d+(?:\.\d+)+)$")
_WHEEL_FOLDER = re.compile(r"(.*)/nvidia/(\w+)/lib/[^/]+")


class Copies:
    def __init__(self, examination: Examination) -> None:
        self._examination, self._host = examination, examination.host
        self._records = known(examination.result(probe_records))

    def loaded(self, library: FoundLibrary) -> LibraryCopy:
        name = library.file.soname or os.path.basename(library.name)
        through = library.found_through and os.path.basename(library.found_through)
        return replace(self.at(library.path, name), route=library.route, through=through)

    def at(self, path: str, name: str | None = None) -> LibraryCopy:
        path = self._tidy(path)
        owners = self._records.owners(path) if self._records else ()
        return LibraryCopy(name or os.path.basename(path), path, self._version(path, owners), owners)

    def recording(self, name: str) -> tuple[str, ...]:
        """The distributions that list a file of this name which is not there."""
        if self._records is None:
            return ()
        pattern = re.compile(re.escape(f"/{os.path.basename(name)},"))
        return tuple(
            record.name
            for record in self._records.all
            if any(not self._host.exists(record.absolute(entry.path)) for entry in record.matching(pattern))
        )

    def others(
        self, name: str, process: Process, asker: FoundLibrary | None, taken: FoundLibrary | None
    ) -> Iterator[str]:
        """The paths of the usable copies but the one taken, the environment's own first."""
        search = process.search
        nearby = (f"{folder}/{name}" for folder in self._likely_folders())
        on_the_way = (path for path, _, _ in search.candidates(name, asker or search.program))
        seen = {taken.file} if taken else set()
        for path in () if "/" in name else (*nearby, *on_the_way):
            file = process.read(path)
            if isinstance(file, ElfFile) and file not in seen and file.machine == search.program.file.machine:
                seen.add(file)
                yield self._tidy(path)

    def _likely_folders(self) -> Iterator[str]:
        host, python = self._host, self._examination.python
        for entry in python.sys_path:
            yield from (f"{entry}/nvidia/{name}/lib" for name in host.list_dir(f"{entry}/nvidia"))
            yield from (f"{entry}/{name}" for name in ("torch/lib", "cusparselt/lib"))
            yield from (f"{entry}/{library.folder}" for library in catalogue.libraries() if library.folder)
        roots = [python.prefix, *map(host.environ.get, ("CUDA_HOME", "CUDA_PATH", "ROCM_PATH"))]
        for parent, pattern in (("/usr/local", "cuda*"), ("/opt", "rocm*")):
            parent = host.system_path(parent)
            roots += [f"{parent}/{name}" for name in host.list_dir(parent, pattern)]
        yield from (f"{root}/{folder}" for root in roots if root for folder in ("lib", "lib64", "extras/CUPTI/lib64"))

    def _tidy(self, path: str) -> str:
        """Without `..`, unless a link on the way gives that another meaning."""
        plain = os.path.abspath(path)
        same = plain == path or (self._host.stat(plain) or ())[1:3] == (self._host.stat(path) or ())[1:3]
        return plain if same else self._host.real_path(path)

    def _version(self, path: str, owners: tuple[str, ...]) -> str | None:
        record = self._records.of(owners[0]) if self._records and len(owners) == 1 else None
        if record and (owners[0] != "torch" or os.path.basename(path).startswith(("libtorch", "libc10", "_C."))):
            return record.version
        if found := _FULL_VERSION.search(self._host.real_path(path)):
            return found[1]
        # One of NVIDIA's wheels, in some other environment.
        if not owners and (wheel := _WHEEL_FOLDER.fullmatch(path)):
            for name in self._host.list_dir(wheel[1], f"nvidia_{wheel[2]}[_-]*.dist-info"):
                return name.removesuffix(".dist-info").partition("-")[2]
        return None
