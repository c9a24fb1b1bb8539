"""Each framework's live test, in a process of its own."""

from collections.abc import Iterator

from envdoctor.sdk.facts import SmokeResult, known
from envdoctor.sdk.probing import Examination, probe_nvidia, probe_packages, probe_torch
from envdoctor.sdk.running import run_smoke_tests, working_device
from envdoctor_checks.frameworks import PACK
from envdoctor_checks.frameworks.kinds import kind_of

# Left alone, these two take most of the GPU's memory.
_MODEST = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


def tests(examination: Examination) -> Iterator[SmokeResult]:
    """Only on a machine with an NVIDIA GPU, and not where torch has shown that it does not work."""
    nvidia, packages = known(examination.result(probe_nvidia)), known(examination.result(probe_packages))
    if examination.target or not (nvidia and packages) or nvidia.hung or not any(gpu.visible for gpu in nvidia.gpus):
        return
    torch = known(examination.result(probe_torch))
    after_torch = bool(torch and torch.backend == "cuda")
    if after_torch and not (working_device(examination) or "").startswith("cuda"):
        return
    for name in dict.fromkeys(each.name for each in packages.distributions):
        if (kind := kind_of(name)) and name != kind.cpu_build and (after_torch or not kind.serves_cpu):
            arguments = {
                "package": name,
                "framework": kind.name,
                "after_torch": after_torch,
                "serves_cpu": kind.serves_cpu,
                "contain": "hook",
            }
            yield from run_smoke_tests(
                examination, PACK.path("payload.py"), arguments, ("framework", name, "device"), _MODEST
            )
