"""What the project in the working folder says that it needs, whichever tool installs it."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from envdoctor.model.versions import canonical_name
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
    from envdoctor.probes.project import standard_dependencies
    from envdoctor.toml import parse_toml

    with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
        document = parse_toml(text)
        yield from (Stated(each.name, each.specifier, path) for each in standard_dependencies(document))
        for name, wanted in document.get("tool", {}).get("poetry", {}).get("dependencies", {}).items():
            written = wanted.get("version", "") if isinstance(wanted, dict) else wanted
            yield Stated(canonical_name(name), _from_poetry(written) if isinstance(written, str) else "", path)


def _from_poetry(constraint: str) -> str:
    """https://python-poetry.org/docs/dependency-specification/#version-constraints. Alternatives give no limit."""
    written = constraint.replace(" ", "")
    if written in ("", "*") or "|" in written:
        return ""
    if written[0].isdigit():
        return f"=={written}"
    if written[0] not in "^~" or written.startswith("~="):
        return written
    numbers = written[1:].split(".")
    first_not_zero = next((at for at, number in enumerate(numbers) if number != "0"), len(numbers) - 1)
    fixed = numbers[: first_not_zero + 1] if written[0] == "^" else numbers[:2]
    return f">={written[1:]},=={'.'.join(fixed)}.*"


def _in_requirements(host: Host, path: str) -> Iterator[Stated]:
    if (data := host.read_bytes(path)) is None:
        return
    from envdoctor.requirements import read_requirements

    entries = read_requirements(data, path, host.environ).entries
    is_frozen = all(entry.specifier.startswith("==") or entry.location for entry in entries)
    for entry in entries:
        if entry.name:
            yield Stated(entry.name, entry.specifier, entry.place.file, not (is_frozen or entry.constraint))
