"""What all the NVIDIA checks ask of a snapshot, and the finding that they share."""

from collections.abc import Iterable
from dataclasses import replace

from envdoctor.compatibility.builds import Build, Kind, Objection, objections
from envdoctor.compatibility.drivers import driver_for_cuda
from envdoctor.compatibility.machine import machine_of
from envdoctor.model.capability import Basis
from envdoctor.model.fact import Unknown, known
from envdoctor.model.finding import Finding, Severity
from envdoctor.model.fix import Fix
from envdoctor.model.gpu import Gpu
from envdoctor.model.nvidia import Nvidia
from envdoctor.model.pytorch import Torch
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.system import System
from envdoctor.model.variants import is_other_vendors
from envdoctor.plugin import Context

EAGER_TESTS = ("matmul:cuda:*", "convolution:cuda:*", "backward:cuda:*")
COMPILED_TESTS = ("triton-run:cuda*", "torch-compile:cuda*")


def system_of(snapshot: Snapshot) -> System:
    return known(snapshot.system) or System("linux")


def driver_floor(context: Context, cuda: str | None) -> str | None:
    """The oldest driver that runs this CUDA on the judged machine."""
    return driver_for_cuda(cuda, machine_of(context.snapshot), context.matrix)


def objections_to(context: Context, build: Build, kind: Kind) -> list[Objection]:
    found = objections(build, machine_of(context.snapshot), context.matrix)
    return [objection for objection in found if objection.kind == kind]


def for_another_vendor(snapshot: Snapshot) -> bool:
    """Whether NVIDIA's stack is beside the point: torch, or the whole target, is another vendor's."""
    torch, target = known(snapshot.torch), snapshot.target
    if target and target.gpus and all(gpu.vendor != "nvidia" for gpu in target.gpus):
        return True
    return torch is not None and is_other_vendors(torch.backend)


def this_machine(context: Context) -> Nvidia | None:
    """This machine's driver and GPUs, unless they do not count."""
    snapshot = context.snapshot
    return None if snapshot.target or for_another_vendor(snapshot) else context.need(snapshot.nvidia)


def judged_gpus(snapshot: Snapshot) -> tuple[Gpu, ...]:
    return tuple(gpu for gpu in known(snapshot.gpus) or () if gpu.vendor == "nvidia")


def has_no_gpu(snapshot: Snapshot) -> bool:
    """Known to have none. Pasted text may give a driver and omit its GPUs."""
    if isinstance(snapshot.gpus, Unknown) or judged_gpus(snapshot):
        return False
    return not (snapshot.origin == "pasted" and isinstance(snapshot.driver, str) and not snapshot.host_gpus)


def cuda_torch(context: Context) -> Torch | None:
    torch = context.need(context.snapshot.torch)
    return torch if torch and context.need(torch.backend) == "cuda" else None


def hidden_on_purpose(snapshot: Snapshot) -> bool:
    value = snapshot.variable("CUDA_VISIBLE_DEVICES")
    return not snapshot.target and value is not None and value.strip().lower() in ("", "-1", "none", "nodevfiles")


def cuda_ran(snapshot: Snapshot) -> bool:
    return any(result.key.startswith("matmul:cuda:") and result.outcome == "passed" for result in snapshot.smoke)


def cuda_failed_with(snapshot: Snapshot, *codes: int) -> bool:
    """torch words a failed start as "Unexpected error from cudaGetDeviceCount() ... Error 803: ..."."""
    failures = [result.detail + result.output for result in snapshot.smoke if result.outcome == "failed"]
    return any(f"Error {code}:" in text for text in failures for code in codes)


def names(gpus: Iterable[Gpu]) -> str:
    return ", ".join(dict.fromkeys(map(str, gpus)))


def device_fault(
    snapshot: Snapshot, id: str, title: str, evidence: Iterable[str], *fixes: Fix | None, basis: Basis = "inspected"
) -> Finding:
    """A fault that keeps torch from the GPU: an error, unless this torch would not have used the GPU anyway."""
    unused = snapshot.torch is None or ((torch := known(snapshot.torch)) is not None and torch.backend == "cpu")
    unused = unused and not ((libtorch := known(snapshot.libtorch)) and libtorch.build.backend == "cuda")
    severity: Severity = "warning" if unused or hidden_on_purpose(snapshot) else "error"
    finding = Finding(id, severity, basis, title, tuple(evidence), tuple(filter(None, fixes)), blocks=("device",))
    # What ran on this machine neither proves nor refutes anything about a target.
    if snapshot.target:
        return finding
    return replace(finding, predicts=EAGER_TESTS, explains=("devices:cuda", "libtorch-run:cuda*", *COMPILED_TESTS))


def as_risk(finding: Finding) -> Finding:
    """The finding as a warning that stands in nothing's way, and that work on another GPU does not refute."""
    return replace(finding, severity="warning", blocks=(), predicts=(), explains=finding.predicts + finding.explains)
