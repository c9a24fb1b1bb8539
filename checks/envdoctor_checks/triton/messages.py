"""Triton's error messages, beside the GPU and the installed packages, and their fixes."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Fix, by_hand
from envdoctor.sdk.facts import TRITON_DISTRIBUTIONS
from envdoctor.sdk.messages import advice_for
from envdoctor.sdk.versions import release
from envdoctor_checks.messages.checks.reading import Reading, oldest_gpu
from envdoctor_checks.messages.checks.remedies import cudas_that_know, match_torch
from envdoctor_checks.triton.checks.ptxas import OWN_PTXAS, PATCH

_AMPERE = 80


def narrow(context: Context, reading: Reading) -> Reading:
    match reading.signature:
        case "triton-api" if reading.value("kernel"):
            # The name stands in a kernel, whoever wrote that.
            return reading.doubted()
        case "triton-api" if reading.value("frame") == "triton" and not reading.is_programs:
            return reading.preferring("install-damaged").preferring("package-conflict")
        case "triton-pass":
            # On a newer GPU it is a fault of the kernel, or of Triton.
            oldest = oldest_gpu(context.snapshot)
            is_likely = "map::at" in reading.text if oldest is None else oldest < _AMPERE
            return reading if is_likely else reading.dismissed()
        case "no-working-triton" if context.snapshot.distribution("triton"):
            return replace(reading, causes=reading.causes[1:], decide="")
        case "hollow-triton" if any(map(context.snapshot.distribution, TRITON_DISTRIBUTIONS)):
            # A bare folder cannot hide a package that has its files.
            return reading.preferring("package-conflict")
    return reading


def _ptx_version(context: Context, reading: Reading) -> Iterator[Fix]:
    yield OWN_PTXAS
    asked = release(reading.value("asked"))
    accepting = [cuda.version for cuda in context.matrix.cuda_releases() if asked and release(cuda.ptx) >= asked]
    if reading.signature == "ptx-unmapped":
        yield Fix("upgrade torch, and Triton with it, or give Triton the ptxas of an older CUDA")
    elif accepting:
        yield Fix(f"name the ptxas of CUDA {min(accepting, key=release)} or later in TRITON_PTXAS_PATH")
    yield PATCH


def _ptxas_arch(context: Context, reading: Reading) -> Iterator[Fix]:
    arch = reading.value("sm")
    if span := cudas_that_know(context, arch):
        if reading.signature != "llvm-arch":
            yield Fix(f"name a ptxas that knows {arch} (CUDA {span}) in TRITON_PTXAS_PATH")
        summary = "install a torch whose Triton knows this GPU; this gives the pins"
        yield by_hand(summary, f"envdoctor recommend --target-gpu {arch}")


def _triton(context: Context, reading: Reading) -> Iterator[Fix]:
    name = "triton-windows" if context.snapshot.known_system.os == "windows" else "triton"
    if context.snapshot.backend == "cuda":
        yield match_torch(name, advice_for(reading.causes[0]).summary)


REMEDIES = {
    "triton-missing": _triton,
    "triton-torch-mismatch": _triton,
    "triton-ptx-version": _ptx_version,
    "triton-ptxas-arch": _ptxas_arch,
}
