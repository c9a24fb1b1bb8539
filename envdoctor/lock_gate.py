"""A lock file in place of an environment.

A file may stand for several environments: under each Python, with each extra, and for each torch in a range. It passes
when those that an installer would make all pass, and is in error only when none of them works.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from envdoctor import catalogue
from envdoctor.diagnosis import Doctor
from envdoctor.errors import UsageError
from envdoctor.gate import without_advice
from envdoctor.locks.lock import PYTHON, Lock, allows_python, wheel_suits
from envdoctor.matrix import Matrix
from envdoctor.model.fact import Unknown, known
from envdoctor.model.fix import CONDA_FORGE
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.lock import FileLine, LockFacts
from envdoctor.model.python import Packages
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.versions import minor, release, satisfies
from envdoctor.pasted.locked import is_apart_from_torch, snapshot_of
from envdoctor.pasted.pins import LockReading, accepted, builds_of, pins_of, reading_of, unfit_ranges
from envdoctor.requirements import Entry
from envdoctor.targets import combined

_BEST_FIRST = ("ok", "warning", "incomplete", "error")
# PyTorch's own conda channel has nothing later.
_LAST_ON_PYTORCH_CHANNEL = (2, 5, 1)


@dataclass
class LockChoice:
    """One environment that the file may give."""

    reading: LockReading
    doctor: Doctor
    targets: Sequence[Target]
    remarks: tuple[str, ...] = ()
    # Why its errors need not be the file's.
    doubt: str | None = None

    @property
    def label(self) -> str:
        pythons = " to ".join(dict.fromkeys((self.reading.pythons[0], self.reading.pythons[-1])))
        return ", ".join([f"Python {pythons}", *(f"with {option}" for option in sorted(self.reading.options))])

    @property
    def scope(self) -> str:
        return f"{self.reading.platform}, {self.label}"

    @cached_property
    def snapshot(self) -> Snapshot:
        matrix, lock = self.doctor.matrix, self.reading.lock
        pythons = _pythons_with_a_wheel(self.reading, matrix)
        snapshot = snapshot_of(self.reading, matrix)
        assert snapshot.paste
        facts = LockFacts(
            lock.path,
            lock.format,
            self.scope,
            {name: _place(entries) for name, entries in self.reading.by_python[-1].items()},
            self.remarks,
            lacks_wheel=not pythons,
            has_sound_choice=self.doubt is not None,
        )
        unsettled = (*filter(None, [self.doubt]), *snapshot.unsettled)
        return replace(
            snapshot,
            target=combined(self.targets),
            targets=tuple(self.targets) if len(self.targets) > 1 else (),
            paste=replace(snapshot.paste, lock=facts, unsettled=unsettled),
        )

    @cached_property
    def report(self) -> Report:
        return without_advice(self.doctor, self.snapshot)

    @property
    def fails(self) -> bool:
        return self.report.status == "error"

    def assuming(self, name: str, version: str, place: FileLine) -> "LockChoice":
        pin = Entry(place, name, f"=={version}", constraint=True)
        reading = replace(self.reading, assumed=(*self.reading.assumed, pin))
        remark = f"{name} is not pinned, and was judged as {version}, the newest that is known to fit the file."
        return replace(self, reading=_narrowed(reading, self.doctor.matrix), remarks=(*self.remarks, remark))


def deciding_choice(
    lock: Lock,
    doctor: Doctor,
    targets: Sequence[Target],
    platform: str | None = None,
    python: str | None = None,
    options: Sequence[str] = (),
) -> LockChoice:
    """The one whose report is the file's verdict."""
    whole = reading_of(lock, (), doctor.matrix)
    alone = (frozenset([option]) for option in lock.options)
    asked = [lock.chosen(options)] if options else [frozenset[str](), *alone]
    groups = {platform: list(targets)} if platform else _by_platform(targets, whole.platform, doctor.matrix)
    choices: list[LockChoice] = []
    deciding = []
    for own_platform, own_targets in groups.items():
        there = replace(whole, platforms=(own_platform,), pythons=(python,) if python else whole.pythons)
        readings = _distinct([replace(there, options=each) for each in asked], doctor.matrix)
        own = [_from_ranges(LockChoice(reading, doctor, own_targets)) for reading in readings]
        choices += own
        deciding.append(_among(own))
    worst = _worst(deciding)
    others = [choice.scope for choice in choices if choice.scope != worst.scope]
    return replace(worst, remarks=(*worst.remarks, f"Judged too: {'; '.join(others)}.")) if others else worst


