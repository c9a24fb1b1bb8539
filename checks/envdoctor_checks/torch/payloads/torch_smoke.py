"""The smoke tests that share one import of torch.

Arguments: `nvidia_gpus`, how many the driver shows; `has_amd_gpu`, whether the kernel offers a usable one;
`cpu_only`, why accelerators are left alone, or null;
`avoid_driver`, true when even counting the devices is unwanted.
Or only `libraries`, by distribution the path of one to load after torch, without importing its package.
"""

from __future__ import annotations

import importlib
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
# Importing it is the first test.
torch: Any = None


class SkipTest(Exception):
    """The runner knows it by name. Importing unittest's would cost more than the tests do."""


def tests(arguments: dict[str, Any]) -> Iterator[Test]:
    yield "import", "torch", "import", import_torch
    if torch is None:
        # This process resumes after a test that ended the previous one.
        import_torch()
    if "libraries" in arguments:
        yield from (("load", name, "import", partial(load, path)) for name, path in arguments["libraries"].items())
        return
    yield "numpy", "round-trip", "import", numpy_round_trip
    yield "backends", "distributed", "distributed", distributed_backends
    devices: list[str] = []
    yield from device_tests(arguments, devices)
    # Last, so that a companion can neither spoil torch's own results nor be blamed for a device that does not work.
    gpu = next((device for device in devices if has_worked(device, arguments["done"])), None)
    yield from companion_tests(gpu, arguments["avoid_driver"], arguments["done"])


def import_torch() -> str:
    global torch
    import torch

    torch.ones(1).add(1)
    return f"torch {torch.__version__}"


def load(path: str) -> str:
    import ctypes

    try:
        ctypes.CDLL(path)
    except OSError as error:
        if str(error).startswith(("libcuda.so", "libnvidia-")):
            raise SkipTest("its library needs the NVIDIA driver") from error
        raise
    return f"{os.path.basename(path)} loads"


def numpy_round_trip() -> str:
    if importlib.util.find_spec("numpy") is None:
        raise SkipTest("NumPy is not installed")
    import numpy

    expect((torch.from_numpy(numpy.arange(3.0)) * 2).numpy().tolist(), [0, 2, 4], "twice [0, 1, 2]")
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
    if kind and not arguments["cpu_only"]:
        discover = partial(initialise, kind, arguments, devices)
        # Its outcome in a process that has since crashed. The runner will not run it again.
        earlier = arguments["done"].get(f"devices:{kind}")
        yield "devices", kind, "device", discover
        if earlier == "passed":
            discover()
        elif earlier == "failed":
            arguments["avoid_driver"] = True
    note = "" if devices else f"on the CPU, as {arguments['cpu_only'] or 'torch has no accelerator to use'}; "
    for device in devices or ["cpu"]:
        for name, operation in (("matmul", matmul), ("convolution", convolution), ("backward", backward)):
            test: Callable[[], str] = partial(compare, operation, device, note)
            if operation is backward and kind and arguments["avoid_driver"]:
                test = partial(skip, "autograd would start the GPU driver, even for the CPU")
            yield name, device, "device", test


def has_worked(device: str, done: dict[str, str]) -> bool:
    return all(done.get(f"{test}:{device}") == "passed" for test in ("matmul", "convolution", "backward"))


def skip(reason: str) -> str:
    raise SkipTest(reason)


def accelerator_kind() -> str | None:
    version = getattr(torch, "version", None)
    if getattr(version, "cuda", None) or getattr(version, "hip", None):
        return "cuda"
    if getattr(getattr(torch, "_C", None), "_has_xpu", False):
        return "xpu"
    mps = getattr(getattr(torch, "backends", None), "mps", None)
    return "mps" if mps and mps.is_built() else None


def initialise(kind: str, arguments: dict[str, Any], devices: list[str]) -> str:
    """Add the usable devices to `devices`."""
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
    return torch.nn.functional.conv2d(random(2, 8, 16, 16), random(8, 8, 3, 3), padding=1)


