"""The smoke tests that share one import of torch.

Arguments: `nvidia_gpus`, how many the driver shows; `has_amd_gpu`, whether the kernel offers a usable one;
`cpu_only`, why accelerators are left alone, or null;
`avoid_driver`, true when even counting the devices is unwanted.
"""

from __future__ import annotations

import importlib.util
import os
import warnings
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator, Tuple

    Test = Tuple[str, str, str, Callable[[], str]]

# Of the largest value. TF32 and bfloat16 fast paths stay within a third of this; a broken kernel is far outside it.
TOLERANCE = 1e-2
NEARLY_FULL = 256 * 1024 * 1024
NEVER_FOR_WANT_OF_MEMORY = ("no kernel image", "invalid device function", "PTX", "undefined symbol", "incompatib")


class SkipTest(Exception):
    """The runner knows it by name. Importing unittest's would cost more than the tests do."""


def tests(arguments: dict[str, Any]) -> Iterator[Test]:
    done = arguments["done"]
    for test, subject, capability, function in all_tests(arguments):
        yield test, subject, capability, partial(note_if_passed, function, f"{test}:{subject}", done)


def note_if_passed(function: Callable[[], str], key: str, done: dict[str, str]) -> str:
    """Later tests depend on earlier ones, whether those ran in this process or in one that crashed."""
    detail = function()
    done[key] = "passed"
    return detail


def all_tests(arguments: dict[str, Any]) -> Iterator[Test]:
    yield "import", "torch", "import", import_torch
    yield "numpy", "round-trip", "import", numpy_round_trip
    yield "backends", "distributed", "distributed", distributed_backends
    devices: list[str] = []
    yield from device_tests(arguments, devices)
    # Last, so that a companion can neither spoil torch's own results nor be blamed for a device that does not work.
    gpu = next((device for device in devices if has_worked(device, arguments["done"])), None)
    yield from sibling("companion_smoke").tests(gpu, arguments["avoid_driver"], arguments["done"])


def sibling(name: str) -> Any:
    """The runner keeps this folder off the path."""
    spec = importlib.util.spec_from_file_location(name, os.path.join(os.path.dirname(__file__), f"{name}.py"))
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def import_torch() -> str:
    import torch

    torch.ones(1).add(1)
    return f"torch {torch.__version__}"


def numpy_round_trip() -> str:
    if importlib.util.find_spec("numpy") is None:
        raise SkipTest("NumPy is not installed")
    import numpy
    import torch

    doubled = (torch.from_numpy(numpy.arange(3.0)) * 2).numpy().tolist()
    if doubled != [0, 2, 4]:
        raise ArithmeticError(f"twice [0, 1, 2] came back as {doubled}")
    return f"NumPy {numpy.__version__} to torch and back"


def distributed_backends() -> str:
    import torch.distributed as distributed

    names = ("nccl", "gloo", "mpi", "xccl") if distributed.is_available() else ()
    built = [name for name in names if getattr(distributed, f"is_{name}_available", bool)()]
    if not built:
        raise SkipTest("this torch is built without a distributed backend")
    return f"built in: {', '.join(built)}"


def device_tests(arguments: dict[str, Any], devices: list[str]) -> Iterator[Test]:
    kind = accelerator_kind()
    why_cpu = arguments["cpu_only"] or "torch has no accelerator to use"
    if kind and not arguments["cpu_only"]:
        discover = partial(initialise, kind, arguments, devices)
        # Its outcome in a process that has since crashed. The runner will not run it again.
        earlier = arguments["done"].get(f"devices:{kind}")
        yield "devices", kind, "device", discover
        if earlier == "passed":
            discover()
        elif earlier == "failed":
            arguments["avoid_driver"] = True
    for device in devices or ["cpu"]:
        for name, operation in (("matmul", matmul), ("convolution", convolution), ("backward", backward)):
            test: Callable[[], str] = partial(
                compare, operation, device, "" if devices else f"on the CPU, as {why_cpu}; "
            )
            if operation is backward and kind and arguments["avoid_driver"]:
                test = skip_autograd
            yield name, device, "device", test


