"""Limits on this process, as `ulimit` and cgroups set them. To reach one says nothing about the environment."""

import errno

_SHORTAGES = {
    errno.EMFILE: "open files (ulimit -n)",
    errno.ENFILE: "open files",
    errno.EAGAIN: "processes (ulimit -u, or the cgroup's pids.max)",
    errno.ENOMEM: "memory (ulimit -v)",
}


def limit_reached(error: BaseException) -> str | None:
    """Which limit it was, if that is what the error means."""
    if isinstance(error, MemoryError) or (isinstance(error, ImportError) and "failed to map segment" in str(error)):
        what: str | None = _SHORTAGES[errno.ENOMEM]
    elif isinstance(error, RuntimeError) and "can't start new thread" in str(error):
        what = "threads or memory (ulimit -u, ulimit -v)"
    else:
        what = _SHORTAGES.get(error.errno or 0) if isinstance(error, OSError) else None
    return what and f"the limit on {what} was reached"