def backward(random: Callable[..., Any]) -> Any:
    weight = random(8, 8, 3, 3).requires_grad_()
    features = torch.nn.functional.conv2d(random(2, 8, 16, 16), weight).flatten(1)
    (features @ random(features.shape[1], 8)).square().mean().backward()
    return weight.grad


def companion_tests(gpu: str | None, avoid_driver: bool, done: dict[str, str]) -> Iterator[Test]:
    """Of the packages that link to torch. `gpu` is a device on which torch's own kernels work."""
    for name, (module, operation, asks_driver) in COMPANIONS.items():
        if not is_installed(module):
            continue
        if asks_driver and avoid_driver:
            yield "import", name, "import", partial(skip, "importing it would start the GPU driver")
            continue
        yield "import", name, "import", partial(import_package, module, asks_driver and gpu is None)
        if done.get(f"import:{name}") == "passed":
            yield "op", name, "import", partial(run_operation, operation, module, gpu)


def is_installed(module: str) -> bool:
    # A bare folder is what an uninstall leaves behind. FlashAttention 4 also has only a folder named `flash_attn`.
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.has_location


def import_package(module: str, lacks_its_gpu: bool) -> str:
    try:
        package = importlib.import_module(module)
    except Exception as error:
        is_fault_anywhere = isinstance(error, ModuleNotFoundError) or "undefined symbol" in str(error)
        if lacks_its_gpu and not is_fault_anywhere:
            raise SkipTest(f"it may need a GPU to import ({type(error).__name__}: {error})") from error
        raise
    return f"{module} {getattr(package, '__version__', '')}".strip()


def run_operation(operation: Callable[[Any, str | None], str], module: str, gpu: str | None) -> str:
    return operation(importlib.import_module(module), gpu)


def expect(actual: Any, expected: Any, what: str) -> None:
    if actual != expected:
        raise ArithmeticError(f"wrong result: {what} gave {actual}, not {expected}")


def need_gpu(gpu: str | None, capability: tuple[int, int]) -> None:
    if gpu is None or not gpu.startswith("cuda"):
        raise SkipTest("its kernels need a GPU")
    if torch.version.cuda and torch.cuda.get_device_capability(gpu) < capability:
        raise SkipTest("its kernels need compute capability {}.{}".format(*capability))


def nms(torchvision: Any, gpu: str | None) -> str:
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]])
    scores = torch.tensor([0.9, 0.8, 0.7])
    devices = ["cpu", gpu] if gpu and gpu.startswith("cuda") else ["cpu"]
    for device in devices:
        expect(torchvision.ops.nms(boxes.to(device), scores.to(device), 0.5).tolist(), [0, 2], f"nms on {device}")
    return f"nms on {' and '.join(devices)}"


def lfilter(torchaudio: Any, _gpu: str | None) -> str:
    impulse, feedback, forward = torch.tensor([1.0, 0, 0]), torch.tensor([1, -0.5]), torch.tensor([1.0, 0])
    expect(torchaudio.functional.lfilter(impulse, feedback, forward).tolist(), [1, 0.5, 0.25], "lfilter")
    return "lfilter on cpu"


def decode(torchcodec: Any, _gpu: str | None) -> str:
    import tempfile
    import wave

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
    need_gpu(gpu, (8, 0))
    ones = torch.ones(1, 8, 1, 64, dtype=torch.float16, device=gpu)
    expect(round(flash_attn.flash_attn_func(ones, ones, ones).mean().item(), 2), 1, "attention")
    return f"attention on {gpu}"


def quantize(bitsandbytes: Any, gpu: str | None) -> str:
    need_gpu(gpu, (6, 0))
    if torch.version.hip:
        raise SkipTest("only some of its releases support ROCm")
    quantized, state = bitsandbytes.functional.quantize_blockwise(torch.ones(4096, device=gpu))
    expect(round(bitsandbytes.functional.dequantize_blockwise(quantized, state).mean().item(), 2), 1, "quantizing")
    return f"blockwise quantization on {gpu}"


def scatter(torch_scatter: Any, _gpu: str | None) -> str:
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
