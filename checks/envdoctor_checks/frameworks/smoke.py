"""Each framework's live test, in a process of its own."""

from collections.abc import Iterator

from envdoctor.sdk.facts import SmokeResult, known
from envdoctor.sdk.probing import Examination, installed_packages, may_use_nvidia_gpu, probe_torch
from envdoctor.sdk.running import run_smoke_tests, working_device
from envdoctor_checks.frameworks import PACK
from envdoctor_checks.frameworks.facts import kind_of

# Left alone, these two take most of the GPU's memory.
_MODEST = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


def tests(examination: Examination) -> Iterator[SmokeResult]:
    """Only on a machine with an NVIDIA GPU, and not where torch has shown that it does not work."""
    if not may_use_nvidia_gpu(examination):
        return
    torch, payload = known(examination.result(probe_torch)), PACK.path("payload.py")
    after_torch = bool(torch and torch.backend == "cuda")
    # They take the first GPU, and some fall back to the CPU without a word if that one is full.
    if after_torch and working_device(examination) != "cuda:0":
        return
    for name in dict.fromkeys(each.name for each in installed_packages(examination).distributions):
        if (kind := kind_of(name)) and name != kind.cpu_build and (after_torch or not kind.serves_cpu):
            arguments = {
                "package": name,
                "framework": kind.name,
                "after_torch": after_torch,
                "serves_cpu": kind.serves_cpu,
                "contain": "hook",
            }
            yield from run_smoke_tests(examination, payload, arguments, ("framework", name, "device"), _MODEST)
