"""pylock.toml. https://packaging.python.org/en/latest/specifications/pylock-toml/"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from envdoctor.errors import UsageError
from envdoctor.locks.documents import TomlFile
from envdoctor.locks.lock import PYTHON, Lock, by_markers, parse_marker
from envdoctor.model.lock import FileLine
from envdoctor.model.versions import canonical_name, major
from envdoctor.requirements import Entry, locked_entry

# Only packaging 25 and later can parse these.
_MEMBERSHIP = re.compile(r"""(["'][^"']*["'])\s+(not\s+)?in\s+(?:extras|dependency_groups)\b""")


def read(file: TomlFile) -> Lock:
    document = file.document
    if major(document["lock-version"]) != "1":
        raise UsageError(f"{file.place('lock-version')}: only version 1 of pylock.toml is known")
    python = Entry(file.place("requires-python"), PYTHON, document.get("requires-python", ""))
    entries = (python, *(_entry(table, place) for table, place in file.tables("packages")))
    defaults = frozenset(map(canonical_name, document.get("default-groups", [])))
    options = map(canonical_name, [*document.get("extras", []), *document.get("dependency-groups", [])])
    select = by_markers(entries)
    return Lock(
        "pylock.toml",
        file.path,
        lambda setting: select(setting._replace(options=setting.options | defaults)),
        entries,
        options=tuple(dict.fromkeys(options)),
    )


def _entry(table: Mapping[str, Any], place: FileLine) -> Entry:
    wheels = table.get("wheels", [])
    direct = table.get("archive") or table.get("vcs") or table.get("directory")
    # Without an index, the folder of a wheel is all that tells where it is from.
    index = table.get("index") or (_address(wheels[0]).rpartition("/")[0] if wheels else None)
    files = [wheel.get("name") or _address(wheel) for wheel in wheels]
    entry = locked_entry(place, table["name"], table.get("version"), index, direct and _address(direct), files)
    marker = _MEMBERSHIP.sub(lambda found: f"extra {'!=' if found[2] else '=='} {found[1]}", table.get("marker", ""))
    return replace(entry, marker=parse_marker(marker))


def _address(table: Mapping[str, str]) -> str:
    return table.get("url") or table["path"]
