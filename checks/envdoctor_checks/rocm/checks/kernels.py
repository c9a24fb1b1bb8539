"""Whether torch has kernels for the gfx target that each AMD GPU reports, by itself or through an override."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from envdoctor.sdk.checking import (
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Install,
    NotChecked,
    SetVariable,
    Step,
    UnsetVariable,
    check,
    error,
)
from envdoctor.sdk.facts import Gpu, Snapshot, Torch, Unknown, known, source_build, without_spare_integrated
from envdoctor.sdk.versions import how_it_runs, minor
from envdoctor_checks.common.devices import as_risk, beside_supported, failing_gpu_tests, names
from envdoctor_checks.common.gpu_code import about_package, judged_code, partly_lacking
from envdoctor_checks.rocm.builds import dropped_after, shared_stand_in, stand_in
from envdoctor_checks.rocm.facts import HIP_FILTERS, OVERRIDE, RUNTIME_FILTER, Rocm, overridden_target, override_for

_AMD_INDEXES = {
    "7.14": "https://repo.amd.com/rocm/whl-multi-arch/",
    "10.0": "https://stable.repo.amd.com/rocm/whl-next/",
}
_AMD_NIGHTLIES = "https://rocm.nightlies.amd.com/whl-multi-arch/"
_UNSUPPORTED = "rocm-gfx-unsupported"


def _working_gpus(snapshot: Snapshot) -> tuple[Gpu, ...]:
    """Those that torch has to suit. An integrated GPU beside a discrete one is rocm-igpu's matter."""
    gpus = snapshot.gpus_of("amd")
    return gpus if snapshot.target else without_spare_integrated(gpus)


def fault(snapshot: Snapshot, title: str, evidence: str | Iterable[str | None], *fixes: Fix, id: str = "") -> Finding:
    """An error that keeps torch from the GPU."""
    finding = error(title, evidence, *fixes, id=id, basis=snapshot.basis, blocks=("device",))
    return finding if snapshot.origin == "pasted" else failing_gpu_tests(snapshot, finding)


def _use_only(snapshot: Snapshot, kept: list[Gpu]) -> Fix:
    if snapshot.origin == "pasted" or any(gpu.index is None for gpu in kept):
        return Fix(f"use only {names(kept)}: set {RUNTIME_FILTER} to its place among rocminfo's GPUs, from 0")
    # The others count within what this one leaves, so their old values would be wrong.
    stale = (UnsetVariable(name) for name in HIP_FILTERS if snapshot.variable(name) is not None)
    indexes = ",".join(str(gpu.index) for gpu in kept)
    return Fix(f"use only {names(kept)}", (SetVariable(RUNTIME_FILTER, indexes), *stale))


