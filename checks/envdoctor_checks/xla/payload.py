"""torch_xla at work: a tensor op, a module and an optimiser step, each compiled, run and compared with plain torch."""

from __future__ import annotations

import copy
import sys
from functools import partial
from typing import Any, Callable, Iterator

# Of the largest value. A TPU multiplies float32 in bfloat16.
TOLERANCE = 3e-2


def tests(arguments: dict[str, Any]) -> Iterator[tuple[str, str, str, Callable[[], str]]]:
    yield "import", "torch", "import", lambda: __import__("torch").__version__
    yield "import", "torch-xla", "import", lambda: f"torch_xla {__import__('torch_xla').__version__}"
    if "torch_xla" not in sys.modules and arguments["done"].get("import:torch-xla") != "passed":
        return
    kind = device_type()
    for name, operation in (("xla-tensor", tensor_op), ("xla-module", module), ("xla-step", optimiser_step)):
        yield name, "cpu" if kind == "CPU" else f"xla:{kind}", "device", partial(compare, operation)


def device_type() -> str:
    try:
        from torch_xla import runtime
    except ImportError:  # Before 2.1.
        return "XRT"
    return runtime.device_type() or "unset"


def compare(operation: Callable[[Any, Any], Any]) -> str:
    import torch
    import torch_xla
    import torch_xla.core.xla_model as xla_model

    device = (getattr(torch_xla, "device", None) or xla_model.xla_device)()
    torch.manual_seed(0)
    layer, batch = torch.nn.Linear(16, 16), torch.randn(16, 16)
    result = operation(copy.deepcopy(layer).to(device), batch.to(device))
    (getattr(torch_xla, "sync", None) or xla_model.mark_step)()
    expected = operation(layer, batch)
    difference = float((result.cpu() - expected).abs().max() / expected.abs().max())
    verdict = f"on {result.device}, device type {device_type()}; differs from plain torch by {difference:.0e}"
    if not difference <= TOLERANCE:
        raise ArithmeticError(f"wrong result {verdict}")
    return verdict


def tensor_op(_layer: Any, batch: Any) -> Any:
    return batch @ batch + 1


def module(layer: Any, batch: Any) -> Any:
    return layer(batch).relu().detach()


def optimiser_step(layer: Any, batch: Any) -> Any:
    import torch

    optimiser = torch.optim.SGD(layer.parameters(), lr=2)
    layer(batch).square().mean().backward()
    optimiser.step()
    return layer.weight.detach()
