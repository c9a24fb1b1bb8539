"""Finds what is private in a text: by its shape, by the words before it, or as a name that is already known.

Every pattern here and in the rules begins only at the start of a word, or repeats a bounded number of times, so that
the time is linear in the text.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate

from envdoctor.redaction import Hit, hosts, secrets, vocabulary

# No installer takes one for a package, and no path has one by chance.
PLACEHOLDER = re.compile(r"(<(?:user|host|package|name|secret|email|uuid|instance|address)-\d+>)")
ShapeRule = Callable[[str], Iterable[Hit]]
_PART = re.compile(r"[A-Za-z]+|\d+|[-_.]+|.", re.DOTALL)
_LONGEST_NAME = 255


def pieces(text: str, versions: frozenset[str], is_module: Callable[[str], bool]) -> list[tuple[str, str | None]]:
    """The whole text, cut up, with a label on each private piece. A version or a module may look like an address."""
    rules = (
        _matches(PLACEHOLDER),
        _matches(secrets.KEY_BLOCK, "secret"),
        _matches(secrets.LOGIN, "secret"),
        secrets.keyed_values,
        vocabulary.local_labels,
        _matches(secrets.SYMBOL),
        hosts.accounts,
        hosts.ipv6,
        _matches(hosts.IDENTIFIER),
        hosts.listed_hosts,
        partial(hosts.domain_names, is_module=is_module),
        partial(hosts.ipv4, versions=versions),
        hosts.introduced_names,
        secrets.tokens,
    )
    return list(_cut(text, rules))


def _matches(pattern: re.Pattern[str], label: str | None = None) -> ShapeRule:
    """Of the pattern's group, if it has one. A group's name is its label."""
    return lambda text: (
        Hit(*each.span(each.lastindex or 0), label or each.lastgroup) for each in pattern.finditer(text)
    )


def _cut(text: str, rules: tuple[ShapeRule, ...]) -> Iterator[tuple[str, str | None]]:
    """A rule sees only what those before it have left."""
    if not rules or len(text) < 3:
        yield text, None
        return
    position = 0
    for start, end, label in rules[0](text):
        if position <= start < end:
            yield from _cut(text[position:start], rules[1:])
            yield text[start:end], label
            position = end
    yield from _cut(text[position:], rules[1:])


def folded(name: str) -> str:
    """A distribution and its module are one name."""
    return re.sub(r"(?<=[^-_.])[-_.]+(?=[^-_.])", "-", name).lower()


class Names:
    """In any case and with any separators. Looked up part by part, so the time does not grow with their number."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}
        self._beginnings: set[str] = set()

    def add(self, name: str, label: str) -> None:
        if len(name) > _LONGEST_NAME:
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
