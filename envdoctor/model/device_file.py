"""A GPU's node in /dev, and who may open it."""

from collections.abc import Iterable
from typing import Literal

from envdoctor.frozen import frozen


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
