"""What all the ROCm checks ask of a snapshot, and the finding that they share."""

from collections.abc import Iterable
from dataclasses import replace

from envdoctor.sdk.checking import Finding, Fix, SetVariable, UnsetVariable
from envdoctor.sdk.facts import Gpu, Snapshot, Torch, known, without_spare_integrated
from envdoctor_checks.common.devices import COMPILED_TESTS, EAGER_TESTS, names
from envdoctor_checks.rocm.facts import HIP_FILTERS, OVERRIDE, RUNTIME_FILTER, Rocm


def rocm_torch(snapshot: Snapshot) -> Torch | None:
    torch = known(snapshot.torch)
    return torch if torch and torch.backend == "rocm" else None


def amd_gpus(snapshot: Snapshot) -> tuple[Gpu, ...]:
    return tuple(gpu for gpu in known(snapshot.gpus) or () if gpu.vendor == "amd")


def working_gpus(snapshot: Snapshot) -> tuple[Gpu, ...]:
    """Those that torch has to suit. An integrated GPU beside a discrete one is rocm-igpu's matter."""
    if snapshot.target:
        return amd_gpus(snapshot)
    return without_spare_integrated(amd_gpus(snapshot))


def override_of(snapshot: Snapshot, gpu: Gpu) -> tuple[str, str | None]:
    """The variable that decides which target the GPU reports, and its value."""
    rocm = None if snapshot.target else known(snapshot.facts(Rocm))
    name = rocm.override_variable(gpu, known(snapshot.variables) or {}) if rocm else OVERRIDE
    return name, snapshot.variable(name)


def fault(snapshot: Snapshot, id: str, title: str, evidence: Iterable[str], *fixes: Fix | None) -> Finding:
    """An error that keeps torch from the GPU."""
    finding = Finding(id, "error", "inspected", title, tuple(evidence), tuple(filter(None, fixes)), blocks=("device",))
    if snapshot.origin == "pasted":
        return replace(finding, basis="documented")
    # What ran on this machine neither proves nor refutes anything about a target.
    if snapshot.target:
        return finding
    return replace(finding, predicts=EAGER_TESTS, explains=("devices:cuda", *COMPILED_TESTS))


def use_only(snapshot: Snapshot, gpus: Iterable[Gpu]) -> Fix:
    kept = tuple(gpus)
    if snapshot.origin == "pasted" or any(gpu.index is None for gpu in kept):
        return Fix(f"use only {names(kept)}: set {RUNTIME_FILTER} to its place among rocminfo's GPUs, from 0")
    # The others count within what this one leaves, so their old values would be wrong.
    stale = (UnsetVariable(name) for name in HIP_FILTERS if snapshot.variable(name) is not None)
    indexes = ",".join(str(gpu.index) for gpu in kept)
    return Fix(f"use only {names(kept)}", (SetVariable(RUNTIME_FILTER, indexes), *stale))
