"""Reads the TOML files that users write, a configuration or an overlay, and holds their values to a schema."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from envdoctor.errors import UsageError, hint_among
from envdoctor.toml import parse_toml


class TextField(NamedTuple):
    pattern: str
    example: str
    noun: str = "a string"
    takes_a_whole_number: bool = False


class OneOf(NamedTuple):
    options: tuple[str, ...]


class Words(NamedTuple):
    """A list, written as one string with spaces or as an array."""

    word: TextField


class OneOrMore(NamedTuple):
    """An array, or its only item."""

    item: TextField | OneOf


class TableOf(NamedTuple):
    """A table whose keys are the user's own."""

    value: "FieldKind"
    example: str


# A mapping stands for a table with those keys, each of them optional.
FieldKind = TextField | OneOf | Words | OneOrMore | TableOf | Mapping[str, "FieldKind"] | type[bool]


class UserFile:
    def __init__(self, path: str, largest: int) -> None:
        try:
            with open(path, "rb") as file:
                data = file.read(largest + 1)
        except OSError as error:
            raise UsageError(f"cannot be read: {error.strerror}") from error
        self.text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data), "replace"))
        self._size, self._largest = len(data), largest

    def parse(self) -> dict[str, Any]:
        if self._size > self._largest:
            raise UsageError(f"it is larger than {self._largest >> 20} MiB")
        try:
            return parse_toml(self.text)
        except (ValueError, RecursionError) as error:
            problem = "not UTF-8 or UTF-16 text" if "\N{REPLACEMENT CHARACTER}" in self.text else "not valid TOML"
            raise UsageError(f"it is {problem}: {error}") from error


def words(value: str | list[str] | None) -> tuple[str, ...]:
    """The items of a `Words` field."""
    return tuple(value.split() if isinstance(value, str) else value or ())


def items(table: Mapping[str, Any], key: str) -> tuple[Any, ...]:
    """The items of a `OneOrMore` field, as strings."""
    return tuple(map(str, _as_list(table.get(key, []))))


def validate(value: Any, kind: FieldKind, place: str = "") -> None:
    """Raises a UsageError that says what is wrong, and where. `place` is the value's dotted key."""
    if isinstance(kind, TextField):
        is_text = isinstance(value, str) or (kind.takes_a_whole_number and type(value) is int)
        is_valid = is_text and re.fullmatch(kind.pattern, str(value)) is not None
        _expect(is_valid, f"{kind.noun} such as {kind.example!r}", value, place)
    elif isinstance(kind, OneOf):
        _expect(isinstance(value, str), "a string", value, place)
        require_known(value, kind.options, f"{place} cannot be {value!r:.80}")
    elif isinstance(kind, Words):
        for word in words(value) if isinstance(value, str) else _as_list(value):
            validate(word, kind.word, place)
    elif isinstance(kind, OneOrMore):
        for item in _as_list(value):
            validate(item, kind.item, place)
    elif isinstance(kind, TableOf):
        _expect(isinstance(value, dict), f"a table such as {kind.example}", value, place)
        for key, item in value.items():
            validate(item, kind.value, f"{place}.{key}")
    elif isinstance(kind, Mapping):
        _expect(isinstance(value, dict), f"a table such as {{ {next(iter(kind))} = ... }}", value, place)
        for key, item in value.items():
            dotted = f"{place}.{key}".removeprefix(".")
            require_known(key, kind, f"unknown key {dotted:.160}")
            validate(item, kind[key], dotted)
    else:
        _expect(isinstance(value, bool), "true or false", value, place)


def require_known(name: str, known: Collection[str], problem: str) -> None:
    if name not in known:
        raise UsageError(problem + hint_among(name[:100], known))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _expect(is_valid: bool, expected: str, value: object, place: str) -> None:
    if not is_valid:
        raise UsageError(f"{place}: expected {expected}, not {value!r:.80}")
