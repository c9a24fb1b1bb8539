"""The Python of scripts, notebooks and folders. It is parsed, and never imported or run."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envdoctor.source_files.notebooks import LARGEST_NOTEBOOK, code_cells
from envdoctor.source_files.python import LARGEST_SOURCE, is_large, parse
from envdoctor.source_files.text import FAILURES, Unparsed, failure, read_text
from envdoctor.source_files.walk import find_paths

__all__ = ["Parsed", "Unparsed", "parsed_python"]


class Parsed(NamedTuple):
    path: str
    # Of a notebook, counted from 1 over cells of every kind; else 0. A cell's lines are counted within it.
    cell: int
    text: str
    tree: ast.Module
    # The file that this cell is written to by `%%writefile`, which other cells may then import.
    writes: str = ""


def parsed_python(paths: Sequence[str]) -> Iterator[Parsed | Unparsed]:
    """Each file or cell, or why it could not be read. Raises UsageError for a named path that cannot be opened.

    A large script that imports nothing is not parsed, and has an empty tree. Keep no tree: one may take 400 MB.
    """
    for path in find_paths(paths, lambda _folder, name: name.lower().endswith((".py", ".pyw", ".ipynb"))):
        if isinstance(path, Unparsed):
            yield path
            continue
        try:
            if path.lower().endswith(".ipynb"):
                yield from _parsed_cells(path)
            else:
                text = read_text(path, LARGEST_SOURCE, is_python=True)
                is_data = is_large(text) and "import" not in text
                yield Parsed(path, 0, text, parse("" if is_data else text))
        except FAILURES as error:
            yield failure(path, error)


def _parsed_cells(path: str) -> Iterator[Parsed | Unparsed]:
    for cell in code_cells(path, read_text(path, LARGEST_NOTEBOOK)):
        if cell.tree:
            yield Parsed(path, cell.number, cell.body, cell.tree, cell.writes)
        if cell.unparsed:
            yield cell.unparsed
