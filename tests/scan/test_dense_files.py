"""Files of very many small pieces are read in bounded memory, or are refused by name."""

import json
import tracemalloc

import pytest

from envdoctor.portability.scan.readers import MOST_TIES, find_files, read_file
from envdoctor.source_files.notebooks import MOST_CELLS

CALL = "x.cuda()\n"
TOKENS = "more than 400,000 tokens of Python in one file"
PIECES = "more than 2,000,000 lines, statements, comments and strings"


def cells(*sources):
    return json.dumps({"cells": [{"cell_type": "code", "source": source} for source in sources]})


def read(path, text):
    path.write_text(text)
    (file,), _ = find_files([str(path)])
    return read_file(file, "xla")


DENSE = {
    "data.py": (lambda: "x = [" + "1," * 1_000_000 + "]", None),
    "list.py": (lambda: CALL + "x = [" + "1," * 1_000_000 + "]", TOKENS),
    "dict.py": (lambda: CALL + "x = {" + "1:2," * 500_000 + "}", TOKENS),
    "chain.py": (lambda: CALL + "x" + ".a" * 1_000_000, TOKENS),
    "list.ipynb": (lambda: cells("1," * 1_000_000), TOKENS),
    "cells.ipynb": (lambda: cells(*"a" * (MOST_CELLS + 1)), "more than 20,000 cells"),
    "braces.cpp": (lambda: "cuda" + "{" * 2_100_000, PIECES),
    "escapes.cpp": (lambda: 'cuda = "' + "\\0" * 2_100_000, PIECES),
    "string.cpp": (lambda: 'cuda = "' + "a" * 2_100_000, None),
    "pyproject.toml": (lambda: "a = [" + "1," * 1_000_000 + "]", "more than 100,000 lines or entries"),
}


@pytest.mark.parametrize("name", DENSE)
def test_a_dense_file_takes_little_memory(tmp_path, name):
    content, refusal = DENSE[name]
    tracemalloc.start()
    try:
        reading = read(tmp_path / name, content())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [each.reason for each in reading.unparsed] == ([refusal] if refusal else [])
    assert peak < 30 << 20


def test_the_first_ties_of_too_many_are_kept_and_the_file_is_named(tmp_path):
    reading = read(tmp_path / "a.cpp", "x.cuda();\n" * (MOST_TIES + 1))
    assert len(reading.ties) == MOST_TIES
    assert [each.reason for each in reading.unparsed] == ["more than 20,000 uses of CUDA: the rest are not judged"]
