"""Whether each runtime has code for the GPU, and the driver is new enough for that code."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import (
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Install,
    NotChecked,
    SetVariable,
    UnsetVariable,
    by_hand,
    check,
    info,
    warning,
)
from envdoctor.sdk.facts import Gpu, Libcuda, Nvml, Runtime, Snapshot, known
from envdoctor.sdk.tables import ObjectionKind
from envdoctor.sdk.versions import is_older, major, minor, release, sm_number
from envdoctor_checks.common.devices import beside_supported, for_each_runtime, names, objections_to
from envdoctor_checks.common.gpu_code import cuda_arch_list, judged_code, partly_lacking
from envdoctor_checks.nvidia.checks import drivers
from envdoctor_checks.nvidia.checks.drivers import device_fault, for_another_vendor, has_no_gpu, unmet_by_target

_ARCH = "gpu-arch-unsupported"
_TOO_OLD = "driver-too-old"
_MINOR_COMPATIBILITY = "https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html"
_SUITABLE_TORCH = Fix("install a build of torch that this driver can run", (ChangeTorch(),))
_OTHER_TORCH = Fix("use a torch that was built for an older CUDA")
_JETPACK_TORCH = Fix("install NVIDIA's torch wheel for this JetPack")
_WITHOUT_CUDNN = Fix("do without cuDNN, at some cost in speed: set torch.backends.cudnn.enabled = False")
_CUDNN_NEEDS_TURING = (9, 11)
# Each variable, set to 1, leaves the driver only this kind of code.
_JIT_SWITCHES = {"CUDA_FORCE_PTX_JIT": "compute_", "CUDA_DISABLE_PTX_JIT": "sm_"}


@check(
    _ARCH,
    what="torch or another package has neither machine code nor PTX that runs on the GPU, or cuDNN or the driver has "
    "dropped the GPU.",
    why='Kernels fail with "no kernel image is available". Machine code also runs on later GPUs of its major version '
    "(sm_86 on sm_89), and PTX on any later GPU. cuDNN 9.11 and drivers after 580 need Turing or newer.",
    fix="Install a build for this GPU. Maxwell, Pascal and Volta need a CUDA 12.6 build or older.",
    leads_to=("triton-ptxas-arch", "triton-gpu-too-old"),
    advice=by_hand(
        "install a build that was compiled for this GPU; on that machine, this gives the pins", "envdoctor recommend"
    ),
    sources=(
        "https://docs.nvidia.com/cuda/ada-compatibility-guide",
        "https://docs.nvidia.com/datacenter/tesla/drivers/cuda-toolkit-driver-and-architecture-matrix.html",
        "https://github.com/pytorch/pytorch/blob/main/torch/backends/cudnn/__init__.py",
    ),
    guards=("device",),
    outranks=("triton-ptxas-arch",),
)
def gpu_arch_unsupported(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if has_no_gpu(snapshot) or for_another_vendor(snapshot):
        return
    if dropped := drivers.dropped_by_driver(context):
        yield dropped
    for code in judged_code(snapshot, "cuda"):
        yield from partly_lacking(context, _ARCH, code, snapshot.gpus_of("nvidia"))
    yield from for_each_runtime(context, _against_its_code, "cuda")


def _against_its_code(context: Context, runtime: Runtime) -> Iterator[Finding]:
    snapshot, gpus = context.snapshot, context.snapshot.gpus_of("nvidia")
    if unsupported := _gpus_with("no-code", context, runtime, _jit_switch(snapshot)):
        yield _weighed(snapshot, _no_code(context, runtime, unsupported), unsupported)
    elif runtime in snapshot.runtimes:
        yield from _dropped_by_cudnn(snapshot, runtime)
    if not gpus or not all(gpu.arch for gpu in gpus):
        raise NotChecked("a GPU's architecture is not known")


def _jit_switch(snapshot: Snapshot) -> str | None:
    return next((name for name in _JIT_SWITCHES if snapshot.variable(name) == "1"), None)


def _gpus_with(kind: ObjectionKind, context: Context, runtime: Runtime, switch: str | None) -> list[Gpu]:
    """The GPUs for which the runtime has `no-code` or `only-ptx`, among the code that this switch leaves."""
    context.need(context.snapshot.gpus)
    prefix = _JIT_SWITCHES[switch] if switch else ""
    usable = tuple(arch for arch in _compiled_archs(context, runtime) if arch.startswith(prefix))
    # With nothing left to use, every GPU lacks code.
    found = objections_to(context, runtime, kind, usable or ("none",))
    return [objection.gpu for objection in found if objection.gpu and objection.gpu.vendor == "nvidia"]


def _compiled_archs(context: Context, runtime: Runtime) -> tuple[str, ...]:
    snapshot = context.snapshot
    if archs := known(runtime.archs):
        return archs
    # Nightlies, NGC's builds and builds from source have lists of their own.
    public, _, local = runtime.version.partition("+")
    # So do JetPack's builds for Orin, which bear no tag.
    on_orin = any(gpu.arch == "sm_87" for gpu in known(snapshot.host_gpus) or ())
    for_orin = on_orin and snapshot.origin == "pasted" and not local
    if public.replace(".", "").isdigit() and local in ("", runtime.variant) and not for_orin:
        wanted = (runtime.variant, snapshot.known_system.platform)
        for build in context.matrix.torch_builds(runtime.version):
            matches = (build.variant, build.platform) == wanted and release(public) <= release(build.version)
            if matches and build.verified and build.archs:
                return build.archs
    raise NotChecked(f"it is not known which GPUs {runtime} was built for")


def _no_code(context: Context, runtime: Runtime, gpus: list[Gpu]) -> Finding:
    snapshot, switch = context.snapshot, _jit_switch(context.snapshot)
    title = f"{runtime.name} has no kernels for {names(gpus)}"
    evidence = [f"{runtime} was built for {' '.join(_compiled_archs(context, runtime))}"]
    if switch and not _gpus_with("no-code", context, runtime, None):
        evidence.append(f"{switch}=1 rules out the code that would run")
        fix = Fix(f"let the driver use all of {runtime.name}'s code", (UnsetVariable(switch),))
    elif _is_a_jetson(snapshot):
        fix = _JETPACK_TORCH
    else:
        arch_list = cuda_arch_list(snapshot.gpus_of("nvidia"))
        advice = f'no known wheel suits this machine: build torch from source, with TORCH_CUDA_ARCH_LIST="{arch_list}"'
        fix = Fix("install a build of torch that supports this GPU", (ChangeTorch(),), otherwise=advice)
    finding = replace(device_fault(snapshot, _ARCH, title, evidence, fix), subjects=(runtime.name,))
    if known(runtime.archs):
        return finding
    is_in_matrix = any(context.matrix.find_gpus(gpu.arch or "") for gpu in gpus)
    return replace(finding, basis="documented", severity=finding.severity if is_in_matrix else "warning")


def _dropped_by_cudnn(snapshot: Snapshot, runtime: Runtime) -> Iterator[Finding]:
    name = f"nvidia-cudnn-cu{major(runtime.cuda)}"
    cudnn, installed = snapshot.distribution(name), snapshot.distribution(runtime.name)
    pin = installed.requirement_on(name) if installed else None
    old = [gpu for gpu in snapshot.gpus_of("nvidia") if (sm_number(gpu.arch) or drivers.TURING) < drivers.TURING]
    # A torch that does not ask for the wheel brings a cuDNN of its own.
    if not (old and cudnn and (pin or snapshot.origin == "pasted")) or release(cudnn.version) < _CUDNN_NEEDS_TURING:
        return
    if pin and pin.specifier.startswith("==") and release(pin.specifier[2:]) < _CUDNN_NEEDS_TURING:
        fix = Fix("return to the cuDNN that torch asks for", (Install((str(pin),)),))
    else:
        fix = Fix("install a build of torch whose cuDNN supports this GPU", (ChangeTorch(),))
    title = f"convolutions will fail on {names(old)}"
    evidence = f"{cudnn} is installed, and cuDNN needs sm_75 or newer from 9.11 on"
    finding = device_fault(snapshot, _ARCH, title, evidence, fix, _WITHOUT_CUDNN, basis="documented")
    yield _weighed(snapshot, finding, old)


def _weighed(snapshot: Snapshot, finding: Finding, unsupported: list[Gpu]) -> Finding:
    """CUDA makes the fastest GPU the default, so an old display card beside a newer GPU is seldom used."""
    gpus = snapshot.gpus_of("nvidia")
    others = [gpu for gpu in gpus if gpu not in unsupported]
    if snapshot.target or not others:
        return finding
    indexes = ",".join(str(gpu.index) for gpu in others if gpu.index is not None)
    steps = (SetVariable("CUDA_DEVICE_ORDER", "PCI_BUS_ID"), SetVariable("CUDA_VISIBLE_DEVICES", indexes))
    by_bus = snapshot.variable("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    default = gpus[0] if by_bus else max(gpus, key=lambda gpu: sm_number(gpu.arch) or 0)
    hide = Fix(f"use only {names(others)}", steps if indexes else ())
    return beside_supported(finding, others, hide, is_default=default in unsupported)


@check(
    _TOO_OLD,
    what="The driver is too old for the major version of CUDA of torch or another package, for the GPU, or for the "
    "image's NVIDIA_REQUIRE_CUDA.",
    why="CUDA does not start. Within one major version an older driver is fine: a cu128 build runs on driver 535. "
    "On data-centre GPUs, cuda-compat bridges major versions too.",
    fix="Install a build of torch for the driver's CUDA, or a newer driver.",
    advice=by_hand(
        "update the NVIDIA driver, or install a torch for an older CUDA; this gives the pins", "envdoctor recommend"
    ),
    sources=(_MINOR_COMPATIBILITY, drivers.FORWARD_COMPATIBILITY),
    guards=("device",),
)
def driver_too_old(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if has_no_gpu(snapshot) or for_another_vendor(snapshot):
        return
    if _is_a_jetson(snapshot):
        yield from for_each_runtime(context, _for_jetpack, "cuda")
    # A driver that knows the GPU is new enough for much else, so that finding stands alone.
    elif finding := drivers.newer_than_driver(context, snapshot.gpus_of("nvidia")):
        yield finding
    elif driver := context.need(snapshot.driver):
        yield from unmet_by_target(context, driver)
        yield from for_each_runtime(context, _for_its_cuda, "cuda")


def _for_its_cuda(context: Context, runtime: Runtime) -> Iterator[Finding]:
    snapshot, name = context.snapshot, runtime.name
    driver = known(snapshot.driver) or ""
    if not runtime.cuda:
        raise NotChecked(f"{name}'s CUDA version is not known")
    floor = drivers.driver_floor(context, runtime.cuda)
    if floor is None:
        raise NotChecked(f"the matrix has no driver for CUDA {runtime.cuda}", essential=bool(snapshot.target))
    # A paste does not show cuda-compat, but does show that CUDA started.
    started = snapshot.paste and snapshot.paste.cuda_available and not snapshot.target
    if started or not objections_to(context, runtime, "driver"):
        return
    evidence = [
        f"{runtime} is built for CUDA {runtime.cuda}, which needs driver {floor} or newer",
        f"the driver is {driver}" + (f" (CUDA {cuda})" if (cuda := _cuda_of(context, driver)) else ""),
    ]
    newer = _newer_libcuda(snapshot, driver)
    allowed = drivers.allows_compat(context.matrix, snapshot.gpus_of("nvidia"))
    if newer is None or is_older(newer.version or "", floor):
        yield _too_old(context, runtime, driver, floor, evidence)
    elif not snapshot.target and snapshot.known_nvidia.nvml_error == Nvml.VERSION_MISMATCH:
        return  # The newer driver is installed already, and waits for a reboot.
    elif allowed and drivers.compat_omits(context.matrix, newer.version or "", driver):
        evidence.append(f"NVIDIA does not list this driver's branch for {newer.path} ({newer.version})")
        title = f"{name} needs cuda-compat, which may not work on this driver"
        upgrade = drivers.install_driver(context, floor)
        yield warning(title, evidence, _SUITABLE_TORCH, upgrade, id=_TOO_OLD, basis="documented")
    elif allowed:
        evidence.append(f"{newer.path} bridges the gap, on the driver branches that NVIDIA lists for it")
        yield info(f"{name} runs on this driver only through cuda-compat", evidence, basis="documented")
    elif allowed is None:
        context.need(snapshot.gpus)
        raise NotChecked(f"{name} needs cuda-compat on this driver, and it is not known whether the GPU allows that")
    elif newer is not known(snapshot.known_nvidia.libcuda):  # One that is loaded is a driver-library-mismatch.
        evidence.append("the image's cuda-compat works only on data-centre GPUs")
        yield _too_old(context, runtime, driver, floor, evidence)


def _too_old(context: Context, runtime: Runtime, driver: str, floor: str, evidence: list[str]) -> Finding:
    snapshot, compat = context.snapshot, None
    if drivers.allows_compat(context.matrix, snapshot.gpus_of("nvidia")) and snapshot.known_system.os == "linux":
        idle, branch = snapshot.known_nvidia.compat, drivers.first_branch_with(context.matrix, runtime.cuda or "")
        if idle and not is_older(idle.version or "", floor):
            if not drivers.compat_omits(context.matrix, idle.version or "", driver):
                compat = drivers.put_on_path(snapshot, idle.path.rpartition("/")[0])
        elif not drivers.compat_omits(context.matrix, branch or "", driver):
            package = f"cuda-compat-{minor(runtime.cuda).replace('.', '-')}"
            compat = Fix(f"install NVIDIA's {package}, and put its folder first in LD_LIBRARY_PATH")
    upgrade = drivers.install_driver(context, floor) or _OTHER_TORCH
    title = f"{runtime.name} cannot use the GPU: the NVIDIA driver is too old for this build"
    return device_fault(snapshot, _TOO_OLD, title, evidence, _SUITABLE_TORCH, upgrade, compat, basis="documented")


def _for_jetpack(context: Context, runtime: Runtime) -> Iterator[Finding]:
    libcuda = known(context.snapshot.known_nvidia.libcuda)
    if libcuda and libcuda.cuda and objections_to(context, runtime, "driver"):
        evidence = f"{runtime} is built for CUDA {runtime.cuda}; this JetPack has {libcuda.cuda}"
        title = f"{runtime.name} cannot use the GPU: JetPack is too old for this build"
        yield device_fault(context.snapshot, _TOO_OLD, title, evidence, _JETPACK_TORCH)


@check(
    "driver-ptx-too-new",
    what="torch or another package has only PTX for this GPU, and the driver is too old to compile that PTX.",
    why="Minor-version compatibility covers machine code, but not PTX: that needs the driver of the code's own CUDA "
    'version. Kernels fail with error 222, "the provided PTX was compiled with an unsupported toolchain".',
    fix="Install a build with machine code for the GPU, or a newer driver.",
    advice=Fix("update the driver to that of the CUDA that built the code, or build it with an older CUDA"),
    sources=(_MINOR_COMPATIBILITY,),
    guards=("device",),
)
def driver_ptx_too_new(context: Context) -> Iterator[Finding]:
    if not has_no_gpu(context.snapshot):
        yield from for_each_runtime(context, _for_its_ptx, "cuda")


def _for_its_ptx(context: Context, runtime: Runtime) -> Iterator[Finding]:
    snapshot, matrix = context.snapshot, context.matrix
    if not runtime.cuda or not (gpus := _gpus_with("only-ptx", context, runtime, _jit_switch(snapshot))):
        return
    driver = context.need(snapshot.driver)
    if not driver or _is_too_old_anyway(context, runtime, driver):
        return
    newer = _newer_libcuda(snapshot, driver) if drivers.allows_compat(matrix, gpus) is not False else None
    cuda = (newer.cuda or _cuda_of(context, newer.version or "")) if newer else _cuda_of(context, driver)
    if cuda and _knows_less_ptx(context, cuda, runtime):
        title = f"{runtime.name}'s kernels will fail: the driver cannot compile their PTX"
        evidence = [f"{runtime} has only PTX for {names(gpus)}, made by CUDA {runtime.cuda}"]
        evidence.append(f"driver {driver} compiles PTX up to CUDA {cuda}")
        change = Fix("install a build of torch that suits this GPU and driver", (ChangeTorch(),))
        upgrade = drivers.install_driver(context, drivers.first_branch_with(matrix, runtime.cuda)) or _OTHER_TORCH
        finding = device_fault(snapshot, "driver-ptx-too-new", title, evidence, change, upgrade, basis="documented")
        yield replace(finding, explains=())


def _is_too_old_anyway(context: Context, runtime: Runtime, driver: str) -> bool:
    if _is_a_jetson(context.snapshot):
        return any(_for_jetpack(context, runtime))
    if drivers.newer_than_driver(context, context.snapshot.gpus_of("nvidia")) or any(unmet_by_target(context, driver)):
        return True
    return any(finding.severity != "info" for finding in _for_its_cuda(context, runtime))


def _knows_less_ptx(context: Context, cuda: str, runtime: Runtime) -> bool:
    """CUDA 12.5 and 12.6 share one PTX version."""
    ours, theirs = context.matrix.cuda_release(cuda), context.matrix.cuda_release(runtime.cuda or "")
    ptx = runtime.ptx or (theirs.ptx if theirs else None)
    if ours and ours.ptx and ptx:
        return is_older(ours.ptx, ptx)
    return is_older(cuda, runtime.cuda or "")


def _is_a_jetson(snapshot: Snapshot) -> bool:
    return bool(snapshot.known_system.jetson) and not snapshot.target


def _cuda_of(context: Context, driver: str) -> str | None:
    nvidia, branch = context.snapshot.known_nvidia, context.matrix.driver_branch(driver)
    return branch.cuda if branch else (nvidia.cuda if nvidia.driver == driver else None)


def _newer_libcuda(snapshot: Snapshot, driver: str) -> Libcuda | None:
    """The libcuda that will run in place of the driver's own, if it is newer."""
    nvidia = snapshot.known_nvidia
    libcuda = known(nvidia.libcuda)
    if snapshot.target and not (libcuda and libcuda.kind == "compat"):
        # The container runtime puts this one folder on the loader's path by itself.
        libcuda = nvidia.compat if nvidia.compat and "/usr/local/cuda/compat/" in nvidia.compat.path else None
    return libcuda if libcuda and libcuda.version and is_older(driver, libcuda.version) else None