class _Kernels:
    def __init__(self, context: Context, torch: Torch) -> None:
        self.snapshot, self.matrix, self.torch = context.snapshot, context.matrix, torch
        rocm = known(self.snapshot.facts(Rocm))
        self._node_ids = rocm.node_ids if rocm and not self.snapshot.target else ()
        # They say nothing of a torch that is only planned, which has no folder.
        self._files = rocm if rocm and torch.folder else Rocm()
        # Empty when they are not known. Nightlies and AMD's own builds have lists that the matrix lacks.
        builds = self.matrix.torch_builds(torch.version)
        listed = (b.archs for b in builds if b.verified and f"{b.version}+{b.variant}" == torch.version)
        self.built = tuple(self._files.device_packages) or known(torch.archs) or next(listed, ())

    def override_of(self, gpu: Gpu) -> tuple[str, str | None]:
        """The variable that decides which target the GPU reports, and its value. Its node's own comes first."""
        own = (f"{OVERRIDE}_{node}" for index, node in enumerate(self._node_ids) if index == gpu.index)
        name = next((name for name in own if self.snapshot.variable(name) is not None), OVERRIDE)
        return name, self.snapshot.variable(name)

    def reported_target(self, gpu: Gpu) -> str | None:
        """The target that ROCm takes the GPU for."""
        _, value = self.override_of(gpu)
        return gpu.arch if value is None else overridden_target(value)

    def lack(self, target: str) -> str | None:
        """What shows that the target will not run."""
        if absent := self._absent_packages(target):
            return f"its kernels come in {' and '.join(absent)}, which this environment lacks"
        if self.built and target not in self.built:
            return f"torch {self.torch.version} was built for {' '.join(self.built)}"
        if (blas := self._files.blas_targets) and target not in blas:
            return f"torch's rocBLAS has files only for {' '.join(blas)}, so the first matmul aborts"
        return None

    def doubt(self, target: str) -> str | None:
        """What the matrix holds against the target, where no files could be read."""
        if self._files.blas_targets or self.snapshot.distribution("rocm-sdk-core"):
            return None
        last = dropped_after(self.matrix, target, self.torch.variant or "")
        return f"ROCm {last} is the last whose wheels are known to have rocBLAS files for {target}" if last else None

    def unmet_packages(self, target: str) -> list[str]:
        """Those that torch names for the target, its family's too, which are not there in torch's own version."""
        snapshot, names = self.snapshot, self._files.device_packages.get(target, ())
        versions = {name: found.version for name in ("torch", *names) if (found := snapshot.distribution(name))}
        return [name for name in names if versions.get(name) != versions.get("torch")]

    def remedies(self, gpu: Gpu, variable: str, first: tuple[Step, ...] = ()) -> tuple[Fix, ...]:
        """Ways to give the GPU kernels, best first. `first` precedes the steps of those that set no override."""
        gpus = _working_gpus(self.snapshot)
        if absent := self._absent_packages(gpu.arch or ""):
            return (self.install([*absent, *self.unmet_packages(gpu.arch or "")], first),)
        change = Fix(
            "install a build of torch that supports this GPU", (*first, ChangeTorch()), otherwise=source_build(gpus)
        )
        affected = [each.arch for each in (gpus if variable == OVERRIDE else (gpu,))]
        for reliable in (True, False):
            other = shared_stand_in(self.matrix, affected, reliable=reliable)
            if other and other != gpu.arch and not self.lack(other):
                steps = (SetVariable(variable, override_for(other)),)
                if not reliable:
                    summary = f"try the code for {other}, which works for some and hangs for others"
                    return change, Fix(summary, steps, gives_something_up=True)
                passing = Fix(f"run the code for {other}, which has the same instructions", steps)
                has_wheel = any(gpu.arch in build.archs for build in self.matrix.torch_builds())
                return (passing, change) if has_wheel else (passing,)
        return (change,)

    def _absent_packages(self, target: str) -> list[str]:
        packages, torch = known(self.snapshot.packages), self.snapshot.distribution("torch")
        offered = self._files.device_packages
        if not (packages and packages.complete and torch) or (offered and target not in offered):
            return []
        uses_sdk = packages.get("rocm-sdk-libraries") and torch.requirement_on("rocm")
        wanted = [f"rocm-sdk-device-{target}"] if uses_sdk and target not in self._files.blas_targets else []
        wanted += [f"amd-torch-device-{target}"] if offered else []
        return [name for name in wanted if not packages.get(name)]

    def install(self, names: list[str], first: tuple[Step, ...] = ()) -> Fix:
        libraries = self.snapshot.distribution("rocm-sdk-libraries")
        sdk = libraries.version if libraries else ""
        pins = [f"{name}=={sdk if name.startswith('rocm') else self.torch.version}" for name in dict.fromkeys(names)]
        return amd_install("install the device packages for this GPU", pins, sdk, first)


def amd_install(summary: str, pins: list[str], sdk: str, first: tuple[Step, ...] = ()) -> Fix:
    """ROCm's own packages come from an index of AMD's that depends on the release."""
    index = _AMD_NIGHTLIES if re.search(r"a20\d{6}", sdk) else _AMD_INDEXES.get(minor(sdk))
    if not (index and all(re.fullmatch(r"[a-z0-9-]+==\d[\w.+]*", pin, re.ASCII) for pin in pins)):
        return Fix(f"{summary}, from the index that torch came from: {' '.join(pins)}")
    return Fix(summary, (*first, Install(tuple(pins), index_url=index)))


