"""What can be told to be private by its shape, or by the words before it.

Every pattern here and in the rules begins only at the start of a word, or repeats a bounded number of times, so that
the time is linear in the text.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from envdoctor.redaction import Hit, hosts, secrets, vocabulary

# No installer takes one for a package, and no path has one by chance.
PLACEHOLDER = re.compile(r"(<(?:user|host|package|name|secret|email|uuid|instance|address)-\d+>)")
ShapeRule = Callable[[str], Iterable[Hit]]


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
