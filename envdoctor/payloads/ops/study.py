"""The steps of a study. Each sends its result at once, so that a crash or a hang loses only what comes after."""

from __future__ import annotations

import contextlib
import importlib
from typing import Any, Callable

import torch

from .backend import Absent, Backend, OpCall
from .loading import load_model
from .measuring import Measurement, compare, measure
from .sources import BadModel, describe_error, place_of_error, summarise_error
from .tracing import Tracer, has_no_kernel


class Study:
    def __init__(self, send: Callable[[dict[str, Any]], None], arguments: dict[str, Any]) -> None:
        self._send, self._arguments = send, arguments
        # Before the model's file, which may import the backend's package too.
        send({"stage": f"starting the {arguments['backend']} backend"})
        self._backend = _open(arguments["backend"])
        send({"stage": "building the model"})
        self._model = load_model(arguments["path"], arguments["function"])
        self._reference: Measurement | None = None
        self._cpu_error: BaseException | None = None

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
            self._send({"export_failure": _event(error)})
            self._backend = Absent("the model could not be exported and lowered")
            self._model.module.to("cpu")
            return False
        if lowered is None:
            return False
        calls, build = lowered
        self._send_calls(calls, "compiled")
        if build is not None and self._arguments["compiler"] != "none":
            self._send({"stage": "building the engines"})
            path: dict[str, Any] = {"compiler": self._arguments["backend"], "graphs": 1}
            try:
                path["run"] = self._run_of(measure(_built_at_first_call(build), self._model, self._backend))
            except Exception as error:
                path["failures"] = [_event(error)]
            self._send({"compiled": path})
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
        from .compiling import Compilation

        try:
            compilation = Compilation(self._model.module, compiler)
        except LookupError as error:
            if self._arguments["compiler"]:
                raise BadModel(f"--compiler: {error}") from error
            raise
        path: dict[str, Any] = {"compiler": compiler, "failures": compilation.failures}
        try:
            measurement = measure(compilation.function, self._model, self._backend)
            with torch.no_grad(), self._backend.fallbacks() as fallen:
                compilation.function(*self._model.inputs(self._backend.device))
            path["fallbacks"] = sorted({name.partition(".")[0] for name in fallen})
            if self._backend.runs_on and not compilation.failures:
                path["run"] = self._run_of(measurement)
        except Exception as error:
            compilation.failures.append(_event(error))
        self._send({"compiled": {**path, "graphs": compilation.graphs, "breaks": compilation.breaks()}})

    def _send_calls(self, calls: list[OpCall], path: str) -> None:
        """Each kind of call once, since a loop can make a great many."""
        kinds: dict[OpCall, int] = {}
        order = [kinds.setdefault(call, len(kinds)) for call in calls]
        backend = self._backend
        self._send({"calls": list(kinds), "order": order, "path": path, "basis": backend.basis, "how": backend.method})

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


def _open(name: str) -> Backend:
    if name == "cpu":
        return Backend()
    try:
        backend: Backend = importlib.import_module(f".{name}", __package__).open_backend()
    except Exception as error:
        return Absent(f"the {name} backend does not start ({summarise_error(error)}; see `envdoctor check`)")
    return backend


def _cleared(call: OpCall) -> OpCall:
    """In a model that ran, no op is unsupported."""
    if call.placement != "unsupported":
        return call
    return call._replace(placement="unknown", note=f"it fails only while it is watched: {call.note}")


def _event(error: BaseException) -> dict[str, Any]:
    return {"reason": summarise_error(error), "place": place_of_error(error)}


def _built_at_first_call(build: Callable[[], Any]) -> Callable[..., Any]:
    """So that the first call's time includes the build, as it does under torch.compile."""
    built: list[Any] = []

    def call(*inputs: Any) -> Any:
        if not built:
            built.append(build())
        return built[0](*inputs)

    return call
