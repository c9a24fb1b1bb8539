"""The operating system, its resources and its devices."""

import re
from collections.abc import Iterable
from dataclasses import field
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import HARMLESS, INCIDENTAL, PER_NODE, HostName, UserName

DISPLAY_CLASS = 0x03


@frozen
class System:
    os: Literal["linux", "windows", "macos", "other"]
    # The interpreter's: `x86_64`, `aarch64` or `arm64`.
    machine: str | None = None
    # `Debian GNU/Linux 12 (bookworm)`.
    name: str | None = field(default=None, metadata=HARMLESS)
    # os-release's ID, then its ID_LIKE.
    family: tuple[str, ...] = field(default=(), metadata=INCIDENTAL)
    kernel: str | None = field(default=None, metadata=HARMLESS)
    glibc: str | None = field(default=None, metadata=HARMLESS)
    cpu: str | None = field(default=None, metadata=HARMLESS)
    # `docker`, `podman`, `kubernetes`, ...
    container: str | None = field(default=None, metadata=HARMLESS)
    wsl: bool = field(default=False, metadata=HARMLESS)
    # The L4T release on a Jetson.
    jetson: str | None = field(default=None, metadata=HARMLESS)
    is_root: bool = field(default=False, metadata=PER_NODE)
    host: HostName | None = field(default=None, metadata=HARMLESS)
    user: UserName | None = field(default=None, metadata=HARMLESS)
    # The interpreter is built for musl, as on Alpine, and cannot load manylinux wheels.
    musl: bool = field(default=False, metadata=HARMLESS)
    # The name of the user's shell, where SHELL or, on Windows, a parent process gives one: `bash`, `pwsh`, `cmd`.
    shell: str | None = field(default=None, metadata=INCIDENTAL)

    @property
    def macos(self) -> str | None:
        """None for 10.16 too: that is what every later macOS tells a program that was built for an old one."""
        found = re.match(r"macOS (\d+(?:\.\d+)*)", self.name or "")
        return found[1] if found and not found[1].startswith("10.16") else None

    @property
    def platform(self) -> str:
        """As the matrix writes it: `linux-x86_64`."""
        return f"{self.os}-{self.machine or 'x86_64'}"


@frozen
class Resources:
    """Sizes are in bytes."""

    cpus: int | None = None
    cpu_limit: float | None = None
    memory: int | None = field(default=None, metadata=INCIDENTAL)
    memory_available: int | None = field(default=None, metadata=INCIDENTAL)
    memory_limit: int | None = None
    shm: int | None = None
    shm_free: int | None = field(default=None, metadata=INCIDENTAL)
    temp_free: int | None = field(default=None, metadata=INCIDENTAL)
    environment_free: int | None = field(default=None, metadata=INCIDENTAL)


@frozen
class PciDevice:
    """A GPU, switch or other accelerator on the PCI bus."""

    address: str
    vendor: int
    device: int
    device_class: int
    # The kernel driver bound to it: `nvidia`, `nouveau`, `vfio-pci`, `amdgpu`.
    driver: str | None = None

    @property
    def is_display(self) -> bool:
        return self.device_class >> 16 == DISPLAY_CLASS


@frozen
class DeviceFile:
    path: str
    # `denied` by its mode; `withheld` in spite of its mode, as a device cgroup does.
    state: Literal["usable", "denied", "missing", "withheld"] = "missing"
    # The id of its group, if that may read and write it and is not root's.
    group: int | None = None
    # Only the usual names are kept, since a site's own may be private.
    group_name: Literal["render", "video"] | None = None

    @property
    def is_closed(self) -> bool:
        return self.state in ("denied", "withheld")


def closed_files(paths: Iterable[str], details: Iterable[DeviceFile]) -> list[DeviceFile]:
    """Older reports name the closed nodes, and do not say why they are closed."""
    by_path = {file.path: file for file in details}
    return [by_path.get(path, DeviceFile(path, "denied")) for path in paths]
