"""Runs a payload's smoke tests, and carries on past one that takes its process down."""

import contextlib
import errno
import os
import re
import time
from collections.abc import Mapping
from dataclasses import replace

from envdoctor import catalogue
from envdoctor.entry_points import guarded
from envdoctor.errors import limit_reached
from envdoctor.model.capability import Capability
from envdoctor.model.fact import Json, Unknown, known
from envdoctor.model.smoke import SmokeOutcome, SmokeResult
from envdoctor.model.snapshot import Crash
from envdoctor.model.variants import GPU_BACKENDS
from envdoctor.phrases import end_of, start_of
from envdoctor.probes.examination import Examination
from envdoctor.probes.packs import is_awake, probe_nvidia, smoke_torch
from envdoctor.probes.process import Completed

_OUTPUT_KEPT = 1500
_DETAIL_KEPT = 400
_BUSY = re.compile(
    rf"({'|'.join(GPU_BACKENDS).upper()}|Cuda|HIP|MPS|GPU)\b.{{0,30}}out of memory"
    r"|Error 2: out of memory|OutOfMemory|_OUT_OF_(DEVICE_)?MEMORY"
    r"|_STATUS_ALLOC_FAILED|_ALLOCATION_FAILED|busy or unavailable|exclusive-thread device already in use"
)
_NO_ROOM = re.compile(
    r"No space left on device|Read-only file system|No usable temporary directory|Disk quota|refused by envdoctor"
)
_NO_THREAD = re.compile(
    r"can't start new thread|Thread creation failed|pthread_create failed|fork: (retry: )?Resource temporarily"
)
# A context takes some hundred MiB, and as many as six children run together.
_ROOM_FOR_ALL = 6 * 1024**3
_PATIENCE_SECONDS = 60.0
_CACHE_VARIABLES = (
    "TMPDIR",
    "TEMP",
    "TMP",
    "TRITON_HOME",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TORCH_COMPILE_DEBUG_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "CUDA_CACHE_PATH",
    "XDG_CACHE_HOME",
    "MIOPEN_USER_DB_PATH",
    "MIOPEN_CUSTOM_CACHE_DIR",
)


def run_smoke_tests(
    examination: Examination,
    payload: str,
    arguments: Mapping[str, Json],
    first: tuple[str, str, Capability],
    env: Mapping[str, str] | None = None,
) -> tuple[SmokeResult, ...]:
    """Run the payload's `tests`. `first` names the test, subject and capability on which all the others depend.

    Caches point into a scratch folder, so that nothing is left behind and no earlier compile hides a fault.
    After a crash the payload starts again, and `arguments["done"]` holds the outcomes so far, by key.
    """
    scratch = examination.scratch_folder()
    if "contain" in arguments and not isinstance(scratch, Unknown):
        arguments = {**arguments, "scratch": scratch}
    variables = {**child_variables(examination, known(scratch)), **(env or {})}
    results: list[SmokeResult] = []
    with turn_on_the_gpu(examination):
        deadline = time.monotonic() + examination.timeout
        waiting = examination.host.announcer(f"the smoke tests of {first[1]}", _PATIENCE_SECONDS)
        while True:
            answer = examination.host.run_payload(
                examination.executable,
                payload,
                {**arguments, "done": {result.key: result.outcome for result in results}},
                timeout=max(deadline - time.monotonic(), 0.01),
                env=variables,
                keep_waiting=waiting,
            )
            results += [_reported(message, answer.process) for message in answer.messages if "outcome" in message]
            last = answer.last or {}
            if last.get("finished"):
                break
            interrupted = "test" in last and "outcome" not in last
            if interrupted:
                running = (last["test"], last["subject"], last["capability"])
            else:
                running = ("continue", os.path.basename(payload).removesuffix(".py"), first[2]) if results else first
            results.append(_cut_short(running, answer.process, examination.timeout))
            if not interrupted or answer.process.timed_out or len(results) == 1:
                break
    return _starved_as_skipped(examination, results)


def _starved_as_skipped(examination: Examination, results: list[SmokeResult]) -> tuple[SmokeResult, ...]:
    starved = [each for each in results if each.outcome == "failed" and _NO_THREAD.search(each.detail + each.output)]
    if starved:
        # The doctor and its other children count towards the same limit.
        shortage = OSError(errno.EAGAIN, starved[0].detail)
        if examination.side_by_side:
            raise shortage
        examination.crashes.append(Crash("smoke tests", limit_reached(shortage) or ""))
    return tuple(replace(each, outcome="skipped") if each in starved else each for each in results)


def child_variables(examination: Examination, scratch: str | None) -> dict[str, str]:
    """For any child that may import torch."""
    variables = {**(dict.fromkeys(_CACHE_VARIABLES, scratch) if scratch else {}), "CCACHE_DISABLE": "1"}
    for pack in catalogue.packs().values():
        if pack.when and pack.has("probe") and is_awake(examination, pack):
            with guarded(pack.name):
                own = getattr(pack.part("probe"), "import_variables", None)
                variables |= own(examination) if own else {}
    return variables


def turn_on_the_gpu(examination: Examination) -> contextlib.AbstractContextManager[object]:
    """Children take turns unless every GPU is known to admit them all. In exclusive-process mode it admits one."""
    nvidia = None if examination.target else known(examination.result(probe_nvidia))
    if nvidia is None:
        return contextlib.nullcontext()
    shared = {state.index for state in nvidia.states if state.compute_mode == "default"}
    roomy = [gpu.index in shared and (gpu.memory_free or 0) >= _ROOM_FOR_ALL for gpu in nvidia.gpus if gpu.visible]
    return contextlib.nullcontext() if all(roomy) and not nvidia.failure else examination.gpu_lock


def is_busy(error: str) -> bool:
    return _BUSY.search(error) is not None


def _reported(message: dict[str, Json], process: Completed) -> SmokeResult:
    outcome: SmokeOutcome = message["outcome"]
    detail, output = message.get("detail", ""), message.get("output", "")
    if outcome == "failed":
        output = f"{end_of(process.output, _OUTPUT_KEPT // 2)}\n{end_of(output, _OUTPUT_KEPT)}".strip()
        if is_busy(detail):
            outcome = "busy"
        elif _NO_ROOM.search(detail):
            outcome = "skipped"
    detail = start_of(detail, _DETAIL_KEPT)
    return SmokeResult(message["test"], message["subject"], message["capability"], outcome, detail, output)


def _cut_short(running: tuple[str, str, Capability], process: Completed, timeout: float) -> SmokeResult:
    output = end_of(process.output, _OUTPUT_KEPT)
    if process.timed_out:
        return SmokeResult(*running, "timeout", f"no answer in {timeout:g} s", output)
    last_words = end_of(output.splitlines()[-1].strip(), _DETAIL_KEPT) if output else ""
    detail = f"Python {process.failure or 'exited early'}" + (f": {last_words}" if last_words else "")
    return SmokeResult(*running, "failed", detail, output)


def working_devices(examination: Examination) -> list[str]:
    """Where eager work ran, and found room. Elsewhere the slow tests could only repeat a failure."""
    results = known(examination.result(smoke_torch)) or ()
    busy = {result.subject for result in results if result.outcome == "busy"}
    ran = (result.subject for result in results if result.test == "matmul" and result.outcome == "passed")
    return [device for device in ran if device not in busy]


def working_device(examination: Examination) -> str | None:
    return next(iter(working_devices(examination)), None)
