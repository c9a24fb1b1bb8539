"""A GPU that torch, cuDNN or the driver has no code for."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import (
    Basis,
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Install,
    Manual,
    NotChecked,
    SetVariable,
    UnsetVariable,
    check,
)
from envdoctor.sdk.facts import Gpu, Runtime, Snapshot, frozen, known
from envdoctor.sdk.tables import ObjectionKind, has_dropped, last_branch
from envdoctor.sdk.versions import release, sm_number
from envdoctor_checks.common.devices import beside_supported, for_each_runtime, names, objections_to, system_of
from envdoctor_checks.common.gpu_code import judged_code, partly_lacking
from envdoctor_checks.nvidia.checks import drivers
from envdoctor_checks.nvidia.checks.common import device_fault, for_another_vendor, has_no_gpu, is_a_jetson, judged_gpus

ID = "gpu-arch-unsupported"
JETPACK_TORCH = Fix("install NVIDIA's torch wheel for this JetPack")
_WITHOUT_CUDNN = Fix("do without cuDNN, at some cost in speed: set torch.backends.cudnn.enabled = False")
_CUDNN_NEEDS_TURING = (9, 11)
# Each variable, set to 1, leaves the driver only this kind of code.
_JIT_SWITCHES = {"CUDA_FORCE_PTX_JIT": "compute_", "CUDA_DISABLE_PTX_JIT": "sm_"}


@frozen
class CompiledCode:
    runtime: Runtime
    archs: tuple[str, ...]
    basis: Basis
    # A variable that keeps the driver from using all of it.
    switch: str | None = None

    def gpus_with(self, kind: ObjectionKind, context: Context) -> list[Gpu]:
        """The GPUs for which it has `no-code` or `only-ptx`."""
        usable = tuple(arch for arch in self.archs if arch.startswith(_JIT_SWITCHES.get(self.switch or "", "")))
        # With nothing left to use, every GPU lacks code.
        found = objections_to(context, self.runtime, kind, usable or ("none",))
        return [objection.gpu for objection in found if objection.gpu and objection.gpu.vendor == "nvidia"]


def compiled_code(context: Context, runtime: Runtime) -> CompiledCode:
    snapshot = context.snapshot
    switch = next((name for name in _JIT_SWITCHES if snapshot.variable(name) == "1"), None)
    if archs := known(runtime.archs):
        return CompiledCode(runtime, archs, "inspected", switch)
    # Nightlies, NGC's builds and builds from source have lists of their own.
    public, _, local = runtime.version.partition("+")
    # So do JetPack's builds for Orin, which bear no tag.
    on_orin = any(gpu.arch == "sm_87" for gpu in known(snapshot.host_gpus) or ())
    for_orin = on_orin and snapshot.origin == "pasted" and not local
    if public.replace(".", "").isdigit() and local in ("", runtime.variant) and not for_orin:
        wanted = (runtime.variant, system_of(snapshot).platform)
        for build in context.matrix.torch_builds(runtime.version):
            matches = (build.variant, build.platform) == wanted and release(public) <= release(build.version)
            if matches and build.verified and build.archs:
                return CompiledCode(runtime, build.archs, "documented", switch)
    raise NotChecked(f"it is not known which GPUs {runtime} was built for")


def driver_is_unproven(snapshot: Snapshot) -> bool:
    """Whether the GPUs were named by something other than the driver; one that lists a GPU supports it."""
    nvidia = known(snapshot.nvidia)
    return bool(snapshot.target or (nvidia and nvidia.gpus_source in ("procfs", "pci")))


@check(
    ID,
    what="torch or another package has neither machine code nor PTX that runs on the GPU, or cuDNN or the driver has "
    "dropped the GPU.",
    why='Kernels fail with "no kernel image is available". Machine code also runs on later GPUs of its major version '
    "(sm_86 on sm_89), and PTX on any later GPU. cuDNN 9.11 and drivers after 580 need Turing or newer.",
    fix="Install a build for this GPU. Maxwell, Pascal and Volta need a CUDA 12.6 build or older.",
    leads_to=("triton-ptxas-arch", "triton-gpu-too-old"),
    advice=Fix(
        "install a build that was compiled for this GPU; on that machine, this gives the pins",
        (Manual("envdoctor recommend"),),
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
    yield from _dropped_by_driver(context)
    for code in judged_code(snapshot, "cuda"):
        yield from partly_lacking(context, ID, code, judged_gpus(snapshot))
    yield from for_each_runtime(context, _against_its_code, "cuda")


def _against_its_code(context: Context, runtime: Runtime) -> Iterator[Finding]:
    snapshot = context.snapshot
    context.need(snapshot.gpus)
    code = compiled_code(context, runtime)
    gpus = [gpu for gpu in judged_gpus(snapshot) if gpu.arch]
    if unsupported := code.gpus_with("no-code", context):
        yield _weighed(snapshot, _no_code(context, code, unsupported), unsupported)
    elif runtime in snapshot.runtimes:
        yield from _dropped_by_cudnn(snapshot, runtime, gpus)
    if not gpus or len(gpus) < len(judged_gpus(snapshot)):
        raise NotChecked("a GPU's architecture is not known")


def _dropped_by_driver(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    driver, numbers = known(snapshot.driver), drivers.generations(snapshot)
    if not (driver and numbers and driver_is_unproven(snapshot)):
        return
    generation = min(numbers) if snapshot.target else max(numbers)
    if has_dropped(context.matrix, driver, generation):
        last = last_branch(context.matrix, generation)
        gpus = names(gpu for gpu in judged_gpus(snapshot) if (sm_number(gpu.arch) or 0) <= generation)
        evidence = [f"the last driver branch for {gpus} is {last}"] if last else []
        fix = drivers.install_driver(context) or Fix("give this GPU a machine of its own, with an older driver")
        title = f"driver {driver} no longer supports this GPU"
        yield device_fault(snapshot, ID, title, evidence, fix, basis="documented")


def _no_code(context: Context, code: CompiledCode, gpus: list[Gpu]) -> Finding:
    snapshot, runtime = context.snapshot, code.runtime
    title = f"{runtime.name} has no kernels for {names(gpus)}"
    evidence = [f"{runtime} was built for {' '.join(code.archs)}"]
    if code.switch and not replace(code, switch=None).gpus_with("no-code", context):
        evidence.append(f"{code.switch}=1 rules out the code that would run")
        fix = Fix(f"let the driver use all of {runtime.name}'s code", (UnsetVariable(code.switch),))
    elif is_a_jetson(snapshot):
        fix = JETPACK_TORCH
    else:
        numbers = sorted({number for gpu in judged_gpus(snapshot) if (number := sm_number(gpu.arch))})
        arch_list = ";".join(f"{number // 10}.{number % 10}" for number in numbers)
        by_hand = f'no known wheel suits this machine: build torch from source, with TORCH_CUDA_ARCH_LIST="{arch_list}"'
        fix = Fix("install a build of torch that supports this GPU", (ChangeTorch(),), otherwise=by_hand)
    finding = device_fault(snapshot, ID, title, evidence, fix, basis=code.basis)
    finding = replace(finding, subjects=(runtime.name,))
    beyond_matrix = code.basis == "documented" and not any(context.matrix.find_gpus(gpu.arch or "") for gpu in gpus)
    return replace(finding, severity="warning") if beyond_matrix else finding


def _dropped_by_cudnn(snapshot: Snapshot, runtime: Runtime, gpus: list[Gpu]) -> Iterator[Finding]:
    name = f"nvidia-cudnn-cu{(runtime.cuda or '').partition('.')[0]}"
    cudnn, installed = snapshot.distribution(name), snapshot.distribution(runtime.name)
    pin = installed.requirement_on(name) if installed else None
    old = [gpu for gpu in gpus if (sm_number(gpu.arch) or drivers.TURING) < drivers.TURING]
    # A torch that does not ask for the wheel brings a cuDNN of its own.
    if not (old and cudnn and (pin or snapshot.origin == "pasted")) or release(cudnn.version) < _CUDNN_NEEDS_TURING:
        return
    if pin and pin.specifier.startswith("==") and release(pin.specifier[2:]) < _CUDNN_NEEDS_TURING:
        fix = Fix("return to the cuDNN that torch asks for", (Install((str(pin),)),))
    else:
        fix = Fix("install a build of torch whose cuDNN supports this GPU", (ChangeTorch(),))
    title = f"convolutions will fail on {names(old)}"
    evidence = [f"{cudnn} is installed, and cuDNN needs sm_75 or newer from 9.11 on"]
    finding = device_fault(snapshot, ID, title, evidence, fix, _WITHOUT_CUDNN, basis="documented")
    yield _weighed(snapshot, finding, old)


def _weighed(snapshot: Snapshot, finding: Finding, unsupported: list[Gpu]) -> Finding:
    """CUDA makes the fastest GPU the default, so an old display card beside a newer GPU is seldom used."""
    gpus = judged_gpus(snapshot)
    others = [gpu for gpu in gpus if gpu not in unsupported]
    if snapshot.target or not others:
        return finding
    indexes = ",".join(str(gpu.index) for gpu in others if gpu.index is not None)
    steps = (SetVariable("CUDA_DEVICE_ORDER", "PCI_BUS_ID"), SetVariable("CUDA_VISIBLE_DEVICES", indexes))
    by_bus = snapshot.variable("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    default = gpus[0] if by_bus else max(gpus, key=lambda gpu: sm_number(gpu.arch) or 0)
    hide = Fix(f"use only {names(others)}", steps if indexes else ())
    return beside_supported(finding, others, hide, is_default=default in unsupported)
