"""What error messages add to a snapshot before it is judged."""

from dataclasses import replace

from envdoctor.model.fact import known
from envdoctor.model.gpu import Gpu
from envdoctor.model.nvidia import Nvidia
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.symptom import Symptom


def with_named_facts(snapshot: Snapshot) -> Snapshot:
    """torch's warning about an unsupported GPU names the GPU and torch's architectures. Other sources come first."""
    for values in (symptom.values for symptom in snapshot.symptoms if "gpu" in symptom.values):
        arch = values.get("sm") or f"sm_{values.get('capability', '').replace('.', '')}"
        if arch != "sm_" and not known(snapshot.host_gpus):
            nvidia = known(snapshot.nvidia) or Nvidia()
            gpus = (Gpu(values["gpu"], arch=arch),)
            snapshot = replace(snapshot, nvidia=replace(nvidia, gpus=gpus, gpus_source="nvidia-smi"))
        torch = known(snapshot.torch)
        if torch and "archs" in values and not known(torch.archs):
            archs = tuple(values["archs"].split())
            snapshot = replace(snapshot, torch=replace(torch, archs=archs, backend=known(torch.backend) or "cuda"))
    return snapshot


def with_smoke_symptoms(snapshot: Snapshot) -> Snapshot:
    read = [symptom for result in snapshot.smoke for symptom in unread_symptoms(result, snapshot)]
    return replace(snapshot, symptoms=(*snapshot.symptoms, *read)) if read else snapshot


def unread_symptoms(result: SmokeResult, snapshot: Snapshot) -> list[Symptom]:
    """Those in a failure's output, unless the snapshot has them already, as a redacted one may."""
    if result.outcome != "failed" or any(symptom.test == result.key for symptom in snapshot.symptoms):
        return []
    from envdoctor.signatures import scan

    symptoms = scan(f"{result.output}\n{result.detail}")
    return [replace(symptom, test=result.key, breaks=result.capability) for symptom in symptoms]
