"""However a command ends, on a signal too, its `finally` blocks run whole and no process or folder is left."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_REPEAT_SECONDS = 1.0
_PR_SET_CHILD_SUBREAPER = 36
_GENERATIONS = 20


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


@contextlib.contextmanager
def no_orphans() -> Iterator[None]:
    """On Linux, ends the processes that left their group as a daemon does. They become our children, not init's."""
    if sys.platform != "linux":
        yield
        return
    # A shell that `exec`s us hands over children of its own, such as the `tee` of a process substitution.
    inherited = _children()
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        _end_children(spared=inherited)


def _end_children(spared: set[int]) -> None:
    for _ in range(_GENERATIONS):
        if not (ours := [pid for pid in _children() - spared if _has_own_session(pid)]):
            return
        for pid in ours:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.01)


def _has_own_session(pid: int) -> bool:
    """Every probe's child is started in a new session; what is in ours belongs to the user's shell."""
    try:
        return os.getsid(pid) != os.getsid(0)
    except OSError:
        return False


def _children() -> set[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:
        return set()
    from envdoctor.probes.relatives import children

    return children(os.getpid())


def leave_nothing() -> None:
    """What a signal kept the command from clearing away. A module that was never imported has nothing."""
    for module, function in (("process", "kill_running"), ("scratch", "remove_all")):
        if clear := getattr(sys.modules.get(f"envdoctor.probes.{module}"), function, None):
            clear()
