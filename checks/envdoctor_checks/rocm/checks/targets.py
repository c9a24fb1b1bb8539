"""An AMD GPU that torch has no kernels for."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, NotChecked, check
from envdoctor.sdk.facts import Gpu, known
from envdoctor.sdk.versions import how_it_runs
from envdoctor_checks.common.devices import as_risk, names
from envdoctor_checks.common.gpu_code import about_package, judged_code, partly_lacking
from envdoctor_checks.rocm.checks.integrated import hidden_cards
from envdoctor_checks.rocm.checks.kernels import Kernels, fault, override_of, rocm_torch, use_only, working_gpus
from envdoctor_checks.rocm.checks.override import is_harmful, reported_target


@check(
    "rocm-gfx-unsupported",
    what="torch, its rocBLAS, ROCm's device packages or another package have no kernels for the AMD GPU's gfx target.",
    why='Kernels fail with "invalid device function", or rocBLAS aborts for want of a TensileLibrary. Wheels '
    "list gfx900 and gfx906 even where their rocBLAS has dropped them.",
    fix="Install a build or a device package for the target. For gfx1031, gfx1032 and gfx1034, set "
    "HSA_OVERRIDE_GFX_VERSION=10.3.0. Otherwise build torch with PYTORCH_ROCM_ARCH.",
    advice=Fix("install a ROCm build of torch that lists this GPU's gfx target"),
    sources=("https://github.com/ROCm/rocBLAS/issues/1339", "https://github.com/pytorch/pytorch/issues/179865"),
    guards=("device",),
)
def rocm_gfx_unsupported(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if not (torch := rocm_torch(snapshot)):
        return
    context.need(snapshot.gpus)
    kernels, gpus = Kernels(context, torch), working_gpus(snapshot)
    by_target: dict[str, list[Gpu]] = {}
    for gpu in gpus:
        if (target := reported_target(snapshot, gpu)) and not is_harmful(kernels, gpu):
            by_target.setdefault(target, []).append(gpu)
    others = [gpu for target, group in by_target.items() if not kernels.lack(target) for gpu in group]
    for target, group in by_target.items():
        if lack := kernels.lack(target):
            if not hidden_cards(snapshot):
                yield _weighed(context, _no_kernels(kernels, group, target, lack), group, others)
        elif doubt := kernels.doubt(target):
            finding = as_risk(_no_kernels(kernels, group, target, doubt))
            yield replace(finding, basis="documented", title=f"matmul will probably abort on {names(group)}")
        elif unmet := kernels.unmet_packages(target):
            evidence = [f"torch {torch.version} asks for {' and '.join(unmet)} of its own version"]
            title = f"some kernels, such as fused attention, may fail on {names(group)}"
            finding = fault(snapshot, "rocm-gfx-unsupported", title, evidence, kernels.install(unmet))
            yield replace(as_risk(finding), subjects=("torch", *unmet))
    yield from _other_packages(context, [replace(gpu, arch=reported_target(snapshot, gpu)) for gpu in others])
    if not all(gpu.arch for gpu in gpus):
        raise NotChecked("an AMD GPU's gfx target is not known")
    if gpus and not kernels.are_known:
        raise NotChecked(f"it is not known which GPUs torch {torch.version} was built for")


def _other_packages(context: Context, gpus: list[Gpu]) -> Iterator[Finding]:
    """`gpus` are those that torch runs on, each with the target that it reports."""
    for code in judged_code(context.snapshot, "rocm"):
        yield from partly_lacking(context, "rocm-gfx-unsupported", code, gpus)
        if lacking := [gpu for gpu in gpus if not how_it_runs(code.archs, gpu.arch or "")]:
            title, evidence = f"{code.name} has no kernels for {names(lacking)}", f"{code} was built for "
            finding = fault(context.snapshot, "rocm-gfx-unsupported", title, [evidence + " ".join(code.archs)])
            is_spare = not context.snapshot.target and gpus[0] not in lacking
            yield from filter(None, [about_package(context, code, as_risk(finding) if is_spare else finding)])


def _no_kernels(kernels: Kernels, gpus: list[Gpu], target: str, reason: str) -> Finding:
    snapshot = kernels.context.snapshot
    variable, value = override_of(snapshot, gpus[0])
    evidence = [reason, *([f"{variable}={value} makes it report {target}"] if target != gpus[0].arch else [])]
    title = f"torch has no kernels for {names(gpus)}"
    finding = fault(snapshot, "rocm-gfx-unsupported", title, evidence, *kernels.remedies(gpus[0], variable))
    return replace(finding, subjects=("torch",), basis=finding.basis if known(kernels.torch.archs) else "documented")


def _weighed(context: Context, finding: Finding, unsupported: list[Gpu], others: list[Gpu]) -> Finding:
    """Behind a GPU that works, it is only a risk."""
    snapshot = context.snapshot
    if snapshot.target or not others:
        return finding
    finding = replace(finding, fixes=(*finding.fixes, replace(use_only(snapshot, others), gives_something_up=True)))
    if working_gpus(snapshot)[0] in unsupported:
        return finding
    evidence = (*finding.evidence, f"{names(others)} is supported, but a program that uses every GPU will fail")
    return replace(as_risk(finding), evidence=evidence)
