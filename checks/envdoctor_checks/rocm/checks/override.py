"""HSA_OVERRIDE_GFX_VERSION: where it helps, where it harms and where it is malformed."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, UnsetVariable, check
from envdoctor.sdk.facts import Gpu, Snapshot, Unknown
from envdoctor_checks.common.devices import as_risk
from envdoctor_checks.rocm.builds import stand_in
from envdoctor_checks.rocm.checks.kernels import Kernels, fault, override_of, rocm_torch, working_gpus
from envdoctor_checks.rocm.facts import overridden_target

ID = "rocm-gfx-override"


@check(
    "rocm-gfx-override",
    what="HSA_OVERRIDE_GFX_VERSION is malformed, needless, or names a target that the GPU or torch cannot run.",
    why="It applies to every GPU, and code for another generation faults or hangs.",
    fix="Unset it, or name a target of the GPU's own generation.",
    advice=Fix("let the GPU report its own target", (UnsetVariable("HSA_OVERRIDE_GFX_VERSION"),)),
    sources=("https://github.com/ROCm/legacy-rocm-build/issues/5238",),
    guards=("device",),
)
def rocm_gfx_override(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if not (torch := rocm_torch(snapshot)):
        return
    gpus = (Gpu("AMD GPU", "amd"),) if isinstance(snapshot.gpus, Unknown) else working_gpus(snapshot)
    kernels = Kernels(context, torch)
    by_variable: dict[str, Finding] = {}
    for gpu in sorted(gpus, key=lambda gpu: not is_harmful(kernels, gpu)):
        if finding := _judged(kernels, gpu):
            by_variable.setdefault(override_of(snapshot, gpu)[0], finding)
    yield from by_variable.values()


def reported_target(snapshot: Snapshot, gpu: Gpu) -> str | None:
    """The target that ROCm takes the GPU for."""
    _, value = override_of(snapshot, gpu)
    return gpu.arch if value is None else overridden_target(value)


def is_harmful(kernels: Kernels, gpu: Gpu) -> bool:
    return _harm(kernels, gpu) is not None


def _harm(kernels: Kernels, gpu: Gpu) -> tuple[str, str] | None:
    """A title, and the evidence for it."""
    name, value = override_of(kernels.context.snapshot, gpu)
    if value is None:
        return None
    target = overridden_target(value)
    if target is None:
        return f"ROCm will not start: {name} is malformed", f"it is {value!r}, and must be three numbers, as in 10.3.0"
    if not gpu.arch or target == gpu.arch:
        return None
    if _generation(target) != _generation(gpu.arch):
        return f"kernels will fault on {gpu}", f"{name}={value} gives it the code for {target}, another generation"
    if kernels.lack(target) and not kernels.lack(gpu.arch):
        return f"{name} hides a GPU that torch supports", f"{name}={value} names {target}, which torch cannot run"
    return None


def _generation(target: str) -> str:
    """gfx10 is two generations: RDNA 1 and RDNA 2."""
    return target[:-1] if target[:-2] == "gfx10" else target[:-2]


def _judged(kernels: Kernels, gpu: Gpu) -> Finding | None:
    snapshot = kernels.context.snapshot
    (name, value), target = override_of(snapshot, gpu), reported_target(snapshot, gpu)
    unset = (UnsetVariable(name),)
    needs_help = bool(gpu.arch and kernels.lack(gpu.arch))
    fixes = kernels.remedies(gpu, name, unset) if needs_help else (Fix("let the GPU report its own target", unset),)
    if harm := _harm(kernels, gpu):
        return fault(snapshot, ID, harm[0], harm[1:], *fixes)
    if not (target and gpu.arch) or target == gpu.arch or kernels.lack(target):
        return None
    reliable = stand_in(kernels.context.matrix.rows("gfx-targets"), gpu.arch) == target
    evidence = [f"{name}={value} gives {gpu} the code for {target}"]
    if kernels.are_known and not needs_help and not kernels.doubt(gpu.arch):
        evidence.append(f"torch {kernels.torch.version} has code for {gpu.arch} itself")
        finding = as_risk(fault(snapshot, ID, f"{name} is not needed", evidence, *fixes))
        return replace(finding, severity="info", explains=()) if reliable else finding
    if reliable:
        return None
    evidence.append("their instructions differ in places; page faults and hangs are reported of such pairs")
    native = [fix for fix in fixes if needs_help and not fix.gives_something_up]
    keep = Fix("keep it while it works; a build of torch with this GPU's own code needs no override")
    return as_risk(fault(snapshot, ID, f"kernels may fault on {gpu}", evidence, *native, keep))
