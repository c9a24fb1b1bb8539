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
from envdoctor.fixes.lock_edits import LockWriter, lock_writer
from envdoctor.gate import without_advice
from envdoctor.locks.lock import PYTHON, Lock, wheel_suits
from envdoctor.matrix import Matrix
from envdoctor.model.fact import Unknown, known
from envdoctor.model.fix import CONDA_FORGE
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.lock import BEYOND_A_LOCK, FileLine, LockFacts
from envdoctor.model.python import Distribution, Packages
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.triton import Triton
from envdoctor.model.variants import names_a_build
from envdoctor.model.versions import release, satisfies
from envdoctor.pasted.assembly import assemble
from envdoctor.pasted.pins import LockReading, accepted, builds_of, is_pypi, notes_of, pins_of, reading_of, unfit_ranges
from envdoctor.phrases import span
from envdoctor.requirements import Entry
from envdoctor.targets import combined

_BEST_FIRST = ("ok", "warning", "incomplete", "error")
# PyTorch's own conda channel has nothing later.
_LAST_ON_PYTORCH_CHANNEL = (2, 5, 1)
_TRITON_WITHOUT_SETUPTOOLS = (3, 3)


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
        pythons = span(self.reading.pythons[0], self.reading.pythons[-1])
        return ", ".join([f"Python {pythons}", *(f"with {option}" for option in sorted(self.reading.options))])

    @property
    def scope(self) -> str:
        return f"{self.reading.platform}, {self.label}"

    @cached_property
    def snapshot(self) -> Snapshot:
        matrix, lock = self.doctor.matrix, self.reading.lock
        snapshot = _snapshot_of(self.reading, matrix)
        assert snapshot.paste
        facts = LockFacts(
            lock.path,
            lock.format,
            self.scope,
            {name: _place(entries) for name, entries in self.reading.by_python[-1].items()},
            self.remarks,
            lacks_wheel=not _pythons_with_a_wheel(self.reading, matrix),
            has_sound_choice=self.doubt is not None,
        )
        unsettled = (*filter(None, [self.doubt]), *snapshot.unsettled, *_doubts(snapshot, self.reading, matrix))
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
    def writer(self) -> LockWriter:
        return lock_writer(self.reading.lock, self.reading.setting(), self.snapshot)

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
        for python in reversed(reading.pythons):
            if reading.lock.ruling_out_python(reading.setting(python)):
                continue
            own = replace(reading, pythons=(python,))
            stack = tuple(replace(entry, marker=None) for group in own.by_python[0].values() for entry in group)
            first = found.setdefault(stack, own)
            if first is not own and first.options == own.options:
                found[stack] = replace(first, pythons=(python, *first.pythons))
    if not found:
        pythons = next(entry for entry in readings[0].lock.select(readings[0].setting()) if entry.name == PYTHON)
        asked = span(readings[0].pythons[0], readings[0].pythons[-1])
        raise UsageError(f"{pythons.place}: the file is for Python {pythons.specifier}, and not for {asked}")
    with_torch = [each for each in found.values() if _asks_for_torch(each, matrix)]
    installable = [each for each in with_torch if _pythons_with_a_wheel(each, matrix)]
    # A Python that torch has no wheel for is nobody's choice, but an extra may be.
    covered = {each.options for each in installable}
    kept = [each for each in with_torch if each in installable or each.options not in covered]
    return [_narrowed(each, matrix) for each in kept or list(found.values())[:1]]


def _asks_for_torch(reading: LockReading, matrix: Matrix) -> list[Entry]:
    """The entries of torch or, where there are none, of the packages that would bring it."""
    groups = reading.by_python[0]
    companions = (name for name in matrix.package_names() if name in groups and not name.startswith("triton"))
    return reading.torch or [entry for name in companions for entry in groups[name]]


def _pythons_with_a_wheel(reading: LockReading, matrix: Matrix) -> tuple[str, ...]:
    """By the file's own list of wheels, or else by the matrix. What neither knows rules nothing out."""
    entries, conda = reading.torch, reading.conda
    if wheels := [wheel for entry in entries for wheel in (*entry.wheels, entry.wheel) if wheel]:
        return tuple(
            python for python in reading.pythons if any(wheel_suits(each, reading.setting(python)) for each in wheels)
        )
    version = accepted(pins_of(entries), entries)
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
    channel = reading.conda.channel if reading.conda else None
    listed = matrix.conda_forge_builds() if channel == CONDA_FORGE else matrix.torch_releases()
    for version in dict.fromkeys(each.version for each in listed):
        is_offered = channel in (None, CONDA_FORGE) or release(version) <= _LAST_ON_PYTORCH_CHANNEL
        if is_offered and all(satisfies(version, entry.specifier) for entry in reading.torch):
            yield version


def _is_obtainable(choice: LockChoice) -> bool:
    """Whether the file's Python, indexes and other packages leave an installer this torch."""
    snapshot, matrix, conda = choice.snapshot, choice.doctor.matrix, choice.reading.conda
    torch = known(snapshot.torch)
    if torch is None or isinstance(torch.backend, Unknown) or (snapshot.lock and snapshot.lock.lacks_wheel):
        return False
    if conda and conda.channel == CONDA_FORGE and isinstance(torch.archs, Unknown):
        return False
    # PyTorch's own channel has the variants that its wheels have.
    variants = {build.variant for build in matrix.torch_builds(torch.version)}
    if conda and conda.channel == "pytorch" and torch.variant not in variants:
        return False
    if any(_unmet_library_pins(torch.version, choice.reading, matrix)):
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
        if choice.snapshot.distribution(name) or not (name in unfit or _is_apart_from_torch(name, reading)):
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


