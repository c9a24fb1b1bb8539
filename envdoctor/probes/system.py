"""The operating system, what it runs inside, the resources that it grants, and its variables."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Literal

from envdoctor import catalogue
from envdoctor.model.system import Resources, System
from envdoctor.plugin import probe
from envdoctor.probes import process
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host

OperatingSystem = Literal["linux", "windows", "macos", "other"]

_SYSTEMS: dict[str, OperatingSystem] = {"linux": "linux", "win32": "windows", "darwin": "macos"}
_CONTAINER_VARIABLES = {
    "KUBERNETES_SERVICE_HOST": "kubernetes",
    "APPTAINER_CONTAINER": "apptainer",
    "SINGULARITY_CONTAINER": "singularity",
    "ENROOT_PID": "enroot",
}
_CONTAINER_FILES = {
    "/var/run/secrets/kubernetes.io": "kubernetes",
    "/.singularity.d": "singularity",
    "/run/.containerenv": "podman",
    "/.dockerenv": "docker",
}
_CONTAINER_CGROUPS = {"kubepods": "kubernetes", "libpod": "podman", "docker": "docker", "/lxc": "lxc"}
_ROOT_MOUNT = re.compile(r"^\S+ \S+ \S+ \S+ / .* - overlay .*/(docker|buildkit|containerd|containers)/", re.MULTILINE)
_SHELLS = ("cmd", "powershell", "pwsh")
_SMALL_FILE = 64 * 1024

# cgroup v1 writes "no limit" as a number near 2**63.
_NO_LIMIT = 2**60


def operating_system(examination: Examination) -> OperatingSystem:
    return _SYSTEMS.get(examination.markers.get("sys_platform", sys.platform), "other")


@probe("system")
def probe_system(examination: Examination) -> System:
    host, markers, kind = examination.host, examination.markers, operating_system(examination)
    release = _os_release(host) if kind == "linux" else {}
    kernel = _read(host, "/proc/sys/kernel/osrelease").strip() or markers.get("platform_release") or None
    glibc = markers.get("glibc") or None
    return System(
        os=kind,
        machine=_machine(markers.get("platform_machine", ""), kind),
        name=release.get("PRETTY_NAME") or release.get("NAME") or _product_name(host, kind, markers),
        family=tuple(f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".lower().split()),
        kernel=kernel,
        glibc=glibc,
        musl=not glibc and bool(host.list_dir(host.system_path("/lib"), "ld-musl-*")),
        shell=_shell(host, kind),
        cpu=_cpu(host, kind),
        container=_container(host),
        wsl=kind == "linux" and ("microsoft" in (kernel or "").lower() or host.exists(host.system_path("/dev/dxg"))),
        jetson=_jetson(host),
        is_root=sys.platform != "win32" and os.geteuid() == 0,
        host=_host_name(host),
        user=_user_name(host),
    )


def _read(host: Host, path: str) -> str:
    return host.read_text(host.system_path(path), _SMALL_FILE) or ""


def _shell(host: Host, kind: OperatingSystem) -> str | None:
    if named := host.environ.get("SHELL"):
        return _program_name(named)
    if kind != "windows":
        return None
    shells = [command for command, _ in process.ancestors() if command and _program_name(command[0]) in _SHELLS]
    # `cmd /c` runs a batch file, such as a launcher, for whichever shell started it.
    prompts = [command for command in shells if "/c" not in map(str.lower, command[1:])]
    if nearest := prompts or shells:
        return _program_name(nearest[0][0])
    # Only cmd.exe sets it.
    return "cmd" if host.environ.get("PROMPT") else None


def _program_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1].lower().removesuffix(".exe")


def _machine(reported: str, kind: OperatingSystem) -> str | None:
    machine = reported.lower()
    if machine in ("arm64", "aarch64"):
        return "aarch64" if kind == "linux" else "arm64"
    return "x86_64" if machine in ("amd64", "x64") else machine or None


def _os_release(host: Host) -> dict[str, str]:
    lines = (_read(host, "/etc/os-release") or _read(host, "/usr/lib/os-release")).splitlines()
    return {key.strip(): value.strip().strip("\"'") for key, _, value in (line.partition("=") for line in lines)}


def _product_name(host: Host, kind: OperatingSystem, markers: dict[str, str]) -> str | None:
    if kind == "windows":
        return f"Windows {markers.get('platform_version', '')}".strip()
    plist = _read(host, "/System/Library/CoreServices/SystemVersion.plist")
    found = re.search(r"<key>ProductVersion</key>\s*<string>([\d.]+)", plist)
    return f"macOS {found[1]}" if found else None


def _cpu(host: Host, kind: OperatingSystem) -> str | None:
    if kind == "macos":
        return host.ask([host.system_path("/usr/sbin/sysctl"), "-n", "machdep.cpu.brand_string"]).stdout.strip() or None
    # The kernel makes this file as it is read, which is slow with many cores.
    first_core = host.read_text(host.system_path("/proc/cpuinfo"), 2048) or ""
    found = re.search(r"^(?:model name|cpu)\s*: *(.+)", first_core, re.MULTILINE)
    return found[1].strip() if found else host.environ.get("PROCESSOR_IDENTIFIER")


def _container(host: Host) -> str | None:
    cgroups, mounts = _read(host, "/proc/1/cgroup"), _read(host, "/proc/self/mountinfo")
    signs = [
        *(kind for name, kind in _CONTAINER_VARIABLES.items() if host.environ.get(name)),
        *(kind for path, kind in _CONTAINER_FILES.items() if host.exists(host.system_path(path))),
        *(kind for word, kind in _CONTAINER_CGROUPS.items() if word in cgroups),
        *_read(host, "/run/systemd/container").split(),
        # An image build leaves no other sign than where its root is mounted from.
        *("podman" if kind == "containers" else kind for kind in _ROOT_MOUNT.findall(mounts)),
    ]
    return next((kind for kind in signs if kind != "wsl"), None)


def _jetson(host: Host) -> str | None:
    release = _read(host, "/etc/nv_tegra_release")
    if found := re.search(r"R(\d+) \(release\), REVISION: ([\d.]+)", release):
        return f"{found[1]}.{found[2]}"
    return "unknown" if release or _read(host, "/sys/devices/soc0/family").lower().startswith("tegra") else None


def _host_name(host: Host) -> str | None:
    if sys.platform == "win32":
        return host.environ.get("COMPUTERNAME")
    return _read(host, "/proc/sys/kernel/hostname").strip() or os.uname().nodename or None


def _user_name(host: Host) -> str | None:
    """Not through `pwd`, which may ask a directory server."""
    named = next(filter(None, map(host.environ.get, ("USER", "LOGNAME", "USERNAME"))), None)
    if named or sys.platform == "win32":
        return named
    found = re.search(rf"^([^:\n]+):[^:\n]*:{os.geteuid()}:", _read(host, "/etc/passwd"), re.MULTILINE)
    return found[1] if found else None


@probe("resources")
def probe_resources(examination: Examination) -> Resources:
    host = examination.host
    memory, available = _memory()
    shm, shm_free = _space(host.system_path("/dev/shm"))
    temp = next(filter(None, map(host.environ.get, ("TMPDIR", "TEMP", "TMP"))), host.system_path("/tmp"))
    groups = _cgroup_folders(host, "memory")
    limits = [limit for folder in groups for limit in _numbers(host, folder, "memory.max", "memory.limit_in_bytes")]
    return Resources(
        cpus=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        cpu_limit=min(_cpu_limits(host), default=None),
        memory=memory,
        memory_available=available,
        memory_limit=min(limits, default=None),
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
    for line in (_read(host, "/proc/self/cgroup") or "0::/").splitlines():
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


def is_allowed(name: str) -> bool:
    """By the packs' allow-lists, so that no secret ever enters a snapshot."""
    return catalogue.matches("variables", name)


@probe("variables")
def probe_variables(examination: Examination) -> dict[str, str]:
    return {name: value for name, value in sorted(examination.host.environ.items()) if is_allowed(name)}
