"""Starts the child that runs the model, and groups the calls that it reports into ops and segments."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from envdoctor.errors import UsageError
from envdoctor.model.fact import Json
from envdoctor.model.ops import (
    PLACEMENTS,
    CallSite,
    CompiledPath,
    Event,
    Op,
    OpsReport,
    Output,
    Placement,
    Segment,
    TimedRun,
)
from envdoctor.probes.host import Answer, Host
from envdoctor.probes.scratch import scratch_folder

BACKENDS = ("xla", "neuron", "tensorrt", "cuda", "cpu")
# Compilers' caches only: the model may need the user's own, for its weights.
_SCRATCH_VARIABLES = (
    *("TMPDIR", "TEMP", "TMP", "TORCHINDUCTOR_CACHE_DIR", "TORCH_COMPILE_DEBUG_DIR", "TRITON_CACHE_DIR"),
    *("CUDA_CACHE_PATH", "PYTORCH_KERNEL_CACHE_PATH", "NEURON_COMPILE_CACHE_URL", "TPU_LOG_DIR"),
)
_FRAME = re.compile(r'File "(.+)", line (\d+)')


def study(
    host: Host, python: str, model: str, backend: str, compiler: str | None, tolerance: float | None
) -> OpsReport:
    """`model` is FILE.py:FUNCTION. The whole has the host's timeout."""
    path, function = _split(host, model)
    with scratch_folder() as scratch:
        stack_file = os.path.join(scratch, "stack.txt")
        arguments = {
            "path": path,
            "function": function,
            "backend": backend,
            "compiler": compiler,
            "tolerance": tolerance,
            "scratch": scratch,
            "stack_file": stack_file,
            "stack_after": max(host.timeout - 1, host.timeout * 0.8),
        }
        env = dict.fromkeys(_SCRATCH_VARIABLES, scratch)
        if backend != "neuron":
            # torch would import any installed backend, and a TPU's contacts the cloud metadata service.
            env["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
        answer = host.run_payload(python, "ops/__init__", arguments, timeout=host.timeout, env=env)
        stack = host.read_text(stack_file) or ""
    facts = {key: value for message in answer.messages for key, value in message.items()}
    if "bad_input" in facts:
        raise UsageError(facts["bad_input"])
    if not facts and not answer.process.timed_out:
        raise UsageError(f"{python} {answer.process.failure or 'is not a Python interpreter'}")
    report = read_answer(OpsReport(model, backend, python), facts)
    return replace(report, problems=_problems(answer, _line_in(stack, os.path.dirname(path))))


def _split(host: Host, model: str) -> tuple[str, str]:
    file, _, function = model.rpartition(":")
    if not file or not function.isidentifier():
        raise UsageError(f"{model}: give a file and a function in it, as in model.py:build")
    path = os.path.abspath(os.path.expanduser(file))
    if not host.is_file(path):
        raise UsageError(f"{file}: {'not a regular file' if host.exists(path) else 'no such file'}")
    return path, function


def _problems(answer: Answer, line: str) -> tuple[str, ...]:
    stage, problems = "starting", []
    for message in answer.messages:
        stage = message.get("stage", stage)
        if "error" in message:
            advice = "; `envdoctor check` finds the cause" if stage == "importing torch" else ""
            problems.append(f"while {stage}: {message['error']}{advice}")
    if not (answer.last or {}).get("finished"):
        advice = "; --timeout allows more" if answer.process.timed_out else ""
        problems.append(f"Python {answer.process.failure or 'exited early'} while {stage}{line}{advice}")
    return tuple(problems)


def _line_in(stack: str, folder: str) -> str:
    """The innermost line of the user's in faulthandler's dump."""
    for path, line in _FRAME.findall(stack):
        if path.startswith(folder + os.sep) and "site-packages" not in path[len(folder) :]:
            return f", at {_shown_path(path)}:{line}"
    return ""


class _OpCall(NamedTuple):
    name: str
    placement: Placement
    note: str
    site: CallSite


def read_answer(report: OpsReport, facts: dict[str, Json]) -> OpsReport:
    kinds = [
        _OpCall(name, placement, note, _site(place, module))
        for name, placement, note, place, module in facts.get("calls", ())
    ]
    calls = [kinds[index] for index in facts.get("order", ())]
    return replace(
        report,
        torch=facts.get("torch"),
        basis=facts.get("basis", report.basis),
        method=facts.get("how", ""),
        path=facts.get("path", report.path),
        ops=tuple(sorted(_grouped(calls), key=lambda op: (PLACEMENTS.index(op.placement), -op.count))),
        segments=tuple(
            Segment(placement, _grouped(run))
            for placement, run in itertools.groupby(calls, lambda call: call.placement)
        ),
        eager=_run(facts.get("eager")),
        compiled=_compiled(facts.get("compiled"), facts.get("export_failure")),
    )


def _grouped(calls: Iterable[_OpCall]) -> tuple[Op, ...]:
    groups: dict[tuple[str, Placement], list[_OpCall]] = {}
    for call in calls:
        groups.setdefault((call.name, call.placement), []).append(call)
    return tuple(
        Op(
            name,
            placement,
            len(group),
            tuple(dict.fromkeys(call.site for call in group)),
            "; ".join(dict.fromkeys(call.note for call in group if call.note)),
        )
        for (name, placement), group in groups.items()
    )


@functools.cache
def _shown_path(path: str) -> str:
    """Short: from site-packages, or from the working folder."""
    for marker in ("site-packages", "dist-packages"):
        if f"{os.sep}{marker}{os.sep}" in path:
            return path.rpartition(f"{marker}{os.sep}")[2]
    with contextlib.suppress(OSError):
        return path.removeprefix(os.getcwd() + os.sep)
    return path


def _site(place: Json, module: str = "") -> CallSite:
    return CallSite(_shown_path(place[0]), place[1], module) if place else CallSite(None, None, module)


def _run(sent: Json) -> TimedRun | None:
    return TimedRun(**{**sent, "outputs": tuple(Output(**row) for row in sent["outputs"])}) if sent else None


def _events(sent: Iterable[Json]) -> tuple[Event, ...]:
    return tuple(dict.fromkeys(Event(event["reason"], _site(event["place"])) for event in sent))


def _compiled(sent: Json, export_failure: Json) -> CompiledPath | None:
    if not sent:
        return CompiledPath("torch.export", lowering_failures=_events([export_failure])) if export_failure else None
    return CompiledPath(
        sent["compiler"],
        sent["graphs"],
        _events(sent.get("breaks", ())),
        tuple(sent.get("fallbacks", ())),
        _events(filter(None, [export_failure, *sent.get("failures", ())])),
        _run(sent.get("run")),
    )
