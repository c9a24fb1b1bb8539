"""Versions and messages together: what else is known rules causes out, or puts one first."""

from dataclasses import replace

from envdoctor.sdk.facts import TRITON_DISTRIBUTIONS, Snapshot, Symptom, known
from envdoctor.sdk.messages import SIGNATURES
from envdoctor.sdk.tables import Matrix
from envdoctor_checks.messages.checks import circumstances, complaints, kinds, linking, names
from envdoctor_checks.messages.checks.linking import MISMATCH_OF
from envdoctor_checks.messages.checks.reading import Reading
from envdoctor_checks.rocm.facts import OVERRIDE, is_incidental_target, overridden_target

_READERS = linking.READERS | kinds.READERS | names.READERS | complaints.READERS
_SIGNATURES = frozenset(row.id for row in SIGNATURES)
_NEURON = ("torch-neuronx", "libneuronxla", "neuronx-cc")
_FROM_UVM = ("unknown-error", "unknown-status")
_FROM_CUDA = ("no-driver", "insufficient-driver", "no-gpus", "smi-failed")


def read(symptom: Symptom, snapshot: Snapshot, matrix: Matrix) -> Reading:
    reading = Reading.of(symptom)
    if symptom.signature not in _SIGNATURES and symptom.weight != "failure":
        # From a stored report. Without the code that weighed it, it would be a false alarm as often as not.
        return reading.dismissed()
    if reader := _READERS.get(symptom.signature):
        reading = reader(reading)
    if in_context := circumstances.READERS.get(symptom.signature):
        reading = in_context(reading, snapshot, matrix)
    reading = names.by_author(reading)
    for step in (_by_caller, _by_vendor, _by_packages):
        reading = step(reading, snapshot) if reading.causes else reading
    if "rocm-igpu" in reading.causes:
        reading = _by_amd_target(reading, snapshot, matrix)
    # nvidia-smi works without nvidia_uvm, so a driver's version says nothing of that module.
    spared = "driver-missing" if symptom.signature in _FROM_UVM else ""
    possible = tuple(cause for cause in reading.causes if cause == spared or not _ruled_out(cause, snapshot))
    return replace(reading, causes=possible or reading.causes)


def values(snapshot: Snapshot, name: str) -> list[str]:
    """What any message gave for this name."""
    return [symptom.values[name] for symptom in snapshot.symptoms if name in symptom.values]


def backend(snapshot: Snapshot) -> str | None:
    torch = known(snapshot.torch)
    return known(torch.backend) if torch else None


def _saw(snapshot: Snapshot, *signatures: str) -> bool:
    return any(symptom.signature in signatures for symptom in snapshot.symptoms)


def vendors(snapshot: Snapshot) -> set[str]:
    found = {gpu.vendor for gpu in known(snapshot.gpus) or ()} | ({"nvidia"} if known(snapshot.driver) else set())
    return found or ({"amd"} if _saw(snapshot, "gfx-named", "amd-named", "amd-apu-named") else set())


def _ruled_out(cause: str, snapshot: Snapshot) -> bool:
    built_for, makers = backend(snapshot), vendors(snapshot)
    match cause:
        case "torch-cpu-build":
            return built_for not in (None, "cpu")
        case "torch-wrong-vendor":
            return built_for == "cpu" or {"cuda": "nvidia", "rocm": "amd"}.get(built_for or "") in makers
        case "driver-missing":
            return bool(known(snapshot.driver))
        case "neuron-version-mismatch":
            return snapshot.distribution("libtpu") is not None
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
    return reading.preferring(MISMATCH_OF[pair[0]]) if pair[0] in MISMATCH_OF and pair[1] == "torch" else reading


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


def _by_amd_target(reading: Reading, snapshot: Snapshot, matrix: Matrix) -> Reading:
    gpus = [gpu for gpu in known(snapshot.gpus) or () if gpu.vendor == "amd"]
    for gpu in gpus:
        # rocminfo reports the override's target beside the GPU's real name.
        families = {model.arch[:-1] for model in matrix.find_gpus(gpu.name)}
        if gpu.arch and families and gpu.arch[:-1] not in families:
            return reading.means(f"{gpu.name} is made to pass for {gpu.arch}", "rocm-gfx-override")
    targets = {*values(snapshot, "gfx"), *(gpu.arch for gpu in gpus if gpu.arch)}
    integrated, failed = set(filter(is_incidental_target, targets)), reading.value("gfx")
    if integrated and (targets - integrated or _saw(snapshot, "amd-named")) and failed in ("", *integrated):
        return reading.means(f"work went to the integrated GPU ({min(integrated)})", "rocm-igpu", *reading.causes[:1])
    if not failed and len(targets) < 2 and _saw(snapshot, "amd-named") and _saw(snapshot, "amd-integrated-named"):
        return reading.means("work may have gone to the integrated GPU", "rocm-igpu", *reading.causes[:1])
    override = snapshot.variable(OVERRIDE) or next(iter(values(snapshot, "override")), None)
    is_crash = reading.symptom.signature in ("segfault", "memory-fault")
    if override is None:
        return reading.dismissed() if is_crash else reading
    pretended = overridden_target(override)
    if pretended is None or pretended == failed or any(target[:-1] != pretended[:-1] for target in targets):
        return reading.preferring("rocm-gfx-override")
    return reading.preferring("rocm-gfx-override") if is_crash else reading


def _by_packages(reading: Reading, snapshot: Snapshot) -> Reading:
    on_neuron = any(map(snapshot.distribution, _NEURON)) or _saw(snapshot, "neuron-named")
    if reading.causes[0] == "xla-version-mismatch" and on_neuron:
        return reading.preferring("neuron-version-mismatch")
    if reading.symptom.signature == "no-working-triton" and snapshot.distribution("triton"):
        return replace(reading, causes=reading.causes[1:], decide="")
    if reading.symptom.signature == "hollow-triton" and any(map(snapshot.distribution, TRITON_DISTRIBUTIONS)):
        # A bare folder cannot hide a package that has its files.
        return reading.preferring("package-conflict")
    chips = {gpu.arch for gpu in known(snapshot.gpus) or () if gpu.vendor == "aws" and gpu.arch}
    if "neuron-wrong-chip" in reading.causes and chips:
        by_inf1_part = reading.value("importer") == "torch_neuron" or reading.symptom.signature == "neuron-daemon"
        for_inf1 = by_inf1_part or snapshot.distribution("torch-neuron")
        if (for_inf1 and "inf1" not in chips) or (reading.value("importer") == "torch_neuronx" and chips == {"inf1"}):
            return reading.means("the Neuron package is for another chip than this instance's", "neuron-wrong-chip")
    nccls = [name for major in (11, 12, 13) if snapshot.distribution(name := f"nvidia-nccl-cu{major}")]
    if "package-conflict" in reading.causes and "nccl" in reading.symptom.text and len(nccls) > 1:
        return reading.preferring("package-conflict")
    return reading
