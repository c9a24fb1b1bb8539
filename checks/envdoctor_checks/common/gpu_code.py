"""Findings on the GPU code of packages other than torch, whatever the vendor."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from envdoctor.sdk.checking import ChangeTorch, Context, Finding, Fix, MatchTorch, Rebuild, UnsetVariable, warning
from envdoctor.sdk.facts import Gpu, GpuCode, Snapshot, known
from envdoctor.sdk.tables import catalogue, groups_lacking, is_specialised
from envdoctor.sdk.versions import Backend, parse_sm, public, sm_number

# PyPI has no source of their current releases, so pip cannot rebuild them.
NO_SOURCE = ("torchao", "torchdata", "fbgemm-gpu", "pytorch3d", "kaolin", "sgl-kernel", "detectron2")
_WHEELS_ONLY = (*NO_SOURCE, "torchvision", "torchaudio", "torchcodec", "bitsandbytes")
_NAMES_TORCH = re.compile(r" torch(?![\w-])")


def judged_code(snapshot: Snapshot, backend: Backend | None) -> list[GpuCode]:
    """What will be loaded, and was read whole."""
    found = known(snapshot.gpu_code) or ()
    return [code for code in found if code.backend == backend and code.use != "unused" and not code.unread]


def about_package(context: Context, code: GpuCode, finding: Finding) -> Finding | None:
    """What a rule for torch found, as a finding on this package.

    A pack that the package wakes can have `adopt_package(context, code, finding)` in its `checks`, for its own advice.
    """
    if finding.severity == "info":
        return None
    others = (fix for fix in finding.fixes if not (ChangeTorch() in fix.steps or _NAMES_TORCH.search(fix.summary)))
    finding = replace(
        finding,
        severity="error" if finding.blocks else finding.severity,
        fixes=tuple(others),
        subjects=(code.name,),
        predicts=(),
        explains=(f"op:{code.name}",),
    )
    for pack in catalogue.packs().values():
        is_its_own = pack.when and pack.is_woken_by(packages=[code.name], backend=None, system=None)
        if is_its_own and pack.has("checks") and (adopt := getattr(pack.part("checks"), "adopt_package", None)):
            adopted: Finding | None = adopt(context, code, finding)
            return adopted
    return with_advice(context, code, finding)


def with_advice(context: Context, code: GpuCode, finding: Finding) -> Finding:
    """For any package: another build of it, and no error if it works without its GPU code."""
    evidence, fixes = finding.evidence, (*_builds(context, code, finding.id), *finding.fixes)
    if code.chosen_by:
        evidence += (f"{code.chosen_by}={context.snapshot.variable(code.chosen_by)} makes it load that build",)
        fixes = (Fix(f"let {code.name} pick the build that suits torch", (UnsetVariable(code.chosen_by),)), *fixes)
    finding = replace(finding, evidence=evidence, fixes=fixes)
    if code.use == "needed":
        return finding
    has_fallbacks = any(arch.endswith(("a", "f")) for arch in code.archs) and code.backend == "cuda"
    return replace(
        finding,
        severity="info" if has_fallbacks else "warning",
        evidence=(*evidence, f"{code.name} also works without its GPU code"),
        blocks=(),
    )


def partly_lacking(context: Context, id: str, code: GpuCode, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    """Kernels that were left out for GPUs on which the rest of the package runs."""
    for arch in dict.fromkeys(gpu.arch for gpu in gpus if gpu.arch):
        lacking = groups_lacking(code, arch)
        forgotten = [group for group in lacking if not is_specialised(group, code, arch)]
        if forgotten and len(lacking) < len(code.groups) and code.use == "needed":
            total = sum(group.count for group in code.groups)
            title = f"some of {code.name}'s kernels will not run on {next(gpu for gpu in gpus if gpu.arch == arch)}"
            evidence = (f"{each.count} of its {total} source files: only {' '.join(each.archs)}" for each in forgotten)
            fixes = _builds(context, code, id)
            yield warning(title, evidence, *fixes, id=id, subjects=(code.name,), explains=(f"op:{code.name}",))


def cuda_arch_list(gpus: Iterable[Gpu]) -> str:
    """The value of TORCH_CUDA_ARCH_LIST for these."""
    numbers = sorted({number for gpu in gpus if (number := sm_number(gpu.arch))})
    return ";".join(f"{number // 10}.{number % 10}" for number in numbers)


def _builds(context: Context, code: GpuCode, id: str) -> Iterator[Fix]:
    name, gpus = code.name, known(context.snapshot.gpus) or ()
    archs = sorted({gpu.arch for gpu in gpus if gpu.arch})
    if code.backend == "rocm":
        wanted = ";".join(arch for arch in archs if arch.startswith("gfx"))
        variable, value = "PYTORCH_ROCM_ARCH", wanted
    else:
        wanted = " and ".join(sm.name for sm in sorted(filter(None, map(parse_sm, archs))))
        variable, value = "TORCH_CUDA_ARCH_LIST", cuda_arch_list(gpus)
    if not code.from_index and name in context.matrix.package_names():
        yield Fix(f"install the {name} that its makers built for this torch", (MatchTorch(name),))
    if id == "driver-too-old":
        yield Fix(f"install or compile a build of {name} for an older CUDA")
    elif not code.follows_torch or (name in _WHEELS_ONLY and code.from_index):
        yield Fix(f"install a build of {name} for {wanted}, or compile it for that")
    elif code.from_index:
        rebuild = Rebuild(name, public(code.version), f"{variable}={value}")
        yield Fix(f"compile {name} for this GPU, if its source supports that", (rebuild,))
    else:
        yield Fix(f'delete the build folder in {name}\'s source, and install it again with {variable}="{value}"')
