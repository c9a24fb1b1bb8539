"""The operating system and its resources."""

import re
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import HostName, UserName


@frozen
class System:
    os: Literal["linux", "windows", "macos", "other"]
    # The interpreter's: `x86_64`, `aarch64` or `arm64`.
    machine: str | None = None
    # `Debian GNU/Linux 12 (bookworm)`.
    name: str | None = None
    # os-release's ID, then its ID_LIKE.
    family: tuple[str, ...] = ()
    kernel: str | None = None
    glibc: str | None = None
    cpu: str | None = None
    # `docker`, `podman`, `kubernetes`, ...
    container: str | None = None
    wsl: bool = False
    # The L4T release on a Jetson.
    jetson: str | None = None
    is_root: bool = False
    host: HostName | None = None
    user: UserName | None = None
    # The interpreter is built for musl, as on Alpine, and cannot load manylinux wheels.
    musl: bool = False
    # The name of the user's shell, where SHELL gives one: `bash`, `fish`, `pwsh`.
    shell: str | None = None

    @property
    def macos(self) -> str | None:
        """None for 10.16 too: that is what every later macOS tells a program that was built for an old one."""
        found = re.match(r"macOS (\d+(?:\.\d+)*)", self.name or "")
        return found[1] if found and not found[1].startswith("10.16") else None

    @property
    def platform(self) -> str:
        """As the matrix spells it: `linux-x86_64`."""
        return f"{self.os}-{self.machine or 'x86_64'}"


@frozen
class Resources:
    """Sizes are in bytes."""

    cpus: int | None = None
    cpu_limit: float | None = None
    memory: int | None = None
    memory_available: int | None = None
    memory_limit: int | None = None
    shm: int | None = None
    shm_free: int | None = None
    temp_free: int | None = None
    environment_free: int | None = None


@frozen
class PciDevice:
    """A GPU, switch or other accelerator on the PCI bus."""

    address: str
    vendor: int
    device: int
    device_class: int
    # The kernel driver bound to it: `nvidia`, `nouveau`, `vfio-pci`, `amdgpu`.
    driver: str | None = None