def _snapshot_of(reading: LockReading, matrix: Matrix) -> Snapshot:
    """What the file lists, what that implies, and what it cannot show."""
    snapshot = assemble(notes_of(reading, matrix), matrix)
    if packages := known(snapshot.packages):
        listed = tuple(_as_installed(each, reading, matrix) for each in packages.distributions)
        snapshot = replace(snapshot, packages=replace(packages, distributions=listed))
    return replace(
        snapshot,
        python=known(snapshot.python) or BEYOND_A_LOCK,
        system=known(snapshot.system) or BEYOND_A_LOCK,
        triton=_triton(snapshot, reading, matrix) or snapshot.triton,
        variables=BEYOND_A_LOCK,
        resources=BEYOND_A_LOCK,
        integrity=BEYOND_A_LOCK,
        loading=BEYOND_A_LOCK,
        extensions=BEYOND_A_LOCK,
        imports=BEYOND_A_LOCK,
        toolchain=BEYOND_A_LOCK,
    )


def _is_apart_from_torch(name: str, reading: LockReading) -> bool:
    """Whether torch is tied to the index of one build, and this package is left to PyPI."""
    own, lock = reading.by_python[0].get(name, []), reading.lock
    if not own or not any((entry.index and not is_pypi(entry.index)) or entry.wheel for entry in reading.torch):
        return False
    if lock.is_resolved:
        return is_pypi(own[0].index)
    is_tied = any((entry.index and not is_pypi(entry.index)) or entry.location for entry in own)
    return lock.format == "pyproject.toml" and not is_tied and not any(names_a_build(each.url) for each in lock.sources)


def _as_installed(package: Distribution, reading: LockReading, matrix: Matrix) -> Distribution:
    if any(entry.conda for entry in reading.by_python[0].get(package.name, ())):
        return replace(package, installer="conda")
    row = matrix.package_release(package.name, package.version)
    is_built_for_cuda = row and row.per_variant and row.cuda and reading.platform == "linux-x86_64"
    if row and is_built_for_cuda and "+" not in package.version and _is_apart_from_torch(package.name, reading):
        # PyPI drops the tag that tells which CUDA it is built for.
        major, minor = (*release(row.cuda), 0)[:2]
        return replace(package, version=f"{package.version}+cu{major}{minor}")
    return package


def _triton(snapshot: Snapshot, reading: LockReading, matrix: Matrix) -> Triton | None:
    triton, torch = known(snapshot.triton), snapshot.distribution("torch")
    if torch and not triton and torch.requirement_on("triton") and not reading.lock.is_resolved:
        brought = matrix.companion_for("triton", torch.version)
        triton = Triton(brought.version) if brought else None
    if triton is None or matrix.triton_release(triton.version) is None:
        return triton
    lacks_setuptools = release(triton.version) < _TRITON_WITHOUT_SETUPTOOLS and not snapshot.distribution("setuptools")
    tools = Unknown("this Triton imports setuptools, which the file does not pin")
    return replace(triton, routes=BEYOND_A_LOCK, tools=tools if lacks_setuptools else BEYOND_A_LOCK)


def _doubts(snapshot: Snapshot, reading: LockReading, matrix: Matrix) -> Iterator[str]:
    """Where the NVIDIA wheels in the file are not those of the torch that PyPI would give."""
    torch, lock, entries = known(snapshot.torch), reading.lock, reading.torch
    if torch is None or not entries or "+" in torch.version or any(each.conda or each.location for each in entries):
        return
    on_pypi = next((build for build in builds_of(torch.version, reading.platform, matrix) if build.on_pypi), None)
    if not (on_pypi and on_pypi.cuda and torch.cuda):
        return
    names_an_index = lock.sources or any(entry.index for entry in entries)
    if torch.variant != on_pypi.variant and not names_an_index:
        yield (
            f"{entries[0].place}: the NVIDIA wheels beside it are those of the {torch.variant} build, "
            f"but PyPI gives {on_pypi.variant}: compile the file again, or pin the build"
        )
    elif unmet := next(_unmet_library_pins(torch.version, reading, matrix), None):
        yield unmet
    # Poetry reads the dependencies of one wheel, which may be another platform's.
    if lock.format == "poetry.lock" and not any(name.startswith("nvidia-") for name in reading.by_python[0]):
        yield f"{entries[0].place}: Poetry has left out the NVIDIA wheels that this torch loads"


def _unmet_library_pins(torch: str, reading: LockReading, matrix: Matrix) -> Iterator[str]:
    """Where the file rules out an NVIDIA wheel that PyPI's torch pins. The pins of other builds are not known."""
    row = matrix.torch_release(torch)
    indexes = [*(source.url for source in reading.lock.sources), *(entry.index or "" for entry in reading.torch)]
    is_from_pypi = reading.platform == "linux-x86_64" and not reading.conda and not any(map(names_a_build, indexes))
    if row is None or not is_from_pypi or not satisfies(row.version, f"=={torch}"):
        return
    for pin in row.libraries:
        name, _, version = pin.partition("==")
        entries = reading.by_python[0].get(name, [])
        if not accepted({version}, entries):
            yield f"{_place(entries)}: torch {torch} requires {pin}, which this line rules out"
