"""Work on a Neuron chip, with proof that it ran there.

Arguments: `stack` and its `package`; `has_chip`; `has_compiler`; `deep`; `folder`, for what the compiler leaves behind;
`fell_back`, the words that go before the operators that ran on the CPU.
"""

from __future__ import annotations

import importlib
import os
import sys
from functools import partial
from typing import Any, Callable, Iterator
from unittest import SkipTest

# Of the largest value. The compiler may cast matrix products to bfloat16.
TOLERANCE = 5e-2
PRODUCTS = ("mm", "matmul")


def tests(arguments: dict[str, Any]) -> Iterator[tuple[str, str, str, Callable[[], str]]]:
    os.chdir(arguments["folder"])
    # The frameworks start the compiler by name, and the environment may not be activated.
    os.environ["PATH"] = os.pathsep.join((os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)))
    yield "import", arguments["package"], "import", partial(load, arguments["package"])
    if not arguments["has_chip"]:
        return
    if arguments["stack"] == "inf1":
        yield "trace", "neuron", "device", partial(trace_for_inf1, arguments["has_compiler"])
        return
    opened: list[Any] = []
    yield "devices", "neuron", "device", partial(open_device, arguments["stack"], opened)
    if not opened and arguments["done"].get("devices:neuron") == "passed":
        open_device(arguments["stack"], opened)
    for device in opened:
        yield "matmul", "neuron", "device", partial(compare, matmul, device, arguments)
        yield "backward", "neuron", "device", partial(compare, backward, device, arguments)
        if arguments["deep"] and arguments["stack"] == "native":
            yield "torch-compile", "neuron", "compile", partial(compare, compiled, device, arguments)


def load(package: str) -> str:
    importlib.import_module("torch")
    importlib.import_module(package.replace("-", "_"))
    return package


def open_device(stack: str, opened: list[Any]) -> str:
    import torch

    if stack == "native":
        importlib.import_module("torch_neuronx")
        device = "neuron"
    else:
        device = importlib.import_module("torch_xla.core.xla_model").xla_device()
        # Before PJRT, in torch 1.13, there is no such module and no default to the CPU.
        runtime = sys.modules.get("torch_xla.runtime")
        if runtime and runtime.device_type() != "NEURON":
            raise RuntimeError(f"torch_xla's device type is {runtime.device_type()}, not NEURON")
    name = str(torch.ones(1).to(device).device)
    opened.append(device)
    return name


def take_fallbacks(stack: str) -> list[str]:
    """The operators that have run on the CPU since this was last asked."""
    if stack == "native":
        package = importlib.import_module("torch_neuronx")
        names = sorted(set(package.get_fallback_ops()))
        package.clear_op_tracking()
    else:
        metrics = importlib.import_module("torch_xla.debug.metrics")
        names = sorted(name for name in metrics.counter_names() if name.startswith("aten::"))
        metrics.clear_counters()
    return names


def compare(operation: Callable[[Any], Any], device: Any, arguments: dict[str, Any]) -> str:
    if not arguments["has_compiler"]:
        raise SkipTest("neuronx-cc is not installed")
    expected = operation("cpu")
    take_fallbacks(arguments["stack"])
    result = operation(device)
    # Copying back waits for the device, and makes XLA run its graph.
    verdict = agreement(result.cpu(), expected)
    fallbacks = take_fallbacks(arguments["stack"])
    if result.device.type == "cpu" or any(name.split("::")[-1].split(".")[0] in PRODUCTS for name in fallbacks):
        raise RuntimeError("the matrix product ran on the CPU, not on the chip")
    return f"{verdict}; " + (arguments["fell_back"] + ", ".join(fallbacks) if fallbacks else "nothing fell back")


def agreement(actual: Any, expected: Any) -> str:
    difference = float((actual.float() - expected).abs().max() / expected.abs().max())
    verdict = f"differs from the CPU by {difference:.0e} (tolerance {TOLERANCE:.0e})"
    if not difference <= TOLERANCE:
        raise ArithmeticError(f"wrong result: {verdict}")
    return verdict


def inputs(device: Any) -> list[Any]:
    """Made on the CPU, since random initialisers fall back on a healthy machine."""
    import torch

    generator = torch.Generator().manual_seed(0)
    return [(torch.randn(64, 64, generator=generator) / 4).to(device) for _ in range(2)]


def matmul(device: Any) -> Any:
    left, right = inputs(device)
    return left @ right


def layer(features: Any, weight: Any) -> Any:
    return (features @ weight).tanh().softmax(1)


def backward(device: Any) -> Any:
    features, weight = inputs(device)
    layer(features, weight.requires_grad_()).backward(features)
    return weight.grad


def compiled(device: Any) -> Any:
    import torch

    function = layer if device == "cpu" else torch.compile(layer, backend="neuron", dynamic=False, fullgraph=True)
    return function(*inputs(device))


def trace_for_inf1(has_compiler: bool) -> str:
    import torch

    if not has_compiler:
        raise SkipTest("neuron-cc is not installed, and Inf1 runs only traced models")
    model, features = torch.nn.Linear(64, 64).eval(), inputs("cpu")[0]
    with torch.no_grad():
        traced = importlib.import_module("torch_neuron").trace(model, [features])
        if "neuron::" not in str(traced.inlined_graph):
            raise RuntimeError("the traced model runs wholly on the CPU")
        return agreement(traced(features), model(features))
