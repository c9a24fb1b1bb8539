"""Starts the child that runs the model, and groups the calls that it reports into ops and segments."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import replace

from envdoctor.errors import UsageError
from envdoctor.model.codec import decode, rewrite_texts
from envdoctor.model.fact import Json
from envdoctor.model.ops import PLACEMENTS, Op, OpsReport, Segment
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
    problems = _problems(answer, _line_in(stack, os.path.dirname(path)))
    return read_answer(facts | {"model": model, "backend": backend, "python": python, "problems": problems})


def _split(host: Host, model: str) -> tuple[str, str]:
    file, _, function = model.rpartition(":")
    if not file or not function.isidentifier():
        raise UsageError(f"{model}: give a file and a function in it, as in model.py:build")
    path = os.path.abspath(os.path.expanduser(file))
    if not host.is_file(path):
        raise UsageError(f"{file}: {'not a regular file' if host.exists(path) else 'no such file'}")
    return path, function


def _problems(answer: Answer, line: str) -> list[str]:
    stage, problems = "starting", []
    for message in answer.messages:
        stage = message.get("stage", stage)
        if "error" in message:
            advice = "; `envdoctor check` finds the cause" if stage == "importing torch" else ""
            problems.append(f"while {stage}: {message['error']}{advice}")
    if not (answer.last or {}).get("finished"):
        advice = "; --timeout allows more" if answer.process.timed_out else ""
        problems.append(f"Python {answer.process.failure or 'exited early'} while {stage}{line}{advice}")
    return problems


def _line_in(stack: str, folder: str) -> str:
    """The innermost line of the user's in faulthandler's dump."""
    for path, line in _FRAME.findall(stack):
        if path.startswith(folder + os.sep) and "site-packages" not in path[len(folder) :]:
            return f", at {_shown_path(path)}:{line}"
    return ""


def read_answer(facts: dict[str, Json]) -> OpsReport:
    """Its `ops` are the kinds of call, and `order` has the position among them of each call that was made."""
    report = rewrite_texts(decode(OpsReport, facts), lambda text, _, key: _shown_path(text) if key == "path" else text)
    calls = [report.ops[position] for position in facts.get("order", ())]
    ops = sorted(_grouped(calls), key=lambda op: (PLACEMENTS.index(op.placement), -op.count))
    runs = itertools.groupby(calls, lambda call: call.placement)
    return replace(report, ops=tuple(ops), segments=tuple(Segment(placement, _grouped(run)) for placement, run in runs))


def _grouped(calls: Iterable[Op]) -> tuple[Op, ...]:
    groups: dict[tuple[str, str], list[Op]] = {}
    for call in calls:
        groups.setdefault((call.name, call.placement), []).append(call)
    return tuple(map(_joined, groups.values()))


def _joined(calls: list[Op]) -> Op:
    sites = tuple(dict.fromkeys(call.sites[0] for call in calls))
    note = "; ".join(dict.fromkeys(call.note for call in calls if call.note))
    return replace(calls[0], count=len(calls), sites=sites, note=note)


def _shown_path(path: str) -> str:
    """Short: from site-packages, or from the working folder."""
    for marker in ("site-packages", "dist-packages"):
        if f"{os.sep}{marker}{os.sep}" in path:
            return path.rpartition(f"{marker}{os.sep}")[2]
    with contextlib.suppress(OSError):
        return path.removeprefix(os.getcwd() + os.sep)
    return path
