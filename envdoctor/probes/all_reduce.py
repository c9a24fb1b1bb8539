"""A real all-reduce: a child a rank, and what their answers add up to. `check --deep` and `cluster` share it."""

import math
import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from typing import Literal, get_args

from envdoctor.frozen import frozen
from envdoctor.model.fact import Json, Unknown, known
from envdoctor.model.smoke import SmokeResult
from envdoctor.phrases import rank_ranges
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.packs import smoke_torch
from envdoctor.probes.smoke import is_busy, turn_on_the_gpu, working_devices

CollectiveBackend = Literal["nccl", "gloo"]
RankStage = Literal["import", "device", "connect", "reduce", "done"]

_STAGES = get_args(RankStage)
_DOING = {"import": "importing torch", "device": "starting the GPU", "connect": "connecting", "reduce": "reducing"}
# What a rank says when it is another that failed.
_ECHO = re.compile(r"closed by (remote )?peer|reset by peer|Broken pipe|remote process exited|ncclRemoteError")
# After one rank has failed, the others would wait for it until their deadline.
AFTER_A_FAILURE = 5.0
_LOOPBACK = {"linux": "lo", "darwin": "lo0"}


@frozen
class RankResult:
    rank: int
    # The last that it entered.
    stage: RankStage = "import"
    error: str = ""
    # Seconds in that stage, if it ran out of time.
    waited: float = 0
    # Bytes a second, and the size of the tensor.
    rate: float = 0
    mebibytes: int = 0
    output: str = ""


def run_rank(
    host: Host,
    python: str,
    arguments: Mapping[str, Json],
    scratch: str,
    keep_waiting: Callable[[], bool] = lambda: True,
) -> RankResult:
    """See `payloads/all_reduce.py`."""
    env = {"NCCL_DEBUG": "WARN", "OMP_NUM_THREADS": "1", "TMPDIR": scratch, "CUDA_CACHE_PATH": scratch}
    answer = host.run_payload(
        python, "all_reduce", dict(arguments), timeout=arguments["seconds"], env=env, keep_waiting=keep_waiting
    )
    said = {key: value for message in answer.messages for key, value in message.items()}
    rank, stage, process = arguments["rank"], said.get("stage", "import"), answer.process
    if stage == "done":
        return RankResult(rank, stage, rate=said["rate"], mebibytes=said["mebibytes"])
    output = process.output[-1000:]
    if process.timed_out:
        return RankResult(rank, stage, waited=arguments["seconds"] - said.get("after", 0), output=output)
    error = said.get("error") or f"Python {process.failure or 'exited early'}"
    # NCCL's own words come last.
    return RankResult(rank, stage, error if len(error) < 600 else f"{error[:200]} ... {error[-400:]}", output=output)


def backend_for(smoke: Sequence[SmokeResult]) -> CollectiveBackend | None:
    """The best that these results show to be usable. torch calls RCCL `nccl` too."""
    passed = {result.key: result.detail for result in smoke if result.outcome == "passed"}
    built = passed.get("backends:distributed", "")
    if "nccl" in built and any(key.startswith("matmul:cuda") for key in passed):
        return "nccl"
    return "gloo" if "gloo" in built else None


def conclude(backend: CollectiveBackend, size: int, results: Sequence[RankResult]) -> tuple[SmokeResult, list[int]]:
    """The result of the whole, and the ranks that it is about. Ranks that never answered are not among `results`."""
    whole = partial(SmokeResult, "all-reduce", backend, "distributed")
    if failed := [each for each in results if each.error]:
        first = min(failed, key=lambda each: (bool(_ECHO.search(each.error)), _STAGES.index(each.stage), each.rank))
        ranks = [each.rank for each in failed if _gist(each) == _gist(first)]
        detail = f"{rank_ranges(ranks)} of {size}, while {_DOING.get(first.stage)}: {first.error}"
        return whole("busy" if is_busy(first.error) else "failed", detail, first.output), ranks
    if silent := sorted(set(range(size)) - {each.rank for each in results}):
        return whole("timeout", f"no answer from {rank_ranges(silent)} of {size}"), silent
    stage = min((each.stage for each in results), key=_STAGES.index)
    behind = [each for each in results if each.stage == stage]
    ranks = [each.rank for each in behind]
    if stage == "done":
        return whole("passed", _measured(size, min(results, key=lambda each: each.rate))), ranks
    waited = min(each.waited for each in behind)
    detail = f"{rank_ranges(ranks)} of {size}: still {_DOING[stage]} after {waited:.0f} s"
    return whole("timeout", detail, behind[0].output), ranks


def _gist(result: RankResult) -> str:
    return re.sub(r"\d+", "", result.error)


def _measured(size: int, slowest: RankResult) -> str:
    if size == 1:
        return "1 rank, result verified; nothing was sent"
    # As nccl-tests counts it: https://github.com/NVIDIA/nccl-tests/blob/master/doc/PERFORMANCE.md
    bus = slowest.rate * 2 * (size - 1) / size
    return f"{size} ranks, result verified, bus bandwidth {bus / 1e9:.3g} GB/s with {slowest.mebibytes} MiB"


@probe("smoke-all-reduce")
def smoke_all_reduce(examination: Examination) -> tuple[SmokeResult, ...]:
    """Across this machine's GPUs, or between two processes on its CPU."""
    smoke = known(examination.result(smoke_torch)) or ()
    backend = backend_for(smoke)
    if backend is None or examination.target:
        return ()
    scratch = examination.scratch_folder()
    if isinstance(scratch, Unknown):
        return (SmokeResult("all-reduce", backend, "distributed", "skipped", scratch.reason),)
    working = working_devices(examination)
    if not working and any(each.outcome == "busy" for each in smoke):
        return (SmokeResult("all-reduce", backend, "distributed", "busy", "no GPU had room for the eager tests"),)
    devices = [int(name.partition(":")[2]) for name in working] if backend == "nccl" else [0, 1]
    shared = {
        "backend": backend,
        "size": len(devices),
        "seconds": examination.timeout,
        "store": {"file": os.path.join(scratch, "store")},
    }
    loopback = {f"{backend.upper()}_SOCKET_IFNAME": _LOOPBACK[sys.platform]} if sys.platform in _LOOPBACK else {}
    host = replace(examination.host, environ={**loopback, **examination.host.environ})
    give_up_at = math.inf

    def run(rank: int) -> RankResult:
        arguments = {**shared, "rank": rank, "local_rank": devices[rank]}
        return run_rank(host, examination.executable, arguments, scratch, lambda: time.monotonic() < give_up_at)

    with turn_on_the_gpu(examination), ThreadPoolExecutor(len(devices)) as pool:
        try:
            ranks = [pool.submit(run, rank) for rank in range(len(devices))]
            for ended in as_completed(ranks):
                if ended.result().error:
                    give_up_at = min(give_up_at, time.monotonic() + AFTER_A_FAILURE)
        finally:
            # Also where a thread could not be started, or this one is interrupted.
            give_up_at = -math.inf
    return (conclude(backend, len(devices), [rank.result() for rank in ranks])[0],)
