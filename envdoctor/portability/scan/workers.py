"""Reads files in several processes. One that dies costs only its file, and none outlives the command."""

import errno
import gc
import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

from envdoctor.portability.scan.files import File
from envdoctor.portability.scan.reading import Examined, Task, examine
from envdoctor.portability.scan.ties import Reading
from envdoctor.source_files import Unparsed

_MOST_WORKERS = 8
_BATCH = 16
# Of processor time, for one file.
LONGEST_SECONDS = 30


def examine_all(tasks: Sequence[Task], backend: str) -> Iterator[Examined]:
    pending = [tasks[start : start + _BATCH] for start in range(0, len(tasks), _BATCH)]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    context: Any = multiprocessing.get_context("fork" if hasattr(os, "sched_getaffinity") else "spawn")
    processes = []
    busy: dict[Any, Sequence[Task]] = {}
    idle: list[Any] = []
    try:
        while pending or busy:
            while pending and len(busy) < min(cores, _MOST_WORKERS):
                if not idle:
                    ours, theirs = context.Pipe()
                    processes.append(context.Process(target=_serve, args=(theirs, [ours, *busy], backend), daemon=True))
                    processes[-1].start()
                    theirs.close()
                    idle.append(ours)
                connection = idle.pop()
                busy[connection] = pending.pop()
                connection.send(busy[connection])
            ready: list[Any] = wait(list(busy))
            for connection in ready:
                batch = busy.pop(connection)
                try:
                    yield from filter(None, connection.recv())
                    idle.append(connection)
                except (EOFError, OSError):
                    connection.close()
                    pending += [[task] for task in batch if len(batch) > 1]
                    yield from (_lost(task.file) for task in batch if len(batch) == 1)
    finally:
        for process in processes:
            process.kill()
            process.join()


def _lost(file: File) -> Examined:
    return Examined(Reading(file.path, unparsed=[Unparsed(file.path, "the process that was reading it died")]))


def _serve(connection: Connection, parents: Sequence[Connection], backend: str) -> None:
    """Once the parent's ends are closed here, its death ends this loop."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "SIGVTALRM"):
        signal.signal(signal.SIGVTALRM, _give_up)
    for end in parents:
        end.close()
    gc.freeze()
    gc.disable()
    try:
        while True:
            connection.send([_examine(task, backend) for task in connection.recv()])
    except (EOFError, OSError):
        return


def _give_up(_number: int, _frame: object) -> NoReturn:
    raise TimeoutError(errno.ETIMEDOUT, f"it takes more than {LONGEST_SECONDS} s")


def _examine(task: Task, backend: str) -> Examined | None:
    """Collecting between files, and not while a tree grows, is much faster."""
    if hasattr(signal, "SIGVTALRM"):
        signal.setitimer(signal.ITIMER_VIRTUAL, LONGEST_SECONDS, LONGEST_SECONDS)
    examined = examine(task, backend)
    gc.collect(0)
    return examined
