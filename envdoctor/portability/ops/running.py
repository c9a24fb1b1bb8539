"""Starts the child that runs the model, and turns whatever becomes of it into a report."""

import os
import re
from dataclasses import replace

from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.model.ops import OpsReport
from envdoctor.portability.ops.reading import read_answer, shown_path
from envdoctor.probes.host import Answer, Host
from envdoctor.probes.scratch import scratch_folder

BACKENDS = ("xla", "neuron", "tensorrt", "cuda", "cpu")
# Compilers' caches only: the model may need the user's own, for its weights.
_SCRATCH_VARIABLES = (
    *("TMPDIR", "TEMP", "TMP", "TORCHINDUCTOR_CACHE_DIR", "TORCH_COMPILE_DEBUG_DIR", "TRITON_CACHE_DIR"),
    *("CUDA_CACHE_PATH", "PYTORCH_KERNEL_CACHE_PATH", "NEURON_COMPILE_CACHE_URL", "TPU_LOG_DIR"),
)
_FRAME = re.compile(r'File "(.+)", line (\d+)')


@frozen
class Question:
    # FILE.py:FUNCTION
    model: str
    backend: str
    python: str
    timeout: float
    compiler: str | None = None
    tolerance: float | None = None


def study(host: Host, question: Question) -> OpsReport:
    path, function = _split(host, question.model)
    with scratch_folder() as scratch:
        stack_file = os.path.join(scratch, "stack.txt")
        arguments = {
            "path": path,
            "function": function,
            "backend": question.backend,
            "compiler": question.compiler,
            "tolerance": question.tolerance,
            "scratch": scratch,
            "stack_file": stack_file,
            "stack_after": max(question.timeout - 1, question.timeout * 0.8),
        }
        env = dict.fromkeys(_SCRATCH_VARIABLES, scratch)
        if question.backend != "neuron":
            # torch would import any installed backend, and a TPU's contacts the cloud metadata service.
            env["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
        answer = host.run_payload(question.python, "ops/__init__", arguments, timeout=question.timeout, env=env)
        stack = host.read_text(stack_file) or ""
    facts = {key: value for message in answer.messages for key, value in message.items()}
    if "bad_input" in facts:
        raise UsageError(facts["bad_input"])
    if not facts and not answer.process.timed_out:
        raise UsageError(f"{question.python} {answer.process.failure or 'is not a Python interpreter'}")
    report = read_answer(OpsReport(question.model, question.backend, question.python), facts)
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
            return f", at {shown_path(path)}:{line}"
    return ""
