"""However a command ends, on a signal too, its `finally` blocks run whole and no process or folder is left."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_PR_SET_CHILD_SUBREAPER = 36
_M_ARENA_MAX = -8
_GENERATIONS = 20


def run_to_its_end(command: Callable[[], int]) -> int:
    """Its exit code, or that of the first signal."""
    # A shell that `exec`s us hands over children of its own, such as the `tee` of a process substitution.
    inherited = _children()
    _prepare_linux()
    signals = Signals()
    try:
        code = signals.interrupting(command)
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    finally:
        _leave_nothing(inherited)
    return 128 + signals.first if signals.first else code


def _prepare_linux() -> None:
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            libc = ctypes.CDLL(None)
            # Processes that leave their group, as a daemon does, become our children and not init's.
            libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            # glibc reserves 64 MiB of address space for each thread's own heap, which soon adds up to a `ulimit -v`.
            libc.mallopt(_M_ARENA_MAX, 1)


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

    def interrupting(self, command: Callable[[], int]) -> int:
        """Outside this call a signal is only noted."""
        self._is_armed = True
        try:
            self.install()
            return command()
        finally:
            self._is_armed = False
            self._repeat_after(0)

    def _receive(self, number: int, _frame: object) -> None:
        if os.getpid() != self._process:
            # A fork has nothing of its own to clean up.
            os._exit(128 + number)
        self.first = self.first or number
        if self._is_armed:
            # Python drops an exception that is raised in a finalizer, and a bare `except:` does too.
            self._repeat_after(1)
            if not _is_unwinding():
                raise KeyboardInterrupt

    def _repeat_after(self, seconds: int) -> None:
        if sys.platform != "win32" and self.first:
            signal.signal(signal.SIGALRM, self._receive)
            signal.alarm(seconds)


def _is_unwinding() -> bool:
    """Whether the interrupted code is handling an earlier interrupt."""
    error = sys.exc_info()[1]
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _leave_nothing(spared: set[int]) -> None:
    _end_children(spared)
    # A module that was never imported has nothing to clear away.
    for module, function in (("process", "kill_running"), ("scratch", "remove_all")):
        if clear := getattr(sys.modules.get(f"envdoctor.probes.{module}"), function, None):
            clear()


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
    if sys.platform != "linux":
        return set()
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:
        return set()
    from envdoctor.probes.process import children

    return children(os.getpid())
