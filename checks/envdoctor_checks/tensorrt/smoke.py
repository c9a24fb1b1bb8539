"""Torch-TensorRT's live test."""

from envdoctor.sdk.facts import SmokeResult
from envdoctor.sdk.probing import Examination
from envdoctor.sdk.running import run_smoke_tests, working_device
from envdoctor_checks.tensorrt import PACK
from envdoctor_checks.tensorrt.probe import torch_tensorrt


def tests(examination: Examination) -> tuple[SmokeResult, ...]:
    """Only where a GPU works: before 2.15 the import itself asks for one, so its failure would mean nothing."""
    package, deep = torch_tensorrt(examination), examination.depth == "deep"
    if package is None:
        return ()

    device = working_device(examination) or ""
    if not device.startswith("cuda"):
        skipped = SmokeResult("tensorrt-compile", "cuda", "compile", "skipped", "it needs a working NVIDIA GPU")
        return (skipped,) if deep else ()
    arguments = {"package": package.name, "compile_on": device if deep else None}
    return run_smoke_tests(examination, PACK.path("payload.py"), arguments, ("import", package.name, "import"))
