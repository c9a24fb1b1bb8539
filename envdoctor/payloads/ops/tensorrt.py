"""Torch-TensorRT: its dry run on a GPU or, with none, the exported graph against the converters in its files."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import operator
import os
import traceback
from typing import Any, Callable
from unittest import mock

import torch

from .backend import Absent, Backend, OpCall
from .cuda import CudaBackend
from .loading import Model
from .sources import place_in_text
from .tensorrt_files import Installation
from .tracing import name_of


def open_backend() -> Backend:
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
    runs_on = None
    basis = "inspected"

    def __init__(self, folder: str) -> None:
        self._installation = Installation(folder)
        versions = (found.version for found in importlib.metadata.distributions(name="torch_tensorrt"))
        version = next(versions, "")
        self.method = (
            "no GPU, so the exported graph, with Torch-TensorRT's decompositions, against the converters in the files "
            f"of torch-tensorrt {version}; no engine was built"
        )
        if version and version.split(".")[:2] != str(torch.__version__).split(".")[:2]:
            self.method += "; that release is for another torch, whose graphs may hold other ops"

    def lower(self, model: Model) -> tuple[list[OpCall], None]:
        graph = self._installation.lower(_export(model.module, model.inputs())).graph
        verdicts = {node: self._installation.judge(node) for node in _computed(graph) if _is_op(node)}
        return [_call(node, verdicts[node], model) for node in _in_fewest_segments(graph, verdicts)], None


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
