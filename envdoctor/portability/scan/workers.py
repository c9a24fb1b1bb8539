"""Reads files in several processes. One that dies costs only its file, and none outlives the command."""

import errno
import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial

from envdoctor.portability.scan.readers import File, FileReading, read_file
from envdoctor.source_files.text import Unparsed

_MOST_WORKERS = 8
_BATCH = 8
_DEEPEST_WALK = 3000
# Both of processor time: for one file, and between looks at whether to go on with it.
LONGEST_SECONDS = 30
_TICK = 0.05

# In a worker, whether the command has been interrupted.
_is_called_off: Callable[[], bool]


def read_files(files: Sequence[File], backend: str) -> list[FileReading]:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    workers = min(cores, _MOST_WORKERS, math.ceil(len(files) / _BATCH)) or 1
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    listener, caller = context.Pipe(duplex=False)
    try:
        with listener, caller, ProcessPoolExecutor(workers, context, _prepare_worker, (listener.poll,)) as pool:
            try:
                return list(filter(None, pool.map(partial(_read, backend=backend), files, chunksize=_BATCH)))
            finally:
                # The pool waits for its workers. Killing one in the middle of an answer would make it wait for ever.
                caller.send("stop")
    except BrokenProcessPool:
        if half := len(files) // 2:
            return read_files(files[:half], backend) + read_files(files[half:], backend)
        path = files[0].path
        return [FileReading(path, unparsed=[Unparsed(path, "the process that was reading it died")])]


def _prepare_worker(is_called_off: Callable[[], bool]) -> None:
    global _is_called_off
    _is_called_off = is_called_off
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.setrecursionlimit(_DEEPEST_WALK)
    # Collecting between files, and not while a tree grows, is much faster.
    gc.freeze()
    gc.disable()


def _end_with_parent() -> None:
    """A pool's workers would wait for ever on a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _read(file: File, backend: str) -> FileReading | None:
    deadline = time.process_time() + LONGEST_SECONDS

    def stop_if_due(*_: object) -> None:
        nonlocal deadline
        if _is_called_off():
            raise KeyboardInterrupt
        if time.process_time() > deadline:
            deadline = math.inf
            raise TimeoutError(errno.ETIMEDOUT, f"it takes more than {LONGEST_SECONDS} s")

    stop_if_due()
    _tick(stop_if_due, _TICK)
    try:
        return read_file(file, backend)
    finally:
        _tick(signal.SIG_IGN, 0)
        gc.collect(0)


def _tick(handler: Callable[..., None] | signal.Handlers, seconds: float) -> None:
    if sys.platform != "win32":
        signal.signal(signal.SIGVTALRM, handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)
