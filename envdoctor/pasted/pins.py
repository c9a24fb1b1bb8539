"""What a lock or requirements file would install, which build of torch that is, and what it leaves open."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from envdoctor import catalogue
from envdoctor.catalogue import in_stack
from envdoctor.compatibility.companions import needs_numpy_1
from envdoctor.compatibility.machine import Machine
from envdoctor.frozen import frozen
from envdoctor.locks.lock import Lock, Setting, platforms_of_wheel
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.fix import CONDA_FORGE
from envdoctor.model.gpu import Target
from envdoctor.model.paste import REQUIREMENTS
from envdoctor.model.variants import VARIANT
from envdoctor.model.versions import major, minor, public, release, satisfies
from envdoctor.pasted.notes import Authority, Notes
from envdoctor.requirements import CondaBuild, Entry, Source

_USUAL_PLATFORM = "linux-x86_64"
_MOST_SHOWN = 20
_VARIANT_INDEX = re.compile(
    rf"(?P<base>.*)/(?P<variant>{VARIANT})(?:/torch_stable\.html|/torch|/simple|/index\.html)?/?"
)
_EVERY_BUILD = re.compile(r"/whl(?:/torch_stable\.html|/torch)?/?$")
_PYPI = ("https://pypi.org/", "https://files.pythonhosted.org/")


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

    @property
    def torch(self) -> list[Entry]:
        return self.by_python[0].get("torch", [])

    @property
    def conda(self) -> CondaBuild | None:
        return next((entry.conda for entry in self.torch if entry.conda), None)


def reading_of(lock: Lock, targets: Sequence[Target], matrix: Matrix) -> LockReading:
    """For a target's platform, where its GPU exists on only one; or the only one that the file installs on."""
    own = next(_required_platforms(lock), _USUAL_PLATFORM)
    platforms = {catalogue.vendors()[gpu.vendor].platform or own for target in targets for gpu in target.gpus}
    return LockReading(lock, tuple(platforms) or (own,), _possible_pythons(lock, matrix))


def notes_of(reading: LockReading, matrix: Matrix) -> Notes:
    lock, platform, by_python = reading.lock, reading.platform, reading.by_python
    notes = Notes(sources={REQUIREMENTS: None})
    _note_setting(reading, notes)
    for name in dict.fromkeys(name for each in by_python for name in each if name != "torch"):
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
        _note_build(version, reading, notes, matrix)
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
        _say("the system", system, notes)
        _say("the machine", machine, notes)
    if len(reading.pythons) == 1:
        _say("Python", minor(reading.pythons[0]), notes)
        if reading.pythons[0].endswith("t"):
            _say("free-threaded", "True", notes)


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
            with suppress(InvalidVersion):
                pins.add(str(Version(clause.version)))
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


def is_pypi(index: str | None) -> bool:
    return (index or "").startswith(_PYPI)


def builds_of(version: str, platform: str, matrix: Matrix, conda: CondaBuild | None = None) -> list[TorchBuild]:
    """The known builds of that very release: the wheels, or those of its conda channel. `==2.5` means 2.5.0."""
    wanted = public(version) + (".0" if public(version).count(".") == 1 else "")
    if conda:
        listed = matrix.conda_forge_builds() if conda.channel == CONDA_FORGE else ()
    else:
        listed = matrix.torch_builds(wanted)
    return [build for build in listed if (build.version, build.platform) == (wanted, platform)]


def _note_build(version: str, reading: LockReading, notes: Notes, matrix: Matrix) -> None:
    """For a version without a tag. With no word from here, it is PyPI's."""
    if "+" in version:
        return
    entries, lock = reading.torch, reading.lock
    builds = builds_of(version, reading.platform, matrix, reading.conda)
    if by_conda := next((entry for entry in entries if entry.conda), None):
        _note_conda_build(by_conda, builds, reading.platform, notes)
        return
    try:
        if wheel := next((entry for entry in entries if entry.location), None):
            variant = _variant_of_wheel(wheel)
        elif any("===" in entry.specifier for entry in entries):
            return
        elif lock.is_resolved:
            variant = _variant_beside(entries[0], builds, notes)
        else:
            own = [Source(entry.place, "--index-url", entry.index) for entry in entries if entry.index]
            known = {build.variant for build in builds}
            variant = _variant_from(own or lock.sources, known, is_nightly=Version(version).is_devrelease)
    except LookupError as error:
        notes.unsettled.append(f"{error}: pin the build too, as in `torch=={version}+cu126`")
        variant = "unknown"
    if variant:
        _say("torch's build", variant, notes)
    elif not builds and len(runtimes := notes.cuda_runtimes()) == 1:
        # A release that is newer than the matrix still shows which driver it needs.
        _say("torch's CUDA", runtimes.pop(), notes)