@check(
    _UNSUPPORTED,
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
    if not (torch := snapshot.torch_for("rocm")):
        return
    context.need(snapshot.gpus)
    kernels, gpus = _Kernels(context, torch), _working_gpus(snapshot)
    by_target: dict[str, list[Gpu]] = {}
    for gpu in gpus:
        if (target := kernels.reported_target(gpu)) and not _harm(kernels, gpu):
            by_target.setdefault(target, []).append(gpu)
    others = [gpu for target, group in by_target.items() if not kernels.lack(target) for gpu in group]
    for target, group in by_target.items():
        if lack := kernels.lack(target):
            finding = _no_kernels(kernels, group, target, lack)
            if others and not snapshot.target:
                # Work goes to the first GPU.
                finding = beside_supported(finding, others, _use_only(snapshot, others), is_default=gpus[0] in group)
            if not _hidden_cards(snapshot):
                yield finding
        elif doubt := kernels.doubt(target):
            finding = as_risk(_no_kernels(kernels, group, target, doubt))
            yield replace(finding, basis="documented", title=f"matmul will probably abort on {names(group)}")
        elif unmet := kernels.unmet_packages(target):
            evidence = f"torch {torch.version} asks for {' and '.join(unmet)} of its own version"
            title = f"some kernels, such as fused attention, may fail on {names(group)}"
            finding = fault(snapshot, title, evidence, kernels.install(unmet))
            yield replace(as_risk(finding), subjects=("torch", *unmet))
    yield from _other_packages(context, [replace(gpu, arch=kernels.reported_target(gpu)) for gpu in others])
    if not all(gpu.arch for gpu in gpus):
        raise NotChecked("an AMD GPU's gfx target is not known")
    if gpus and not kernels.built:
        raise NotChecked(f"it is not known which GPUs torch {torch.version} was built for")


def _other_packages(context: Context, gpus: list[Gpu]) -> Iterator[Finding]:
    """`gpus` are those that torch runs on, each with the target that it reports."""
    for code in judged_code(context.snapshot, "rocm"):
        yield from partly_lacking(context, _UNSUPPORTED, code, gpus)
        if lacking := [gpu for gpu in gpus if not how_it_runs(code.archs, gpu.arch or "")]:
            title = f"{code.name} has no kernels for {names(lacking)}"
            finding = fault(context.snapshot, title, f"{code} was built for {' '.join(code.archs)}")
            is_spare = not context.snapshot.target and gpus[0] not in lacking
            yield from filter(None, [about_package(context, code, as_risk(finding) if is_spare else finding)])


def _no_kernels(kernels: _Kernels, gpus: list[Gpu], target: str, reason: str) -> Finding:
    variable, value = kernels.override_of(gpus[0])
    evidence = reason, f"{variable}={value} makes it report {target}" if target != gpus[0].arch else None
    title = f"torch has no kernels for {names(gpus)}"
    finding = fault(kernels.snapshot, title, evidence, *kernels.remedies(gpus[0], variable))
    return replace(finding, subjects=("torch",), basis=finding.basis if known(kernels.torch.archs) else "documented")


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
    if not (torch := snapshot.torch_for("rocm")):
        return
    gpus = (Gpu("AMD GPU", "amd"),) if isinstance(snapshot.gpus, Unknown) else _working_gpus(snapshot)
    kernels = _Kernels(context, torch)
    by_variable: dict[str, Finding] = {}
    for gpu in sorted(gpus, key=lambda gpu: not _harm(kernels, gpu)):
        if finding := _judged(kernels, gpu):
            by_variable.setdefault(kernels.override_of(gpu)[0], finding)
    yield from by_variable.values()


def _harm(kernels: _Kernels, gpu: Gpu) -> tuple[str, str] | None:
    """How an override harms this GPU: a title, and the evidence for it."""
    name, value = kernels.override_of(gpu)
    if value is None:
        return None
    target = kernels.reported_target(gpu)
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


def _judged(kernels: _Kernels, gpu: Gpu) -> Finding | None:
    (name, value), target = kernels.override_of(gpu), kernels.reported_target(gpu)
    snapshot, unset = kernels.snapshot, (UnsetVariable(name),)
    needs_help = bool(gpu.arch and kernels.lack(gpu.arch))
    fixes = kernels.remedies(gpu, name, unset) if needs_help else (Fix("let the GPU report its own target", unset),)
    if harm := _harm(kernels, gpu):
        return fault(snapshot, *harm, *fixes)
    if not (target and gpu.arch) or target == gpu.arch or kernels.lack(target):
        return None
    reliable = stand_in(kernels.matrix, gpu.arch) == target
    evidence = [f"{name}={value} gives {gpu} the code for {target}"]
    if kernels.built and not needs_help and not kernels.doubt(gpu.arch):
        evidence.append(f"torch {kernels.torch.version} has code for {gpu.arch} itself")
        finding = as_risk(fault(snapshot, f"{name} is not needed", evidence, *fixes))
        return replace(finding, severity="info", explains=()) if reliable else finding
    if reliable:
        return None
    evidence.append("their instructions differ in places; page faults and hangs are reported of such pairs")
    native = [fix for fix in fixes if needs_help and not fix.gives_something_up]
    keep = Fix("keep it while it works; a build of torch with this GPU's own code needs no override")
    return as_risk(fault(snapshot, f"kernels may fault on {gpu}", evidence, *native, keep))


def _hidden_cards(snapshot: Snapshot) -> list[Gpu]:
    """The discrete GPUs, where a variable leaves only an integrated one visible."""
    if snapshot.target or not all(gpu.is_integrated for gpu in snapshot.gpus_of("amd")):
        return []
    return [gpu for gpu in known(snapshot.host_gpus) or () if gpu.vendor == "amd" and not gpu.is_integrated]


@check(
    "rocm-igpu",
    what="An integrated AMD GPU comes before the discrete one, or is visible beside it without kernels.",
    why="Work goes to the first GPU, and most builds have no kernels for an integrated one.",
    fix="Hide the integrated GPU: set ROCR_VISIBLE_DEVICES to the discrete GPU's index.",
    sources=("https://github.com/ROCm/TheRock/issues/3392",),
)
def rocm_igpu(context: Context) -> Iterator[Finding]:
    snapshot, torch = context.snapshot, context.snapshot.torch_for("rocm")
    gpus, hidden = snapshot.gpus_of("amd"), _hidden_cards(snapshot)
    integrated = next((gpu for gpu in gpus if gpu.is_integrated), None)
    cards = hidden or [gpu for gpu in gpus if not gpu.is_integrated]
    if snapshot.target or not (torch and integrated and cards):
        return
    kernels, place = _Kernels(context, torch), gpus.index(integrated)
    lacks_code = bool(kernels.lack(kernels.reported_target(integrated) or integrated.arch or ""))
    unusable = lacks_code or _harm(kernels, integrated)
    if not unusable and (place or hidden):
        return
    evidence = [f"{integrated} is cuda:{place}, and {names(cards)} is {'hidden' if hidden else 'beside it'}"]
    evidence += [f"torch {torch.version} has no kernels that run on {integrated.arch}"] if unusable else []
    title = "a program that uses every GPU will fail" if place else "work goes to the integrated GPU"
    firmware = Fix("if hiding it does not suffice, turn the integrated GPU off in the firmware")
    title += ", and fails" if unusable and not place else ""
    finding = fault(snapshot, title, evidence, _use_only(snapshot, cards), firmware)
    if not unusable:
        yield replace(as_risk(finding), explains=())
    else:
        yield as_risk(finding) if place else finding
