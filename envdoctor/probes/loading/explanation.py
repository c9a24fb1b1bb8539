"""From the loader's faults to facts: who needs what, which copy wins, where a good one lies, and what would cure it."""

import bisect
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from envdoctor import catalogue
from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.process import LoadOutcome, Process, preload_entries
from envdoctor.binaries.reading import BinaryError
from envdoctor.binaries.search import FoundLibrary, LoaderFault
from envdoctor.model.fact import known
from envdoctor.model.loading import LibraryCopy, LoadFault, VariableChange
from envdoctor.model.versions import release
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.records import probe_records

_FULL_VERSION = re.compile(r"\.so\.(\d+(?:\.\d+)+)$")
_WHEEL_FOLDER = re.compile(r"(.*)/nvidia/(\w+)/lib/[^/]+")

# What the same load comes to when a variable is changed.
Retry = Callable[[VariableChange], LoadOutcome]

_MOST_FAULTS, _MOST_NAMES, _MOST_COPIES, _MOST_FOLDERS = 24, 5, 3, 24
_STEM = re.compile(r"lib([A-Za-z]{3,})")
# So many leading characters in common are no accident. Mangled names all start alike.
_SHARED_BY_C_NAMES, _SHARED_BY_MANGLED_NAMES = 4, 7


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

    def fault_facts(self, fault: LoaderFault, package: str) -> LoadFault:
        """What a fault says by itself, whichever system's loader met it."""
        missing = sorted(fault.missing, key=_number, reverse=True) if fault.kind == "versions" else fault.missing
        pattern = re.compile(re.escape(f"/{os.path.basename(fault.name)},"))
        recorded_by = tuple(
            record.name
            for record in (self._records.all if self._records and fault.kind == "not-found" else ())
            if any(not self._host.exists(record.absolute(entry.path)) for entry in record.matching(pattern))
        )
        return LoadFault(
            fault.kind,
            package,
            missing=tuple(missing[:_MOST_NAMES]),
            missing_count=len(missing),
            reason=fault.reason,
            searched=fault.searched[:_MOST_FOLDERS],
            recorded_by=recorded_by,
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


class Explainer:
    def __init__(self, host: Host, copies: Copies, outcome: LoadOutcome, retry: Retry) -> None:
        self._host, self._copies, self._outcome, self._retry = host, copies, outcome, retry
        self._exports = cache(_exports)
        self._before = {each for fault in outcome.faults for each in _complaints(fault)}

    def explain(self, package: str) -> tuple[LoadFault, ...]:
        """One for each library at fault."""
        by_library: dict[str, list[LoaderFault]] = {}
        for fault in self._attributed():
            by_library.setdefault(fault.name, []).append(fault)
        return tuple(self._explain(faults, package) for faults in list(by_library.values())[:_MOST_FAULTS])

    def _attributed(self) -> Iterator[LoaderFault]:
        for fault in self._outcome.faults:
            if fault.name:
                yield fault
                continue
            needer = self._at(fault.needed_by)
            direct = [each for each in map(self._named, needer.file.needed if needer else ()) if each]
            # A library may lean on what its own dependencies bring in.
            indirect = [each for each in self._outcome.scope if each is not needer and each not in direct]
            by_provider: dict[FoundLibrary | None, list[str]] = {}
            for symbol in fault.missing:
                by_provider.setdefault(self._provider(symbol, direct + indirect), []).append(symbol)
            for provider, symbols in by_provider.items():
                name = (provider.file.soname or provider.name) if provider else ""
                yield replace(fault, missing=tuple(symbols), name=name)

    def _provider(self, symbol: str, candidates: Sequence[FoundLibrary]) -> FoundLibrary | None:
        """The library that the symbol is named after, or else the one that defines the most similar name."""
        stems = {found[1].lower(): each for each in reversed(candidates) if (found := _STEM.match(each.name))}
        if named := [stem for stem in stems if symbol.lstrip("_").lower().startswith(stem)]:
            return stems[max(named, key=len)]
        likeness = {library: _likeness(symbol.encode(), self._exports(library)) for library in candidates}
        best = max(likeness, key=likeness.__getitem__, default=None)
        enough = _SHARED_BY_MANGLED_NAMES if symbol.startswith("_Z") else _SHARED_BY_C_NAMES
        return best if best and likeness[best] >= enough else None

    def _at(self, path: str | None) -> FoundLibrary | None:
        return next((library for library in self._outcome.libraries if library.path == path), None)

    def _named(self, name: str) -> FoundLibrary | None:
        in_scope = (library for library in self._outcome.scope if name in (library.name, library.file.soname))
        return self._outcome.process.by_name.get(name) or next(in_scope, None)

    def _explain(self, faults: list[LoaderFault], package: str) -> LoadFault:
        fault, needer = faults[0], self._at(faults[0].needed_by)
        taken = self._named(fault.name)
        facts = replace(
            self._copies.fault_facts(fault, package),
            library=os.path.basename(fault.name) or None,
            needed_by=self._copies.loaded(needer) if needer else None,
        )
        if taken and fault.kind != "not-found":
            facts = replace(facts, winner=self._copies.loaded(taken), newest_version=_newest_version(facts, taken))
        elif fault.reason:
            facts = replace(facts, winner=replace(self._copies.at(fault.path), route=fault.route))
        if not fault.name or fault.kind == "executable-stack" or fault.name.startswith(("libc.", "libm.")):
            return facts
        others = itertools.islice(self._copies.others(fault.name, self._outcome.process, needer, taken), _MOST_COPIES)
        path = next((path for path in others if self._cures(_preloading(self._host, path), faults)), None)
        good = self._copies.at(path, facts.library) if path else None
        changes = (each for each in candidate_changes(self._host, facts.winner, good) if self._cures(each, faults))
        return replace(facts, good_copy=good, changes=tuple(changes))

    def _cures(self, change: VariableChange, faults: list[LoaderFault]) -> bool:
        """Faults of other libraries may stay, but none may be added."""
        others = self._before.difference(*map(_complaints, faults))
        return all(_complaints(fault) <= others for fault in self._retry(change).faults)


def _preloading(host: Host, path: str) -> VariableChange:
    return VariableChange("LD_PRELOAD", ":".join((path, *preload_entries(host.environ.get("LD_PRELOAD", "")))))


def candidate_changes(host: Host, winner: LibraryCopy | None, good: LibraryCopy | None) -> Iterator[VariableChange]:
    """Those that might cure a fault, the smallest first. The caller tries each in emulation."""
    folders = re.split("[:;]", value) if (value := host.environ.get("LD_LIBRARY_PATH")) else []
    if winner and winner.route == "LD_PRELOAD":
        entries = preload_entries(host.environ.get("LD_PRELOAD", ""))
        kept = [entry for entry in entries if os.path.basename(entry) != os.path.basename(winner.path)]
        yield VariableChange("LD_PRELOAD", ":".join(kept) or None)
        return
    if winner and winner.route == "LD_LIBRARY_PATH":
        name, keep = os.path.basename(winner.path), good and host.real_path(os.path.dirname(good.path))
        strays = [each for each in folders if host.exists(os.path.join(each, name)) and host.real_path(each) != keep]
        # Containers get their driver this way, and the emulation would not miss it.
        if not any(host.exists(os.path.join(each, "libcuda.so.1")) for each in strays):
            yield VariableChange("LD_LIBRARY_PATH", ":".join(each for each in folders if each not in strays) or None)
    if good and good.name.startswith(("libstdc++", "libgcc_s")):
        # Their folder is the system's or a whole prefix's, which would displace much else.
        yield _preloading(host, good.path)
    elif good:
        first = os.path.dirname(good.path)
        yield VariableChange("LD_LIBRARY_PATH", ":".join((first, *(each for each in folders if each != first))))


def _complaints(fault: LoaderFault) -> set[tuple[str, str]]:
    return {(fault.kind, name) for name in (fault.missing if fault.kind == "symbols" else [fault.name])}


def _number(version: str) -> tuple[int, ...]:
    return release(version.rpartition("_")[2])


def _newest_version(fault: LoadFault, library: FoundLibrary) -> str | None:
    """Of the family that it lacks a version of, such as `GLIBCXX`."""
    family = fault.missing[0].rpartition("_")[0] if fault.kind == "versions" else None
    offered = (each for each in library.file.versions_defined.values() if family and each.startswith(f"{family}_"))
    return max(offered, key=_number, default=None)


def _exports(library: FoundLibrary) -> list[bytes]:
    try:
        return sorted(library.file.symbols.exported())
    except BinaryError:
        return []


def _likeness(symbol: bytes, names: list[bytes]) -> int:
    """The longest start that it shares with one of these sorted names."""
    at = bisect.bisect(names, symbol)
    return max((_shared_start(symbol, name) for name in names[max(at - 1, 0) : at + 1]), default=0)


def _shared_start(one: bytes, other: bytes) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
