"""Imports Torch-TensorRT, and compiles a small model with it.

Arguments: `package`, its distribution's name; `compile_on`, a CUDA device, or None to import only.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Iterator

# TensorRT may use TF32.
TOLERANCE = 2e-2


def tests(arguments: dict[str, Any]) -> Iterator[tuple[str, str, str, Callable[[], str]]]:
    yield "import", arguments["package"], "import", import_package
    if arguments["compile_on"]:
        yield "tensorrt-compile", arguments["compile_on"], "compile", partial(compile_model, arguments["compile_on"])


def import_package() -> str:
    import torch_tensorrt

    return str(torch_tensorrt.__version__)


def compile_model(device: str) -> str:
    import torch
    import torch_tensorrt

    torch.cuda.set_device(device)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU()).eval().to(device)
    images = torch.randn(1, 3, 16, 16, device=device)
    # Without these, a model so small, or one that fails to convert, would quietly stay in torch.
    strict = {"min_block_size": 1, "require_full_compilation": True}
    if int(torch_tensorrt.__version__.split(".")[0]) >= 2:
        strict["pass_through_build_failures"] = True
    with torch.no_grad():
        compiled = torch_tensorrt.compile(model, inputs=[images], **strict)
        error = float((compiled(images) - model(images)).abs().max())
    if not error <= TOLERANCE:
        raise AssertionError(f"the engine's result differs from torch's by {error:g}")
    return "the engine agrees with torch"
