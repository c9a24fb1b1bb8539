"""Watches one eager call, op by op."""

from __future__ import annotations

import contextlib
import sys
import types
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map

from .backends import Backend, OpCall
from .loading import Model
from .sources import current_place, summarise_error

_READS_BACK = "its result is needed on the host, which stops the graph"
_NOTES = {"aten::_local_scalar_dense": _READS_BACK, "aten::nonzero": _READS_BACK}


def name_of(op: Any) -> str:
    """`aten::median`, whichever overload it is."""
    schema = getattr(op, "_schema", None)
    return str(schema.name if schema else getattr(op, "__name__", op))


def has_no_kernel(error: BaseException) -> bool:
    """As opposed to a mistake in the model, such as a wrong shape."""
    return any(words in str(error) for words in ("Could not run '", "not implemented for", "does not have a kernel"))


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, model: Model, backend: Backend) -> None:
        super().__init__()
        self._model, self._backend = model, backend
        self._kind = torch.device(backend.device).type
        self._modules = [""]
        self.calls: list[OpCall] = []

    def trace(self) -> None:
        try:
            self._call_under(self._backend.without_gradients)
        except Exception as error:
            if has_no_kernel(error):
                raise
            # Inference mode fails a model that takes gradients, and a dispatch mode one that compiles a whole graph.
            with _uncompiled():
                self._call_under(torch.no_grad)

    def _call_under(self, mode: Any) -> None:
        """Modules are followed with global hooks, because one that has hooks of its own may take another path."""
        self._modules, self.calls = [""], []
        inputs = self._model.inputs(self._backend.device)
        names = {id(part): name for name, part in self._model.module.named_modules()}

        def enter(part: Any, _inputs: Any) -> None:
            self._modules.append(names.get(id(part), self._modules[-1]))

        def leave(*_: Any) -> None:
            self._modules.pop()

        hooks = torch.nn.modules.module
        with hooks.register_module_forward_pre_hook(enter), hooks.register_module_forward_hook(leave), mode(), self:
            self._model.module(*inputs)

    def _watched(self, argument: Any) -> Any:
        """A branch or a body that is given to an op such as `cond`."""

        def watched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return argument(*args, **kwargs)

        return watched if isinstance(argument, (torch.nn.Module, types.FunctionType)) else argument

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not hasattr(op, "_schema"):
            return self._higher_order(op, args, kwargs)
        if name_of(op) == "aten::_propagate_xla_data":
            # Bookkeeping of torch_xla's, after each op in place.
            return op(*args, **kwargs)
        if op.namespace not in ("aten", "prim", "profiler"):
            with self:
                parts = op.decompose(*args, **kwargs)
            if parts is not NotImplemented:
                return parts
        try:
            with self._backend.fallbacks() as fallen:
                result = op(*args, **kwargs)
        except Exception as error:
            if self._kind != "cpu" or (has_no_kernel(error) and self._backend.runs_on):
                self._record(op, "unsupported", summarise_error(error))
            if self._kind == "cpu":
                raise
            return self._on_the_cpu(op, args, kwargs)
        tensors = [leaf for leaf in tree_flatten((args, kwargs, result))[0] if isinstance(leaf, torch.Tensor)]
        if fallen:
            others = sorted({name.partition(".")[0] for name in fallen} - {name_of(op)})
            self._record(op, "fallback", f"through {', '.join(others)}" if others else _NOTES.get(name_of(op), ""))
        elif any(tensor.device.type == self._kind for tensor in tensors):
            self._record(op, *self._backend.judge(op))
        elif any(tensor.dim() for tensor in tensors) and name_of(op) != "aten::lift_fresh":
            self._record(op, "fallback", "the model keeps these tensors on the CPU")
        return result

    def _higher_order(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Control flow is seen through on the CPU. A device may trace the branches, and not run them."""
        if self._kind == "cpu" and name_of(op) in ("cond", "while_loop"):
            return op(*map(self._watched, args), **kwargs)
        placement = "device" if self._kind == "cpu" and self._backend.runs_on else "unknown"
        self._record(op, placement, "a higher-order op: the ops inside it are not seen")
        return op(*args, **kwargs)

    def _record(self, op: Any, placement: str, note: str) -> None:
        module = self._modules[-1]
        self.calls.append(OpCall(name_of(op), placement, note, current_place() or self._model.made_at[module], module))

    def _on_the_cpu(self, op: Any, args: Any, kwargs: Any) -> Any:
        """So that one unsupported op does not hide those after it."""
        cpu_args, cpu_kwargs = _moved((args, kwargs), "cpu")
        result = op(*cpu_args, **cpu_kwargs)
        if args and result is cpu_args[0]:
            return args[0].copy_(result)
        return _moved(result, self._backend.device)


def _uncompiled() -> Any:
    stance = getattr(getattr(torch, "compiler", None), "set_stance", None)
    return stance("force_eager") if stance and "torch._dynamo" in sys.modules else contextlib.nullcontext()


def _moved(tree: Any, device: Any) -> Any:
    def move(leaf: Any) -> Any:
        if isinstance(leaf, torch.device):
            return torch.device(device)
        return leaf.to(device) if isinstance(leaf, torch.Tensor) else leaf

    return tree_map(move, tree)
