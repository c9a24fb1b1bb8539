"""The private names that are known, found again in any text, whatever its case and separators."""

import re
from collections.abc import Iterator
from itertools import accumulate

from envdoctor.redaction import Hit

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
        parts = list(map(_normalised, _PART.findall(name)))
        self._beginnings.update(accumulate(parts))
        self._labels.setdefault("".join(parts), label)

    def label_of(self, name: str) -> str | None:
        return self._labels.get("".join(map(_normalised, _PART.findall(name))))

    def find(self, text: str) -> Iterator[Hit]:
        """The longest at each place."""
        parts, end = list(_PART.finditer(text)), 0
        for first, part in enumerate(parts):
            if part.start() >= end and (hits := list(self._beginning_at(parts, first))):
                yield hits[-1]
                end = hits[-1].end

    def _beginning_at(self, parts: list[re.Match[str]], first: int) -> Iterator[Hit]:
        key = ""
        for position in range(first, len(parts)):
            key += _normalised(parts[position][0])
            if key not in self._beginnings:
                return
            if key in self._labels:
                yield Hit(parts[first].start(), parts[position].end(), self._labels[key])


def _normalised(part: str) -> str:
    return "-" if part[0] in "-_." else part.lower()
