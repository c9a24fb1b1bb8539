"""The code cells of a notebook: their Python, their shell commands, and the files that they write."""

import ast
import json
import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from envdoctor.source_files.ipython import CellCommand, statement_in, without_escapes
from envdoctor.source_files.python import LARGEST_SOURCE, MOST_TOKENS, TOO_MANY_TOKENS, count_tokens, parse
from envdoctor.source_files.text import Unparsed, failure, refuse_dense, with_plain_newlines

# Most of a large notebook is its pictures.
LARGEST_NOTEBOOK = 100 << 20
MOST_CELLS = 20_000
_MOST_VALUES = 5_000_000
_CELL_MAGIC = re.compile(r"[ \t]*%%(!|[\w.]+)(.*)")
_SHELLS = ("bash", "sh", "zsh", "shell", "system", "sx", "cmd", "!")
# The body of any other magic is read as Python, and named if it is none. `%%script false` disables a cell.
_RUN_NO_PYTHON = ("html", "markdown", "latex", "svg", "javascript", "js", "sql", "false", "true", "echo")


@dataclass
class Cell:
    number: int
    source: str = ""
    # The source with its cell magics blanked.
    body: str = ""
    tree: ast.Module | None = None
    commands: list[CellCommand] = field(default_factory=list)
    writes: str = ""
    unparsed: Unparsed | None = None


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
            python, cell.commands = without_escapes(textwrap.dedent(cell.body))
            cell.tree = parse(python)


def _without_cell_magics(source: str) -> tuple[str, str, str]:
    """The innermost magic, its argument, and its body. Colab lets comments stand above a magic."""
    lines, name, argument = source.split("\n"), "", ""
    for number, line in enumerate(lines):
        if magic := _CELL_MAGIC.match(line):
            name, argument = magic[1], magic[2].strip()
            # On its own line, `%%timeit` takes a statement that sets up.
            lines[number] = statement_in(argument) if name in ("timeit", "prun") else ""
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    return name, argument, "\n".join(lines)
