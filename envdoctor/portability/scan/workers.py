"""Reads files in several processes. One that dies costs only its file, and none outlives the command."""

import errno
import gc
import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial
from typing import NoReturn

from envdoctor.portability.scan.readers import Examined, Task, examine
from envdoctor.portability.scan.ties import FileReading
from envdoctor.source_files import Unparsed

_MOST_WORKERS = 8
_BATCH = 8
# Of processor time, for one file.
LONGEST_SECONDS = 30


def examine_all(tasks: Sequence[Task], backend: str) -> list[Examined]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, _MOST_WORKERS, math.ceil(len(tasks) / _BATCH)) or 1
    context = multiprocessing.get_context("fork" if hasattr(os, "sched_getaffinity") else "spawn")
    try:
        with ProcessPoolExecutor(workers, context, _prepare_worker) as pool:
            return list(filter(None, pool.map(partial(_examine, backend=backend), tasks, chunksize=_BATCH)))
    except BrokenProcessPool:
        if half := len(tasks) // 2:
            return examine_all(tasks[:half], backend) + examine_all(tasks[half:], backend)
        path = tasks[0].file.path
        return [Examined(FileReading(path, unparsed=[Unparsed(path, "the process that was reading it died")]))]


def _prepare_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.freeze()
    gc.disable()


def _end_with_parent() -> None:
    """A pool's workers would wait for ever on a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _give_up(_number: int, _frame: object) -> NoReturn:
    raise TimeoutError(errno.ETIMEDOUT, f"it takes more than {LONGEST_SECONDS} s")


def _examine(task: Task, backend: str) -> Examined | None:
    """Collecting between files, and not while a tree grows, is much faster."""
    if hasattr(signal, "SIGVTALRM"):
        signal.signal(signal.SIGVTALRM, _give_up)
        signal.setitimer(signal.ITIMER_VIRTUAL, LONGEST_SECONDS, LONGEST_SECONDS)
    examined = examine(task, backend)
    gc.collect(0)
    return examined
