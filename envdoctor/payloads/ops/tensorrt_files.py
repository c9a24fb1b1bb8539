"""What the installed Torch-TensorRT would do with a graph, from its files: importing it needs a GPU."""

from __future__ import annotations

import ast
import contextlib
import glob
import importlib.metadata
import inspect
import operator
import os
import types
from typing import Any

import torch

from .excerpts import Excerpts, UnimportedPackage
from .sources import summarise_error

_DYNAMO = "torch_tensorrt.dynamo"
# Those of its lowering passes that remove or replace ops, in its order. Each is a function in a file of that name.
_PASSES = (
    "remove_detach",
    "replace_fused_rms_norm",
    "fuse_prims_broadcast",
    "replace_max_pool_with_indices",
    "remove_assert_nodes",
    "view_to_reshape",
)


class Installation:
    def __init__(self, folder: str) -> None:
        on_the_cpu = dict.fromkeys(("default_device", "to_torch_device"), lambda *_: torch.device("cpu"))
        is_rtx = any(importlib.metadata.distributions(name="torch_tensorrt_rtx"))
        features = types.SimpleNamespace(tensorrt_rtx=is_rtx)
        # Validators ask whether a value is a TRTTensor, and before conversion none is.
        replaced = {**on_the_cpu, "ENABLED_FEATURES": features, "TRTTensor": type("TRTTensor", (), {})}
        self._package = UnimportedPackage(folder, replaced)
        self._converters: dict[str, list[tuple[Excerpts, ast.expr | None]]] = {}
        for path in sorted(glob.glob(os.path.join(glob.escape(folder), "dynamo", "conversion", "*.py"))):
            self._read_converters(self._package.module(f"{_DYNAMO}.conversion.{os.path.basename(path)[:-3]}"))
        if not self._converters:
            raise LookupError(f"no converter was found in {folder}")
        self._decompositions = self._package.module(f"{_DYNAMO}.lowering._decompositions")
        self._decompositions.execute_all()
        self._settings = self._default_settings()

    def _read_converters(self, module: Excerpts) -> None:
        for function in ast.walk(module.tree):
            for call in getattr(function, "decorator_list", ()):
                if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "dynamo_tensorrt_converter":
                    options = {keyword.arg: keyword.value for keyword in call.keywords}
                    if getattr(options.get("enabled"), "value", True) is not False:
                        entry = module, options.get("capability_validator")
                        self._converters.setdefault(_dotted(call.args[0]), []).append(entry)

    def _default_settings(self) -> Any:
        defaults, values = self._package.module(f"{_DYNAMO}._defaults"), {}
        for statement in defaults.tree.body:
            if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant):
                values[_dotted(statement.targets[0]).lower()] = statement.value.value
        return types.SimpleNamespace(**values)

    def lower(self, program: Any) -> Any:
        graph = program.run_decompositions(self._decompositions["get_decompositions"]()).module()
        for name in _PASSES:
            # Releases differ in which they have.
            with contextlib.suppress(FileNotFoundError):
                graph = self._call(self._package.module(f"{_DYNAMO}.lowering.passes.{name}")[name], graph)
        return graph

    def judge(self, node: Any) -> tuple[str, str]:
        key = f"operator.{node.target.__name__}" if _is_operator(node.target) else str(node.target)
        candidates = self._converters.get(key) or self._converters.get(key.replace(".default", ""), [])
        if not candidates:
            return "fallback", f"no converter for {key}, so it runs in PyTorch"
        value = node.meta.get("val")
        if isinstance(value, torch.Tensor) and value.is_complex():
            return "unknown", "TensorRT has no complex tensors; only a dry run shows whether this is rewritten"
        verdict = "fallback", "its converter's validator refuses these arguments, so it runs in PyTorch"
        for module, validator in candidates:
            if validator is None:
                return "device", ""
            try:
                if self._call(module.evaluate(validator), node):
                    return "device", "conditional: its validator accepts these arguments"
            except Exception as error:
                verdict = "unknown", f"conditional: its validator cannot be run here ({summarise_error(error)})"
        return verdict

    def _call(self, function: Any, subject: Any) -> Any:
        """Older releases pass no settings."""
        return (
            function(subject, self._settings) if len(inspect.signature(function).parameters) > 1 else function(subject)
        )


def _is_operator(target: Any) -> bool:
    return getattr(operator, getattr(target, "__name__", ""), None) is target


def _dotted(expression: ast.expr) -> str:
    """`torch.ops.aten.relu.default` as torch prints it: `aten.relu.default`."""
    if isinstance(expression, ast.Attribute):
        return f"{_dotted(expression.value)}.{expression.attr}".replace("torch.ops.", "")
    return getattr(expression, "id", "")
