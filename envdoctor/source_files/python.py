"""Parses Python in bounded memory. A tree takes up to 1,000 bytes a token, so the tokens are counted first."""

import ast
import re
import symtable
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

LARGEST_SOURCE = 2 << 20
MOST_TOKENS = 400_000
TOO_MANY_TOKENS = f"more than {MOST_TOKENS:,} tokens of Python in one file"


def _string(quote: str) -> str:
    """No closing quote is required, so no search starts over."""
    long = rf"{quote * 3}[^{quote}\\]*(?:(?:\\.|{quote}(?!{quote * 2}))[^{quote}\\]*)*(?:{quote * 3})?"
    return rf"{long}|{quote}[^{quote}\\\n]*(?:\\.[^{quote}\\\n]*)*{quote}?"


STRING = "(?s:" + "|".join(map(_string, "\"'")) + ")"
_WORD_OR_SIGN = re.compile(r"\w+|\S")
_TOKEN = re.compile(rf"#.*|(?P<formatted>(?i:[ft]r?|r[ft]){STRING})|{STRING}|\w+|\S|\n\s*")


def is_large(text: str) -> bool:
    """Whether it may be over the limit: counting is slow, and a token has at least one character."""
    return len(text) > MOST_TOKENS


def parse(text: str) -> ast.Module:
    with _parsing(text):
        return ast.parse(text)


def check_syntax(text: str) -> None:
    """The same parser, at half the cost: no tree is built for us."""
    with _parsing(text):
        symtable.symtable(text, "<source>", "exec")


@contextmanager
def _parsing(text: str) -> Iterator[None]:
    if is_large(text) and count_tokens(text) > MOST_TOKENS:
        raise ValueError(TOO_MANY_TOKENS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def count_tokens(text: str) -> int:
    """Roughly, and not far past the limit. The text of an f-string counts as code."""
    tokens = islice(_TOKEN.finditer(text), MOST_TOKENS + 1)
    return sum(_WORD_OR_SIGN.subn("", token[0])[1] if token["formatted"] else 1 for token in tokens)
