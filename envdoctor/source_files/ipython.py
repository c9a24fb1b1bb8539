"""IPython's syntax, turned into Python line for line: https://ipython.readthedocs.io/en/stable/interactive/magics.html"""

import re
from typing import NamedTuple

from envdoctor.source_files.python import STRING, parse

_REST_OF_LINE = r"(?:[^\n]*\\\n)*[^\n]*"
# IPython takes these without their `%`, where they cannot be Python.
_AUTOMAGIC = (
    r"(?:pip3?|uv|conda|mamba|micromamba|cd|ls|ll|cat|cp|mv|rm|mkdir|env|run|load_ext|matplotlib|time|timeit)[ \t]+"
    r"""(?!(?:if|in|is|and|or|not|for)\b)(?=[\w~$]|[-./]+[\w/]|\.\.)"""
)
_ESCAPE = re.compile(rf"(?P<indent>[ \t]*)(?P<escape>(?:[%!?]|{_AUTOMAGIC}){_REST_OF_LINE})")
_PIECE = re.compile(
    rf"""\#.* | {STRING} | \\\n | (?P<open>[(\[{{]) | (?P<close>[)\]}}]) | (?P<end>\n|\Z)
    | (?<![=!<>])=[ \t]*(?=(?P<assigned>[%!])) | (?P<help>\?\??[ \t]*(?:\#.*)?$)""",
    re.VERBOSE | re.MULTILINE,
)
_MAGIC = re.compile(r"%{0,2}([\w.]*)[ \t]*(.*)", re.DOTALL)
# Their argument is a statement. That of another magic is taken for one if it parses and calls something.
_RUN_A_STATEMENT = ("time", "timeit", "prun", "debug")
_MOST_OPTION_WORDS = 8
_MOST_NESTED = 4


class CellCommand(NamedTuple):
    """A shell escape, or a magic such as `%pip`, without its sign."""

    line: int
    text: str


def without_escapes(text: str) -> tuple[str, list[CellCommand]]:
    """An escape counts only where a statement or an assigned value begins, and so never in a string or brackets."""
    python, commands, position, line = [], [], 0, 1
    while position < len(text):
        start, end = _next_statement(text, position)
        written = text[position:start]
        if start < end:
            statement, command = _translated(text[start:end])
            commands += [CellCommand(line + written.count("\n"), command)] if command else []
            written += statement + "\n" * (text.count("\n", start, end) - statement.count("\n"))
        python.append(written)
        line += written.count("\n") + 1
        position = end + 1
    return "\n".join(python), commands


def _next_statement(text: str, position: int) -> tuple[int, int]:
    """Where its Python ends and IPython's syntax begins, and where it ends."""
    if escape := _ESCAPE.match(text, position):
        return escape.span("escape")
    depth = 0
    for piece in _PIECE.finditer(text, position):
        depth = max(0, depth + bool(piece["open"]) - bool(piece["close"]))
        if depth:
            continue
        if piece["assigned"] and (escape := _ESCAPE.match(text, piece.end())):
            return escape.span("escape")
        if piece["help"]:
            written = text[position : piece.start()]
            return piece.start() - len(written.lstrip(" \t")), piece.end()
        if piece["end"] is not None:
            return piece.start(), piece.start()
    return len(text), len(text)


def _translated(escape: str) -> tuple[str, str]:
    """The Python that it runs, or `None`; and the command that it is, if any."""
    for _ in range(_MOST_NESTED):
        magic = _MAGIC.match(escape)
        if not magic or escape.startswith(("!", "?")) or not (escape[0] == "%" or _ESCAPE.match(escape)):
            break
        name, argument = magic[1], magic[2]
        if name in _RUN_A_STATEMENT and argument.startswith(("%", "!")):
            escape = argument
        elif name in _RUN_A_STATEMENT:
            # One that does not parse stays, so that its cell is named.
            return statement_in(argument) or argument or "None", ""
        elif "(" in argument and (statement := statement_in(argument)):
            return statement, ""
        else:
            break
    return "None", escape.lstrip("%!")


def statement_in(argument: str) -> str:
    """What follows a magic's options, if it is Python."""
    for skipped in range(_MOST_OPTION_WORDS if argument.startswith("-") else 1):
        rest = "".join(argument.split(None, skipped)[skipped:])
        try:
            if not rest.startswith("-") and parse(rest).body:
                return rest
        except SyntaxError:
            continue
    return ""
