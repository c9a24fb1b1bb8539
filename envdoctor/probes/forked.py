"""Work in a fork of the doctor: on another core, and where a file that changes under a memory map cannot kill us."""

import contextlib
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Forked(Generic[T]):
    """Starts at once. Where forking is not safe, the work is done in this process when its result is asked for."""

    def __init__(self, work: Callable[[], T], wanted: bool = True) -> None:
        self._work = work
        self._child: tuple[int, int] | None = None
        with contextlib.suppress(OSError):
            if wanted and sys.platform == "linux" and _is_only_thread():
                self._child = _fork(work)

    def result(self) -> T:
        if self._child is None:
            return self._work()
        with open(self._child[1], "rb", closefd=False) as pipe:
            answer = pipe.read()
        if not answer:
            raise ChildProcessError("the process that read the files died")
        result: T = pickle.loads(answer)
        return result

    def close(self) -> None:
        if sys.platform == "linux" and self._child is not None:
            (pid, reading), self._child = self._child, None
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.close(reading)
                try:
                    # It may be stuck on a dead mount.
                    threading.Thread(target=os.waitpid, args=(pid, 0), daemon=True).start()
                except RuntimeError:
                    os.waitpid(pid, 0)


def _is_only_thread() -> bool:
    """A fork copies only the calling thread, and with it any lock that another holds, in a library too."""
    for _ in range(5):
        if len(os.listdir("/proc/self/task")) == 1:
            return True
        # The kernel lists a thread for a moment after it has been joined.
        time.sleep(0.001)
    return False


def _fork(work: Callable[[], object]) -> tuple[int, int]:
    reading, writing = os.pipe()
    pid = os.fork()
    if pid:
        os.close(writing)
        return pid, reading
    try:
        os.close(reading)
        with open(writing, "wb") as pipe:
            pipe.write(pickle.dumps(work()))
    finally:
        os._exit(0)
