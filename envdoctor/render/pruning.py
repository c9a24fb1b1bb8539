"""Cuts a snapshot down to what its findings rest on, by leaving facts out for as long as they are judged the same."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from envdoctor.model.codec import DecodeError, decode, encode
from envdoctor.model.fact import Json, known
from envdoctor.model.finding import Finding
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.render.wording import state_of

Judge = Callable[[Snapshot], Report]
KeyPath = tuple[str, ...]
# The part of a finding that must stay the same.
_Key = Callable[[Finding], object]

_ALWAYS_KEPT = re.compile(r"origin|depth|redacted|abridged|packages(\.complete)?|targets?(\..*)?")
# What a fix is chosen by, and what a traceback beside the report is judged with.
_WORTH_KEEPING = re.compile(
    r"""
      python(\.(version|kind|free_threaded|made_by_uv|installers|conda_channel))?
    | system(\.(os|machine|name|family|glibc|container|wsl|jetson|musl))?
    | torch(\.(?!folder|git|pythons|compile_below).*)? | triton(\.version)? | packages\.distributions
    | nvidia(\.(driver|gpus(_source)?|gpus\..(\.(name|arch|visible))?))? | other_gpus(\..(\.(name|arch|vendor))?)?
    """,
    re.VERBOSE,
)
_MOST_TRIALS = 500
_MOST_PACKAGES = 8


def abridgements(snapshot: Snapshot, judge: Judge, shown: int, packages: Collection[str]) -> Iterator[Snapshot]:
    """Ever smaller: they give the first `shown` findings word for word, then their causes, then one cause."""
    whole = judge(snapshot)
    is_wide = any(len(finding.packages) > _MOST_PACKAGES for finding in whole.findings[:shown])
    plans: list[tuple[_Key, int, Collection[str] | None]] = [
        *([] if is_wide else [(_whole, shown, packages)]),
        (_reason, shown, ()),
        (_reason, min(shown, 1), None),
        (_cause, min(shown, 1), None),
    ]
    for key, count, kept in plans:
        holds = partial(_agrees, judge, whole, key, count)
        yield _Pruner(_as_a_part(snapshot, holds), holds, kept).pruned()


def _whole(finding: Finding) -> object:
    return finding


def _reason(finding: Finding) -> object:
    return _cause(finding), finding.evidence[:1]


def _cause(finding: Finding) -> object:
    return finding.id, finding.severity, finding.packages[:2]


def _agrees(judge: Judge, whole: Report, key: _Key, count: int, smaller: Snapshot) -> bool:
    """What is left out may leave something unchecked. It may not clear anything, or raise a new alarm."""
    part = judge(smaller)
    kinds = {(finding.id, finding.severity) for finding in whole.findings}
    # A sentence that has lost one of its facts may be untrue, so a new one is the last resort.
    is_reworded = key is not _cause and not _sentences(part) <= _sentences(whole)
    states = zip(map(state_of, part.capabilities), map(state_of, whole.capabilities), strict=True)
    return (
        list(map(key, part.findings[:count])) == list(map(key, whole.findings[:count]))
        and all((finding.id, finding.severity) in kinds for finding in part.findings)
        and not is_reworded
        and all(state in (before, "not checked") for state, before in states)
        and (part.status, part.exit_code, part.crashes) == (whole.status, whole.exit_code, whole.crashes)
    )


def _sentences(report: Report) -> set[str]:
    return {line for finding in report.problems for line in finding.evidence}


def _as_a_part(snapshot: Snapshot, holds: Callable[[Snapshot], bool]) -> Snapshot:
    """Its list of packages proves no absence, unless a finding rests on one."""
    snapshot, packages = replace(snapshot, abridged=True), known(snapshot.packages)
    incomplete = replace(snapshot, packages=replace(packages, complete=False)) if packages else snapshot
    return incomplete if holds(incomplete) else snapshot


class _Pruner:
    """Works on the JSON form, in which a field that is left out takes its default."""

    def __init__(self, snapshot: Snapshot, holds: Callable[[Snapshot], bool], packages: Collection[str] | None) -> None:
        """With `packages`, those stay, and so does all that is worth keeping."""
        self._data, self._holds, self._packages = encode(snapshot), holds, packages
        self._trials = 0

    def pruned(self) -> Snapshot:
        self._prune(self._data, ())
        return decode(Snapshot, self._data)

    def _prune(self, node: Json, place: KeyPath) -> None:
        if isinstance(node, dict):
            self._prune_record(node, place)
        # A list of words, such as torch's architectures, would be untrue in part.
        elif isinstance(node, list) and all(isinstance(item, dict) for item in node):
            self._prune_list(node, place)

    def _prune_record(self, record: dict[str, Json], place: KeyPath) -> None:
        items = list(record.items())

        def keep(kept: list[Json]) -> None:
            record.clear()
            record.update(kept)

        self._thin(items, [self._is_kept((*place, key), value) for key, value in items], keep)
        for key, value in list(record.items()):
            if isinstance(value, str) and "\n" in value:
                self._prune_text(record, key)
            else:
                self._prune(value, (*place, key))

    def _prune_list(self, items: list[Json], place: KeyPath) -> None:
        def keep(kept: list[Json]) -> None:
            items[:] = kept

        self._thin(list(items), [self._is_kept((*place, "*"), item) for item in items], keep)
        for item in items:
            self._prune(item, (*place, "*"))

    def _prune_text(self, record: dict[str, Json], key: str) -> None:
        lines = record[key].split("\n")
        self._thin(lines, [False] * len(lines), lambda kept: record.update({key: "\n".join(kept)}))

    def _thin(self, items: list[Json], are_kept: list[bool], keep: Callable[[list[Json]], None]) -> None:
        """Drops all at once if it can, and else tries each half."""
        gone: set[int] = set()
        runs = [[at for at, is_kept in enumerate(are_kept) if not is_kept]]
        while runs and self._trials < _MOST_TRIALS:
            if run := runs.pop():
                without = gone.union(run)
                keep([item for at, item in enumerate(items) if at not in without])
                if self._still_holds():
                    gone = without
                elif len(run) > 1:
                    runs += [run[: len(run) // 2], run[len(run) // 2 :]]
        keep([item for at, item in enumerate(items) if at not in gone])

    def _still_holds(self) -> bool:
        try:
            snapshot = decode(Snapshot, self._data)
        except DecodeError:
            return False
        self._trials += 1
        return self._holds(snapshot)

    def _is_kept(self, place: KeyPath, value: Json) -> bool:
        path = ".".join(place)
        if _ALWAYS_KEPT.fullmatch(path):
            return True
        if self._packages is None:
            return False
        if isinstance(value, bool):
            # Its default would be untrue.
            return True
        if path == "packages.distributions.*":
            return value["name"] in self._packages
        return _WORTH_KEEPING.fullmatch(path) is not None
