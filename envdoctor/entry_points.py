"""Loads what the entry points of the group `envdoctor.checks` name. One that fails is noted, and the rest go on.

They are read here because one corrupt file among a broken environment's metadata stops importlib.metadata.
"""

import contextlib
import importlib
import os
import re
import sys
from collections.abc import Iterator
from functools import cache, reduce
from typing import NamedTuple

GROUP = "envdoctor.checks"
BUILT_IN = "envdoctor_checks"
_ENTRY = re.compile(r"^[ \t]*([^#;=\s][^=\n]*?)[ \t]*=[ \t]*([\w.]+)[ \t]*(?::[ \t]*([\w.]+))?", re.MULTILINE)

# Why each plugin, or part of one, did not load, by its name.
failures: dict[str, str] = {}


class EntryPoint(NamedTuple):
    name: str
    module: str
    attribute: str


@contextlib.contextmanager
def guarded(name: str) -> Iterator[None]:
    """Around the loading of anyone's code or data."""
    try:
        yield
    except (Exception, SystemExit) as error:
        failures.setdefault(name, f"{type(error).__name__}: {error}")


@cache
def installed_plugins() -> dict[EntryPoint, object]:
    loaded: dict[EntryPoint, object] = {}
    for entry in sorted(set(_entry_points())):
        with guarded(entry.name), contextlib.redirect_stdout(sys.stderr):
            names = filter(None, entry.attribute.split("."))
            loaded[entry] = reduce(getattr, names, importlib.import_module(entry.module))
    return loaded


def _entry_points() -> Iterator[EntryPoint]:
    for path in _entry_point_files():
        with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            section = file.read().partition(f"[{GROUP}]")[2].partition("\n[")[0]
            yield from (entry for entry in map(EntryPoint._make, _ENTRY.findall(section)) if entry.module != BUILT_IN)


def _entry_point_files() -> Iterator[str]:
    for position, folder in enumerate(sys.path):
        with contextlib.suppress(OSError):
            # The working folder, which `python -m` puts first on the path, must not be able to bring code in.
            if position == 0 and os.path.samefile(folder or ".", "."):
                continue
            metadata = (name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))
            yield from filter(os.path.isfile, (os.path.join(folder, name, "entry_points.txt") for name in metadata))
