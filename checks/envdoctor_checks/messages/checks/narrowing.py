"""Versions and messages together: what else is known rules causes out, or puts one first."""

from dataclasses import replace

from envdoctor.sdk.facts import Snapshot, Symptom, known
from envdoctor.sdk.tables import Matrix, catalogue, mismatch_of
from envdoctor_checks.messages.checks import by_signature, complaints, linking
from envdoctor_checks.messages.checks.reading import Reading, backend, from_packs, vendors

_READERS = linking.READERS | by_signature.READERS | complaints.READERS
_FROM_UVM = ("unknown-error", "unknown-status")
_FROM_CUDA = ("no-driver", "insufficient-driver", "no-gpus", "smi-failed")


def read(symptom: Symptom, snapshot: Snapshot, matrix: Matrix) -> Reading:
    reading = Reading.of(symptom)
    if reading.signature is None and symptom.weight != "failure":
        # From a stored report. Without the code that weighed it, it would be a false alarm as often as not.
        return reading.dismissed()
    if reader := (_READERS | from_packs("READERS")).get(symptom.signature):
        reading = reader(reading)
    if with_facts := by_signature.READERS_WITH_FACTS.get(symptom.signature):
        reading = with_facts(reading, snapshot, matrix)
    reading = by_signature.by_author(reading)
    for step in (_by_caller, _by_vendor):
        reading = step(reading, snapshot) if reading.causes else reading
    for part in catalogue.parts("messages"):
        reading = part.narrow(reading, snapshot, matrix) if reading.causes else reading
    # nvidia-smi works without nvidia_uvm, so a driver's version says nothing of that module.
    spared = "driver-missing" if symptom.signature in _FROM_UVM else ""
    possible = tuple(cause for cause in reading.causes if cause == spared or not _ruled_out(cause, snapshot))
    return replace(reading, causes=possible or reading.causes)


def _ruled_out(cause: str, snapshot: Snapshot) -> bool:
    built_for, makers = backend(snapshot), vendors(snapshot)
    match cause:
        case "torch-cpu-build":
            return built_for not in (None, "cpu")
        case "torch-wrong-vendor":
            return built_for == "cpu" or {"cuda": "nvidia", "rocm": "amd"}.get(built_for or "") in makers
        case "driver-missing":
            return bool(known(snapshot.driver))
    return False


def _by_caller(reading: Reading, _snapshot: Snapshot) -> Reading:
    signature, frame = reading.symptom.signature, reading.value("frame")
    if signature in ("ptxas-arch", "ptx-version"):
        by_nvcc = reading.value("nvcc") and not reading.value("triton")
        return replace(reading, causes=("toolkit-mismatch",) if by_nvcc else reading.causes[:1])
    if signature == "no-cuda-header" and reading.value("launcher"):
        return reading.preferring("triton-build-tools")
    if signature == "torch-part-missing" and frame != "torch" and "torch._C" in reading.symptom.text:
        return reading.preferring("package-shadowed")
    if signature in ("pip-conflict", "pip-check"):
        return _unmet_pin(reading)
    if signature == "undefined-reference" and frame:
        return reading.preferring("extension-abi")
    return reading


def _unmet_pin(reading: Reading) -> Reading:
    pair = reading.package, reading.value("needed")
    if pair == ("torch", "triton"):
        return reading.preferring("triton-torch-mismatch")
    mismatch = mismatch_of(reading.package)
    return reading.preferring(mismatch) if mismatch and pair[1] == "torch" else reading


def _by_vendor(reading: Reading, snapshot: Snapshot) -> Reading:
    built_for, makers, system = backend(snapshot), vendors(snapshot), known(snapshot.system)
    causes, signature = reading.causes, reading.symptom.signature
    if signature == "no-smi" and (built_for not in (None, "cuda") or makers == {"amd"}):
        return reading.dismissed()
    if signature == "torch-sees-none":
        return _sees_none(reading, snapshot)
    lacks_code = causes[0] == "gpu-arch-unsupported" or signature == "invalid-image"
    if lacks_code and (built_for == "rocm" or (built_for is None and makers == {"amd"})):
        return replace(reading, causes=("rocm-gfx-unsupported", "rocm-gfx-override", "rocm-igpu"))
    wants_nvidia = built_for == "cuda" or (built_for is None and signature in _FROM_CUDA)
    foreign = makers == {"amd"} if wants_nvidia else built_for == "rocm" and makers == {"nvidia"}
    if foreign and {"torch-wrong-vendor", "driver-missing"}.intersection(causes):
        return reading.means("this torch was built for another vendor's GPUs", "torch-wrong-vendor")
    in_container = reading.value("container") or (causes[0] == "driver-missing" and system and system.container)
    if "gpu-not-exposed" in causes and in_container and built_for != "cpu":
        return reading.preferring("gpu-not-exposed")
    return reading


def _sees_none(reading: Reading, snapshot: Snapshot) -> Reading:
    """That torch sees no GPU is a fault only where the same text shows one."""
    built_for, makers, system = backend(snapshot), vendors(snapshot), known(snapshot.system)
    if snapshot.target or not (snapshot.paste and snapshot.paste.cuda_available is False):
        return reading.dismissed()
    if built_for in ("rocm", None) and makers == {"amd"}:
        if built_for is None:
            reading = replace(reading, causes=(*reading.causes, "torch-wrong-vendor", "torch-cpu-build"))
        return reading.preferring("rocm-version-mismatch") if system and system.wsl else reading
    if built_for not in ("cuda", None) or "nvidia" not in makers or snapshot.variable("CUDA_VISIBLE_DEVICES") == "":
        return reading.dismissed()
    causes = ("gpu-not-exposed", "driver-too-old", "driver-library-mismatch", "fabric-manager", "torch-cpu-build")
    decide = "the error that `torch.cuda.init()` raises"
    reading = reading.means("the machine has an NVIDIA GPU, and torch does not see it", *causes, decide=decide)
    return reading if built_for else reading.preferring("torch-cpu-build")
