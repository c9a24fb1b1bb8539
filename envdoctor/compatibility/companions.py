"""What stands against the packages beside torch: its companions, its Triton, NumPy, and any with GPU code."""

from envdoctor import catalogue
from envdoctor.catalogue import released_packages
from envdoctor.compatibility.machine import Machine
from envdoctor.matrix import Matrix
from envdoctor.matrix.archs import how_it_runs, parse_sm
from envdoctor.matrix.rows import PackageRelease, TorchBuild
from envdoctor.model.runtime import GpuCode, KernelGroup
from envdoctor.model.versions import minor, release

LAST_NUMPY_1 = "1.26.4"
_ON_CONDA_FORGE = ("torchvision", "torchaudio")


def package_objection(package: PackageRelease, build: TorchBuild, machine: Machine) -> str | None:
    """Why this release would not work on the machine beside that build, to follow its name."""
    python, backends = machine.python or build.pythons[0], released_packages()[package.name].backends
    if backends and build.backend not in backends:
        return "is built for CUDA"
    for chip in machine.chips:
        if (
            catalogue.vendors()[chip.vendor].package == package.name
            and package.chips
            and chip.arch not in (None, *package.chips)
        ):
            return f"does not run on {chip}"
    oldest, newest = parse_sm(package.oldest_arch or ""), parse_sm(package.newest_arch or "")
    for gpu in machine.gpus:
        if (sm := parse_sm(gpu.arch or "")) and not (oldest or sm) <= sm <= (newest or sm):
            return f"does not run on {gpu}"
    if build.channel:
        return None if package.name in _ON_CONDA_FORGE else f"is not known to be on {build.channel}"
    if machine.platform not in package.pythons:
        return f"has no wheel for {machine.platform}"
    if not package.supports(python, machine.platform):
        return f"has no wheel for Python {python}"
    if not package.supports(python, machine.platform, machine.glibc):
        return f"needs glibc {package.glibc[machine.platform]}"
    if _has_variant(package, build):
        return None
    return f"is built for CUDA {package.cuda}" if package.cuda and not package.per_variant else "has no such variant"


def _has_variant(package: PackageRelease, build: TorchBuild) -> bool:
    if not build.on_pypi and build.variant in package.variants:
        return True
    # So it comes from PyPI, where its Linux wheels are built for one CUDA.
    if not package.cuda or (package.per_variant and not build.platform.startswith("linux")):
        return build.on_pypi or not package.per_variant
    if not build.cuda:
        return build.on_pypi and build.variant in package.variants
    same_major = release(package.cuda)[:1] == release(build.cuda)[:1]
    major_will_do = not package.exact_cuda and (build.on_pypi or not package.per_variant)
    return minor(package.cuda) == build.cuda or (same_major and major_will_do)


def triton_objection(build: TorchBuild, machine: Machine, matrix: Matrix) -> str | None:
    """Why torch.compile would fail with the Triton that this build brings, though eager work is fine."""
    torch = matrix.torch_release(build.version)
    triton = matrix.triton_release(torch.triton.lstrip("=~")) if torch and torch.triton else None
    if triton is None or not build.cuda or not build.platform.startswith("linux"):
        return None
    assemblers = [cuda for version in triton.ptxas if (cuda := matrix.cuda_release(version))]
    oldest, newest = parse_sm(triton.oldest_arch), parse_sm(triton.newest_arch)
    for gpu in machine.gpus:
        sm = parse_sm(gpu.arch or "")
        if not sm or not oldest or not newest or sm.capability < oldest.capability:
            continue
        name = f"sm_{sm.number}"
        assembles = not assemblers or any(name in cuda.archs for cuda in assemblers)
        if sm.capability > newest.capability or name in triton.missing_archs or not assembles:
            return f"brings Triton {triton.version}, which cannot compile for {gpu}"
    return None


def needs_numpy_1(torch_version: str, machine: Machine, matrix: Matrix) -> bool:
    """Whether the wheels of this torch were compiled against NumPy 1, which they do not declare."""
    row = matrix.torch_release(torch_version)
    # pytorch/pytorch#107302 and #132179
    numpy_2_from = (2, 4, 1) if machine.platform.startswith("windows") else (2, 3)
    return () < release(row.version if row else torch_version) < numpy_2_from


def groups_lacking(code: GpuCode, arch: str) -> list[KernelGroup]:
    return [group for group in code.groups if not how_it_runs(group.archs, arch, code.cuda)]


def is_specialised(group: KernelGroup, code: GpuCode, arch: str) -> bool:
    """Whether these kernels seem to be meant for other GPUs, so that the package would not launch them on this one.

    Such are those that use one generation's own instructions, and a few that need a newer GPU than the rest.
    """
    built, gpu = [sm for sm in map(parse_sm, group.archs) if sm], parse_sm(arch)
    is_for_newer = bool(gpu and all(sm.number > gpu.number for sm in built))
    is_minority = 2 * group.count < sum(each.count for each in code.groups)
    return any(sm.suffix for sm in built) or (is_minority and (is_for_newer or gpu is None))
