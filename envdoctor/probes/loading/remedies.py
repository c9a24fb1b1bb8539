"""Changes of LD_LIBRARY_PATH and LD_PRELOAD that might cure a fault. The caller tries each in emulation."""

import os
import re
from collections.abc import Iterator

from envdoctor.binaries.process import preload_entries
from envdoctor.model.loading import LibraryCopy, VariableChange
from envdoctor.probes.host import Host


def preloading(host: Host, path: str) -> VariableChange:
    return VariableChange("LD_PRELOAD", ":".join((path, *preload_entries(host.environ.get("LD_PRELOAD", "")))))


def candidate_changes(host: Host, winner: LibraryCopy | None, good: LibraryCopy | None) -> Iterator[VariableChange]:
    """The smallest first."""
    folders = re.split("[:;]", value) if (value := host.environ.get("LD_LIBRARY_PATH")) else []
    if winner and winner.route == "LD_PRELOAD":
        entries = preload_entries(host.environ.get("LD_PRELOAD", ""))
        kept = [entry for entry in entries if os.path.basename(entry) != os.path.basename(winner.path)]
        yield VariableChange("LD_PRELOAD", ":".join(kept) or None)
        return
    if winner and winner.route == "LD_LIBRARY_PATH":
        yield from _without_strays(host, folders, os.path.basename(winner.path), good)
    if good and good.name.startswith(("libstdc++", "libgcc_s")):
        # Their folder is the system's or a whole prefix's, which would displace much else.
        yield preloading(host, good.path)
    elif good:
        first = os.path.dirname(good.path)
        yield VariableChange("LD_LIBRARY_PATH", ":".join((first, *(each for each in folders if each != first))))


def _without_strays(host: Host, folders: list[str], name: str, good: LibraryCopy | None) -> Iterator[VariableChange]:
    def holds(folder: str, name: str) -> bool:
        return host.exists(os.path.join(folder, name))

    keep = good and host.real_path(os.path.dirname(good.path))
    strays = [folder for folder in folders if holds(folder, name) and host.real_path(folder) != keep]
    # Containers get their driver this way, and the emulation would not miss it.
    if not any(holds(folder, "libcuda.so.1") for folder in strays):
        yield VariableChange("LD_LIBRARY_PATH", ":".join(each for each in folders if each not in strays) or None)