def _by_platform(targets: Sequence[Target], otherwise: str, matrix: Matrix) -> dict[str, list[Target]]:
    """Some GPUs exist on only one."""
    groups: dict[str, list[Target]] = {}
    for target in targets:
        gpus: dict[str, list[Gpu]] = {}
        for gpu in target.gpus:
            only = catalogue.vendors()[gpu.vendor].platform or matrix.rows("gpus").get(gpu.name, {}).get("platform")
            gpus.setdefault(only or otherwise, []).append(gpu)
        for platform, own in (gpus or {otherwise: []}).items():
            groups.setdefault(platform, []).append(replace(target, gpus=tuple(own)))
    return groups or {otherwise: []}


def _worst(choices: Sequence[LockChoice]) -> LockChoice:
    return max(choices, key=lambda choice: _BEST_FIRST.index(choice.report.status))


def _among(choices: Sequence[LockChoice]) -> LockChoice:
    """Only one of these is installed, and the file does not say which."""
    worst = _worst(choices)
    sound = next((choice for choice in choices if not choice.fails), None)
    if sound is None or not worst.fails:
        return worst
    lock, flag = worst.reading.lock, "--python-version"
    if sound.reading.options != worst.reading.options:
        flag = "--environment" if lock.format == "pixi.lock" else "--extra or --group"
    doubt = f"{lock.path} fails for {worst.label}, but not for {sound.label}: say which it is, with {flag}"
    return replace(worst, doubt=doubt)


def _distinct(readings: Sequence[LockReading], matrix: Matrix) -> list[LockReading]:
    """One for each different stack that they give, for the Pythons that give it. Newest Python first."""
    found: dict[tuple[Entry, ...], LockReading] = {}
    for reading in readings:
        for python in reversed([python for python in reading.pythons if _is_for(reading, python)]):
            own = replace(reading, pythons=(python,))
            stack = tuple(replace(entry, marker=None) for group in own.by_python[0].values() for entry in group)
            first = found.setdefault(stack, own)
            if first is not own and first.options == own.options:
                found[stack] = replace(first, pythons=(python, *first.pythons))
    if not found:
        pythons = next(entry for entry in readings[0].lock.select(readings[0].setting()) if entry.name == PYTHON)
        asked = " to ".join(dict.fromkeys((readings[0].pythons[0], readings[0].pythons[-1])))
        raise UsageError(f"{pythons.place}: the file is for Python {pythons.specifier}, and not for {asked}")
    with_torch = [each for each in found.values() if _asks_for_torch(each, matrix)]
    installable = [each for each in with_torch if _pythons_with_a_wheel(each, matrix)]
    # A Python that torch has no wheel for is nobody's choice, but an extra may be.
    covered = {each.options for each in installable}
    kept = [each for each in with_torch if each in installable or each.options not in covered]
    return [_narrowed(each, matrix) for each in kept or list(found.values())[:1]]


def _is_for(reading: LockReading, python: str) -> bool:
    limits = (entry for entry in reading.lock.select(reading.setting(python)) if entry.name == PYTHON)
    return all(allows_python(entry.specifier, minor(python)) for entry in limits)


def _asks_for_torch(reading: LockReading, matrix: Matrix) -> list[Entry]:
    """The entries of torch or, where there are none, of the packages that would bring it."""
    groups = reading.by_python[0]
    companions = (name for name in matrix.package_names() if name in groups and not name.startswith("triton"))
    return groups.get("torch") or [entry for name in companions for entry in groups[name]]


def _pythons_with_a_wheel(reading: LockReading, matrix: Matrix) -> tuple[str, ...]:
    """By the file's own list of wheels, or else by the matrix. What neither knows rules nothing out."""
    entries = reading.by_python[0].get("torch", [])
    if wheels := [wheel for entry in entries for wheel in (*entry.wheels, entry.wheel) if wheel]:
        return tuple(
            python for python in reading.pythons if any(wheel_suits(each, reading.setting(python)) for each in wheels)
        )
    version = accepted(pins_of(entries), entries)
    conda = next((entry.conda for entry in entries if entry.conda), None)
    # A build with a tag may be anyone's, and a resolver has shown that its choice exists.
    if version is None or "+" in version or reading.lock.is_resolved:
        return reading.pythons
    builds = builds_of(version, reading.platform, matrix, conda)
    offered = {python for build in builds for python in build.pythons}
    suiting = tuple(python for python in reading.pythons if python in offered)
    if conda:
        # conda takes the newest Python that it may, and the matrix does not list all that it has.
        return (suiting or reading.pythons)[-1:]
    return suiting if builds or builds_of(version, "linux-x86_64", matrix) else reading.pythons


