"""Which files are read, and as what."""

import os
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from envdoctor.errors import UsageError
from envdoctor.source_files import Unparsed
from envdoctor.source_files.walk import find_paths

Kind = Literal["python", "notebook", "native", "requirements", "environment", "project"]

_SUFFIXES: dict[str, Kind] = {
    **dict.fromkeys((".py", ".pyw"), "python"),
    ".ipynb": "notebook",
    **dict.fromkeys((".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx"), "native"),
}
_REQUIREMENTS = re.compile(r"(?:requirements|constraints)[^/]*\.(?:txt|in)$|^requirements/.*\.(?:txt|in)$")
_ENVIRONMENT = re.compile(r"(?:environment|conda|(?<![a-z])env(?![a-z])).*\.ya?ml$")


class File(NamedTuple):
    path: str
    kind: Kind


def find_files(paths: Sequence[str]) -> tuple[list[File], list[Unparsed]]:
    found = find_paths(paths, kind_of)
    files = [File(path, _named_kind(path)) for path in found if isinstance(path, str)]
    return files, [each for each in found if isinstance(each, Unparsed)]


def kind_of(folder: str, name: str) -> Kind | None:
    if name == "pyproject.toml":
        return "project"
    if kind := _SUFFIXES.get(os.path.splitext(name)[1].lower()):
        return kind
    if _ENVIRONMENT.search(name.lower()):
        return "environment"
    return "requirements" if _REQUIREMENTS.search(f"{folder}/{name}".lower()) else None


def _named_kind(path: str) -> Kind:
    suffix = os.path.splitext(path)[1].lower()
    if kind := kind_of("", os.path.basename(path)):
        return kind
    if suffix in ("", ".txt", ".in"):
        return "requirements" if suffix else "python"
    raise UsageError(f"{path} is not Python, a notebook, C++, CUDA or a list of requirements")
