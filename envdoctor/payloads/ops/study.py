"""The steps of a study. Each sends its result at once, so that a crash or a hang loses only what comes after.

The results are fields of `model.ops.OpsReport`, in their JSON form.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable

import torch

from .backends import Absent, Backend, OpCall, open_cuda, open_neuron, open_xla
from .loading import load_model
from .measuring import Measurement, compare, measure
from .sources import BadModel, Place, describe_error, graph_breaks, place_in_text, place_of_error, summarise_error
from .tensorrt import open_tensorrt
from .tracing import Tracer, has_no_kernel

_BACKENDS = {"cpu": Backend, "cuda": open_cuda, "xla": open_xla, "neuron": open_neuron, "tensorrt": open_tensorrt}


class Study:
    def __init__(self, send: Callable[[dict[str, Any]], None], arguments: dict[str, Any]) -> None:
        self._send, self._arguments = send, arguments
        # Before the model's file, which may import the backend's package too.
        name = arguments["backend"]
        send({"stage": f"starting the {name} backend"})
        try:
            self._backend = _BACKENDS[name]()
        except Exception as error:
            reason = f"the {name} backend does not start ({summarise_error(error)}; see `envdoctor check`)"
            self._backend = Absent(reason)
        send({"stage": "building the model"})
        self._model = load_model(arguments["path"], arguments["function"])
        self._reference: Measurement | None = None
        self._cpu_error: BaseException | None = None
        # Of the compiled path: the graphs so far, and each failure to lower one.
        self._graphs = 0
        self._failures: list[tuple[str, Place | None]] = []

    def run(self) -> None:
        self._send({"stage": "running the model on the CPU"})
        try:
            with contextlib.nullcontext() if self._backend.device == "cpu" else self._model.forgetting():
                self._reference = measure(self._model.module, self._model, Backend())
        except (Exception, SystemExit) as error:
            self._cpu_error = error
            # A device may still run it, as when it calls `.cuda()`.
            if self._backend.device == "cpu" and not has_no_kernel(error):
                raise self._fails_on_its_inputs() from error
        if not self._whole_graph() and self._eager():
            self._compiled()

    def _fails_on_its_inputs(self) -> BadModel:
        assert self._cpu_error is not None
        return BadModel(f"the model fails on its example inputs, on the CPU: {describe_error(self._cpu_error)}")

    def _whole_graph(self) -> bool:
        self._send({"stage": "exporting and lowering the model"})
        try:
            lowered = self._backend.lower(self._model)
        except Exception as error:
            self._note_failure(error)
            self._send_compiled("torch.export")
            self._backend = Absent("the model could not be exported and lowered")
            self._model.module.to("cpu")
            return False
        if lowered is None:
            return False
        calls, build = lowered
        self._send_calls(calls, "compiled")
        if build is not None and self._arguments["compiler"] != "none":
            self._send({"stage": "building the engines"})
            # The first call's time includes the build, as it does under torch.compile.
            engine, run = functools.lru_cache(None)(build), None
            try:
                run = self._run_of(measure(lambda *inputs: engine()(*inputs), self._model, self._backend))
            except Exception as error:
                self._note_failure(error)
            self._send_compiled(self._arguments["backend"], graphs=1, run=run)
        return True

    def _eager(self) -> bool:
        """Whether the model ran as it is."""
        backend, model, failure = self._backend, self._model, self._cpu_error
        self._send({"stage": f"running the model on {backend.runs_on or 'the CPU'}"})
        if backend.device != "cpu":
            model.module.to(backend.device)
            try:
                self._send({"eager": self._run_of(measure(model.module, model, backend))})
                failure = None
            except Exception as error:
                if self._cpu_error and not has_no_kernel(self._cpu_error):
                    raise self._fails_on_its_inputs() from error
                failure = error
        elif backend.runs_on and self._reference:
            self._send({"eager": self._run_of(self._reference)})
        tracer = Tracer(model, backend)
        try:
            tracer.trace()
        except Exception as error:
            self._send({"error": f"ops after this are not listed: {describe_error(error)}"})
        else:
            if failure and not any(call.placement == "unsupported" for call in tracer.calls):
                self._send({"error": describe_error(failure)})
        ran_there = backend.runs_on and not failure
        self._send_calls(list(map(_cleared, tracer.calls)) if ran_there else tracer.calls, "eager")
        return failure is None

    def _compiled(self) -> None:
        compiler = self._arguments["compiler"] or self._backend.compiler
        if compiler == "none":
            return
        self._send({"stage": f"compiling the model with {compiler}"})
        module = self._model.module
        # Through a function, because Dynamo may skip a module of torch's own.
        function = torch.compile(lambda *inputs: module(*inputs), backend=self._lowering(compiler), dynamic=False)
        found: dict[str, Any] = {}
        try:
            measurement = measure(function, self._model, self._backend)
            with torch.no_grad(), self._backend.fallbacks() as fallen:
                function(*self._model.inputs(self._backend.device))
            found["fallbacks"] = sorted({name.partition(".")[0] for name in fallen})
            if self._backend.runs_on and not self._failures:
                found["run"] = self._run_of(measurement)
        except Exception as error:
            self._note_failure(error)
        breaks = _events(graph_breaks(torch._dynamo.utils.graph_break_reasons))
        self._send_compiled(compiler, graphs=self._graphs, graph_breaks=breaks, **found)

    def _lowering(self, compiler: str) -> Callable[[Any, Any], Any]:
        """A graph that fails runs as it is, so that the later ones are seen too."""
        from torch._dynamo.backends.registry import lookup_backend

        torch._dynamo.reset()
        torch._dynamo.utils.graph_break_reasons.clear()
        try:
            compile_graph = lookup_backend(compiler)
        except Exception as error:
            lack = f"torch.compile has no backend named {compiler}; it has {', '.join(torch._dynamo.list_backends())}"
            raise (BadModel(f"--compiler: {lack}") if self._arguments["compiler"] else LookupError(lack)) from error

        def lower(graph: Any, inputs: Any) -> Any:
            self._graphs += 1
            try:
                return compile_graph(graph, inputs)
            except Exception as error:
                if isinstance(error, torch._dynamo.exc.RestartAnalysis):
                    self._graphs -= 1
                    raise
                self._failures.append((summarise_error(error), place_in_text(str(error))))
                return graph.forward

        return lower

    def _note_failure(self, error: Exception) -> None:
        self._failures.append((summarise_error(error), place_of_error(error)))

    def _send_compiled(self, compiler: str, **found: Any) -> None:
        self._send({"compiled": {"compiler": compiler, "lowering_failures": _events(self._failures), **found}})

    def _send_calls(self, calls: list[OpCall], path: str) -> None:
        """Each kind of call once, since a loop can make a great many."""
        kinds: dict[OpCall, int] = {}
        order = [kinds.setdefault(call, len(kinds)) for call in calls]
        ops = [
            {"name": name, "placement": placement, "count": 1, "sites": [_site(place, module)], "note": note}
            for name, placement, note, place, module in kinds
        ]
        backend = self._backend
        self._send({"ops": ops, "order": order, "path": path, "basis": backend.basis, "method": backend.method})

    def _run_of(self, measurement: Measurement) -> dict[str, Any]:
        reference, rows, why_not = self._reference, [], ""
        if reference is None:
            why_not = "the model does not run on the CPU"
        elif measurement is reference:
            why_not = "this run is the reference"
        elif not reference.repeats:
            why_not = "two calls on the CPU differ, so the model is random or keeps state"
        else:
            tolerances = self._backend.tolerance, self._arguments["tolerance"]
            rows = list(compare(reference.outputs, measurement.outputs, *tolerances))
            why_not = "" if rows else "the model returns no plain tensor"
        return {
            "device": self._backend.runs_on,
            "first_seconds": measurement.first_seconds,
            "steady_seconds": measurement.steady_seconds,
            "outputs": rows,
            "not_compared": why_not,
        }


def _cleared(call: OpCall) -> OpCall:
    """In a model that ran, no op is unsupported."""
    if call.placement != "unsupported":
        return call
    return call._replace(placement="unknown", note=f"it fails only while it is watched: {call.note}")


def _events(events: list[tuple[str, Place | None]]) -> list[dict[str, Any]]:
    return [{"reason": reason, "site": _site(place)} for reason, place in dict.fromkeys(events)]


def _site(place: Place | None, module: str = "") -> dict[str, Any]:
    path, line = place or (None, None)
    return {"path": path, "line": line, "module": module}
