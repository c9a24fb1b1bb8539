"""Keeping the journal true when envdoctor is interrupted or killed."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

# SIGALRM repeats an interruption that was swallowed.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK", "SIGALRM")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds signals back, so that a short change and its record are made together."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    # One that is ignored, as under nohup, stays so for the children that start meanwhile.
    heeded = [number for number in _SIGNALS if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in heeded}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in received:
            signal.raise_signal(number)


@contextlib.contextmanager
def if_killed(action: Callable[[], object]) -> Iterator[tuple[int, ...]]:
    """If this process is killed within the block, a forked copy of it runs the action.

    The copy first waits for every child that was given the yielded descriptors. Windows cannot fork, and has no copy.
    """
    if sys.platform == "win32":
        yield ()
        return
    read_end, write_end = os.pipe()
    copy = os.fork()
    if copy == 0:
        try:
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            os.close(write_end)
            os.read(read_end, 1)
            action()
        finally:
            os._exit(0)
    try:
        # Out of reach of a kill that is sent to the whole job.
        os.setpgid(copy, copy)
        yield (write_end,)
    finally:
        os.kill(copy, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(copy, 0)
        os.close(read_end)
        os.close(write_end)
