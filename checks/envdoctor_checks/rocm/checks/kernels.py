"""The AMD GPUs that torch has to suit, and which gfx targets its code, rocBLAS and device packages can run."""

import re
from collections.abc import Iterable

from envdoctor.sdk.checking import ChangeTorch, Context, Finding, Fix, Install, SetVariable, Step, UnsetVariable, error
from envdoctor.sdk.facts import Gpu, Snapshot, Torch, known, source_build, without_spare_integrated
from envdoctor.sdk.versions import minor
from envdoctor_checks.common import basis
from envdoctor_checks.common.devices import failing_gpu_tests, gpus_of, names
from envdoctor_checks.rocm.builds import dropped_after, shared_stand_in
from envdoctor_checks.rocm.facts import HIP_FILTERS, OVERRIDE, RUNTIME_FILTER, Rocm, overridden_target, override_for

_AMD_INDEXES = {
    "7.14": "https://repo.amd.com/rocm/whl-multi-arch/",
    "10.0": "https://stable.repo.amd.com/rocm/whl-next/",
}
_AMD_NIGHTLIES = "https://rocm.nightlies.amd.com/whl-multi-arch/"


def rocm_torch(snapshot: Snapshot) -> Torch | None:
    torch = known(snapshot.torch)
    return torch if torch and torch.backend == "rocm" else None


def working_gpus(snapshot: Snapshot) -> tuple[Gpu, ...]:
    """Those that torch has to suit. An integrated GPU beside a discrete one is rocm-igpu's matter."""
    gpus = gpus_of(snapshot, "amd")
    return gpus if snapshot.target else without_spare_integrated(gpus)


def fault(snapshot: Snapshot, title: str, evidence: str | Iterable[str | None], *fixes: Fix, id: str = "") -> Finding:
    """An error that keeps torch from the GPU."""
    finding = error(title, evidence, *fixes, id=id, basis=basis(snapshot), blocks=("device",))
    return finding if snapshot.origin == "pasted" else failing_gpu_tests(snapshot, finding)


def use_only(snapshot: Snapshot, gpus: Iterable[Gpu]) -> Fix:
    kept = tuple(gpus)
    if snapshot.origin == "pasted" or any(gpu.index is None for gpu in kept):
        return Fix(f"use only {names(kept)}: set {RUNTIME_FILTER} to its place among rocminfo's GPUs, from 0")
    # The others count within what this one leaves, so their old values would be wrong.
    stale = (UnsetVariable(name) for name in HIP_FILTERS if snapshot.variable(name) is not None)
    indexes = ",".join(str(gpu.index) for gpu in kept)
    return Fix(f"use only {names(kept)}", (SetVariable(RUNTIME_FILTER, indexes), *stale))


class Kernels:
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

    def remedies(self, gpu: Gpu, variable: str = OVERRIDE, first: tuple[Step, ...] = ()) -> tuple[Fix, ...]:
        """Ways to give the GPU kernels, best first. `first` precedes the steps of those that set no override."""
        gpus = working_gpus(self.snapshot)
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