def _narrowed(reading: LockReading, matrix: Matrix) -> LockReading:
    return replace(reading, pythons=_pythons_with_a_wheel(reading, matrix) or reading.pythons)


def _from_ranges(choice: LockChoice) -> LockChoice:
    """An installer takes the newest torch that it can. If that fails and an older one does not, it is no error."""
    matrix = choice.doctor.matrix
    entries = _asks_for_torch(choice.reading, matrix)
    if known(choice.snapshot.torch) or not entries or choice.reading.lock.is_resolved:
        return _with_companions(choice)
    if any(entry.location for entry in entries):
        return choice
    in_range = [choice.assuming("torch", version, entries[0].place) for version in _torches(choice.reading, matrix)]
    obtainable = filter(_is_obtainable, in_range)
    newest = next(obtainable, None)
    if newest is None:
        return _with_companions(in_range[0]) if in_range else choice
    sound = next((each for each in obtainable if not each.fails), None) if newest.fails else None
    if sound is None:
        return _with_companions(newest)
    takes, suits = (each.snapshot.distribution("torch") for each in (newest, sound))
    doubt = f"{entries[0].place}: an installer would take {takes}, which fails; {suits} is in the range too: pin it"
    return replace(newest, doubt=doubt)


def _torches(reading: LockReading, matrix: Matrix) -> Iterator[str]:
    """The known releases in the file's range, newest first."""
    entries = reading.by_python[0].get("torch", [])
    channel = next((entry.conda.channel for entry in entries if entry.conda), None)
    listed = matrix.conda_forge_builds() if channel == CONDA_FORGE else matrix.torch_releases()
    for version in dict.fromkeys(each.version for each in listed):
        is_offered = channel in (None, CONDA_FORGE) or release(version) <= _LAST_ON_PYTORCH_CHANNEL
        if is_offered and all(satisfies(version, entry.specifier) for entry in entries):
            yield version


def _is_obtainable(choice: LockChoice) -> bool:
    """Whether the file's Python, indexes and other packages leave an installer this torch."""
    snapshot, matrix = choice.snapshot, choice.doctor.matrix
    torch = known(snapshot.torch)
    if torch is None or isinstance(torch.backend, Unknown) or (snapshot.lock and snapshot.lock.lacks_wheel):
        return False
    conda = next((entry.conda for entry in choice.reading.by_python[0]["torch"] if entry.conda), None)
    if conda and conda.channel == CONDA_FORGE and isinstance(torch.archs, Unknown):
        return False
    # PyTorch's own channel has the variants that its wheels have.
    variants = {build.variant for build in matrix.torch_builds(torch.version)}
    if conda and conda.channel == "pytorch" and torch.variant not in variants:
        return False
    limits = (each.requirement_on("torch") for each in (known(snapshot.packages) or Packages()).distributions)
    is_accepted = all(satisfies(torch.version, limit.specifier) for limit in limits if limit)
    return is_accepted and not any(unfit_ranges(choice.reading, torch.version, matrix))


def _with_companions(choice: LockChoice) -> LockChoice:
    """Where nothing in a companion's range suits the torch, the checks say so of the release that would be taken."""
    torch, reading, matrix = known(choice.snapshot.torch), choice.reading, choice.doctor.matrix
    if torch is None or reading.lock.is_resolved:
        return choice
    unfit = {entries[0].name for entries, _ in unfit_ranges(reading, torch.version, matrix)}
    for name, entries in reading.by_python[0].items():
        if choice.snapshot.distribution(name) or not (name in unfit or is_apart_from_torch(name, reading)):
            continue
        in_range = [each for each in matrix.package_releases(name) if accepted({each.version}, entries)]
        fitting = [each for each in in_range if each.torch and satisfies(torch.version, each.torch)]
        if in_range:
            pinned = choice.assuming(name, (fitting or in_range)[0].version, entries[0].place)
            choice = pinned if pinned.fails else choice
    return choice


def _place(entries: Sequence[Entry]) -> FileLine:
    """Of the one that sets the version."""
    return next((entry for entry in entries if entry.specifier), entries[0]).place
