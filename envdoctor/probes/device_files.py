"""How a process reaches a device: through its node, and the libraries on LD_LIBRARY_PATH."""

import os
import stat
import sys
from typing import Literal

from envdoctor.model.device_file import DeviceFile
from envdoctor.probes.host import Host

_GROUP_ACCESS = stat.S_IRGRP | stat.S_IWGRP
_USUAL_GROUPS: tuple[Literal["render", "video"], ...] = ("render", "video")


def device_file(host: Host, path: str) -> DeviceFile:
    """Asks the kernel without opening the device, so that ACLs, udev rules and cgroups all count."""
    status = host.stat(host.system_path(path))
    if status is None:
        return DeviceFile(path, "denied" if host.is_denied(host.system_path(path)) else "missing")
    if os.access(host.system_path(path), os.R_OK | os.W_OK):
        return DeviceFile(path, "usable")
    if _mode_admits(status):
        return DeviceFile(path, "withheld")
    if not status.st_gid or status.st_mode & _GROUP_ACCESS != _GROUP_ACCESS:
        return DeviceFile(path, "denied")
    entries = (line.split(":") for line in (host.read_text(host.system_path("/etc/group")) or "").split("\n"))
    names = {entry[0] for entry in entries if entry[2:3] == [str(status.st_gid)]}
    return DeviceFile(path, "denied", status.st_gid, next((name for name in _USUAL_GROUPS if name in names), None))


def _mode_admits(status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return False
    if status.st_uid == os.getuid():
        needed = stat.S_IRUSR | stat.S_IWUSR
    elif status.st_gid in (os.getgid(), *os.getgroups()):
        needed = _GROUP_ACCESS
    else:
        needed = stat.S_IROTH | stat.S_IWOTH
    return status.st_mode & needed == needed


def existing_nodes(host: Host, folder: str, pattern: str) -> list[DeviceFile]:
    found = (device_file(host, f"{folder}/{name}") for name in host.list_dir(host.system_path(folder), pattern))
    return [node for node in found if node.state != "missing"]


def library_path(host: Host) -> list[str]:
    return list(filter(None, host.environ.get("LD_LIBRARY_PATH", "").split(":")))
