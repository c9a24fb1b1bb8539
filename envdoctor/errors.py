"""The one error that is the user's to correct."""

from collections.abc import Collection, Iterable

from envdoctor.phrases import first_few

_MOST_LISTED = 40


class UsageError(Exception):
    """Bad usage or unreadable input: exit 2, with this message."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The end of a message that names the nearest choices; empty when none is near."""
    import difflib

    nearest = difflib.get_close_matches(word, list(choices), n=3, cutoff=0.5)
    return f"; did you mean {' or '.join(nearest)}?" if nearest else ""


def hint_among(word: str, choices: Collection[str]) -> str:
    """As `did_you_mean`, whatever the word's case. When none is near, it lists the choices."""
    nearest = did_you_mean(word, choices) or did_you_mean(word.lower(), choices)
    return nearest or f"; there are {first_few(list(choices), _MOST_LISTED)}"
