"""The slow smoke tests, which compile something.

Arguments: `test`; `subject`; `device`, where to run the result; `avoid_driver`, true to keep torch from counting GPUs.
"""

from __future__ import annotations

import importlib.util
import os
import re
import tempfile
from functools import partial
from typing import Any, Callable, Iterator
from unittest import SkipTest

TOLERANCE = 1e-2
COMPLAINT = re.compile(r"\berror( \w+)?:|\bfatal\b|cannot find|not found")
CPP_SOURCE = """
#include <torch/extension.h>

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("twice", [](const torch::Tensor& values) { return values + values; });
}
"""
CUDA_SOURCE = """
#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

__global__ void twice_kernel(float* values) { values[threadIdx.x] *= 2; }

at::Tensor twice(const at::Tensor& values) {
  const c10::cuda::CUDAGuard guard(values.device());
  at::Tensor result = values.clone();
  twice_kernel<<<1, result.numel()>>>(result.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return result;
}

TORCH_LIBRARY(envdoctor, library) { library.def("twice", &twice); }
"""


def tests(arguments: dict[str, Any]) -> Iterator[tuple[str, str, str, Callable[[], str]]]:
    if arguments["test"] == "torch-compile":
        capability, test = "compile", compile_model
    else:
        capability, test = "build", build_cuda if arguments["subject"] == "cuda" else build_cpp
    yield arguments["test"], arguments["subject"], capability, partial(attempt, test, arguments)


def attempt(test: Callable[[str], str], arguments: dict[str, Any]) -> str:
    if importlib.util.find_spec("setuptools") is None and not arguments["subject"].startswith("cuda:"):
        raise SkipTest("setuptools, which torch builds C++ with, is not installed")
    import torch

    if arguments["avoid_driver"]:
        torch.cuda.is_available = lambda: False
    return test(arguments["device"])


def compile_model(device: str) -> str:
    import torch

    if not hasattr(torch, "compile"):
        raise SkipTest("torch.compile came with torch 2.0")
    # Earlier releases fail only at the first call, and each in other words.
    if device == "mps" and [int(part) for part in torch.__version__.split(".")[:2]] < [2, 8]:
        raise SkipTest("torch.compile supports Metal from torch 2.8")
    model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.GELU(), torch.nn.LayerNorm(32)).to(device)
    try:
        compiled = torch.compile(model, fullgraph=True)
    except RuntimeError as error:
        if "supported" in str(error):
            raise SkipTest(str(error)) from error
        raise
    import torch._dynamo

    if getattr(torch._dynamo.config, "disable", False) or os.environ.get("TORCHDYNAMO_DISABLE") == "1":
        raise SkipTest("TORCH_COMPILE_DISABLE or TORCHDYNAMO_DISABLE turns torch.compile off")
    # With this on, a failed compile would run eagerly and pass.
    torch._dynamo.config.suppress_errors = False
    inputs = torch.randn(8, 32, device=device)
    with torch.no_grad():
        torch.testing.assert_close(compiled(inputs), model(inputs), rtol=TOLERANCE, atol=TOLERANCE)
    where = "on the CPU " if device == "cpu" else ""
    return f"a small model, compiled {where}and equal to eager mode within {TOLERANCE:.0e}"


def build_cpp(device: str) -> str:
    check_twice(build("envdoctor_cpp", ".cpp", CPP_SOURCE).twice, "cpu")
    return "built, loaded and ran a C++ extension"


def build_cuda(device: str) -> str:
    import torch

    on_gpu = device.startswith("cuda")
    if not on_gpu and not os.environ.get("TORCH_CUDA_ARCH_LIST"):
        # torch would ask the GPU. Every toolkit since CUDA 11.0 knows this one.
        os.environ["TORCH_CUDA_ARCH_LIST"] = "8.0"
    build("envdoctor_cuda", ".cu", CUDA_SOURCE, is_python_module=False)
    if not on_gpu:
        return "built and loaded a CUDA extension; not run, as there is no GPU to use"
    check_twice(torch.ops.envdoctor.twice, device)
    return f"built a CUDA extension and ran it on {device}"


def build(name: str, suffix: str, source: str, **options: bool) -> Any:
    from torch.utils import cpp_extension

    folder = tempfile.mkdtemp()
    path = os.path.join(folder, name + suffix)
    with open(path, "w") as file:
        file.write(source)
    try:
        return cpp_extension.load(name, [path], build_directory=folder, **options)
    except RuntimeError as error:
        # The message starts with whole command lines, which would crowd out the cause.
        lines = str(error).splitlines()[1:]
        raise RuntimeError(next(filter(COMPLAINT.search, lines), str(error))) from error


def check_twice(twice: Callable[[Any], Any], device: str) -> None:
    import torch

    result = twice(torch.arange(3.0, device=device)).tolist()
    if result != [0, 2, 4]:
        raise ArithmeticError(f"the extension made {result} of twice [0, 1, 2]")
