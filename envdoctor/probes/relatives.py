"""The processes above and below one. Linux says it in /proc. Elsewhere it takes psutil, which the zipapp lacks."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_MOST_GENERATIONS = 20


class Started(NamedTuple):
    command: list[str]
    environ: Mapping[str, str]


def children(pid: int) -> set[int]:
    """On Linux only."""
    with contextlib.suppress(OSError):
        return {int(name) for name in os.listdir("/proc") if name.isdigit() and _parent(int(name)) == pid}
    return set()


def descendants(pid: int) -> set[int]:
    if sys.platform != "linux":
        with contextlib.suppress(ImportError):
            import psutil

            with contextlib.suppress(psutil.Error):
                return {each.pid for each in psutil.Process(pid).children(recursive=True)}
    return {each for child in children(pid) for each in (child, *descendants(child))}


def ancestors() -> Iterator[Started]:
    """This process's, nearest first, as far as they may be read."""
    if sys.platform != "linux":
        yield from _by_psutil()
        return
    pid = os.getppid()
    with contextlib.suppress(OSError):
        for _ in range(_MOST_GENERATIONS):
            pairs = (entry.partition("=") for entry in _words(pid, "environ"))
            yield Started(_words(pid, "cmdline"), {name: value for name, _, value in pairs})
            pid = _parent(pid)


def _by_psutil() -> Iterator[Started]:
    with contextlib.suppress(ImportError):
        import psutil

        with contextlib.suppress(psutil.Error, OSError):
            yield from (Started(parent.cmdline(), parent.environ()) for parent in psutil.Process().parents())


def _parent(pid: int) -> int:
    """0 if there is none, or the process is gone."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        # Its name, in brackets, may hold anything.
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return 0


def _words(pid: int, file: str) -> list[str]:
    return os.fsdecode(Path(f"/proc/{pid}/{file}").read_bytes()).split("\0")
