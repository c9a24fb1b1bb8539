"""From the loader's faults to facts: who needs what, which copy wins, where a good one lies, and what would cure it."""

import bisect
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from envdoctor.binaries.faults import LoaderFault
from envdoctor.binaries.process import LoadOutcome, preload_entries
from envdoctor.binaries.reading import BinaryError
from envdoctor.binaries.search import FoundLibrary
from envdoctor.model.loading import LibraryCopy, LoadFault, VariableChange
from envdoctor.model.versions import release
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.loading.copies import Copies

# What the same load comes to when a variable is changed.
Retry = Callable[[VariableChange], LoadOutcome]

_MOST_FAULTS, _MOST_NAMES, _MOST_COPIES, _MOST_FOLDERS = 24, 5, 3, 24
_STEM = re.compile(r"lib([A-Za-z]{3,})")
# So many leading characters in common are no accident. Mangled names all start alike.
_SHARED_BY_C_NAMES, _SHARED_BY_MANGLED_NAMES = 4, 7


def explain_faults(examination: Examination, outcome: LoadOutcome, retry: Retry, package: str) -> tuple[LoadFault, ...]:
    """One for each library at fault."""
    return _Explainer(examination, outcome, package, retry).explain() if outcome.faults else ()


def fault_facts(fault: LoaderFault, package: str, copies: Copies) -> LoadFault:
    """What a fault says by itself, whichever system's loader met it."""
    missing = sorted(fault.missing, key=_number, reverse=True) if fault.kind == "versions" else fault.missing
    return LoadFault(
        fault.kind,
        package,
        missing=tuple(missing[:_MOST_NAMES]),
        missing_count=len(missing),
        reason=fault.reason,
        searched=fault.searched[:_MOST_FOLDERS],
        recorded_by=copies.recording(fault.name) if fault.kind == "not-found" else (),
    )


class _Explainer:
    def __init__(self, examination: Examination, outcome: LoadOutcome, package: str, retry: Retry) -> None:
        self._host, self._outcome, self._package, self._retry = examination.host, outcome, package, retry
        self._copies = Copies(examination)
        self._exports = cache(_exports)
        self._before = {each for fault in outcome.faults for each in _complaints(fault)}

    def explain(self) -> tuple[LoadFault, ...]:
        by_library: dict[str, list[LoaderFault]] = {}
        for fault in self._attributed():
            by_library.setdefault(fault.name, []).append(fault)
        return tuple(map(self._explain, list(by_library.values())[:_MOST_FAULTS]))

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

    def _explain(self, faults: list[LoaderFault]) -> LoadFault:
        fault, needer = faults[0], self._at(faults[0].needed_by)
        taken = self._named(fault.name)
        facts = replace(
            fault_facts(fault, self._package, self._copies),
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
        yield from _without_strays(host, folders, os.path.basename(winner.path), good)
    if good and good.name.startswith(("libstdc++", "libgcc_s")):
        # Their folder is the system's or a whole prefix's, which would displace much else.
        yield _preloading(host, good.path)
    elif good:
        first = os.path.dirname(good.path)
        yield VariableChange("LD_LIBRARY_PATH", ":".join((first, *(each for each in folders if each != first))))


def _without_strays(host: Host, folders: list[str], name: str, good: LibraryCopy | None) -> Iterator[VariableChange]:
    def holds(folder: str, name: str) -> bool:
        return host.exists(os.path.join(folder, name))

    keep = good and host.real_path(os.path.dirname(good.path))
    strays = [folder for folder in folders if holds(folder, name) and host.real_path(folder) != keep]
    # Containers get their driver this way, and the emulation would not miss it.
    if not any(holds(folder, "libcuda.so.1") for folder in strays):
        yield VariableChange("LD_LIBRARY_PATH", ":".join(each for each in folders if each not in strays) or None)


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
