"""Smoke tests of the packages that link to torch. `torch_smoke` runs them in its own process, after torch's tests."""

from __future__ import annotations

import importlib
import importlib.util
import os
import tempfile
import wave
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator, Tuple

    Test = Tuple[str, str, str, Callable[[], str]]


class SkipTest(Exception):
    """The runner knows it by name."""


def tests(gpu: str | None, avoid_driver: bool, done: dict[str, str]) -> Iterator[Test]:
    """`gpu` is a device on which torch's own kernels work."""
    for name, (module, operation, asks_driver) in COMPANIONS.items():
        if not is_installed(module):
            continue
        if asks_driver and avoid_driver:
            yield "import", name, "import", skip_import
            continue
        yield "import", name, "import", partial(import_package, module, asks_driver and gpu is None)
        if done.get(f"import:{name}") == "passed":
            yield "op", name, "import", partial(run_operation, operation, module, gpu)


def is_installed(module: str) -> bool:
    # A bare folder is what an uninstall leaves behind. FlashAttention 4 also has only a folder named `flash_attn`.
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.has_location


def skip_import() -> str:
    raise SkipTest("importing it would start the GPU driver")


def import_package(module: str, lacks_its_gpu: bool) -> str:
    try:
        package = importlib.import_module(module)
    except Exception as error:
        if lacks_its_gpu and not is_fault_anywhere(error):
            raise SkipTest(f"it may need a GPU to import ({type(error).__name__}: {error})") from error
        raise
    return f"{module} {getattr(package, '__version__', '')}".strip()


def is_fault_anywhere(error: Exception) -> bool:
    return isinstance(error, ModuleNotFoundError) or "undefined symbol" in str(error)


def run_operation(operation: Callable[[Any, str | None], str], module: str, gpu: str | None) -> str:
    return operation(importlib.import_module(module), gpu)


def expect(actual: Any, expected: Any, what: str) -> None:
    if actual != expected:
        raise ArithmeticError(f"wrong result: {what} gave {actual}, not {expected}")


def need_gpu(gpu: str | None, capability: tuple[int, int]) -> None:
    import torch

    if gpu is None or not gpu.startswith("cuda"):
        raise SkipTest("its kernels need a GPU")
    if torch.version.cuda and torch.cuda.get_device_capability(gpu) < capability:
        raise SkipTest("its kernels need compute capability {}.{}".format(*capability))


def nms(torchvision: Any, gpu: str | None) -> str:
    import torch

    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]])
    scores = torch.tensor([0.9, 0.8, 0.7])
    devices = ["cpu", gpu] if gpu and gpu.startswith("cuda") else ["cpu"]
    for device in devices:
        expect(torchvision.ops.nms(boxes.to(device), scores.to(device), 0.5).tolist(), [0, 2], f"nms on {device}")
    return f"nms on {' and '.join(devices)}"


def lfilter(torchaudio: Any, _gpu: str | None) -> str:
    import torch

    impulse, feedback, forward = torch.tensor([1.0, 0, 0]), torch.tensor([1, -0.5]), torch.tensor([1.0, 0])
    expect(torchaudio.functional.lfilter(impulse, feedback, forward).tolist(), [1, 0.5, 0.25], "lfilter")
    return "lfilter on cpu"


def decode(torchcodec: Any, _gpu: str | None) -> str:
    if getattr(torchcodec, "ffmpeg_major_version", True) is None:
        raise SkipTest("it found no FFmpeg")
    if not hasattr(torchcodec.decoders, "AudioDecoder"):
        raise SkipTest("this release decodes only video")
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "silence.wav")
        with wave.open(path, "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(bytes(16000))
        samples = torchcodec.decoders.AudioDecoder(path).get_all_samples()
    expect(tuple(samples.data.shape), (1, 8000), "decoding a second of sound")
    return "decoded a WAV file"


def registered_kernels(xformers: Any, _gpu: str | None) -> str:
    """A plain import only warns when the library fails, and says nothing when its kernels land on the wrong keys."""
    import torch

    library = importlib.util.find_spec("xformers._C")
    if library is None:
        raise SkipTest("this xformers has no compiled library")
    torch.ops.load_library(library.origin)
    if not getattr(getattr(xformers, "_cpp_lib", None), "_built_with_cuda", False):
        return "its library loads"
    operators = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("xformers::")]
    on_cuda, on_the_next_key = (
        sum(torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for name in operators) for key in ("CUDA", "HIP")
    )
    if operators and (on_the_next_key or not on_cuda):
        raise RuntimeError("its CUDA kernels are registered for another device")
    return f"its library loads, with {on_cuda} CUDA kernels"


def attention(flash_attn: Any, gpu: str | None) -> str:
    import torch

    need_gpu(gpu, (8, 0))
    ones = torch.ones(1, 8, 1, 64, dtype=torch.float16, device=gpu)
    expect(round(flash_attn.flash_attn_func(ones, ones, ones).mean().item(), 2), 1, "attention")
    return f"attention on {gpu}"


def quantize(bitsandbytes: Any, gpu: str | None) -> str:
    import torch

    need_gpu(gpu, (6, 0))
    if torch.version.hip:
        raise SkipTest("only some of its releases support ROCm")
    quantized, state = bitsandbytes.functional.quantize_blockwise(torch.ones(4096, device=gpu))
    expect(round(bitsandbytes.functional.dequantize_blockwise(quantized, state).mean().item(), 2), 1, "quantizing")
    return f"blockwise quantization on {gpu}"


def scatter(torch_scatter: Any, _gpu: str | None) -> str:
    import torch

    largest, _ = torch_scatter.scatter_max(torch.tensor([1.0, 3, 2]), torch.tensor([0, 0, 1]))
    expect(largest.tolist(), [3, 2], "scatter_max")
    return "scatter_max on cpu"


# By distribution: its module, its operation, and whether its import asks for the GPU.
COMPANIONS: dict[str, tuple[str, Callable[[Any, str | None], str], bool]] = {
    "torchvision": ("torchvision", nms, False),
    "torchaudio": ("torchaudio", lfilter, False),
    "torchcodec": ("torchcodec", decode, False),
    "torch-scatter": ("torch_scatter", scatter, False),
    "xformers": ("xformers", registered_kernels, True),
    "flash-attn": ("flash_attn", attention, True),
    "bitsandbytes": ("bitsandbytes", quantize, True),
}
