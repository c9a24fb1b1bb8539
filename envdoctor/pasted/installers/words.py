"""What the readers of installers' output share."""

import re
from collections.abc import Iterator
from itertools import islice

NAME = r"[A-Za-z](?:[\w.-]{0,80}\w)?"
EXTRAS = r"(?:\[[\w, -]{1,80}\])?"
SPECIFIER = r"(?:[=<>~!]=?=? ?\d[\w.+*!]{0,60}(?<!\.),?){1,6}(?<!,)"
_MOST_MATCHES = 8


def first_few(pattern: re.Pattern[str] | str, text: str) -> Iterator[re.Match[str]]:
    return islice(re.finditer(pattern, text), _MOST_MATCHES)
