"""Parts of a child's output, cut so that redaction still knows a secret by the words around it."""

import re

# What is left of a short line, or else the first words of a long one.
_SEVERED = re.compile(r"\A(?:.{0,160}\n|\S{0,160}(?: +\S{1,160}){0,3})")


def start_of(text: str, size: int) -> str:
    """Without the word that the cut falls in, unless that is most of it."""
    if len(text) <= size:
        return text
    whole_words = text[: size + 1].rsplit(" ", 1)[0]
    return whole_words if len(whole_words) > size // 4 else text[:size]


def end_of(text: str, size: int) -> str:
    """Without what the cut may have parted from its key."""
    return text if len(text) <= size else _SEVERED.sub("", text[-size:])
