"""Smoke tests of Triton. The kernel has a reduction, since an LLVM that does not know the GPU still manages an add."""

from __future__ import annotations

import functools
import re
from typing import Any, Callable, Iterator

SIZE = 128
NEARLY_FULL = 256 * 1024 * 1024
# What ptxas said, which Triton buries under its own words and a command line.
PTXAS_MESSAGE = r"(?m)^ptxas.*?(?:fatal|error) +: +(.+)"
# Triton resolves a kernel's names in its module's globals.
tl: Any = None


def total(numbers):  # type: ignore[no-untyped-def]  # Triton reads annotations as kernel types
    tl.store(numbers, tl.sum(tl.load(numbers + tl.arange(0, 128)), 0))


class SkipTest(Exception):
    """The runner knows it by name."""


class PtxasError(Exception):
    pass


def with_plain_errors(test: Callable[[Any], str], subject: object) -> str:
    try:
        return test(subject)
    except Exception as error:
        if "ROCm linker" in str(error) and test is compile_for:
            raise SkipTest("the ROCm linker, ld.lld, is not on this machine") from error
        said = re.search(PTXAS_MESSAGE, str(error))
        if said:
            raise PtxasError(said.group(1)) from error
        raise


def import_triton() -> str:
    global tl
    try:
        import triton.language
    except ModuleNotFoundError as error:
        if error.name == "torch":
            raise SkipTest("this Triton works only beside torch") from error
        raise
    tl = triton.language
    return f"triton {triton.__version__}"


def compile_for(arch: str) -> str:
    import triton

    if int(triton.__version__.split(".")[0]) < 3:
        raise SkipTest("Triton 2 needs a driver to compile")
    from triton.backends import backends
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    if arch.startswith("gfx"):
        backend, target = "amd", GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)
    else:
        backend, target = "nvidia", GPUTarget("cuda", int(arch[3:].rstrip("af")), 32)
    if backend not in backends:
        raise SkipTest(f"this Triton has no {backend} backend")
    triton.compile(ASTSource(triton.jit(total), {"numbers": "*fp32"}), target=target)
    return "compiled a reduction ahead of time; it was not run"


def run_on(index: int) -> str:
    import torch
    import triton

    with torch.cuda.device(index):
        numbers = torch.arange(SIZE, dtype=torch.float32).to(f"cuda:{index}")
        triton.jit(total)[(1,)](numbers)
        result, expected = numbers.cpu()[0].item(), sum(range(SIZE))
    if result != expected:
        raise AssertionError(f"the kernel's sum is {result}, not {expected}")
    return "a reduction ran and gave the exact sum"


def usable_devices(oldest: int) -> list[int]:
    """One device of each model, a free one if there is any. None if torch cannot use any, as its own tests report."""
    try:
        import torch

        by_model: dict[str, list[int]] = {}
        for index in range(torch.cuda.device_count()):
            gpu = torch.cuda.get_device_properties(index)
            if gpu.major * 10 + gpu.minor >= oldest:
                by_model.setdefault(gpu.name, []).append(index)
    except Exception:
        return []
    return sorted(next(filter(has_room, indexes), indexes[0]) for indexes in by_model.values())


def has_room(index: int) -> bool:
    import torch

    try:
        return bool(torch.cuda.mem_get_info(index)[0] >= NEARLY_FULL)
    except Exception:
        return False


def tests(arguments: dict[str, Any]) -> Iterator[tuple[str, str, str, Callable[[], str]]]:
    yield "import", "triton", "compile", import_triton
    if tl is None:
        # This process resumes after a test that ended the previous one.
        import_triton()
    devices = usable_devices(arguments["oldest"]) if arguments["run"] else []
    for index in devices:
        yield "triton-run", f"cuda:{index}", "compile", functools.partial(with_plain_errors, run_on, index)
    for arch in [] if devices else arguments["archs"]:
        yield "triton-compile", arch, "compile", functools.partial(with_plain_errors, compile_for, arch)
