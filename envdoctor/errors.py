"""Errors that say nothing about the environment: bad usage, and limits on this process."""

import errno
from collections.abc import Collection, Iterable

from envdoctor.phrases import first_few

_MOST_LISTED = 40
_SHORTAGES = {
    errno.EMFILE: "open files (ulimit -n)",
    errno.ENFILE: "open files",
    errno.EAGAIN: "processes (ulimit -u, or the cgroup's pids.max)",
    errno.ENOMEM: "memory (ulimit -v)",
}


class UsageError(Exception):
    """Bad usage or unreadable input: exit 2, with this message."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message that names the nearest choices; empty when none is near."""
    import difflib

    nearest = difflib.get_close_matches(word, list(choices), n=3, cutoff=0.5)
    return f"; did you mean {' or '.join(nearest)}?" if nearest else ""


def hint_among(word: str, choices: Collection[str]) -> str:
    """As `did_you_mean`, whatever the word's case. When none is near, it lists the choices."""
    nearest = did_you_mean(word, choices) or did_you_mean(word.lower(), choices)
    return nearest or f"; there are {first_few(list(choices), _MOST_LISTED)}"


def limit_reached(error: BaseException) -> str | None:
    """Which limit of `ulimit` or a cgroup it was, if that is what the error means."""
    if isinstance(error, MemoryError) or (isinstance(error, ImportError) and "failed to map segment" in str(error)):
        what: str | None = _SHORTAGES[errno.ENOMEM]
    elif isinstance(error, RuntimeError) and "can't start new thread" in str(error):
        what = "threads or memory (ulimit -u, ulimit -v)"
    else:
        what = _SHORTAGES.get(error.errno or 0) if isinstance(error, OSError) else None
    return what and f"the limit on {what} was reached"
