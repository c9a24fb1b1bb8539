"""What all the NVIDIA checks ask of a snapshot, and the finding that they share."""

from collections.abc import Iterable

from envdoctor.sdk.checking import Basis, Context, Finding, Fix, Severity
from envdoctor.sdk.facts import Gpu, Nvidia, Runtime, Snapshot, Unknown
from envdoctor.sdk.tables import driver_for_cuda, machine_of
from envdoctor.sdk.versions import is_other_vendors
from envdoctor_checks.common.devices import failing_gpu_tests, gpus_of, known_runtimes, system_of


def driver_floor(context: Context, cuda: str | None) -> str | None:
    """The oldest driver that runs this CUDA on the judged machine."""
    return driver_for_cuda(cuda, machine_of(context.snapshot), context.matrix)


def for_another_vendor(snapshot: Snapshot) -> bool:
    """Whether NVIDIA's stack is beside the point: the runtimes, or the whole target, are another vendor's."""
    target, backends = snapshot.target, [runtime.backend for runtime in known_runtimes(snapshot)]
    if target and target.gpus and all(gpu.vendor != "nvidia" for gpu in target.gpus):
        return True
    return "cuda" not in backends and any(map(is_other_vendors, backends))


def this_machine(context: Context) -> Nvidia | None:
    """This machine's driver and GPUs, unless they do not count."""
    snapshot = context.snapshot
    return None if snapshot.target or for_another_vendor(snapshot) else context.need(snapshot.nvidia)


def judged_gpus(snapshot: Snapshot) -> tuple[Gpu, ...]:
    return gpus_of(snapshot, "nvidia")


def has_no_gpu(snapshot: Snapshot) -> bool:
    """Known to have none. Pasted text may give a driver and omit its GPUs."""
    if isinstance(snapshot.gpus, Unknown) or judged_gpus(snapshot):
        return False
    return not (snapshot.origin == "pasted" and isinstance(snapshot.driver, str) and not snapshot.host_gpus)


def is_a_jetson(snapshot: Snapshot) -> bool:
    return bool(system_of(snapshot).jetson) and not snapshot.target


def hidden_on_purpose(snapshot: Snapshot) -> bool:
    value = snapshot.variable("CUDA_VISIBLE_DEVICES")
    return not snapshot.target and value is not None and value.strip().lower() in ("", "-1", "none", "nodevfiles")


def cuda_ran(snapshot: Snapshot) -> bool:
    return any(result.key.startswith("matmul:cuda:") and result.outcome == "passed" for result in snapshot.smoke)


def cuda_failed_with(snapshot: Snapshot, *codes: int) -> bool:
    """torch words a failed start as "Unexpected error from cudaGetDeviceCount() ... Error 803: ..."."""
    failures = [result.detail + result.output for result in snapshot.smoke if result.outcome == "failed"]
    return any(f"Error {code}:" in text for text in failures for code in codes)


def device_fault(
    snapshot: Snapshot, id: str, title: str, evidence: Iterable[str], *fixes: Fix | None, basis: Basis = "inspected"
) -> Finding:
    """A fault that keeps a runtime from the GPU: an error, unless none would have used the GPU anyway."""
    unused = all(isinstance(runtime, Runtime) and runtime.backend == "cpu" for runtime in snapshot.runtimes)
    severity: Severity = "warning" if unused or hidden_on_purpose(snapshot) else "error"
    finding = Finding(id, severity, basis, title, tuple(evidence), tuple(filter(None, fixes)), blocks=("device",))
    return failing_gpu_tests(snapshot, finding)
