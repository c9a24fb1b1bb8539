"""Ctrl-C, SIGTERM and SIGHUP end a command in one way: through its `finally` blocks, which no signal cuts short."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_REPEAT_SECONDS = 1.0


class Signals:
    """Raises KeyboardInterrupt for each, since code that survives a crash or a `sys.exit` lets that one pass."""

    def __init__(self) -> None:
        self.first: int | None = None
        self._is_armed = False
        self._process = os.getpid()

    def install(self) -> None:
        for number in (getattr(signal, name) for name in _NAMES if hasattr(signal, name)):
            # As under nohup.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._receive)

    @contextlib.contextmanager
    def interrupting(self) -> Iterator[None]:
        """Outside this block a signal is only noted."""
        self._is_armed = True
        try:
            if self.first:
                raise KeyboardInterrupt
            yield
        finally:
            self._is_armed = False
            self._repeat_after(0)

    def _receive(self, number: int, _frame: object) -> None:
        if os.getpid() != self._process:
            # A fork has nothing of its own to clean up.
            os._exit(128 + number)
        self.first = self.first or number
        if not self._is_armed:
            return
        # Python drops an exception that is raised in a finalizer, and a bare `except:` does too.
        self._repeat_after(_REPEAT_SECONDS)
        if not _is_unwinding():
            raise KeyboardInterrupt

    def _repeat_after(self, seconds: float) -> None:
        if sys.platform != "win32" and self.first:
            signal.signal(signal.SIGALRM, self._receive)
            signal.setitimer(signal.ITIMER_REAL, seconds)


def _is_unwinding() -> bool:
    """Whether the interrupted code is handling an earlier interrupt."""
    error = sys.exc_info()[1]
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
