"""What a requirements file would install, and what it leaves open."""

import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from envdoctor import catalogue
from envdoctor.catalogue import in_stack
from envdoctor.compatibility.companions import needs_numpy_1
from envdoctor.compatibility.machine import Machine
from envdoctor.matrix import Matrix
from envdoctor.model.gpu import Target
from envdoctor.model.paste import REQUIREMENTS
from envdoctor.model.variants import VARIANT
from envdoctor.model.versions import minor, public, release, satisfies
from envdoctor.pasted.notes import Authority, Notes
from envdoctor.requirements import Entry, Requirements, Source

_USUAL_PLATFORM = "linux-x86_64"
_SYSTEM_MARKERS = {
    "linux": {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"},
    "macos": {"os_name": "posix", "sys_platform": "darwin", "platform_system": "Darwin"},
    "windows": {"os_name": "nt", "sys_platform": "win32", "platform_system": "Windows"},
}
_WHEEL_PLATFORMS = {
    r"linux\w*_x86_64": "linux-x86_64",
    r"linux\w*_aarch64": "linux-aarch64",
    r"win_amd64": "windows-x86_64",
    r"macosx\w*_arm64": "macos-arm64",
    r"macosx\w*_x86_64": "macos-x86_64",
}
_KERNEL_MARKER = re.compile(r"platform_(?:release|version)")
_VARIANT_INDEX = re.compile(
    rf"(?P<base>.*)/(?P<variant>{VARIANT})(?:/torch_stable\.html|/torch|/simple|/index\.html)?/?"
)
_EVERY_BUILD = re.compile(r"/whl(?:/torch_stable\.html|/torch)?/?$")
_MOST_SHOWN = 20


def notes_of(requirements: Requirements, targets: Sequence[Target], matrix: Matrix) -> Notes:
    notes = Notes(sources={REQUIREMENTS: None})
    entries = [entry for entry in requirements.entries if entry.name and in_stack(entry.name)]
    platform = _note_platform(requirements.entries, targets, notes)
    pythons = _possible_pythons(entries, matrix, notes)
    by_python = [_by_name(entries, _marker_values(platform, python)) for python in pythons]
    # A file that asks for torch only under some Pythons is meant for those.
    by_python = [each for each in by_python if "torch" in each] or [each for each in by_python if each] or [{}]
    others = dict.fromkeys(name for each in by_python for name in each if name != "torch")
    for name in others:
        if name in matrix.package_names():
            _note_companion(name, [each[name] for each in by_python if name in each], notes)
        else:
            _note_pin(name, [each.get(name, []) for each in by_python], notes)
    torch = [each.get("torch", []) for each in by_python]
    _note_torch(torch, notes, matrix)
    if version := notes.value("torch"):
        _note_build(version, torch[0], requirements.sources, platform, notes, matrix)
        ranges = (group for each in by_python for name, group in each.items() if name in others)
        notes.unsettled += dict.fromkeys(_unfit_ranges(ranges, version, matrix))
        if not notes.value("numpy") and needs_numpy_1(version, Machine("cpu", platform=platform), matrix):
            numpy = (each["numpy"] for each in by_python if "numpy" in each)
            notes.unsettled += dict.fromkeys(_open_to_numpy_2(numpy, version))
    elif not notes.unsettled and not requirements.problems:
        notes.unsettled += _missing_torch(entries, platform, notes, matrix)
    problems = [f"{problem.place}: {problem.reason}" for problem in requirements.problems]
    notes.unsettled = [*problems, *notes.unsettled][:_MOST_SHOWN]
    return notes


def _note_platform(entries: Sequence[Entry], targets: Sequence[Target], notes: Notes) -> str:
    """A target's, where its GPU exists on only one; or the only one that the file installs on; or the usual one."""
    own = next(_required_platforms(entries), _USUAL_PLATFORM)
    platforms = {catalogue.vendors()[gpu.vendor].platform or own for target in targets for gpu in target.gpus}
    if len(platforms) > 1:
        notes.unsettled.append("the targets differ in their platform: judge each on its own, with `--target`")
    platform = platforms.pop() if len(platforms) == 1 else own
    if platform != _USUAL_PLATFORM:
        system, machine = platform.split("-")
        notes.say("the system", system, REQUIREMENTS, Authority.LISTING)
        notes.say("the machine", machine, REQUIREMENTS, Authority.LISTING)
    return platform


def _required_platforms(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        if entry.marker or entry.constraint:
            continue
        if entry.name == "pywin32":
            yield "windows-x86_64"
        yield from (platform for tag, platform in _WHEEL_PLATFORMS.items() if re.search(tag, entry.wheel or ""))


def _possible_pythons(entries: Sequence[Entry], matrix: Matrix, notes: Notes) -> list[str]:
    for entry in entries:
        if not entry.marker and (tag := re.search(r"-cp3(\d+)-cp3\d+(t?)", entry.wheel or "")):
            notes.say("Python", f"3.{tag[1]}", REQUIREMENTS, Authority.LISTING)
            if tag[2]:
                notes.say("free-threaded", "True", REQUIREMENTS, Authority.LISTING)
    if python := notes.value("Python"):
        return [python]
    offered = (python for release in matrix.torch_releases() for each in release.pythons.values() for python in each)
    return sorted(set(map(minor, offered)))


def _marker_values(platform: str, python: str) -> dict[str, str]:
    """All that packaging would otherwise take from this machine, which is not the one in question."""
    system, machine = platform.split("-")
    # A late patch release, since markers exclude early ones.
    full_version = f"{python}.99"
    return _SYSTEM_MARKERS[system] | {
        "platform_machine": "AMD64" if system == "windows" else machine,
        "platform_python_implementation": "CPython",
        "implementation_name": "cpython",
        "implementation_version": full_version,
        "python_full_version": full_version,
        "python_version": python,
        "extra": "",
    }


def _applies(entry: Entry, values: dict[str, str]) -> bool:
    """A marker that cannot be judged from here may hold."""
    if entry.marker is None or _KERNEL_MARKER.search(str(entry.marker)):
        return True
    try:
        return entry.marker.evaluate(values)
    except (ValueError, KeyError):
        return True


def _by_name(entries: Sequence[Entry], values: dict[str, str]) -> dict[str, list[Entry]]:
    """A constraint counts for a package that the file asks for, and for torch, which so many others bring along."""
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.name and _applies(entry, values):
            groups.setdefault(entry.name, []).append(entry)
    return {name: group for name, group in groups.items() if name == "torch" or not all(e.constraint for e in group)}


def _pins(entries: Sequence[Entry]) -> set[str]:
    """The exact versions that they name."""
    pins = set()
    for clause in (clause for entry in entries for clause in SpecifierSet(entry.specifier)):
        if clause.operator in ("==", "==="):
            try:
                pins.add(str(Version(clause.version)))
            except InvalidVersion:
                continue
    return pins


def _accepted(versions: set[str], entries: Sequence[Entry]) -> str | None:
    """The one that suits them all, in its fullest spelling."""
    specifiers = SpecifierSet(",".join({entry.specifier for entry in entries}))
    return max(specifiers.filter(sorted(versions), prereleases=True), key=len, default=None)


def _note_pin(name: str, by_python: Sequence[Sequence[Entry]], notes: Notes) -> None:
    """Only a version that is the same under every Python. A range is the installer's to fit to torch."""
    versions = set()
    for entries in by_python:
        pins = _pins(entries)
        version = _accepted(pins, entries)
        if pins and version is None:
            notes.unsettled.append(f"{_places(entries)}: no version of {name} suits all that is asked of it")
            return
        versions.add(version)
    if len(versions) == 1 and (version := versions.pop()):
        notes.package(name, version, REQUIREMENTS, Authority.LISTING)


def _note_companion(name: str, by_python: Sequence[Sequence[Entry]], notes: Notes) -> None:
    """It is built for one torch, so none of its pins may go unjudged."""
    before = len(notes.unsettled)
    _note_pin(name, by_python, notes)
    entries = [entry for each in by_python for entry in each]
    if _pins(entries) and not notes.value(name) and len(notes.unsettled) == before:
        places = _places(list(dict.fromkeys(entries)))
        notes.unsettled.append(f"{places}: which {name} is installed depends on the version of Python")


def _unfit_ranges(groups: Iterable[Sequence[Entry]], torch: str, matrix: Matrix) -> Iterator[str]:
    """Those that leave out every release which the matrix knows to suit this torch."""
    for entries in groups:
        name = entries[0].name or ""
        companion = matrix.companion_for(name, torch) if matrix.torch_release(torch) else None
        if companion is None or _pins(entries):
            continue
        # torch pins Triton, whose own releases ask for no torch.
        releases = () if name == "triton" else matrix.package_releases(name)
        suitable = {each.version for each in releases if each.torch is None or satisfies(torch, each.torch)}
        if _accepted({companion.version, *suitable}, entries) is None:
            yield (
                f"{_places(entries)}: no {name} in this range is known to suit torch {torch}, "
                f"which takes {companion.version}"
            )


def _open_to_numpy_2(groups: Iterable[Sequence[Entry]], torch: str) -> Iterator[str]:
    """This torch declares no limit, so an installer takes the newest NumPy that the file allows."""
    for entries in groups:
        bounds = {(2,), *(release(clause.version) for entry in entries for clause in SpecifierSet(entry.specifier))}
        # A range that is not empty holds one of its bounds, or a version just above one.
        candidates = {".".join(map(str, bound + above)) for bound in bounds if bound >= (2,) for above in ((), (0, 1))}
        if _accepted(candidates, entries):
            yield f"{_places(entries)}: this allows NumPy 2, but torch {torch} needs `numpy<2`"


def _note_torch(by_python: Sequence[Sequence[Entry]], notes: Notes, matrix: Matrix) -> None:
    entries = list(dict.fromkeys(entry for each in by_python for entry in each))
    before = len(notes.unsettled)
    _note_pin("torch", by_python, notes)
    if notes.value("torch") or len(notes.unsettled) > before:
        return
    if _pins(entries):
        notes.unsettled.append(f"{_places(entries)}: which torch is installed depends on the version of Python")
    elif source := next((entry for entry in entries if entry.location), None):
        notes.unsettled.append(f"{source.place}: torch is built from source, so its version and build are not known")
    elif len(implied := _implied_torches(notes, matrix)) == 1 and (version := _accepted(implied, entries)):
        notes.package("torch", version, REQUIREMENTS, Authority.LISTING)
    elif len(implied) > 1 and not entries:
        # The checks show which package the first one's torch does not suit.
        notes.package("torch", max(implied, key=Version), REQUIREMENTS, Authority.LISTING)
    elif entries:
        notes.unsettled.append(f"{_places(entries)}: torch is not pinned to one version, as in `torch==2.7.1`")


def _implied_torches(notes: Notes, matrix: Matrix) -> set[str]:
    """A file that pins vllm or torchvision has pinned torch too."""
    rows = (matrix.package_release(name, notes.value(name) or "") for name in notes.package_names)
    return {pin[1] for row in rows if row and row.declared and (pin := re.fullmatch(r"==([\d.]+)", row.torch or ""))}


def _missing_torch(entries: Sequence[Entry], platform: str, notes: Notes, matrix: Matrix) -> list[str]:
    if elsewhere := [entry for entry in entries if entry.name == "torch"]:
        return [f"{_places(elsewhere)}: the marker leaves torch out on {platform}"]
    companions = set(matrix.package_names()) - {"triton", "triton-windows"}
    if needy := [entry for entry in entries if entry.name in companions and not entry.constraint]:
        return [f"{needy[0].place}: {needy[0].name} needs torch, which the file does not pin"]
    return [] if notes.package_names else ["the file pins neither torch nor another package of its stack"]


def _note_build(
    version: str, entries: Sequence[Entry], sources: Sequence[Source], platform: str, notes: Notes, matrix: Matrix
) -> None:
    """Which build an installer takes for a version without a tag. With no word from here, it is PyPI's."""
    if "+" in version:
        return
    try:
        if wheel := next((entry for entry in entries if entry.location), None):
            variant = _variant_of_wheel(wheel)
        elif any("===" in entry.specifier for entry in entries):
            return
        else:
            builds = (build for build in matrix.torch_builds(version) if build.platform == platform)
            known = {build.variant for build in builds if Version(build.version) == Version(public(version))}
            variant = _variant_from(sources, known, is_nightly=Version(version).is_devrelease)
    except LookupError as error:
        notes.unsettled.append(f"{error}: pin the build too, as in `torch=={version}+cu126`")
        variant = "unknown"
    if variant:
        notes.say("torch's build", variant, REQUIREMENTS, Authority.LISTING)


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


def _places(entries: Sequence[Entry]) -> str:
    return ", ".join(dict.fromkeys(str(entry.place) for entry in entries[:4]))
