"""Which build of torch a file would install: from its index, its conda channel or the NVIDIA wheels beside it."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

from packaging.version import Version

from envdoctor.locks.lock import Lock
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.fix import CONDA_FORGE
from envdoctor.model.paste import REQUIREMENTS
from envdoctor.model.variants import VARIANT
from envdoctor.model.versions import major, public, release
from envdoctor.pasted.notes import Authority, Notes
from envdoctor.requirements import CondaBuild, Entry, Source

_VARIANT_INDEX = re.compile(
    rf"(?P<base>.*)/(?P<variant>{VARIANT})(?:/torch_stable\.html|/torch|/simple|/index\.html)?/?"
)
_EVERY_BUILD = re.compile(r"/whl(?:/torch_stable\.html|/torch)?/?$")
_PYPI = ("https://pypi.org/", "https://files.pythonhosted.org/")


def is_pypi(index: str | None) -> bool:
    return (index or "").startswith(_PYPI)


def builds_of(version: str, platform: str, matrix: Matrix, conda: CondaBuild | None = None) -> list[TorchBuild]:
    """The known builds of that very release: the wheels, or those of its conda channel."""
    if conda:
        listed = matrix.conda_forge_builds() if conda.channel == CONDA_FORGE else ()
    else:
        listed = matrix.torch_builds(version)
    wanted = Version(public(version))
    return [build for build in listed if build.platform == platform and Version(build.version) == wanted]


def note_build(version: str, entries: Sequence[Entry], lock: Lock, platform: str, notes: Notes, matrix: Matrix) -> None:
    """For a version without a tag. With no word from here, it is PyPI's."""
    if "+" in version:
        return
    conda = next((entry for entry in entries if entry.conda), None)
    builds = builds_of(version, platform, matrix, conda.conda if conda else None)
    if conda:
        _note_conda_build(conda, builds, platform, notes)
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
