"""Makes a snapshot fit an issue, by giving up first what a diagnosis needs least."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from envdoctor.catalogue import in_stack
from envdoctor.model.fact import known
from envdoctor.model.snapshot import Snapshot
from envdoctor.phrases import clipped
from envdoctor.redaction.snapshots import without_unrelated_packages

MOST_TRACEBACKS = 5


def smaller_snapshots(snapshot: Snapshot) -> Iterator[tuple[Snapshot, list[str]]]:
    """The snapshot itself, then ever smaller ones, each with what was cut from it."""
    yield snapshot, []
    brief = _with_few_tracebacks(without_unrelated_packages(snapshot, lambda _name: True))
    yield brief, ["details of unrelated packages, and of failed imports after the first few"]
    lean = without_unrelated_packages(brief)
    yield _shortened(lean, 1000, None), ["unrelated packages, and the middle of texts over 1000 characters"]
    for longest, most in ((1000, 80), (200, 20)):
        cut = f"texts over {longest} characters and lists over {most} items, so that reading it back may find less"
        yield _shortened(_with_the_stack_first(lean), longest, most), ["unrelated packages", cut]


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


def _shortened(value: Any, longest: int, most: int | None) -> Any:
    if isinstance(value, str):
        return clipped(value, longest)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{f.name: _shortened(getattr(value, f.name), longest, most) for f in fields(value)})
    if isinstance(value, Mapping):
        return {clipped(key, longest): _shortened(item, longest, most) for key, item in list(value.items())[:most]}
    if isinstance(value, tuple | list):
        return type(value)(_shortened(item, longest, most) for item in value[:most])
    return value
