"""From a file or a pipe to blocks of text."""

import codecs
import json
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from envdoctor.errors import UsageError

LARGEST_INPUT = 1 << 30
_BLOCK = 1 << 18
_SAMPLE = 8192
_MAGIC = {
    b"\x1f\x8b": "gzip data: unpack it first",
    b"PK\x03\x04": "a zip archive: unpack it first",
    b"\xfd7zXZ": "xz data: unpack it first",
    b"\x28\xb5\x2f\xfd": "zstd data: unpack it first",
    b"\x89PNG": "an image: copy the text itself",
    b"\xff\xd8\xff": "an image: copy the text itself",
    b"%PDF-": "a PDF: copy the text itself",
    b"\x7fELF": "a program",
}
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")


def name_of(source: str) -> str:
    return "standard input" if source == "-" else source


def read_bytes(source: str) -> Iterator[bytes]:
    """`source` is a file, or `-` for stdin."""
    name = name_of(source)
    try:
        if source != "-":
            with open(source, "rb") as stream:
                yield from chunks_of(stream, name)
        elif sys.stdin is None or sys.stdin.isatty():
            raise UsageError("nothing is piped in: name a file, or try `python train.py 2>&1 | envdoctor explain -`")
        else:
            yield from chunks_of(sys.stdin.buffer, name)
    except IsADirectoryError as error:
        raise UsageError(f"{name} is a folder: name a file in it") from error
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from error


def chunks_of(stream: BinaryIO, name: str, limit: int = LARGEST_INPUT) -> Iterator[bytes]:
    too_large = UsageError(f"{name} is larger than {limit / (1 << 30):g} GB: pass its end, as `tail -c 100M` gives it")
    if _known_size(stream) > limit:
        raise too_large
    total = 0
    while data := stream.read(_BLOCK):
        if total == 0:
            _refuse_binary(data, name)
        total += len(data)
        if total > limit:
            raise too_large
        yield data


def _known_size(stream: BinaryIO) -> int:
    try:
        status = os.fstat(stream.fileno())
    except OSError:
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _refuse_binary(data: bytes, name: str) -> None:
    if kind := next((kind for magic, kind in _MAGIC.items() if data.startswith(magic)), None):
        raise UsageError(f"{name} is not text but {kind}")
    text = "".join(decode([data]))
    sample = text[:_SAMPLE]
    if len(_CONTROL.findall(sample)) > len(sample) / 25 or (data.count(0) > len(data) / 2 and not text):
        raise UsageError(f"{name} is not text but binary data")


def decode(chunks: Iterable[bytes]) -> Iterator[str]:
    """Blocks end with a whole line, except within a line that is longer than a block.

    The text is UTF-8, UTF-16 or UTF-32. In any other code page, only what is ASCII survives.
    """
    decoder = None
    rest = ""
    for data in chunks:
        decoder = decoder or codecs.getincrementaldecoder(json.detect_encoding(data))("replace")
        # PowerShell's `>>` appends UTF-16 to a file of another encoding, and a crash leaves runs of NUL in a log.
        text = rest + decoder.decode(data).replace("\0", "")
        end = (text.rfind("\n") + 1) or (text.rfind("\r") + 1) or (text.rfind(" ") + 1) or len(text)
        rest = text[end:]
        yield text[:end]
    yield rest
