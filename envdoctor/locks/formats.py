"""From a file to the reader of its format."""

import json
import os
import re
from collections.abc import Mapping

from envdoctor.errors import UsageError
from envdoctor.locks import conda, pyproject, resolved
from envdoctor.locks.documents import TomlFile, parse_yaml
from envdoctor.locks.lock import Lock, lock_of_requirements
from envdoctor.requirements import read_requirements, refuse_unread

_TOML = re.compile(r"^[ \t]*\[(\[packages?\]|project\]|tool\.|dependency-groups\])", re.MULTILINE)
_YAML = re.compile(r"^(environments|dependencies|channels):", re.MULTILINE)
_FORMATS = "uv.lock, pylock.toml, poetry.lock, pixi.lock, environment.yml, pyproject.toml or a requirements file"


def parse_lock(data: bytes, path: str, variables: Mapping[str, str]) -> Lock:
    """The format is told from the content, and else from the name. Raises UsageError, with the line."""
    text = data.decode(json.detect_encoding(data), "replace")
    name = os.path.basename(path).lower()
    if _TOML.search(text):
        return _from_toml(path, text)
    if _YAML.search(text) or name.endswith((".yml", ".yaml", "pixi.lock")):
        document = parse_yaml(path, text)
        if "environments" in document.items():
            return conda.read_pixi_lock(document)
        if "dependencies" in document.items():
            return conda.read_environment(document)
        raise _unknown(path)
    if text.lstrip().startswith("{"):
        raise _unknown(path)
    if name.endswith((".toml", "uv.lock", "poetry.lock")):
        return _from_toml(path, text)
    requirements = read_requirements(data, None if path == "-" else path, variables)
    refuse_unread(requirements.problems)
    return lock_of_requirements(requirements, path)


def _from_toml(path: str, text: str) -> Lock:
    file = TomlFile(path, text)
    document = file.document
    try:
        if "lock-version" in document:
            return resolved.read_pylock(file)
        if "content-hash" in document.get("metadata", {}):
            return resolved.read_poetry_lock(file)
        if "version" in document and "requires-python" in document:
            return resolved.read_uv_lock(file)
        if {"project", "tool", "dependency-groups"} & document.keys():
            return pyproject.read(file)
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        raise UsageError(f"{file.latest}: this entry is not as its tool writes it") from error
    raise _unknown(path)


def _unknown(path: str) -> UsageError:
    return UsageError(f"{path}:1: it is not a whole {_FORMATS}")