def has_worked(device: str, done: dict[str, str]) -> bool:
    return all(done.get(f"{test}:{device}") == "passed" for test in ("matmul", "convolution", "backward"))


def skip_autograd() -> str:
    raise SkipTest("autograd would start the GPU driver, even for the CPU")


def accelerator_kind() -> str | None:
    import torch

    version = getattr(torch, "version", None)
    if getattr(version, "cuda", None) or getattr(version, "hip", None):
        return "cuda"
    if getattr(getattr(torch, "_C", None), "_has_xpu", False):
        return "xpu"
    mps = getattr(getattr(torch, "backends", None), "mps", None)
    return "mps" if mps and mps.is_built() else None


def initialise(kind: str, arguments: dict[str, Any], devices: list[str]) -> str:
    """Add the usable devices to `devices`."""
    import torch

    if kind == "mps":
        if not torch.backends.mps.is_available():
            raise SkipTest("Metal is not available")
        devices.append("mps")
        return "Metal"
    backend = getattr(torch, kind)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            backend.is_available()
            backend.init()
            names = [backend.get_device_name(index) for index in range(backend.device_count())]
            if not names:
                raise RuntimeError("torch finds no device")
        except Exception as error:
            has_nvidia_gpu = arguments["nvidia_gpus"] and torch.version.cuda
            if not (has_nvidia_gpu or (arguments["has_amd_gpu"] and torch.version.hip)):
                raise SkipTest("no GPU is visible") from error
            # torch often gives the cause as a warning, and only then a vaguer error.
            said = [str(warning.message) for warning in caught if str(error) not in str(warning.message)]
            raise RuntimeError("; ".join([str(error), *said])) from error
    devices.extend(f"{kind}:{index}" for index in range(len(names)))
    return ", ".join(names)


def compare(operation: Callable[[Callable[..., Any]], Any], device: str, note: str) -> str:
    import torch

    def run(where: str, dtype: Any) -> Any:
        generator = torch.Generator().manual_seed(0)
        result = operation(lambda *shape: torch.randn(*shape, generator=generator).to(where, dtype))
        return result.cpu().double()

    expected = run("cpu", torch.float64)
    try:
        actual = run(device, torch.float32)
    except RuntimeError as error:
        # cuBLAS, cuDNN and MIOpen have many words for a full GPU, such as "unable to find an engine".
        if not any(words in str(error) for words in NEVER_FOR_WANT_OF_MEMORY) and is_nearly_full(device):
            raise RuntimeError(f"the GPU is nearly out of memory: {error}") from error
        raise
    difference = float((actual - expected).abs().max() / expected.abs().max())
    verdict = f"{note}differs from float64 on the CPU by {difference:.0e} (tolerance {TOLERANCE:.0e})"
    if not difference <= TOLERANCE:
        raise ArithmeticError(f"wrong result: {verdict}")
    return verdict


def is_nearly_full(device: str) -> bool:
    import torch

    kind, _, index = device.partition(":")
    if not index:
        return False
    try:
        return bool(getattr(torch, kind).mem_get_info(int(index))[0] < NEARLY_FULL)
    except (RuntimeError, AssertionError, AttributeError) as error:
        return "out of memory" in str(error)


def matmul(random: Callable[..., Any]) -> Any:
    return random(64, 64) @ random(64, 64)


def convolution(random: Callable[..., Any]) -> Any:
    import torch

    return torch.nn.functional.conv2d(random(2, 8, 16, 16), random(8, 8, 3, 3), padding=1)


def backward(random: Callable[..., Any]) -> Any:
    import torch

    weight = random(8, 8, 3, 3).requires_grad_()
    features = torch.nn.functional.conv2d(random(2, 8, 16, 16), weight).flatten(1)
    (features @ random(features.shape[1], 8)).square().mean().backward()
    return weight.grad
