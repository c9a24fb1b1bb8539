"""What the project in the working folder says that it needs, whichever tool installs it."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from envdoctor.errors import UsageError
from envdoctor.probes.host import Host


class Stated(NamedTuple):
    name: str
    specifier: str
    file: str
    # False where it may be listed only as another's dependency: in a constraint, or in a file that pins everything.
    is_used: bool = True


def stated_requirements(host: Host) -> list[Stated]:
    """From the nearest folder that has a pyproject.toml or a requirements.txt. What is not valid states nothing."""
    for folder in host.working_folders():
        pyproject, requirements = (os.path.join(folder, name) for name in ("pyproject.toml", "requirements.txt"))
        if host.is_file(pyproject) or host.is_file(requirements):
            return [*_in_pyproject(host, pyproject), *_in_requirements(host, requirements)]
    return []


def _in_pyproject(host: Host, path: str) -> Iterator[Stated]:
    if not (text := host.read_text(path)):
        return
    from envdoctor.locks import pyproject
    from envdoctor.locks.documents import TomlFile
    from envdoctor.locks.lock import PYTHON

    with contextlib.suppress(UsageError, ValueError, TypeError, AttributeError, LookupError, RecursionError):
        for entry in pyproject.read(TomlFile(path, text)).entries:
            if entry.name and entry.name != PYTHON:
                yield Stated(entry.name, entry.specifier, path, not entry.constraint)


def _in_requirements(host: Host, path: str) -> Iterator[Stated]:
    if (data := host.read_bytes(path)) is None:
        return
    from envdoctor.requirements import read_requirements

    entries = read_requirements(data, path, host.environ).entries
    is_frozen = all(entry.specifier.startswith("==") or entry.location for entry in entries)
    for entry in entries:
        if entry.name:
            yield Stated(entry.name, entry.specifier, entry.place.file, not (is_frozen or entry.constraint))
