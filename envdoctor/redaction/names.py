"""The private names that are known, found again in any text and any spelling."""

import re
from collections.abc import Iterator

from envdoctor.redaction.spans import Span

_PART = re.compile(r"[A-Za-z]+|\d+|[-_.]+|.", re.DOTALL)
_LONGEST = 255


def folded(name: str) -> str:
    """A distribution and its module are one name."""
    return re.sub(r"(?<=[^-_.])[-_.]+(?=[^-_.])", "-", name).lower()


class Names:
    """Looked up part by part, so that the time does not grow with their number."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}
        self._beginnings: set[str] = set()

    def add(self, name: str, label: str) -> None:
        if len(name) > _LONGEST:
            return
        spelling = ""
        for part in _PART.findall(name):
            spelling += _spelled(part)
            self._beginnings.add(spelling)
        self._labels.setdefault(spelling, label)

    def label_of(self, name: str) -> str | None:
        return self._labels.get("".join(map(_spelled, _PART.findall(name))))

    def find(self, text: str) -> Iterator[Span]:
        """The longest at each place."""
        parts = list(_PART.finditer(text))
        end = 0
        for first, part in enumerate(parts):
            if part.start() >= end and (span := self._longest(parts, first)):
                yield span
                end = span.end

    def _longest(self, parts: list[re.Match[str]], first: int) -> Span | None:
        longest, spelling = None, ""
        for position in range(first, len(parts)):
            spelling += _spelled(parts[position][0])
            if spelling not in self._beginnings:
                break
            if spelling in self._labels:
                longest = Span(parts[first].start(), parts[position].end(), self._labels[spelling])
        return longest


def _spelled(part: str) -> str:
    return "-" if part[0] in "-_." else part.lower()
