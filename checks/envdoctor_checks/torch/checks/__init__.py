"""Whether there is an accelerator, and whether this torch is made for its vendor."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Capability, ChangeTorch, Context, Finding, Fix, NotChecked, by_hand, check, info
from envdoctor.sdk.facts import Gpu, Runtime, Snapshot, known, source_build
from envdoctor.sdk.tables import catalogue
from envdoctor.sdk.versions import BACKENDS, is_other_vendors
from envdoctor_checks.common.devices import for_each_runtime, names
from envdoctor_checks.torch.checks.absent_builds import absent_variant
from envdoctor_checks.torch.checks.linking import companion_mismatch, extension_abi
from envdoctor_checks.torch.checks.numpy_abi import numpy_abi

_NEEDING_A_GPU = tuple(
    package.mismatch
    for package in catalogue.packages().values()
    if package.mismatch and package.releases and package.releases.backends == ("cuda",)
)
_INSTALL_GUIDE = "https://pytorch.org/get-started"
_ONE_FOR_EACH = Fix("make one environment for each vendor: no build of torch serves both")
_BY_HAND = "no known wheel suits these GPUs, driver and Python together: build torch from source"


@check(
    "no-accelerator",
    what="The machine has no accelerator that envdoctor knows, and no target was given.",
    why="torch runs on the CPU. That is normal on a laptop, a login node or a build machine.",
    fix="To judge the environment for the machine that it will run on, pass `--target-gpu`.",
    sources=(_INSTALL_GUIDE,),
    guards=("device",),
)
def no_accelerator(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if snapshot.target or context.need(snapshot.host_gpus):
        return
    if any(result.capability == "device" and not result.subject.startswith("cpu") for result in snapshot.ran):
        return
    torch, system = known(snapshot.torch), snapshot.known_system
    backend = known(torch.backend) if torch else None
    if backend and is_other_vendors(backend) and (system.wsl or system.os == "windows"):
        raise NotChecked(f"Windows and WSL show {BACKENDS[backend].title} devices only to a smoke test")
    evidence = "no GPU was found" + ("; the smoke tests ran on the CPU" if snapshot.ran and snapshot.torch else "")
    fix = Fix("to judge this environment for another machine, name its GPU with --target-gpu")
    yield info("this machine has no accelerator", evidence, fix, blocks=("device",), subjects=("gpu",))


@check(
    "torch-cpu-build",
    what="There is a GPU, but torch was built without support for any.",
    why="`torch.cuda.is_available()` is False, and code that asks for the GPU fails or quietly runs on the CPU. "
    "PyPI's torch is a CPU build on Windows, and on Linux aarch64 before 2.11.",
    fix="Install the build for this GPU and driver, from its own index.",
    leads_to=("extension-abi", "toolkit-missing", "triton-missing"),
    advice=by_hand("install torch's build for this GPU; on that machine, this gives the pins", "envdoctor recommend"),
    sources=(_INSTALL_GUIDE,),
    guards=("device", "compile"),
    outranks=("triton-missing", *_NEEDING_A_GPU),
)
def torch_cpu_build(context: Context) -> Iterator[Finding]:
    return for_each_runtime(context, _without_any_gpu, "cpu")


def _without_any_gpu(context: Context, runtime: Runtime) -> Iterator[Finding]:
    if gpus := _gpus(context, runtime):
        evidence = f"{runtime} was built without CUDA or ROCm"
        finding = _wrong_build(context.snapshot, "torch-cpu-build", runtime, "CPU-only", evidence, gpus)
        yield replace(finding, subjects=("torch", "triton"))


@check(
    "torch-wrong-vendor",
    what="torch was built for one vendor's GPUs, and the machine has only another's.",
    why="A CUDA build cannot use an AMD GPU, nor a ROCm build an NVIDIA one. Plain `pip install torch` gives CUDA.",
    fix="Install the build for this vendor, from its own index.",
    leads_to=("driver-missing", "gpu-not-exposed"),
    advice=by_hand("install torch from the index for this GPU's vendor", "envdoctor recommend"),
    sources=(_INSTALL_GUIDE,),
    guards=("device", "compile"),
)
def torch_wrong_vendor(context: Context) -> Iterator[Finding]:
    return for_each_runtime(context, _for_another_vendor)


def _for_another_vendor(context: Context, runtime: Runtime) -> Iterator[Finding]:
    snapshot, backend = context.snapshot, context.need(runtime.backend)
    if backend == "cpu":
        return
    vendor = next(vendor for vendor in catalogue.vendors().values() if vendor.backend == backend)
    gpus = _gpus(context, runtime)
    foreign = [gpu for gpu in gpus if gpu.vendor != vendor.name]
    # A machine needs one GPU that torch can use, but an image must serve every target.
    if foreign and (snapshot.target or len(foreign) == len(gpus)):
        evidence = f"{runtime} runs only on {vendor.title} GPUs"
        finding = _wrong_build(snapshot, "torch-wrong-vendor", runtime, BACKENDS[backend].title, evidence, foreign)
        fixes = finding.fixes if len(foreign) == len(gpus) else (_ONE_FOR_EACH,)
        yield replace(finding, fixes=fixes, explains=("devices:*",))


def _wrong_build(snapshot: Snapshot, id: str, runtime: Runtime, kind: str, evidence: str, gpus: list[Gpu]) -> Finding:
    title = f"{runtime.name} cannot use the {gpus[0].name}: it is a {kind} build"
    has = f"{'the target' if snapshot.target else 'this machine'} has {names(gpus)}"
    if (driver := known(snapshot.driver)) and gpus[0].vendor == "nvidia":
        has += f", driver {driver}"
    fix = Fix("install the build for this GPU", (ChangeTorch(),), otherwise=source_build(gpus) or _BY_HAND)
    blocks: tuple[Capability, ...] = ("device", "compile", "distributed")
    return Finding(id, "error", snapshot.basis, title, (evidence, has), (fix,), blocks, subjects=("torch",))


def _gpus(context: Context, runtime: Runtime) -> list[Gpu]:
    """Those that need a build of their own. A chip that a package drives works beside any."""
    target = context.snapshot.target
    if target and not target.gpus:
        return [Gpu("NVIDIA GPU")]
    needing = [vendor.name for vendor in catalogue.vendors().values() if vendor.backend]
    gpus = [gpu for gpu in context.need(context.snapshot.gpus) if gpu.vendor in needing]
    return gpus if target or runtime.backend == "rocm" else [gpu for gpu in gpus if not gpu.is_incidental]


CHECKS = (
    companion_mismatch,
    extension_abi,
    numpy_abi,
    absent_variant,
    no_accelerator,
    torch_cpu_build,
    torch_wrong_vendor,
)
