"""From the loader's faults to facts: who needs what, which copy wins, where a good one lies, and what would cure it."""

import bisect
import contextlib
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from envdoctor.binaries.faults import (
    ExecutableStack,
    LibraryNotFound,
    LoaderFault,
    UndefinedSymbols,
    UnusableFile,
)
from envdoctor.binaries.process import LoadOutcome
from envdoctor.binaries.reading import ElfError
from envdoctor.binaries.search import FoundLibrary
from envdoctor.model.loading import LibraryCopy, LoadFault, VariableChange
from envdoctor.model.versions import release
from envdoctor.probes.examination import Examination
from envdoctor.probes.loading.copies import Copies
from envdoctor.probes.loading.remedies import candidate_changes, preloading

# The faults that the same load has when variables are changed (None unsets).
Retry = Callable[[Mapping[str, str | None]], Sequence[LoaderFault]]

_MOST_FAULTS, _MOST_NAMES, _MOST_COPIES, _MOST_FOLDERS = 24, 5, 3, 24
_STEM = re.compile(r"lib([A-Za-z]{3,})")
# So many leading characters in common are no accident. Mangled names all start alike.
_SHARED_BY_C_NAMES, _SHARED_BY_MANGLED_NAMES = 4, 7


def explain_faults(examination: Examination, outcome: LoadOutcome, package: str, retry: Retry) -> tuple[LoadFault, ...]:
    """One for each library at fault."""
    return _Explainer(examination, outcome, package, retry).explain() if outcome.faults else ()


class _Explainer:
    def __init__(self, examination: Examination, outcome: LoadOutcome, package: str, retry: Retry) -> None:
        self._host, self._outcome, self._package, self._retry = examination.host, outcome, package, retry
        self._copies, self._attribution = Copies(examination), Attribution()
        self._libraries = (*outcome.process.libraries, *outcome.scope)
        self._before = {each for fault in outcome.faults for each in _complaints(fault)}

    def explain(self) -> tuple[LoadFault, ...]:
        by_library: dict[str | None, list[LoaderFault]] = {}
        for fault in self._attributed():
            by_library.setdefault(fault.name, []).append(fault)
        return tuple(map(self._explain, list(by_library.values())[:_MOST_FAULTS]))

    def _attributed(self) -> Iterator[LoaderFault]:
        for fault in self._outcome.faults:
            if not isinstance(fault, UndefinedSymbols) or fault.name:
                yield fault
                continue
            needer = self._at(fault.needed_by)
            direct = [each for each in map(self._named, needer.file.needed if needer else ()) if each]
            # A library may lean on what its own dependencies bring in.
            indirect = [each for each in self._outcome.scope if each is not needer and each not in direct]
            by_provider: dict[FoundLibrary | None, list[str]] = {}
            for symbol in fault.symbols:
                by_provider.setdefault(self._attribution.provider(symbol, direct + indirect), []).append(symbol)
            for provider, symbols in by_provider.items():
                name = (provider.file.soname or provider.name) if provider else None
                yield replace(fault, symbols=tuple(symbols), name=name)

    def _at(self, path: str | None) -> FoundLibrary | None:
        return next((library for library in self._libraries if library.path == path), None)

    def _named(self, name: str | None) -> FoundLibrary | None:
        return (self._outcome.process.by_name.get(name) or self._outcome.library(name)) if name else None

    def _explain(self, faults: list[LoaderFault]) -> LoadFault:
        fault, needer = faults[0], self._at(faults[0].needed_by)
        taken = self._named(fault.name)
        facts = replace(
            self._facts(fault, needer, taken),
            library=fault.name and os.path.basename(fault.name),
            needed_by=self._copies.loaded(needer) if needer else None,
        )
        if fault.name is None or isinstance(fault, ExecutableStack) or fault.name.startswith(("libc.", "libm.")):
            return facts
        others = itertools.islice(self._copies.others(fault.name, self._outcome.process, needer, taken), _MOST_COPIES)
        path = next((path for path in others if self._cures(preloading(self._host, path), faults)), None)
        good = self._copies.at(path, facts.library) if path else None
        changes = (each for each in candidate_changes(self._host, facts.winner, good) if self._cures(each, faults))
        return replace(facts, good_copy=good, changes=tuple(changes))

    def _facts(self, fault: LoaderFault, needer: FoundLibrary | None, taken: FoundLibrary | None) -> LoadFault:
        package, winner = self._package, self._copies.loaded(taken) if taken else None
        if isinstance(fault, LibraryNotFound):
            recorded_by = self._copies.recording(fault.name)
            return LoadFault("not-found", package, searched=fault.searched[:_MOST_FOLDERS], recorded_by=recorded_by)
        if isinstance(fault, UnusableFile):
            winner = winner or self._unusable(fault, needer)
            return LoadFault(
                "wrong-machine" if fault.wrong_machine else "malformed", package, reason=fault.reason, winner=winner
            )
        if isinstance(fault, ExecutableStack):
            return LoadFault("executable-stack", package, winner=winner)
        if isinstance(fault, UndefinedSymbols):
            symbols = fault.symbols
            return LoadFault(
                "symbols", package, missing=symbols[:_MOST_NAMES], missing_count=len(symbols), winner=winner
            )
        versions = sorted(fault.versions, key=_number, reverse=True)
        family = versions[0].rpartition("_")[0]
        offered = taken.file.versions_defined.values() if taken else ()
        return LoadFault(
            "versions",
            package,
            missing=tuple(versions[:_MOST_NAMES]),
            missing_count=len(versions),
            newest_version=max(
                (v for v in offered if family and v.startswith(f"{family}_")), key=_number, default=None
            ),
            winner=winner,
        )

    def _unusable(self, fault: UnusableFile, needer: FoundLibrary | None) -> LibraryCopy:
        search = self._outcome.process.search
        routes = (
            route for path, route, _ in search.candidates(fault.name, needer or search.program) if path == fault.path
        )
        return replace(self._copies.at(fault.path), route=next(routes, None))

    def _cures(self, change: VariableChange, faults: list[LoaderFault]) -> bool:
        """Faults of other libraries may stay, but none may be added."""
        others = self._before.difference(*map(_complaints, faults))
        return all(_complaints(fault) <= others for fault in self._retry({change.name: change.value}))


