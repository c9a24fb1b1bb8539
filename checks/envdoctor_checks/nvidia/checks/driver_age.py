"""A driver that is too old for torch's CUDA, for the GPU, for the image, or for torch's PTX."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import ChangeTorch, Context, Finding, Fix, Manual, NotChecked, check
from envdoctor.sdk.facts import NVML_VERSION_MISMATCH, Libcuda, Nvidia, Runtime, Snapshot, known
from envdoctor.sdk.tables import first_driver
from envdoctor.sdk.versions import is_older, minor
from envdoctor_checks.common.devices import for_each_runtime, names, objections_to, system_of
from envdoctor_checks.nvidia.checks import drivers
from envdoctor_checks.nvidia.checks.architecture import JETPACK_TORCH, compiled_code, driver_is_unproven
from envdoctor_checks.nvidia.checks.common import (
    device_fault,
    driver_floor,
    for_another_vendor,
    has_no_gpu,
    is_a_jetson,
    judged_gpus,
)
from envdoctor_checks.nvidia.checks.image_requirement import unmet_requirements
from envdoctor_checks.nvidia.checks.installation import FORWARD_COMPATIBILITY, put_on_path

ID = "driver-too-old"
_MINOR_COMPATIBILITY = "https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html"
_SUITABLE_TORCH = Fix("install a build of torch that this driver can run", (ChangeTorch(),))
_OTHER_TORCH = Fix("use a torch that was built for an older CUDA")


@check(
    ID,
    what="The driver is too old for the major version of CUDA of torch or another package, for the GPU, or for the "
    "image's NVIDIA_REQUIRE_CUDA.",
    why="CUDA does not start. Within one major version an older driver is fine: a cu128 build runs on driver 535. "
    "On data-centre GPUs, cuda-compat bridges major versions too.",
    fix="Install a build of torch for the driver's CUDA, or a newer driver.",
    advice=Fix(
        "update the NVIDIA driver, or install a torch for an older CUDA; this gives the pins",
        (Manual("envdoctor recommend"),),
    ),
    sources=(_MINOR_COMPATIBILITY, FORWARD_COMPATIBILITY),
    guards=("device",),
)
def driver_too_old(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if has_no_gpu(snapshot) or for_another_vendor(snapshot):
        return
    if is_a_jetson(snapshot):
        yield from for_each_runtime(context, _for_jetpack, "cuda")
    elif driver := context.need(snapshot.driver):
        # A driver that knows the GPU is new enough for much else, so that finding stands alone.
        if finding := _for_gpu(context, driver):
            yield finding
            return
        yield from _for_image(context, driver)
        yield from for_each_runtime(context, _for_its_cuda, "cuda")


def _for_gpu(context: Context, driver: str) -> Finding | None:
    snapshot = context.snapshot
    floors = {gpu: first_driver(context.matrix, gpu) for gpu in judged_gpus(snapshot)}
    evidence = [
        f"{gpu} needs driver {floor} or newer" for gpu, floor in floors.items() if floor and is_older(driver, floor)
    ]
    if not evidence or not driver_is_unproven(snapshot):
        return None
    fix = drivers.install_driver(context) or Fix("no one driver runs all these GPUs: put them in separate machines")
    title = f"driver {driver} is older than the GPU, and cannot run it"
    return device_fault(snapshot, ID, title, dict.fromkeys(evidence), fix, basis="documented")


def _for_image(context: Context, driver: str) -> Iterator[Finding]:
    # Without a target, the container has evidently started.
    for name, value in unmet_requirements(context.snapshot, context.matrix, driver) if context.snapshot.target else ():
        first, *others = value.split()
        cuda = re.match(r"cuda>=([0-9.]+)", first)
        branch = context.matrix.driver_branch(driver)
        yield device_fault(
            context.snapshot,
            ID,
            f"the container will not start on driver {driver}",
            [f"the target fails {name}={first}" + (f" and its {len(others)} alternatives" if others else "")],
            Fix(f"build on a base image for CUDA {branch.cuda} or older") if branch and cuda else None,
            drivers.install_driver(context, drivers.first_branch_with(context.matrix, cuda[1])) if cuda else None,
            Fix(f'if nothing in the image needs it, end the Dockerfile with ENV {name}=""'),
        )


def _for_its_cuda(context: Context, runtime: Runtime) -> Iterator[Finding]:
    snapshot, name = context.snapshot, runtime.name
    driver = known(snapshot.driver) or ""
    if not runtime.cuda:
        raise NotChecked(f"{name}'s CUDA version is not known")
    floor = driver_floor(context, runtime.cuda)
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
    allowed = drivers.allows_compat(context.matrix, judged_gpus(snapshot))
    if newer is None or is_older(newer.version or "", floor):
        yield _too_old(context, runtime, driver, floor, evidence)
    elif not snapshot.target and _nvidia(snapshot).nvml_error == NVML_VERSION_MISMATCH:
        return  # The newer driver is installed already, and waits for a reboot.
    elif allowed and drivers.compat_omits(context.matrix, newer.version or "", driver):
        evidence.append(f"NVIDIA does not list this driver's branch for {newer.path} ({newer.version})")
        title = f"{name} needs cuda-compat, which may not work on this driver"
        fixes = filter(None, (_SUITABLE_TORCH, drivers.install_driver(context, floor)))
        yield Finding(ID, "warning", "documented", title, tuple(evidence), tuple(fixes))
    elif allowed:
        evidence.append(f"{newer.path} bridges the gap, on the driver branches that NVIDIA lists for it")
        yield Finding(ID, "info", "documented", f"{name} runs on this driver only through cuda-compat", tuple(evidence))
    elif allowed is None:
        context.need(snapshot.gpus)
        raise NotChecked(f"{name} needs cuda-compat on this driver, and it is not known whether the GPU allows that")
    elif newer is not known(_nvidia(snapshot).libcuda):  # One that is loaded is a driver-library-mismatch.
        evidence.append("the image's cuda-compat works only on data-centre GPUs")
        yield _too_old(context, runtime, driver, floor, evidence)


def _too_old(context: Context, runtime: Runtime, driver: str, floor: str, evidence: list[str]) -> Finding:
    snapshot, compat = context.snapshot, None
    if drivers.allows_compat(context.matrix, judged_gpus(snapshot)) and system_of(snapshot).os == "linux":
        idle, branch = _nvidia(snapshot).compat, drivers.first_branch_with(context.matrix, runtime.cuda or "")
        if idle and not is_older(idle.version or "", floor):
            if not drivers.compat_omits(context.matrix, idle.version or "", driver):
                compat = put_on_path(snapshot, idle.path.rpartition("/")[0])
        elif not drivers.compat_omits(context.matrix, branch or "", driver):
            package = f"cuda-compat-{minor(runtime.cuda).replace('.', '-')}"
            compat = Fix(f"install NVIDIA's {package}, and put its folder first in LD_LIBRARY_PATH")
    upgrade = drivers.install_driver(context, floor) or _OTHER_TORCH
    title = f"{runtime.name} cannot use the GPU: the NVIDIA driver is too old for this build"
    return device_fault(snapshot, ID, title, evidence, _SUITABLE_TORCH, upgrade, compat, basis="documented")


def _for_jetpack(context: Context, runtime: Runtime) -> Iterator[Finding]:
    libcuda = known(_nvidia(context.snapshot).libcuda)
    if libcuda and libcuda.cuda and objections_to(context, runtime, "driver"):
        evidence = [f"{runtime} is built for CUDA {runtime.cuda}; this JetPack has {libcuda.cuda}"]
        title = f"{runtime.name} cannot use the GPU: JetPack is too old for this build"
        yield device_fault(context.snapshot, ID, title, evidence, JETPACK_TORCH)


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
    if not runtime.cuda:
        return
    context.need(snapshot.gpus)
    code = compiled_code(context, runtime)
    if not (gpus := code.gpus_with("only-ptx", context)):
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
    if is_a_jetson(context.snapshot):
        return any(_for_jetpack(context, runtime))
    if _for_gpu(context, driver) or any(_for_image(context, driver)):
        return True
    return any(finding.severity != "info" for finding in _for_its_cuda(context, runtime))


def _knows_less_ptx(context: Context, cuda: str, runtime: Runtime) -> bool:
    """CUDA 12.5 and 12.6 share one PTX version."""
    ours, theirs = context.matrix.cuda_release(cuda), context.matrix.cuda_release(runtime.cuda or "")
    ptx = runtime.ptx or (theirs.ptx if theirs else None)
    if ours and ours.ptx and ptx:
        return is_older(ours.ptx, ptx)
    return is_older(cuda, runtime.cuda or "")


def _nvidia(snapshot: Snapshot) -> Nvidia:
    return known(snapshot.nvidia) or Nvidia()


def _cuda_of(context: Context, driver: str) -> str | None:
    nvidia, branch = _nvidia(context.snapshot), context.matrix.driver_branch(driver)
    return branch.cuda if branch else (nvidia.cuda if nvidia.driver == driver else None)


def _newer_libcuda(snapshot: Snapshot, driver: str) -> Libcuda | None:
    """The libcuda that will run in place of the driver's own, if it is newer."""
    nvidia = _nvidia(snapshot)
    libcuda = known(nvidia.libcuda)
    if snapshot.target and not (libcuda and libcuda.kind == "compat"):
        # The container runtime puts this one folder on the loader's path by itself.
        libcuda = nvidia.compat if nvidia.compat and "/usr/local/cuda/compat/" in nvidia.compat.path else None
    return libcuda if libcuda and libcuda.version and is_older(driver, libcuda.version) else None
