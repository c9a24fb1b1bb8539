"""Makes a snapshot fit into a report: an issue's by cutting what is long, a short one's by trying what can go."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

from envdoctor.catalogue import in_stack
from envdoctor.model.codec import DecodeError, decode, encode
from envdoctor.model.fact import Json, known
from envdoctor.model.finding import Finding
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.phrases import clipped
from envdoctor.redaction.snapshots import without_unrelated_packages
from envdoctor.render.summary import state_of

MOST_TRACEBACKS = 5
Judge = Callable[[Snapshot], Report]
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


def smaller_snapshots(snapshot: Snapshot) -> Iterator[tuple[Snapshot, list[str]]]:
    """For an issue: the snapshot itself, then ever smaller ones, each with what was cut from it."""
    yield snapshot, []
    brief = _with_few_tracebacks(without_unrelated_packages(snapshot, lambda _name: True))
    yield brief, ["details of unrelated packages, and of failed imports after the first few"]
    lean = without_unrelated_packages(brief)
    yield shortened(lean, 1000), ["unrelated packages, and the middle of texts over 1000 characters"]
    for longest, most in ((1000, 80), (200, 20)):
        cut = f"texts over {longest} characters and lists over {most} items, so that reading it back may find less"
        yield shortened(_with_the_stack_first(lean), longest, most), ["unrelated packages", cut]


def _with_few_tracebacks(snapshot: Snapshot) -> Snapshot:
    """Their blame says as much, except where the loader's words must be read."""
    imports = known(snapshot.imports)
    if imports is None:
        return snapshot
    failures = (
        each
        if place < MOST_TRACEBACKS or each.blame.fault in ("library", "link", "crash")
        else replace(each, output="")
        for place, each in enumerate(imports.failures)
    )
    return replace(snapshot, imports=replace(imports, failures=tuple(failures)))


def _with_the_stack_first(snapshot: Snapshot) -> Snapshot:
    """And as a list that proves no absence, since its end is about to go."""
    packages = known(snapshot.packages)
    if packages is None:
        return snapshot
    ordered = sorted(packages.distributions, key=lambda each: not in_stack(each.name))
    return replace(snapshot, packages=replace(packages, distributions=tuple(ordered), complete=False))


def shortened(value: Any, longest: int, most: int | None = None) -> Any:
    if isinstance(value, str):
        return clipped(value, longest)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{f.name: shortened(getattr(value, f.name), longest, most) for f in fields(value)})
    if isinstance(value, Mapping):
        return {clipped(key, longest): shortened(item, longest, most) for key, item in list(value.items())[:most]}
    if isinstance(value, tuple | list):
        return type(value)(shortened(item, longest, most) for item in value[:most])
    return value


def abridgements(snapshot: Snapshot, judge: Judge, shown: int, packages: Collection[str]) -> Iterator[Snapshot]:
    """For a short report: they give the first `shown` findings word for word, then their causes, then one cause."""
    whole = judge(snapshot)

    def abridged(key: _Key, count: int, kept: Collection[str] | None) -> Snapshot:
        return _abridged(snapshot, lambda smaller: _agrees(judge(smaller), whole, key, count), kept)

    if all(len(finding.packages) <= _MOST_PACKAGES for finding in whole.findings[:shown]):
        yield abridged(lambda finding: finding, shown, packages)
    yield abridged(_reason, shown, ())
    yield abridged(_reason, min(shown, 1), None)
    yield abridged(_cause, min(shown, 1), None)


def _reason(finding: Finding) -> object:
    return _cause(finding), finding.evidence[:1]


def _cause(finding: Finding) -> object:
    return finding.id, finding.severity, finding.packages[:2]


def _agrees(part: Report, whole: Report, key: _Key, count: int) -> bool:
    """What is left out may leave something unchecked. It may not clear anything, or raise a new alarm."""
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


def _abridged(snapshot: Snapshot, holds: Callable[[Snapshot], bool], packages: Collection[str] | None) -> Snapshot:
    """Works on the JSON form, in which a field that is left out takes its default."""
    trials = 0

    def still_holds(data: Json) -> bool:
        nonlocal trials
        if trials == _MOST_TRIALS:
            return False
        try:
            smaller = decode(Snapshot, data)
        except DecodeError:
            return False
        trials += 1
        return holds(smaller)

    snapshot, listing = replace(snapshot, abridged=True), known(snapshot.packages)
    # Its list of packages proves no absence, unless a finding rests on one.
    if listing and holds(incomplete := replace(snapshot, packages=replace(listing, complete=False))):
        snapshot = incomplete
    return decode(Snapshot, _pruned(encode(snapshot), (), still_holds, packages))


def _pruned(
    value: Json, path: tuple[str, ...], holds: Callable[[Json], bool], packages: Collection[str] | None
) -> Json:
    """Drops all its parts at once if it can, and else tries each half. Then it goes into those that are left."""
    parts = _parts_of(value)
    if not parts:
        return value
    paths = {key: (*path, key if isinstance(value, dict) else "*") for key in parts}

    def holds_with(key: object, part: Json) -> bool:
        return holds(_joined(value, parts | {key: part}))

    runs = [[key for key, part in parts.items() if not _is_kept(".".join(paths[key]), part, packages)]]
    while runs:
        run = runs.pop()
        gone = set(run)
        rest = {key: part for key, part in parts.items() if key not in gone}
        if run and holds(_joined(value, rest)):
            parts = rest
        elif len(run) > 1:
            runs += [run[: len(run) // 2], run[len(run) // 2 :]]
    for key, part in parts.items():
        parts[key] = _pruned(part, paths[key], partial(holds_with, key), packages)
    return _joined(value, parts)


def _parts_of(value: Json) -> dict[Any, Json]:
    if isinstance(value, str) and "\n" in value:
        return dict(enumerate(value.split("\n")))
    # A list of words, such as torch's architectures, would be untrue in part.
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return dict(enumerate(value))
    return dict(value) if isinstance(value, dict) else {}


def _joined(whole: Json, parts: dict[Any, Json]) -> Json:
    if isinstance(whole, str):
        return "\n".join(parts.values())
    return list(parts.values()) if isinstance(whole, list) else parts


def _is_kept(path: str, value: Json, packages: Collection[str] | None) -> bool:
    """With `packages`, those stay, and so does all that is worth keeping."""
    if packages is None or _ALWAYS_KEPT.fullmatch(path):
        return _ALWAYS_KEPT.fullmatch(path) is not None
    if path == "packages.distributions.*":
        return value["name"] in packages
    # A flag's default would be untrue.
    return isinstance(value, bool) or _WORTH_KEEPING.fullmatch(path) is not None
