"""What a lock or requirements file would install, and what it leaves open."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from envdoctor import catalogue
from envdoctor.catalogue import in_stack
from envdoctor.compatibility.companions import needs_numpy_1
from envdoctor.compatibility.machine import Machine
from envdoctor.frozen import frozen
from envdoctor.locks.lock import Lock, Setting, platforms_of_wheel
from envdoctor.matrix import Matrix
from envdoctor.model.gpu import Target
from envdoctor.model.paste import REQUIREMENTS
from envdoctor.model.versions import minor, release, satisfies
from envdoctor.pasted.notes import Authority, Notes
from envdoctor.pasted.pinned_build import note_build
from envdoctor.requirements import Entry

_USUAL_PLATFORM = "linux-x86_64"
_MOST_SHOWN = 20


@frozen
class LockReading:
    """What a file asks of the accelerator stack on one platform, under any of some Pythons."""

    lock: Lock
    # Several, where the targets need a file each.
    platforms: tuple[str, ...]
    # Oldest first.
    pythons: tuple[str, ...]
    options: frozenset[str] = frozenset()
    # Pins that stand for what an installer would take from the file's ranges.
    assumed: tuple[Entry, ...] = ()

    @property
    def platform(self) -> str:
        return self.platforms[0] if len(self.platforms) == 1 else _USUAL_PLATFORM

    def setting(self, python: str | None = None) -> Setting:
        return Setting(self.platform, minor(python or self.pythons[-1]), self.options)

    @cached_property
    def by_python(self) -> list[dict[str, list[Entry]]]:
        """A file that asks for torch only under some Pythons is meant for those."""
        groups = [_by_name([*self.lock.select(self.setting(python)), *self.assumed]) for python in self.pythons]
        return [each for each in groups if "torch" in each] or [each for each in groups if each] or [{}]


def reading_of(lock: Lock, targets: Sequence[Target], matrix: Matrix) -> LockReading:
    """For a target's platform, where its GPU exists on only one; or the only one that the file installs on."""
    own = next(_required_platforms(lock), _USUAL_PLATFORM)
    platforms = {catalogue.vendors()[gpu.vendor].platform or own for target in targets for gpu in target.gpus}
    return LockReading(lock, tuple(platforms) or (own,), _possible_pythons(lock, matrix))


def notes_of(reading: LockReading, matrix: Matrix) -> Notes:
    lock, platform, by_python = reading.lock, reading.platform, reading.by_python
    notes = Notes(sources={REQUIREMENTS: None})
    _note_setting(reading, notes)
    others = dict.fromkeys(name for each in by_python for name in each if name != "torch")
    for name in others:
        if name in matrix.package_names():
            # It is built for one torch.
            _note_pin(name, [each[name] for each in by_python if name in each], notes, must_be_judged=True)
        else:
            _note_pin(name, [each.get(name, []) for each in by_python], notes, must_be_judged=False)
    torch = [each.get("torch", []) for each in by_python]
    if lock.is_resolved and len({(entry.specifier, entry.index) for entry in torch[0]}) > 1:
        notes.unsettled.append(f"{_places(torch[0])}: the file does not say which of these is installed")
    elif torch[0] or not lock.is_resolved:
        _note_torch(torch, notes, matrix)
    if version := notes.value("torch"):
        note_build(version, torch[0], lock, platform, notes, matrix)
        notes.unsettled += dict.fromkeys(
            f"{_places(entries)}: no {entries[0].name} in this range is known to suit torch {version}, "
            f"which takes {suitable}"
            for entries, suitable in unfit_ranges(reading, version, matrix)
        )
        is_wheel = not notes.value("torch's channel")
        if is_wheel and not notes.value("numpy") and needs_numpy_1(version, Machine("cpu", platform=platform), matrix):
            numpy = (each["numpy"] for each in by_python if "numpy" in each)
            notes.unsettled += dict.fromkeys(_open_to_numpy_2(numpy, version))
    elif not notes.unsettled and not lock.problems:
        notes.unsettled += _missing_torch(lock.entries, platform, notes, matrix)
    problems = [f"{problem.place}: {problem.reason}" for problem in lock.problems]
    notes.unsettled = [*problems, *notes.unsettled][:_MOST_SHOWN]
    return notes


def _note_setting(reading: LockReading, notes: Notes) -> None:
    if len(reading.platforms) > 1:
        notes.unsettled.append("the targets differ in their platform: judge each on its own, with `--target`")
    if reading.platform != _USUAL_PLATFORM:
        system, machine = reading.platform.split("-")
        notes.say("the system", system, REQUIREMENTS, Authority.LISTING)
        notes.say("the machine", machine, REQUIREMENTS, Authority.LISTING)
    if len(reading.pythons) == 1:
        notes.say("Python", minor(reading.pythons[0]), REQUIREMENTS, Authority.LISTING)
        if reading.pythons[0].endswith("t"):
            notes.say("free-threaded", "True", REQUIREMENTS, Authority.LISTING)


def _unconditional(lock: Lock) -> list[Entry]:
    """A resolver's file has the packages of every platform, and need not mark them where they stand."""
    return [] if lock.is_resolved else [entry for entry in lock.entries if not (entry.marker or entry.constraint)]


def _required_platforms(lock: Lock) -> Iterator[str]:
    for entry in _unconditional(lock):
        if entry.name == "pywin32":
            yield "windows-x86_64"
        yield from platforms_of_wheel(entry.wheel or "")


