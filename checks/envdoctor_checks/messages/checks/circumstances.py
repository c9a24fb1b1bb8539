"""Failures that name no cause, until the GPU or the compilers of the same text are considered."""

from collections.abc import Callable

from envdoctor.sdk.facts import Snapshot, known
from envdoctor.sdk.tables import Matrix
from envdoctor.sdk.versions import release
from envdoctor_checks.messages.checks.reading import Reading

_TURING, _AMPERE = 75, 80


def _oldest_gpu(snapshot: Snapshot) -> int | None:
    archs = (gpu.arch or "" for gpu in known(snapshot.gpus) or ())
    return min((int(arch[3:]) for arch in archs if arch.startswith("sm_") and arch[3:].isdigit()), default=None)


def _failed_build(reading: Reading, snapshot: Snapshot, matrix: Matrix) -> Reading:
    toolchain, torch = known(snapshot.toolchain), known(snapshot.torch)
    nvcc = toolchain.toolkit.version if toolchain and toolchain.toolkit else None
    if not toolchain or not nvcc:
        return reading.dismissed()
    if torch and torch.cuda and release(torch.cuda)[:1] != release(nvcc)[:1]:
        meaning = f"a build failed, with nvcc {nvcc} beside a torch for CUDA {torch.cuda}"
        return reading.means(meaning, "toolkit-mismatch")
    cuda, compiler = matrix.cuda_release(nvcc), toolchain.c_compiler
    gcc = compiler.version if compiler and compiler.family == "gcc" else None
    if gcc and cuda and cuda.max_gcc and release(gcc)[:1] > release(cuda.max_gcc):
        meaning = f"a build failed with gcc {gcc}, and CUDA {nvcc} accepts gcc {cuda.max_gcc} at most"
        return reading.means(meaning, "host-compiler")
    if torch and torch.cuda and release(nvcc)[:2] < release(torch.cuda)[:2]:
        meaning = f"a build failed with nvcc {nvcc}, which is older than torch's CUDA {torch.cuda}"
        return reading.means(meaning, "toolkit-mismatch")
    return reading.dismissed()


def _triton_pass(reading: Reading, snapshot: Snapshot, _matrix: Matrix) -> Reading:
    """On a newer GPU it is a fault of the kernel, or of Triton."""
    oldest = _oldest_gpu(snapshot)
    is_likely = "map::at" in reading.symptom.text if oldest is None else oldest < _AMPERE
    return reading if is_likely else reading.dismissed()


def _flashinfer(reading: Reading, snapshot: Snapshot, _matrix: Matrix) -> Reading:
    """FlashInfer says the same of a GPU that is too new for nvcc."""
    if (_oldest_gpu(snapshot) or 0) >= _TURING:
        return reading.means("FlashInfer's nvcc is too old for this GPU", "toolkit-mismatch")
    return reading


READERS: dict[str, Callable[[Reading, Snapshot, Matrix], Reading]] = {
    "failed-build": _failed_build,
    "triton-pass": _triton_pass,
    "flashinfer-arch": _flashinfer,
}
