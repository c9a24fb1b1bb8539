"""torch and the packages around it, with what the matrix knows of each release that a text names."""

from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.fact import NOT_PROBED, Unknown
from envdoctor.model.paste import REQUIREMENTS
from envdoctor.model.python import Distribution, Packages, Requirement
from envdoctor.model.runtime import Torch
from envdoctor.model.system import System
from envdoctor.model.triton import TRITON_DISTRIBUTIONS, Triton
from envdoctor.model.variants import is_official, is_other_vendors, parse_variant, variant_of
from envdoctor.model.versions import minor, public, release
from envdoctor.pasted.notes import Notes, agree

_WHICH_BUILD = Unknown("the input does not say which build of torch it is")


def torch_of(notes: Notes, system: System | None, matrix: Matrix) -> Torch | Unknown:
    version = notes.value("torch")
    if version is None:
        return Unknown("the input names more than one torch") if "torch" in notes.claims else NOT_PROBED
    builds = _builds(version, system, matrix)
    wheel = parse_variant(_wheel_variant(notes, version, builds))
    cuda, hip = notes.value("torch's CUDA"), notes.value("torch's HIP")
    if hip or (wheel and wheel.backend == "rocm"):
        torch = Torch(version, "rocm", hip=hip or minor(wheel.release if wheel else None))
    elif wheel and is_other_vendors(wheel.backend):
        torch = Torch(version, wheel.backend)
    elif wheel and wheel.backend == "cuda" and (cuda is None or "+cu" in version):
        torch = Torch(version, "cuda", wheel.release)
    elif cuda and cuda[0].isdigit():
        torch = Torch(version, "cuda", cuda)
    elif wheel or cuda or (system and system.os == "macos"):
        return Torch(version, "cpu", archs=())
    else:
        return Torch(version, _WHICH_BUILD)
    # A nightly, a conda package or a build from source has architectures of its own.
    from_index = builds if wheel and wheel.name == torch.variant else []
    documented = next((build.archs for build in from_index if build.variant == torch.variant and build.verified), ())
    stated = tuple((notes.value("torch's architectures") or "").split())
    return Torch(version, torch.backend, torch.cuda, torch.hip, stated or documented or NOT_PROBED)


def packages_of(notes: Notes, torch: Torch | None, system: System | None, matrix: Matrix) -> Packages | Unknown:
    """Never complete: people filter and trim their lists."""
    distributions = []
    for name in notes.package_names:
        if version := notes.value(name):
            is_torch = name == "torch" and torch
            requires = (
                _torch_requires(notes, torch, system, matrix)
                if is_torch and torch
                else _requires(name, version, torch, matrix)
            )
            distributions.append(Distribution(name, version, requires=requires))
    return Packages(tuple(distributions), complete=False) if distributions else NOT_PROBED


def triton_of(notes: Notes) -> Triton | Unknown:
    versions = {name: version for name in TRITON_DISTRIBUTIONS if (version := notes.value(name))}
    return Triton(next(iter(versions.values())), distributions=tuple(versions)) if versions else NOT_PROBED


def _builds(version: str, system: System | None, matrix: Matrix) -> list[TorchBuild]:
    """Those of that very release. `==2.5` means 2.5.0 to an installer."""
    wanted = public(version) + (".0" if public(version).count(".") == 1 else "")
    platform = (system or System("linux")).platform
    return [build for build in matrix.torch_builds(wanted) if (build.version, build.platform) == (wanted, platform)]


def _wheel_variant(notes: Notes, version: str, builds: list[TorchBuild]) -> str:
    """The index that this torch came from; empty where the text does not tell."""
    for spelling in (version, *(claim.value for claim in notes.claims["torch"] if agree(claim.value, version))):
        if tag := variant_of(spelling):
            return tag.name
    if "+" in version or notes.value("torch's channel"):
        return ""
    if from_an_index := notes.value("torch's build"):
        return from_an_index
    # PyPI's metadata drops the tag, but the CUDA runtime that came along shows it.
    runtimes = {minor(notes.value(name)) for name in notes.package_names if name.startswith("nvidia-cuda-runtime")}
    if len(matching := [build.variant for build in builds if build.cuda in runtimes]) == 1:
        return matching[0]
    if REQUIREMENTS not in notes.sources:
        return ""
    return next((build.variant for build in builds if build.on_pypi), "")


def _requires(name: str, version: str, torch: Torch | None, matrix: Matrix) -> tuple[Requirement, ...]:
    # Beside a nightly or a vendor's torch, a package that bears a release's number was built from its source.
    if torch and not name.startswith("torch") and not _is_stock(torch):
        return ()
    row = matrix.package_release(name, version)
    tag = version.partition("+")[2]
    if row is None or (tag and not parse_variant(tag)):
        return ()
    pins = {**row.pins, **({"torch": row.torch} if row.torch and row.declared else {})}
    return tuple(Requirement(*pin) for pin in pins.items())


def _is_stock(torch: Torch) -> bool:
    return is_official(torch.version) and not is_other_vendors(torch.backend)


def _torch_requires(notes: Notes, torch: Torch, system: System | None, matrix: Matrix) -> tuple[Requirement, ...]:
    row = matrix.torch_release(torch.version)
    is_release = row and row.version == public(torch.version) and release(torch.version) >= (2,)
    if not (row and is_release and torch.backend == "cuda") or (system and system.platform != "linux-x86_64"):
        return ()
    python = notes.value("Python")
    pin = row.triton_for(minor(python)) if python else row.triton
    return (Requirement("triton", pin),) if pin else ()
