"""Processors, memory and disk, and the limits that a container or a scheduler puts on them."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import PurePosixPath

from envdoctor.model.system import Resources
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host

# cgroup v1 writes "no limit" as a number near 2**63.
_NO_LIMIT = 2**60


@probe("resources")
def probe_resources(examination: Examination) -> Resources:
    host = examination.host
    memory, available = _memory()
    shm, shm_free = _space(host.system_path("/dev/shm"))
    temp = next(filter(None, map(host.environ.get, ("TMPDIR", "TEMP", "TMP"))), host.system_path("/tmp"))
    return Resources(
        cpus=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        cpu_limit=min(_cpu_limits(host), default=None),
        memory=memory,
        memory_available=available,
        memory_limit=min(_memory_limits(host), default=None),
        shm=shm,
        shm_free=shm_free,
        temp_free=_space(temp)[1],
        environment_free=_space(examination.python.prefix or examination.executable)[1],
    )


def _memory() -> tuple[int | None, int | None]:
    """Total and available. Linux says it in a file, which spares the import of psutil. The zipapp has none."""
    stated = dict(re.findall(r"(MemTotal|MemAvailable): +(\d+) kB", Host().read_text("/proc/meminfo") or ""))
    if len(stated) == 2:
        return int(stated["MemTotal"]) << 10, int(stated["MemAvailable"]) << 10
    with contextlib.suppress(ImportError, OSError, LookupError, ValueError):
        import psutil

        usage = psutil.virtual_memory()
        return usage.total, usage.available
    return None, None


def _space(path: str) -> tuple[int, int] | tuple[None, None]:
    """Total and free. A tmpfs without a limit reports a size of 0."""
    with contextlib.suppress(OSError, ValueError):
        if (usage := shutil.disk_usage(path)).total:
            return usage.total, usage.free
    return None, None


def _memory_limits(host: Host) -> Iterator[int]:
    for folder in _cgroup_folders(host, "memory"):
        yield from _numbers(host, folder, "memory.max", "memory.limit_in_bytes")


def _cpu_limits(host: Host) -> Iterator[float]:
    for folder in _cgroup_folders(host, "cpu"):
        match _numbers(host, folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                yield round(quota / period, 2)


def _numbers(host: Host, folder: str, *names: str) -> list[int]:
    """The real limits in these files: not `max`, -1 or the like."""
    words = [word for name in names for word in (host.read_text(f"{folder}/{name}", 64) or "").split()]
    return [int(word) for word in words if word.isdecimal() and 0 < int(word) < _NO_LIMIT]


def _cgroup_folders(host: Host, controller: str) -> Iterator[str]:
    """This process's groups and all their ancestors, since any of them may hold the tightest limit."""
    for line in (host.read_text(host.system_path("/proc/self/cgroup")) or "0::/").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            mount = host.system_path("/sys/fs/cgroup" + (f"/{controller}" if controllers else ""))
            parts = PurePosixPath(path).parts[1:]
            # A container may have one of the ancestors mounted as its root, so the path can start anywhere.
            tails = ("/".join((mount, *parts[start:])) for start in range(len(parts)))
            folder = next(filter(host.is_dir, tails), mount)
            while folder.startswith(mount):
                yield folder
                folder = folder.rpartition("/")[0]
