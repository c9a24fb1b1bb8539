"""Torch-TensorRT: its dry run on a GPU or, with none, the exported graph against the converters in its files."""

from __future__ import annotations

import ast
import contextlib
import glob
import importlib.metadata
import importlib.util
import inspect
import operator
import os
import traceback
import types
from typing import Any, Callable
from unittest import mock

import torch

from .backends import Absent, Backend, CudaBackend, OpCall
from .excerpts import Excerpts, UnimportedPackage
from .loading import Model
from .sources import place_in_text, summarise_error
from .tracing import name_of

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


def open_tensorrt() -> Backend:
    spec = importlib.util.find_spec("torch_tensorrt")
    if spec is None or spec.origin is None:
        return Absent("torch-tensorrt is not installed")
    return DryRun() if torch.cuda.is_available() else FromFiles(os.path.dirname(spec.origin))


class DryRun(CudaBackend):
    def __init__(self) -> None:
        super().__init__()
        # With it, the import may download a wheel.
        os.environ.pop("USE_TRTLLM_PLUGINS", None)
        import torch_tensorrt

        self._compile = torch_tensorrt.dynamo.compile
        self.method = f"Torch-TensorRT {torch_tensorrt.__version__}'s dry run on {self.runs_on}, with min_block_size=1"

    def lower(self, model: Model) -> tuple[list[OpCall], Callable[[], Any]]:
        def build(**options: Any) -> Any:
            inputs = model.inputs(self.device)
            program = _export(model.module.to(self.device), inputs)
            return self._compile(program, list(inputs), min_block_size=1, **options)

        return partitioned_calls(build(dryrun=True), model), build


def partitioned_calls(graph: Any, model: Model, accelerated: bool = False) -> list[OpCall]:
    """A dry run leaves each planned engine as a submodule named `_run_on_acc_N`."""
    verdict = ("device", "") if accelerated else ("fallback", "the dry run leaves it in PyTorch")
    calls = []
    for node in graph.graph.nodes:
        if node.op == "call_module" and "_run_on_" in node.target:
            calls += partitioned_calls(graph.get_submodule(node.target), model, "_run_on_acc" in node.target)
        elif _is_op(node):
            calls.append(_call(node, verdict, model))
    return calls


class FromFiles(Backend):
    """What the installed release would do with a graph, from its files: importing it needs a GPU."""

    runs_on = None
    basis = "inspected"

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
        versions = (found.version for found in importlib.metadata.distributions(name="torch_tensorrt"))
        version = next(versions, "")
        self.method = (
            "no GPU, so the exported graph, with Torch-TensorRT's decompositions, against the converters in the files "
            f"of torch-tensorrt {version}; no engine was built"
        )
        if version and version.split(".")[:2] != str(torch.__version__).split(".")[:2]:
            self.method += "; that release is for another torch, whose graphs may hold other ops"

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

    def lower(self, model: Model) -> tuple[list[OpCall], None]:
        program = _export(model.module, model.inputs())
        module = program.run_decompositions(self._decompositions["get_decompositions"]()).module()
        for name in _PASSES:
            # Releases differ in which they have.
            with contextlib.suppress(FileNotFoundError):
                module = self._apply(self._package.module(f"{_DYNAMO}.lowering.passes.{name}")[name], module)
        verdicts = {node: self._verdict(node) for node in _computed(module.graph) if _is_op(node)}
        return [_call(node, verdicts[node], model) for node in _in_fewest_segments(module.graph, verdicts)], None

    def _verdict(self, node: Any) -> tuple[str, str]:
        name = getattr(node.target, "__name__", "")
        key = f"operator.{name}" if getattr(operator, name, None) is node.target else str(node.target)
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
                if self._apply(module.evaluate(validator), node):
                    return "device", "conditional: its validator accepts these arguments"
            except Exception as error:
                verdict = "unknown", f"conditional: its validator cannot be run here ({summarise_error(error)})"
        return verdict

    def _apply(self, function: Any, subject: Any) -> Any:
        takes_settings = len(inspect.signature(function).parameters) > 1
        # Older releases pass none.
        return function(subject, self._settings) if takes_settings else function(subject)


def _dotted(expression: ast.expr) -> str:
    """`torch.ops.aten.relu.default` as torch prints it: `aten.relu.default`."""
    if isinstance(expression, ast.Attribute):
        return f"{_dotted(expression.value)}.{expression.attr}".replace("torch.ops.", "")
    return getattr(expression, "id", "")


def _export(module: Any, inputs: Any) -> Any:
    """With whole stacks: torch would keep only the frames named `forward`, and so lose the lines of helpers."""
    whole = mock.patch.object(torch.fx.proxy.TracerBase, "_filter_traceback_frames", _whole_stack, create=True)
    with torch.no_grad(), whole:
        return torch.export.export(module, inputs)


def _whole_stack(_tracer: Any, stack: traceback.StackSummary) -> traceback.StackSummary:
    start = max((index for index, frame in enumerate(stack) if frame.filename == __file__), default=0)
    return traceback.StackSummary.from_list(stack[start:])


def _is_op(node: Any) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem


def _computed(graph: Any) -> list[Any]:
    """Without what constant folding removes: the nodes that depend on no input and are not random."""
    live: dict[Any, None] = {}
    for node in graph.nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if node.op == "placeholder" or is_random or any(source in live for source in node.all_input_nodes):
            live[node] = None
    return list(live)


def _in_fewest_segments(graph: Any, verdicts: dict[Any, tuple[str, str]]) -> list[Any]:
    """As the partitioner does: stay on one side for as long as any node of that side has its inputs."""

    def order(device_first: bool) -> tuple[int, list[Any]]:
        turn: dict[Any, int] = {}
        for node in graph.nodes:
            turn[node] = max((turn[source] for source in node.all_input_nodes), default=0)
            if node in verdicts and (verdicts[node][0] == "device") != ((turn[node] % 2 == 0) == device_first):
                turn[node] += 1
        return len({turn[node] for node in verdicts}), sorted(verdicts, key=turn.__getitem__)

    return min(order(True), order(False), key=operator.itemgetter(0))[1]


def _call(node: Any, verdict: tuple[str, str], model: Model) -> OpCall:
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values() if path in model.made_at]
    module = paths[-1] if paths else ""
    place = place_in_text(node.meta.get("stack_trace") or "") or model.made_at[module]
    return OpCall(name_of(node.target), *verdict, place, module)
