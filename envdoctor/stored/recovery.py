"""A JSON document out of lines that a logger or a mail program has prefixed, or that were wrapped."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from envdoctor.model.fact import Json

_LONGEST_PREFIX = 300
_MOST_PREFIX_WORDS = 20
_ESCAPE = re.compile(r"\\.")
_KEY_WITH_A_SPACE = re.compile(r'"(\w{0,40}) +(\w{0,40})":')


def recover(text: str, start: int, limit: int) -> tuple[Json, int]:
    """The document that opens at `start`, and where it ends. Raises JSONDecodeError."""
    stretch = text[start:limit]
    try:
        document, end = _decode(stretch)
    except json.JSONDecodeError as error:
        furthest = error
    else:
        return document, start + end
    prefix = text[max(0, start - _LONGEST_PREFIX) : start].rpartition("\n")[2]
    lines = (prefix + stretch).split("\n")
    for pattern in _prefix_patterns(prefix):
        pieces = [lines[0][len(prefix) :], *(pattern.sub("", line, 1) for line in lines[1:])]
        try:
            document, count, unused = _document_of(lines, pieces)
        except json.JSONDecodeError as error:
            furthest = max(error, furthest, key=lambda each: each.pos)
        else:
            return document, start - len(prefix) + sum(len(line) + 1 for line in lines[:count]) - 1 - unused
    raise furthest


def _decode(text: str) -> tuple[Json, int]:
    try:
        return json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError:
        raise
    except (ValueError, RecursionError) as error:
        raise json.JSONDecodeError("Too deep, or a number too long", text, 0) from error


def _prefix_patterns(prefix: str) -> Iterator[re.Pattern[str]]:
    """What stands before the first line shows what stands before the others: first with other numbers, then words."""
    words = prefix.split()[:_MOST_PREFIX_WORDS]
    gap = len(prefix) - len(prefix.rstrip())
    for varying in (r"[^\W\d]{0,60}\d\w{0,60}", r"\w{1,60}"):
        pattern = ""
        # Only the first line may have all the words, as after `log.info("report: %s", ...)`.
        for word in reversed(words):
            shape = varying.join(map(re.escape, re.split(varying, word)))
            ending = r"(?:[ \t]|$)" if pattern or gap else ""
            pattern = rf"(?:[ \t]{{0,80}}{shape}{ending}{pattern})?"
        indent = max(gap - 1, 0) if words else gap
        yield re.compile(rf"^{pattern}[ \t]{{0,{indent}}}")


def _document_of(lines: Sequence[str], pieces: Sequence[str]) -> tuple[Json, int, int]:
    """The document, the number of lines that it takes, and how many characters of the last one follow it."""
    trimmed = [piece.strip() for piece in pieces]
    document, end = _decode("".join(trimmed))
    ends = list(accumulate(map(len, trimmed)))
    count = bisect_left(ends, end) + 1
    unused = ends[count - 1] - end
    breaks = list(_breaks_in_strings(pieces[:count]))
    # The line in Markdown is written without spaces, so that none can be lost.
    if not breaks or " " not in "".join(trimmed)[:end]:
        return document, count, unused
    for parts in (_with_lost_spaces(lines, pieces[:count], breaks), pieces[:count]):
        joined = "".join(parts)
        if not _has_split_keys(joined):
            return _decode(joined)[0], count, unused
    return document, count, unused


def _breaks_in_strings(pieces: Sequence[str]) -> Iterator[int]:
    """The numbers of the lines that end inside a string."""
    inside, open_escape = False, ""
    for number, piece in enumerate(pieces[:-1]):
        plain = _ESCAPE.sub("", open_escape + piece)
        open_escape = "\\" if plain.endswith("\\") else ""
        inside ^= plain.count('"') % 2 == 1
        if inside and piece:
            yield number


def _with_lost_spaces(lines: Sequence[str], pieces: Sequence[str], breaks: Sequence[int]) -> list[str]:
    """A line that falls short of the edge was broken at a space, or after a hyphen."""
    widths = {number: len(lines[number].expandtabs()) for number in breaks}
    edge, room = max(widths.values()), max(len(pieces[number]) for number in breaks)
    short, full_at_a_short_word = [], []
    for number in breaks:
        piece, following = pieces[number], pieces[number + 1]
        if piece.endswith(" ") or following.startswith(" ") or re.search(r"\w-$", piece[-2:]):
            continue
        if widths[number] < edge and len(piece) < room:
            short.append(number)
        elif len(piece.rpartition(" ")[2]) + len(following.partition(" ")[0]) < room:
            full_at_a_short_word.append(number)
    # A terminal cuts at the edge, and mostly inside a word. A program that wraps words cuts none that would fit.
    wraps_words = len(short) > len(full_at_a_short_word)
    spaced = {*short, *full_at_a_short_word} if wraps_words else set(short)
    return [f"{piece} " if number in spaced else piece for number, piece in enumerate(pieces)]


def _has_split_keys(text: str) -> bool:
    """A space that was put into a key would lose its field in silence."""
    mended = {f'"{left}{right}":' for left, right in _KEY_WITH_A_SPACE.findall(text)}
    return any(key in text for key in sorted(mended)[:100])
