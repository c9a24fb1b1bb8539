"""TOML and YAML, with the lines on which things stand. What cannot be parsed raises UsageError, with its line."""

import re
from collections.abc import Iterator
from typing import Any

from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.model.lock import FileLine
from envdoctor.toml import parse_toml

_NAME = re.compile(r"""\s*name\s*=\s*["']([^"']*)["']""")
_POSITION = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)$")
_END_OF_WORD = r"""\s*["'=\].]"""


class TomlFile:
    """The parser keeps no positions, so what it found is looked up in the text."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self._lines = text.split("\n")
        # The place that was last asked for, where a reader is when it fails.
        self.latest = FileLine(path, 1)
        try:
            self.document = parse_toml(text)
        except (ValueError, RecursionError) as error:
            position = _POSITION.search(str(error))
            line = position[1] if position and position[1] else len(text.rstrip().split("\n"))
            raise UsageError(f"{path}:{line}: it is not valid TOML: {_POSITION.sub('', str(error))}") from error

    def tables(self, key: str) -> Iterator[tuple[dict[str, Any], FileLine]]:
        """Those of an array of tables, each with the line that gives its `name`."""
        names = ((found[1], number) for number, found in enumerate(map(_NAME.match, self._lines), 1) if found)
        for table in self.document.get(key, []):
            line = next((number for name, number in names if name == table["name"]), self.latest.line)
            self.latest = FileLine(self.path, line)
            yield table, self.latest

    def place(self, *words: str) -> FileLine:
        """The line of the last key or string, looking for each from the one before it."""
        at = 0
        for word in words:
            # A string's own quotes may be escaped.
            start, quote, _ = word.partition('"')
            pattern = re.compile(rf"""^[^#]*?(?<![\w-]){re.escape(start)}{"" if quote else _END_OF_WORD}""")
            at = next((number for number in range(at, len(self._lines)) if pattern.match(self._lines[number])), at)
        self.latest = FileLine(self.path, at + 1)
        return self.latest


@frozen
class YamlNode:
    path: str
    node: Any

    @property
    def place(self) -> FileLine:
        return FileLine(self.path, self.node.start_mark.line + 1)

    @property
    def is_mapping(self) -> bool:
        return bool(self.node.id == "mapping")

    def text(self) -> str:
        return str(self._value("scalar"))

    def elements(self) -> list["YamlNode"]:
        return [YamlNode(self.path, each) for each in self._value("sequence")]

    def items(self) -> dict[str, "YamlNode"]:
        return {YamlNode(self.path, key).text(): YamlNode(self.path, value) for key, value in self._value("mapping")}

    def get(self, key: str) -> "YamlNode":
        """What is absent reads as empty."""
        return self.items().get(key, YamlNode(self.path, None))

    def _value(self, kind: str) -> Any:
        if self.node is None:
            return ""
        # A key with nothing after it is an empty scalar.
        if self.node.id != kind and self.node.value != "":
            raise UsageError(f"{self.place}: a {kind} belongs here, and not a {self.node.id}")
        return self.node.value


def parse_yaml(path: str, text: str) -> YamlNode:
    """Only the tree is composed, so no tag in the file makes an object, and `3.10` stays text."""
    try:
        import yaml
    except ImportError as error:
        raise UsageError(f"{path} is YAML, and PyYAML cannot be imported: install it beside envdoctor") from error
    try:
        node = yaml.compose(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
        reason = getattr(error, "problem", None) or getattr(error, "reason", "it is nested too deeply")
        raise UsageError(f"{path}:{line}: it is not valid YAML: {reason}") from error
    if node is None:
        raise UsageError(f"{path}:1: it is empty")
    return YamlNode(path, node)