def _complaints(fault: LoaderFault) -> set[tuple[type, str]]:
    if isinstance(fault, UndefinedSymbols):
        return {(UndefinedSymbols, symbol) for symbol in fault.symbols}
    return {(type(fault), fault.name)}


def _number(version: str) -> tuple[int, ...]:
    return release(version.rpartition("_")[2])


class Attribution:
    def __init__(self) -> None:
        self._exports: dict[FoundLibrary, list[bytes]] = {}

    def provider(self, symbol: str, candidates: Sequence[FoundLibrary]) -> FoundLibrary | None:
        """The library that the symbol is named after, or else the one that defines the most similar name."""
        stems = {found[1].lower(): each for each in reversed(candidates) if (found := _STEM.match(each.name))}
        if named := [stem for stem in stems if symbol.lstrip("_").lower().startswith(stem)]:
            return stems[max(named, key=len)]
        likeness = {library: self._likeness(symbol.encode(), library) for library in candidates}
        best = max(likeness, key=likeness.__getitem__, default=None)
        enough = _SHARED_BY_MANGLED_NAMES if symbol.startswith("_Z") else _SHARED_BY_C_NAMES
        return best if best and likeness[best] >= enough else None

    def _likeness(self, symbol: bytes, library: FoundLibrary) -> int:
        if library not in self._exports:
            self._exports[library] = []
            with contextlib.suppress(ElfError):
                self._exports[library] = sorted(library.file.symbols.exported())
        names = self._exports[library]
        at = bisect.bisect(names, symbol)
        return max((_shared_start(symbol, name) for name in names[max(at - 1, 0) : at + 1]), default=0)


def _shared_start(one: bytes, other: bytes) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
