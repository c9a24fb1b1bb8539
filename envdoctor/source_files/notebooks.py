"""The code cells of a notebook: their Python, their shell commands, and the files that they write.

IPython's syntax is turned into Python line for line: https://ipython.readthedocs.io/en/stable/interactive/magics.html
"""

import ast
import json
import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from envdoctor.source_files.python import LARGEST_SOURCE, MOST_TOKENS, STRING, TOO_MANY_TOKENS, count_tokens, parse
from envdoctor.source_files.text import Unparsed, failure, refuse_dense, with_plain_newlines

# Most of a large notebook is its pictures.
LARGEST_NOTEBOOK = 100 << 20
MOST_CELLS = 20_000
_MOST_VALUES = 5_000_000
_CELL_MAGIC = re.compile(r"[ \t]*%%(!|[\w.]+)(.*)")
_SHELLS = ("bash", "sh", "zsh", "shell", "system", "sx", "cmd", "!")
# The body of any other magic is read as Python, and named if it is none. `%%script false` disables a cell.
_RUN_NO_PYTHON = ("html", "markdown", "latex", "svg", "javascript", "js", "sql", "false", "true", "echo")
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


@dataclass
class Cell:
    """A script counts as one cell, whose number is 0."""

    number: int
    source: str = ""
    # The source with its cell magics blanked.
    body: str = ""
    tree: ast.Module | None = None
    commands: list[CellCommand] = field(default_factory=list)
    writes: str = ""
    unparsed: Unparsed | None = None

    @cached_property
    def lines(self) -> list[str]:
        return self.source.split("\n")


def code_cells(path: str, text: str) -> Iterator[Cell]:
    """Raises ValueError for what is no notebook of Python."""
    tokens_left = MOST_TOKENS
    for number, stored in enumerate(_stored_cells(text), 1):
        if isinstance(stored, dict) and stored.get("cell_type") in ("markdown", "raw"):
            continue
        cell = Cell(number)
        try:
            source = _source_of(stored)
            # The trees of all cells are held together, so they share the limit.
            if (tokens := count_tokens(source)) > tokens_left:
                raise ValueError(TOO_MANY_TOKENS)
            tokens_left -= tokens
            cell.source = source
            _read(cell)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cell.unparsed = failure(path, error, number)
        yield cell


def _stored_cells(text: str) -> list[object]:
    refuse_dense(text, ",[{", _MOST_VALUES, "values of JSON: clear its outputs")
    document = json.loads(text)
    if not isinstance(document, dict) or not isinstance(document.get("cells"), list):
        raise ValueError("not a notebook of format 4: it has no list of cells")
    if len(document["cells"]) > MOST_CELLS:
        raise ValueError(f"more than {MOST_CELLS:,} cells")
    languages = list(_languages(document.get("metadata")))
    # Kernels such as PySpark's and Sage's run Python under their own name.
    if languages and not any(re.search("(?i)py|sage", language) for language in languages):
        raise ValueError(f"its kernel runs {languages[0]}, and not Python")
    return list(document["cells"])


def _languages(metadata: object) -> Iterator[str]:
    for part, key in (("kernelspec", "language"), ("language_info", "name"), ("language_info", "pygments_lexer")):
        values = metadata.get(part) if isinstance(metadata, dict) else None
        if isinstance(values, dict) and isinstance(values.get(key), str) and values[key].strip():
            yield values[key]


def _source_of(stored: object) -> str:
    source = stored.get("source") if isinstance(stored, dict) and stored.get("cell_type") == "code" else None
    if isinstance(source, list) and all(isinstance(line, str) for line in source):
        source = "".join(source)
    if not isinstance(source, str):
        raise ValueError("not a cell of code or prose, as format 4 has them")
    if len(source) > LARGEST_SOURCE:
        raise ValueError(f"larger than {LARGEST_SOURCE >> 20} MB")
    return with_plain_newlines(source)


def _read(cell: Cell) -> None:
    magic, argument, cell.body = _without_cell_magics(cell.source)
    if magic in ("writefile", "file"):
        cell.writes = re.sub(r"^(?:-\S+\s+)*|\s+-\S+$", "", argument).strip("\"'")
    elif magic == "script" and argument:
        program = next((word for word in argument.split() if not word.startswith("-")), "")
        magic = os.path.basename(program)
    suffix = os.path.splitext(cell.writes)[1].lower()
    # A variable may stand for the whole name.
    writes_another_kind = suffix not in (".py", ".pyw", ".ipy") if suffix else re.fullmatch(r"[^${]+", cell.writes)
    if magic in _SHELLS or suffix == ".sh":
        cell.commands = [CellCommand(1, cell.body)]
    elif magic.lower() not in _RUN_NO_PYTHON and not writes_another_kind:
        try:
            cell.tree = parse(cell.body)
        except SyntaxError:
            python, cell.commands = _without_escapes(textwrap.dedent(cell.body))
            cell.tree = parse(python)


def _without_cell_magics(source: str) -> tuple[str, str, str]:
    """The innermost magic, its argument, and its body. Colab lets comments stand above a magic."""
    lines, name, argument = source.split("\n"), "", ""
    for number, line in enumerate(lines):
        if magic := _CELL_MAGIC.match(line):
            name, argument = magic[1], magic[2].strip()
            # On its own line, `%%timeit` takes a statement that sets up.
            lines[number] = _statement_in(argument) if name in ("timeit", "prun") else ""
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return name, argument, "\n".join(lines)


def _without_escapes(text: str) -> tuple[str, list[CellCommand]]:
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
            return _statement_in(argument) or argument or "None", ""
        elif "(" in argument and (statement := _statement_in(argument)):
            return statement, ""
        else:
            break
    return "None", escape.lstrip("%!")


def _statement_in(argument: str) -> str:
    """What follows a magic's options, if it is Python."""
    for skipped in range(_MOST_OPTION_WORDS if argument.startswith("-") else 1):
        rest = "".join(argument.split(None, skipped)[skipped:])
        try:
            if not rest.startswith("-") and parse(rest).body:
                return rest
        except SyntaxError:
            continue
    return ""
