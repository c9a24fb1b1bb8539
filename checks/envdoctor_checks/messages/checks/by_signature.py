"""Known messages whose cause depends on who raised them, on a value in them, or on the compilers and the GPU."""

import re
from collections.abc import Callable

from envdoctor.sdk.facts import STANDARD_MODULES, Snapshot, known
from envdoctor.sdk.tables import Matrix, in_stack
from envdoctor.sdk.versions import canonical_name, release
from envdoctor_checks.messages.checks.reading import Reading, oldest_gpu

_TURING = 75


def by_author(reading: Reading) -> Reading:
    """Only an installed package's own line shows that the name exists in some release."""
    if not (reading.signature and reading.signature.open_to_slips):
        return reading
    misspelt, is_programs = reading.value("misspelt"), reading.is_programs
    if misspelt == "case" or (misspelt and (is_programs or not reading.value("frame"))):
        return reading.dismissed()
    return reading.doubted() if is_programs else reading


def _standard_module(reading: Reading) -> Reading:
    """A path that is not the standard library's settles it. A missing attribute may be the program's own slip."""
    if "has no attribute" not in reading.symptom.text or reading.value("partial"):
        return reading
    by_library = reading.value("standard") or (reading.value("frame") and not reading.is_programs)
    return reading if by_library else reading.dismissed()


def _renaming(reading: Reading) -> Reading:
    """Python gives this advice for any module beside the script."""
    name = re.split(r"[/\\]", reading.value("file"))[-1].removesuffix(".py")
    return reading if name in STANDARD_MODULES or in_stack(canonical_name(name)) else reading.dismissed()


def _core_undefined(reading: Reading) -> Reading:
    if reading.value("extension"):
        return reading.means("an extension's compiled part was not built", "toolkit-missing", "extension-abi")
    return reading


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


def _flashinfer(reading: Reading, snapshot: Snapshot, _matrix: Matrix) -> Reading:
    """FlashInfer says the same of a GPU that is too new for nvcc."""
    if (oldest_gpu(snapshot) or 0) >= _TURING:
        return reading.means("FlashInfer's nvcc is too old for this GPU", "toolkit-mismatch")
    return reading


READERS: dict[str, Callable[[Reading], Reading]] = {
    "standard-module": _standard_module,
    "consider-renaming": _renaming,
    "core-undefined": _core_undefined,
}
READERS_WITH_FACTS = {"failed-build": _failed_build, "flashinfer-arch": _flashinfer}
