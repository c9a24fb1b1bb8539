"""From the notes on a text to a snapshot, completed by what the matrix knows of each release that it names."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.fact import NOT_PROBED, Unknown, known
from envdoctor.model.gpu import Gpu
from envdoctor.model.nvidia import KernelModule, Nvidia
from envdoctor.model.paste import REQUIREMENTS, Contradiction, Paste, Statement
from envdoctor.model.python import Distribution, Interpreter, Packages, Requirement
from envdoctor.model.runtime import Torch
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.system import System
from envdoctor.model.toolchain import Compiler, Toolchain, Toolkit
from envdoctor.model.triton import TRITON_DISTRIBUTIONS, Triton
from envdoctor.model.variants import is_official, is_other_vendors, parse_variant, variant_of
from envdoctor.model.versions import major, minor, public, release
from envdoctor.pasted.notes import GpuList, Notes, agree
from envdoctor.pasted.pins import builds_of

_WHICH_BUILD = Unknown("the input does not say which build of torch it is")
# nvidia-smi ends a long name with this.
_CUT = "..."


def assemble(notes: Notes, matrix: Matrix) -> Snapshot:
    torch = _torch(notes, matrix)
    gpus, gpus_disputed = _gpus(notes, matrix)
    others = tuple(gpu for gpu in gpus or () if gpu.vendor != "nvidia")
    available = notes.value("CUDA available")
    return Snapshot(
        origin="pasted",
        python=_python(notes),
        system=_system(notes),
        variables=notes.variables or NOT_PROBED,
        packages=_packages(notes, known(torch), matrix),
        torch=torch,
        triton=_triton(notes),
        nvidia=_nvidia(notes, gpus or (), known(torch)),
        other_gpus=others if others or gpus == () else NOT_PROBED,
        toolchain=_toolchain(notes),
        paste=Paste(
            sources=tuple(dict.fromkeys(source.partition(", ")[0] for source in notes.sources)),
            contradictions=(*notes.contradictions(), *filter(None, [gpus_disputed])),
            cuda_available=None if available is None else available == "True",
            errors=tuple(notes.errors),
            abridged=notes.abridged,
            unsettled=tuple(notes.unsettled),
        ),
    )


def open_builds(notes: Notes, matrix: Matrix) -> Iterator[str]:
    """Packages that PyPI has for another CUDA than torch's, where that CUDA's runtime is listed too.

    Their makers publish other builds under the same version, so a listing cannot show that they load.
    """
    torch = known(_torch(notes, matrix))
    if not (torch and torch.cuda):
        return
    other_cudas = {major(cuda) for cuda in notes.cuda_runtimes() if cuda} - {major(torch.cuda)}
    for name, version in notes.versions().items():
        row = matrix.package_release(name, version)
        if row and not row.per_variant and "+" not in version and major(row.cuda) in other_cudas:
            yield (
                f"which build of {name} {version} this is: PyPI's is for CUDA {major(row.cuda)}, whose runtime is "
                f"listed too, but torch is for CUDA {torch.cuda}"
            )


def _python(notes: Notes) -> Interpreter | Unknown:
    version = notes.value("Python")
    if version is None:
        return NOT_PROBED
    # A torch with a local tag is a wheel, whatever conda has beside it.
    channel = None if "+" in (notes.value("torch") or "") else notes.value("torch's channel")
    in_paths = notes.value("the environment's kind")
    kind: Literal["conda", "venv"] | None = "conda" if channel or in_paths == "conda" else "venv" if in_paths else None
    return Interpreter(version, kind=kind, conda_channel=channel, free_threaded=bool(notes.value("free-threaded")))


def _system(notes: Notes) -> System | Unknown:
    wsl, glibc, family = bool(notes.value("WSL")), notes.value("glibc"), notes.value("the system's family")
    jetson = notes.value("the Jetson")
    name = "linux" if wsl or glibc or jetson else notes.value("the system")
    if name is None:
        return NOT_PROBED
    return System(
        os="windows" if name == "windows" else "macos" if name == "macos" else "linux",
        machine=notes.value("the machine") or ("aarch64" if jetson else None),
        name=notes.value("the system's name"),
        family=(family,) if family else (),
        glibc=glibc,
        wsl=wsl,
        jetson=jetson,
    )


def _toolchain(notes: Notes) -> Toolchain | Unknown:
    """Without a word on nvcc the whole is unknown, since a toolchain without a toolkit would say that there is none."""
    nvcc, gcc = notes.value("nvcc"), notes.value("gcc")
    return Toolchain(Toolkit(nvcc), c_compiler=Compiler("gcc", gcc) if gcc else None) if nvcc else NOT_PROBED


def _torch(notes: Notes, matrix: Matrix) -> Torch | Unknown:
    version = notes.value("torch")
    if version is None:
        return Unknown("the input names more than one torch") if "torch" in notes.claims else NOT_PROBED
    system = known(_system(notes)) or System("linux")
    builds = builds_of(version, system.platform, matrix)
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
    elif wheel or cuda or system.os == "macos":
        return Torch(version, "cpu", archs=())
    else:
        return Torch(version, _WHICH_BUILD)
    # A nightly, a conda package or a build from source has architectures of its own.
    from_index = builds if wheel and wheel.name == torch.variant else []
    documented = next((build.archs for build in from_index if build.variant == torch.variant and build.verified), ())
    stated = tuple((notes.value("torch's architectures") or "").split())
    return Torch(version, torch.backend, torch.cuda, torch.hip, stated or documented or NOT_PROBED)


def _packages(notes: Notes, torch: Torch | None, matrix: Matrix) -> Packages | Unknown:
    """Never complete: people filter and trim their lists."""
    distributions = tuple(
        Distribution(name, version, requires=_requires(name, version, notes, torch, matrix))
        for name, version in notes.versions().items()
    )
    return Packages(distributions, complete=False) if distributions else NOT_PROBED


def _triton(notes: Notes) -> Triton | Unknown:
    versions = {name: version for name in TRITON_DISTRIBUTIONS if (version := notes.value(name))}
    return Triton(next(iter(versions.values())), distributions=tuple(versions)) if versions else NOT_PROBED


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
    runtimes = notes.cuda_runtimes()
    if len(matching := [build.variant for build in builds if build.cuda in runtimes]) == 1:
        return matching[0]
    return next((build.variant for build in builds if build.on_pypi and REQUIREMENTS in notes.sources), "")


def _requires(name: str, version: str, notes: Notes, torch: Torch | None, matrix: Matrix) -> tuple[Requirement, ...]:
    if torch and name == "torch":
        return _torch_requires(notes, torch, matrix)
    # Beside a nightly or a vendor's torch, a package that bears a release's number was built from its source.
    if torch and not name.startswith("torch") and (not is_official(torch.version) or is_other_vendors(torch.backend)):
        return ()
    row = matrix.package_release(name, version)
    tag = version.partition("+")[2]
    if row is None or (tag and not parse_variant(tag)):
        return ()
    pins = {**row.pins, **({"torch": row.torch} if row.torch and row.declared else {})}
    return tuple(Requirement(*pin) for pin in pins.items())


def _torch_requires(notes: Notes, torch: Torch, matrix: Matrix) -> tuple[Requirement, ...]:
    row, system = matrix.torch_release(torch.version), known(_system(notes))
    is_release = row and row.version == public(torch.version) and release(torch.version) >= (2,)
    if not (row and is_release and torch.backend == "cuda") or (system and system.platform != "linux-x86_64"):
        return ()
    python = notes.value("Python")
    pin = row.triton_for(minor(python)) if python else row.triton
    return (Requirement("triton", pin),) if pin else ()


def _gpus(notes: Notes, matrix: Matrix) -> tuple[tuple[Gpu, ...] | None, Contradiction | None]:
    """For each vendor the best list, completed from the others. None when the text names no GPU."""
    by_vendor: dict[str, list[GpuList]] = {}
    for stated in notes.gpu_lists:
        gpus = [gpu for each in stated.gpus if (gpu := _identified(each, matrix)).vendor]
        if gpus or not stated.gpus:
            notes.sources[stated.source] = None
        for vendor in dict.fromkeys(gpu.vendor for gpu in gpus):
            own = tuple(gpu for gpu in gpus if gpu.vendor == vendor)
            by_vendor.setdefault(vendor, []).append(stated._replace(gpus=own))
    if not by_vendor:
        return () if any(not each.gpus for each in notes.gpu_lists) else None, None
    chosen: list[Gpu] = []
    dispute = None
    for lists in by_vendor.values():
        best = max(lists, key=lambda each: (each.weight, len(each.gpus)))
        elsewhere = {gpu: None for each in lists for gpu in each.gpus if gpu not in best.gpus}
        chosen += (_completed(gpu, elsewhere) for gpu in best.gpus)
        dispute = dispute or _dispute(best, lists)
    return tuple(chosen), dispute


def _nvidia(notes: Notes, gpus: tuple[Gpu, ...], torch: Torch | None) -> Nvidia | Unknown:
    own = tuple(gpu for gpu in gpus if gpu.vendor == "nvidia")
    module = notes.value("the kernel module")
    driver = notes.value("the driver") or module
    if driver or own:
        return Nvidia(
            driver=driver,
            gpus=own,
            driver_source="nvidia-smi" if driver else None,
            gpus_source="nvidia-smi" if own else None,
            cuda=notes.value("the driver's CUDA"),
            module=KernelModule(module) if module else None,
        )
    if notes.value("no NVIDIA tools") and not (torch and is_other_vendors(torch.backend)):
        return Nvidia(driver_source="nvidia-smi", gpus_source="nvidia-smi")
    return NOT_PROBED


def _identified(gpu: Gpu, matrix: Matrix) -> Gpu:
    """With vendor and architecture from the matrix. Words that name no vendor and no known model get none."""
    name = gpu.name.removesuffix(_CUT)
    # Cut inside the vendor's name, it would pass for any model that begins with those letters.
    if "NVIDIA".startswith(name):
        return gpu
    models = matrix.find_gpus(name)
    if name != gpu.name:
        models = models or matrix.find_gpus(name.rpartition(" ")[0])
        models += tuple(model for model in matrix.gpus() if _continues(model.name, gpu.name))
    models = tuple(model for model in models if gpu.vendor in ("", model.vendor))
    if not models:
        return gpu
    archs = {model.arch for model in models}
    return replace(gpu, vendor=models[0].vendor, arch=gpu.arch or (archs.pop() if len(archs) == 1 else None))


def _continues(name: str, cut: str) -> bool:
    """Whether a name that nvidia-smi cut short could be this one."""
    start, whole = (
        " ".join(word for word in text.split() if word not in ("NVIDIA", "GeForce", "Tesla"))
        for text in (cut.removesuffix(_CUT), name)
    )
    return whole.startswith(start) if start else name.startswith(cut.removesuffix(_CUT))


def _completed(gpu: Gpu, elsewhere: Iterable[Gpu]) -> Gpu:
    if gpu.name.endswith(_CUT):
        fuller = [other for other in elsewhere if not other.name.endswith(_CUT) and _continues(other.name, gpu.name)]
    else:
        fuller = [other for other in elsewhere if other.name == gpu.name and other.arch and not gpu.arch]
    if len({other.arch for other in fuller}) != 1:
        return gpu
    return replace(gpu, name=fuller[0].name, arch=fuller[0].arch or gpu.arch)


def _dispute(best: GpuList, lists: list[GpuList]) -> Contradiction | None:
    """Fewer GPUs in one list are no contradiction, as a variable may hide some. Other models are."""
    archs = {gpu.arch for gpu in best.gpus}
    for other in lists:
        if None not in archs and {gpu.arch for gpu in other.gpus if gpu.arch} - archs:
            said = [Statement(", ".join(dict.fromkeys(map(str, each.gpus))), each.source) for each in (best, other)]
            return Contradiction("the GPU", tuple(said), said[0].value)
    return None
