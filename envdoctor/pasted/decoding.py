"""From a file or a pipe to blocks of text, out of the notebook that it may be in, and without our own reports."""

import codecs
import html
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import AnyStr, BinaryIO

from envdoctor.errors import UsageError
from envdoctor.model.fact import Json
from envdoctor.pasted.cleaning import ESCAPED_REPORT, unquoted
from envdoctor.stored import SHORT_HEADING, Damaged, Split, split_reports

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
_LARGEST_NOTEBOOK = 32 << 20
LARGEST_REPORT = 32 << 20
_SIGNS = ("envdoctor_version", "envdoctor report --", "How we know", SHORT_HEADING)
_OVERLAP = 40
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_IN_HTML = re.compile(r"_version&(?:quot|#34|#x22);|&lt;!-- envdoctor|&lt;(?:name|user|host)-\d")
_MOST_ENVELOPES = 3


def read_bytes(source: str) -> Iterator[bytes]:
    """`source` is a file, or `-` for stdin."""
    name = "standard input" if source == "-" else source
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
    with suppress(OSError):
        if os.fstat(stream.fileno()).st_size > limit:
            raise too_large
    total = 0
    while data := stream.read(_BLOCK):
        if total == 0:
            _refuse_binary(data, name)
        total += len(data)
        if total > limit:
            raise too_large
        yield data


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


def head_of(pieces: Iterator[AnyStr], limit: int) -> tuple[list[AnyStr], bool]:
    """The first pieces, until they pass the limit, and whether that is all."""
    head, size = [], 0
    for piece in pieces:
        head.append(piece)
        size += len(piece)
        if size > limit:
            return head, False
    return head, True


def opened(blocks: Iterator[str]) -> Iterator[str]:
    """What a notebook holds. Any other text passes as it is."""
    first = next(filter(None, blocks), "")
    if not (first.lstrip().startswith("{") and '"cells"' in first):
        return chain([first], blocks)
    head, is_whole = head_of(chain([first], blocks), _LARGEST_NOTEBOOK)
    contents = _notebook_text("".join(head)) if is_whole else None
    return chain(head, blocks) if contents is None else iter([contents])


def _notebook_text(text: str) -> str | None:
    """What the cells printed, and a report in one. Other source may name errors and versions that never occurred."""
    try:
        return "\n".join(part for cell in json.loads(text, strict=False)["cells"] for part in _cell_text(cell))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def _cell_text(cell: Json) -> Iterator[str]:
    source = "".join(cell.get("source", ""))
    if cell.get("cell_type") != "code" and "envdoctor_version" in source:
        yield source
    outputs = cell.get("outputs", ())
    # A stream is cut into outputs wherever it was flushed.
    for name in dict.fromkeys(output.get("name") for output in outputs if "text" in output):
        yield "".join("".join(output.get("text", "")) for output in outputs if output.get("name") == name)
    for output in outputs:
        data = output.get("data", {})
        if "application/json" in data:
            yield json.dumps(data["application/json"])
        yield "".join(data.get("text/markdown") or data.get("text/plain", ""))
        if "ename" in output:
            yield from output.get("traceback") or [f"{output['ename']}: {output.get('evalue')}"]


def text_beside_reports(blocks: Iterable[str], reports: list[Json]) -> Iterator[str]:
    """Adds the reports to `reports` as it goes. It holds no more of a log than the stretch that has them."""
    held: list[str] = []
    size = next_try = 0
    has_sign = False
    for block in filter(None, blocks):
        unwrapped = ((held[-1][-_OVERLAP:] if held else "") + block).replace("\n", "").replace("\r", "")
        is_marked = any(sign in unwrapped for sign in _SIGNS)
        has_sign = has_sign or is_marked
        if not has_sign:
            # A report may open in one block and show its sign in the next.
            yield from held
            held, size = [], 0
        held.append(block)
        size += len(block)
        if not has_sign or ((is_marked or size < next_try) and size <= LARGEST_REPORT):
            continue
        split = _split("".join(held))
        is_unfinished = any(isinstance(report, Damaged) and report.unfinished for report in split.reports)
        if not (is_marked or is_unfinished):
            reports += split.reports
            yield from _in_blocks(split.beside)
            held, size, next_try, has_sign = [], 0, 0, False
        elif size > LARGEST_REPORT:
            raise UsageError(f"this envdoctor report, or row of reports, is larger than {LARGEST_REPORT >> 20} MB")
        else:
            next_try = 3 * size
    # A report that lacks the sign can only be the whole of a small text.
    split = _split("".join(held)) if has_sign else split_reports("".join(held))
    reports += split.reports
    yield from _in_blocks(split.beside)


def _split(text: str) -> Split:
    """A report is ASCII and has no colours, so undoing these cannot harm it."""
    if _IN_HTML.search(text):
        text = html.unescape(text)
    reports: list[Json] = []
    for _ in range(_MOST_ENVELOPES):
        found, text = split_reports(_COLOUR.sub("", text).replace("\xa0", " "))
        if not ESCAPED_REPORT.search(text):
            return Split(reports + found, text)
        reports += [report for report in found if not isinstance(report, Damaged)]
        text = unquoted(text)
    return Split(reports, text)


def _in_blocks(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.rfind("\n", start, start + _BLOCK) + 1 or start + _BLOCK
        yield text[start:end]
        start = end