def _say(subject: str, value: str, notes: Notes) -> None:
    notes.say(subject, value, REQUIREMENTS, Authority.LISTING)


def _variant_beside(torch: Entry, builds: Sequence[TorchBuild], notes: Notes) -> str | None:
    """A resolver has listed what this torch depends on, which tells a mirror of PyPI from someone's own index."""
    if index := _VARIANT_INDEX.fullmatch(torch.index or ""):
        return index["variant"]
    on_pypi = next((build for build in builds if build.on_pypi), None)
    if is_pypi(torch.index):
        return on_pypi.variant if on_pypi else None
    runtimes = notes.cuda_runtimes()
    if on_pypi is None or on_pypi.cuda is None or any(build.cuda in runtimes for build in builds):
        return None
    raise LookupError(f"{torch.place}: neither its index nor an NVIDIA wheel beside it tells which build this torch is")


def _note_conda_build(torch: Entry, builds: Sequence[TorchBuild], platform: str, notes: Notes) -> None:
    conda = torch.conda
    assert conda
    _say("torch's channel", conda.channel, notes)
    if conda.backend == "cpu" or platform.startswith("macos"):
        _say("torch's CUDA", "None", notes)
        return
    if conda.backend is None or conda.cuda is None:
        example = "`pytorch-cuda=12.4`" if conda.channel == "pytorch" else "`pytorch-gpu` and `cuda-version=12.9`"
        notes.unsettled.append(
            f"{torch.place}: conda chooses the build by the driver that it finds: ask for one, as with {example}"
        )
    if conda.cuda is None:
        return
    older = (each for each in builds if major(each.cuda) == major(conda.cuda) and conda.may_be_older)
    suiting = [each for each in older if release(each.cuda) < release(conda.cuda)]
    suiting += [each for each in builds if each.cuda == conda.cuda]
    build = max(suiting, key=lambda each: release(each.cuda), default=None)
    _say("torch's CUDA", (build and build.cuda) or conda.cuda, notes)
    if build:
        _say("torch's architectures", " ".join(build.archs), notes)
    # PyTorch's own channel is built by the same scripts as its wheels.
    elif conda.channel != "pytorch":
        notes.unsettled.append(f"{torch.place}: it is not known which GPUs this build of conda's has code for")


def _variant_of_wheel(entry: Entry) -> str | None:
    folder = unquote(entry.location or "").rpartition("/")[0]
    if index := _VARIANT_INDEX.fullmatch(folder):
        return index["variant"]
    if folder.startswith("https://files.pythonhosted.org/"):
        return None
    raise LookupError(f"{entry.place}: the wheel's name does not say which build of torch it is")


def _variant_from(sources: Sequence[Source], known: set[str], *, is_nightly: bool) -> str | None:
    """Of equal versions pip takes the one with the highest tag, and any tag over none. Raises LookupError.

    `known` are the builds that this release has; empty for a release that the matrix lacks. An index whose address
    names no build is taken for a mirror of PyPI.
    """
    offered = []
    without_pypi = None
    for source in sources:
        index = _VARIANT_INDEX.fullmatch(source.url)
        is_torchs = "pytorch" in source.url or source.option == "--index-url"
        if "${" in source.url.rpartition("@")[2] and (is_torchs or "torch" in source.url.lower()):
            raise LookupError(f"{source.place}: a variable that is not set decides the build of torch")
        if "pytorch" in source.url and _EVERY_BUILD.search(source.url):
            raise LookupError(f"{source.place}: this page offers several builds of torch")
        if source.option == "--no-index" or (source.option == "--index-url" and index):
            without_pypi = source
        if index and (index["variant"] in known or not known) and index["base"].endswith("/nightly") == is_nightly:
            if not is_torchs:
                raise LookupError(f"{source.place}: this index may or may not hold a build of torch")
            offered.append(index["variant"])
    if offered:
        return max(offered, key=lambda variant: Version(f"0+{variant}"))
    mirrors = [
        each for each in sources if each.option == "--extra-index-url" and not _VARIANT_INDEX.fullmatch(each.url)
    ]
    if without_pypi and not mirrors:
        raise LookupError(f"{without_pypi.place}: this leaves no index that is known to hold this torch")
    return None
