"""The text of a file, or why there is none."""

import io
import json
import os
import stat
import sys
import tokenize
from typing import NamedTuple

# What reading and parsing raise for bad input.
FAILURES = (SyntaxError, ValueError, LookupError, RecursionError, MemoryError, OSError)


class Unparsed(NamedTuple):
    path: str
    reason: str
    cell: int = 0
    line: int = 0


def failure(path: str, error: BaseException, cell: int = 0) -> Unparsed:
    if isinstance(error, SyntaxError):
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        return Unparsed(path, f"not valid in Python {version}: {error.msg}", cell, error.lineno or 0)
    if isinstance(error, RecursionError | MemoryError):
        return Unparsed(path, "nested too deeply, or too large to parse", cell)
    if isinstance(error, OSError):
        return Unparsed(path, f"cannot be read: {error.strerror}", cell)
    return Unparsed(path, str(error)[:200], cell)


def read_text(path: str, largest: int, *, is_python: bool = False) -> str:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("not a regular file")
    if status.st_size > largest:
        raise ValueError(f"larger than {largest >> 20} MB")
    with open(path, "rb") as stream:
        data = stream.read(status.st_size)
    encoding: str = json.detect_encoding(data)
    if is_python and encoding == "utf-8":
        head = data[:1000].replace(b"\r\n", b"\n").replace(b"\r", b"\n").decode("ascii", "ignore").encode()
        encoding = tokenize.detect_encoding(io.BytesIO(head).readline)[0]
    # A stray byte in a comment must not hide what the file does.
    text = data.decode(encoding, "replace")
    if "\0" in text:
        raise ValueError("it holds null bytes, as binary data does")
    return with_plain_newlines(text)


def refuse_dense(text: str, marks: str, most: int, what: str) -> None:
    """A reader's memory grows with the pieces of a text, not its size. Each of these characters may begin one."""
    if sum(map(text.count, marks)) > most:
        raise ValueError(f"more than {most:,} {what}")


def with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
