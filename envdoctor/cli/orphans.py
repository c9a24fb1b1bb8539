"""Ends what a child left behind after leaving its process group, as a daemon does. Linux only."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator

_PR_SET_CHILD_SUBREAPER = 36
_GENERATIONS = 20


@contextlib.contextmanager
def no_orphans() -> Iterator[None]:
    """Such processes become our children, and not init's, when their parent dies."""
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
