"""Gives a framework a little work, and says which device did it.

Arguments: `package`, its distribution; `framework`, its module; `after_torch`, to import torch first;
`serves_cpu`, if its wheel is also meant for the CPU, where to run is then no failure.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
from functools import partial
from typing import Any, Callable, Iterator
from unittest import SkipTest

SHAPE = (1, 1, 2, 2)


def tests(arguments: dict[str, Any]) -> Iterator[tuple[str, str, str, Callable[[], str]]]:
    yield "framework", arguments["package"], "device", partial(run, arguments)


def run(arguments: dict[str, Any]) -> str:
    if importlib.util.find_spec(arguments["framework"]) is None:
        # Uninstalling JAX leaves its plugin behind.
        raise SkipTest(f"{arguments['framework']} itself is not installed")
    if arguments["after_torch"]:
        importlib.import_module("torch")
    device, total = WORK[arguments["framework"]](importlib.import_module(arguments["framework"]))
    if total != 4:
        raise AssertionError(f"four ones came to {total} on {device}")
    if "cpu" in device.lower():
        raise (SkipTest if arguments["serves_cpu"] else RuntimeError)(f"it fell back to the CPU, and ran on {device}")
    return f"ran on {device}"


def ones(shape: tuple[int, ...] = SHAPE) -> Any:
    return importlib.import_module("numpy").ones(shape, "float32")


def field(number: int, value: int | bytes) -> bytes:
    """In protobuf's encoding, for values and lengths below 128."""
    return bytes([number << 3, value]) if isinstance(value, int) else bytes([number << 3 | 2, len(value)]) + value


def convolution_model() -> bytes:
    """y = Conv(x, w), as onnx.proto lays it out, since the package that writes such files may be absent."""
    floats = field(2, field(1, field(1, 1)))
    node = field(1, b"x") + field(1, b"w") + field(2, b"y") + field(4, b"Conv")
    inputs = field(11, field(1, b"x") + floats) + field(11, field(1, b"w") + floats)
    graph = field(1, node) + field(2, b"g") + inputs + field(12, field(1, b"y") + floats)
    return field(1, 7) + field(7, graph) + field(8, field(2, 13))


def with_onnxruntime(onnxruntime: Any) -> tuple[str, float]:
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(convolution_model(), providers=providers)
    (result,) = session.run(None, {"x": ones(), "w": ones()})
    # It moves to the next provider when a run fails, so this is asked afterwards.
    return session.get_providers()[0], float(result.sum())


def with_ctranslate2(ctranslate2: Any) -> tuple[str, float]:
    """It computes only with a model, so this shows no more than that it reaches the device."""
    view = ctranslate2.StorageView.from_array(ones())
    if not hasattr(view, "to_device"):
        raise SkipTest("this release cannot move data without a model")
    if ctranslate2.get_cuda_device_count():
        view = view.to_device(ctranslate2.Device.cuda)
    back = importlib.import_module("numpy").array(view.to_device(ctranslate2.Device.cpu))
    return view.device, float(back.sum())


def with_cupy(cupy: Any) -> tuple[str, float]:
    matrix = cupy.asarray(ones((2, 2)))
    result = (matrix @ matrix).sum() / 2
    return f"cuda:{result.device.id}", float(result)


def with_jax(jax: Any) -> tuple[str, float]:
    if (os.environ.get("JAX_PLATFORMS") or os.environ.get("JAX_PLATFORM_NAME", "")).partition(",")[0] == "cpu":
        raise SkipTest("JAX_PLATFORMS or JAX_PLATFORM_NAME keeps it on the CPU")
    result = jax.lax.conv(ones(), ones(), (1, 1), "VALID")
    (device,) = result.devices()
    return str(device), float(result.sum())


def with_tensorflow(tensorflow: Any) -> tuple[str, float]:
    result = tensorflow.nn.conv2d(ones((1, 2, 2, 1)), ones((2, 2, 1, 1)), 1, "VALID")
    return result.device.rpartition("/device:")[2], float(result.numpy().sum())


WORK = {
    "onnxruntime": with_onnxruntime,
    "ctranslate2": with_ctranslate2,
    "cupy": with_cupy,
    "jax": with_jax,
    "tensorflow": with_tensorflow,
}