def _possible_pythons(lock: Lock, matrix: Matrix) -> tuple[str, ...]:
    for entry in _unconditional(lock):
        if in_stack(entry.name or "") and (tag := re.search(r"-cp3(\d+)-cp3\d+(t?)", entry.wheel or "")):
            return (f"3.{tag[1]}{tag[2]}",)
    offered = (python for torch in matrix.torch_releases() for each in torch.pythons.values() for python in each)
    return tuple(sorted(set(map(minor, offered)), key=release))


def _by_name(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """A constraint counts for a package that the file asks for, and for torch, which so many others bring along."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.name and in_stack(entry.name):
            groups.setdefault(entry.name, []).append(entry)
    return {name: group for name, group in groups.items() if name == "torch" or not all(e.constraint for e in group)}


def pins_of(entries: Sequence[Entry]) -> set[str]:
    """The exact versions that they name."""
    pins = set()
    for clause in (clause for entry in entries for clause in SpecifierSet(entry.specifier)):
        if clause.operator in ("==", "==="):
            try:
                pins.add(str(Version(clause.version)))
            except InvalidVersion:
                continue
    return pins


def accepted(versions: set[str], entries: Sequence[Entry]) -> str | None:
    """The one that suits them all, in its fullest spelling."""
    specifiers = SpecifierSet(",".join({entry.specifier for entry in entries}))
    return max(specifiers.filter(sorted(versions), prereleases=True), key=len, default=None)


def _note_pin(name: str, by_python: Sequence[Sequence[Entry]], notes: Notes, *, must_be_judged: bool) -> bool:
    """Only a version that is the same under every Python. Returns whether any pin was there to note.

    A range is the installer's to fit to torch.
    """
    entries = list(dict.fromkeys(entry for each in by_python for entry in each))
    if not pins_of(entries):
        return False
    versions = [accepted(pins_of(each), each) for each in by_python]
    refused = [each for each, version in zip(by_python, versions, strict=True) if pins_of(each) and version is None]
    if refused:
        notes.unsettled.append(f"{_places(refused[0])}: no version of {name} suits all that is asked of it")
    elif len(set(versions)) == 1 and versions[0]:
        notes.package(name, versions[0], REQUIREMENTS, Authority.LISTING)
    elif must_be_judged:
        notes.unsettled.append(f"{_places(entries)}: which {name} is installed depends on the version of Python")
    return True


def unfit_ranges(reading: LockReading, torch: str, matrix: Matrix) -> Iterator[tuple[Sequence[Entry], str]]:
    """Those that leave out every release which the matrix knows to suit this torch, each with one that does."""
    for entries in (group for each in reading.by_python for name, group in each.items() if name != "torch"):
        name = entries[0].name or ""
        companion = matrix.companion_for(name, torch) if matrix.torch_release(torch) else None
        if companion is None or pins_of(entries):
            continue
        # torch pins Triton, whose own releases ask for no torch.
        releases = () if name == "triton" else matrix.package_releases(name)
        suitable = {each.version for each in releases if each.torch is None or satisfies(torch, each.torch)}
        if accepted({companion.version, *suitable}, entries) is None:
            yield entries, companion.version


def _open_to_numpy_2(groups: Iterable[Sequence[Entry]], torch: str) -> Iterator[str]:
    """This torch declares no limit, so an installer takes the newest NumPy that the file allows."""
    for entries in groups:
        bounds = {(2,), *(release(clause.version) for entry in entries for clause in SpecifierSet(entry.specifier))}
        # A range that is not empty holds one of its bounds, or a version just above one.
        candidates = {".".join(map(str, bound + above)) for bound in bounds if bound >= (2,) for above in ((), (0, 1))}
        if accepted(candidates, entries):
            yield f"{_places(entries)}: this allows NumPy 2, but torch {torch} needs `numpy<2`"


def _note_torch(by_python: Sequence[Sequence[Entry]], notes: Notes, matrix: Matrix) -> None:
    if _note_pin("torch", by_python, notes, must_be_judged=True):
        return
    entries = list(dict.fromkeys(entry for each in by_python for entry in each))
    if source := next((entry for entry in entries if entry.location), None):
        notes.unsettled.append(f"{source.place}: torch is built from source, so its version and build are not known")
    elif len(implied := _implied_torches(notes, matrix)) == 1 and (version := accepted(implied, entries)):
        notes.package("torch", version, REQUIREMENTS, Authority.LISTING)
    elif len(implied) > 1 and not entries:
        # The checks show which package the first one's torch does not suit.
        notes.package("torch", max(implied, key=Version), REQUIREMENTS, Authority.LISTING)
    elif entries:
        notes.unsettled.append(f"{_places(entries)}: torch is not pinned to one version, as in `torch==2.7.1`")


def _implied_torches(notes: Notes, matrix: Matrix) -> set[str]:
    """A file that pins vllm or torchvision has pinned torch too."""
    rows = (matrix.package_release(name, version) for name, version in notes.versions().items())
    return {pin[1] for row in rows if row and row.declared and (pin := re.fullmatch(r"==([\d.]+)", row.torch or ""))}


def _missing_torch(entries: Sequence[Entry], platform: str, notes: Notes, matrix: Matrix) -> list[str]:
    if elsewhere := [entry for entry in entries if entry.name == "torch"]:
        return [f"{_places(elsewhere)}: the marker leaves torch out on {platform}"]
    companions = set(matrix.package_names()) - {"triton", "triton-windows"}
    if needy := [entry for entry in entries if entry.name in companions and not entry.constraint]:
        return [f"{needy[0].place}: {needy[0].name} needs torch, which the file does not pin"]
    return [] if notes.package_names else ["the file pins neither torch nor another package of its stack"]


def _places(entries: Sequence[Entry]) -> str:
    return ", ".join(dict.fromkeys(str(entry.place) for entry in entries[:4]))
