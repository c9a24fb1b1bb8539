"""The raw rows of each table: the packs' files, parsed on first use, with overlays on top."""

import os
import threading
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from envdoctor import catalogue
from envdoctor.entry_points import guarded
from envdoctor.pack import Pack
from envdoctor.toml import parse_toml

Row = dict[str, Any]
Rows = dict[str, Row]


@cache
def table_files() -> dict[str, list[tuple[Pack, str]]]:
    """By table. Each pack may add rows to any."""
    files: dict[str, list[tuple[Pack, str]]] = {}
    for pack in catalogue.packs().values():
        for name in sorted(os.listdir(pack.path("tables"))) if pack.files("tables") else ():
            if name.endswith(".toml"):
                files.setdefault(name.removesuffix(".toml"), []).append((pack, pack.path("tables", name)))
    return files


def read_table(name: str) -> Iterator[dict[str, Any]]:
    for pack, path in table_files().get(name, ()):
        with guarded(pack.name), open(path, encoding="utf-8") as file:
            document = parse_toml(file.read())
            if "source" not in document.get(name, {}):
                raise ValueError(f"{name}.toml has no table [{name}] with a source")
            yield document


class Store:
    def __init__(self) -> None:
        self._tables: dict[str, Rows] = {}
        self._lock = threading.Lock()

    def rows(self, name: str) -> Rows:
        with self._lock:
            if name not in self._tables:
                rows: Rows = {}
                for table in (file[name] for file in read_table(name)):
                    source = table.pop("source")
                    rows |= {key: {"source": source, **row} for key, row in table.items()}
                self._tables[name] = rows
            return self._tables[name]

    def update(self, name: str, key: str, fields: Row) -> None:
        """Add a row, or change the given fields of one. A field that is itself a table is merged by its keys."""
        row = self.rows(name).setdefault(key, {})
        for field, value in fields.items():
            row[field] = {**row.get(field, {}), **value} if isinstance(value, Mapping) else value
