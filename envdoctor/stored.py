"""Reads a report back: its JSON, or the snapshot inside its Markdown. Whatever it holds is untrusted."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from envdoctor import __version__
from envdoctor.errors import UsageError
from envdoctor.model.codec import DecodeError, decode, encode
from envdoctor.model.fact import Json
from envdoctor.model.report import SCHEMA_VERSION, Policy
from envdoctor.model.snapshot import Snapshot

MARKDOWN_MARKER = "<!-- envdoctor report -->"
SHORT_HEADING = "Short report from envdoctor: "
_ADVICE = "ask for the whole output of `envdoctor report`"
_LONGEST_PREFIX = 300
_MOST_PREFIX_WORDS = 20
_KEY_WITH_A_SPACE = re.compile(r'"(\w{0,40}) +(\w{0,40})":')


def _wrappable(words: str) -> str:
    return r"(?:\n[> ]{0,20})?".join(words)


_OUR_KEY = re.compile(_wrappable('"envdoctor_version"'))
# With the keys as written, or as `jq -S` sorts them. After a literal `\n`, the whole is still inside a string.
_FIRST_KEYS = "|".join(map(_wrappable, ('"schema_version"', '"capabilities"', '"ask_next"')))
_OPENING = re.compile(rf"(?<!\\n)\{{(?: {{0,9}}|[ \t]{{0,300}}\n{{1,3}}[^\n]{{0,300}}?)(?:{_FIRST_KEYS})")
_LONGEST_OPENING = 10_000
# A rendered page lacks the marker, and shows the heading.
_MARKER = re.compile(r"<!--\s{1,9}envdoctor\s{1,9}report\s{1,9}-->")
_HEADING = re.compile(
    r"envdoctor: [^\n]{1,250}\n(?:[^\n]{0,300}\n){0,3}[^\n]{0,300}Capability\W{1,9}State\W{1,9}How we"
    rf"|{SHORT_HEADING}"
)
_QUOTED_LINE = re.compile(r"^>.*", re.MULTILINE)
_LONGEST_MARKDOWN = 500_000
# The report's own tracebacks stand behind a bar.
_FOREIGN_TRACEBACK = re.compile(
    r'^[^\n|`]{0,80}Traceback \(most recent call last\):\n(?=[^\n|`]{0,80}File ")(?:[^\n`]{1,4000}\n){1,500}',
    re.MULTILINE,
)
_SNAPSHOT_KEY = re.compile(
    r'"(?:envdoctor_version|chosen_by|shm_free|gpus_source|compile_below|nvcc_compiler)\\*":'
    r'|"lscpu(?: |\\+u0020)[^"]{1,40}":'
    r'|"capability\\*": ?\\*"(?:import|device|compile|build|distributed)\\*"|"redacted\\*": ?true\s{0,9}\}\s{0,9}\}'
)


class ReadInput(NamedTuple):
    snapshot: Snapshot
    # What a saved report was judged by; None for any other text.
    policy: Policy | None = None


class Damaged(NamedTuple):
    """In place of a report that could not be read."""

    reason: str
    # The text ended first, so more of it may mend this.
    unfinished: bool = False


class Split(NamedTuple):
    # In order: JSON documents, and `Damaged`.
    reports: list[Json]
    # The text without them.
    beside: str


def stored_line(snapshot: Snapshot, policy: Policy) -> str:
    """What a report in words carries, so that it can be read back."""
    data = encode(snapshot)
    head = {"schema_version": SCHEMA_VERSION, "envdoctor_version": __version__, "policy": encode(policy)}
    line = json.dumps(head | {"snapshot_values": count_values(data), "snapshot": data}, separators=(",", ":"))
    # One line cannot end a fence. A CI log would obey `##[`, and wrapping would lose a space.
    return line.replace("#", r"\u0023").replace(" ", r"\u0020")


def split_reports(text: str) -> Split:
    if document := _whole_document(text):
        return Split([document], "")
    text = re.sub(r"\r+\n?", "\n", text)
    reports, beside, position = [], [], 0
    openings = _openings(text)
    for start, limit in zip(openings, [*openings[1:], len(text)], strict=False):
        try:
            document, end = _recover(text, start, limit)
        except json.JSONDecodeError as error:
            reason = f"is truncated or damaged ({error.msg.removesuffix(' at').lower()})"
            unfinished = error.msg.startswith("Unterminated") or error.pos > len(error.doc) - 10
            document, end = Damaged(reason, unfinished and limit == len(text)), start
        reports.append(document)
        beside.append(_without_markdown(text[position:start]))
        position = end
    rest = text[position:]
    # A reply may quote the beginning of a report that stands whole above it.
    if _MARKER.search(_QUOTED_LINE.sub("", rest)) if reports else _markdown_start(rest) is not None:
        reports.append(Damaged("ends before its snapshot", unfinished=len(rest) < _LONGEST_MARKDOWN))
    return Split(reports, "\n".join([*beside, rest]))


def last_report(reports: list[Json]) -> ReadInput:
    """An earlier one never stands in for a later one that is damaged."""
    of_environments = [each for each in reports if isinstance(each, Damaged) or "snapshot" in each]
    document = (of_environments or reports)[-1]
    if isinstance(document, Damaged):
        raise UsageError(f"this envdoctor report {document.reason}; {_ADVICE}")
    version = document.get("schema_version")
    if type(version) is not int or version < 1:
        raise UsageError(f"this envdoctor report is misshapen: its schema_version is {version!r:.40}")
    if version > SCHEMA_VERSION:
        raise UsageError(
            f"this report has schema version {version}, which is newer than this envdoctor reads "
            f"({SCHEMA_VERSION}); upgrade envdoctor"
        )
    if "snapshot" not in document:
        raise UsageError(f"this output of envdoctor holds no snapshot; {_ADVICE}")
    try:
        if "snapshot_values" in document and document["snapshot_values"] != count_values(document["snapshot"]):
            raise UsageError(f"this envdoctor report is truncated or damaged (its snapshot is not whole); {_ADVICE}")
        return ReadInput(decode(Snapshot, document["snapshot"]), decode(Policy, document.get("policy", {})))
    except (DecodeError, RecursionError) as error:
        raise UsageError(f"this envdoctor report is misshapen: {error}") from error


def refuse_fragment(text: str) -> None:
    """The end of a report holds error messages of trials, which must not be read as a log."""
    if _SNAPSHOT_KEY.search(text):
        raise UsageError(f"this envdoctor report is truncated or damaged (its start is missing); {_ADVICE}")


def count_values(data: Json) -> int:
    """JSON that has lost a piece may still parse. Unlike a checksum, this lets its owner reword a private text."""
    if isinstance(data, dict):
        data = list(data.values())
    return 1 + sum(map(count_values, data)) if isinstance(data, list) else 1


def _whole_document(text: str) -> Json:
    """With its keys in any order."""
    try:
        document = json.loads(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return None
    is_ours = isinstance(document, dict) and "schema_version" in document
    return document if is_ours and document.keys() & {"envdoctor_version", "snapshot"} else None


def _openings(text: str) -> list[int]:
    """Where each of our JSON documents begins."""
    openings, position = [], 0
    for key in _OUR_KEY.finditer(text):
        found = list(_OPENING.finditer(text, max(position, key.start() - _LONGEST_OPENING), key.start()))
        if found:
            openings.append(found[-1].start())
        position = key.end()
    return openings


def _markdown_start(text: str) -> int | None:
    found = list(_MARKER.finditer(text)) or list(_HEADING.finditer(text))
    return found[-1].start() if found else None


def _without_markdown(before: str) -> str:
    """What a report says in words is in its snapshot too, and is no log. A traceback pasted into it is kept."""
    start = _markdown_start(before)
    if start is None:
        return before
    return "\n".join([before[:start], *_FOREIGN_TRACEBACK.findall(before, start)])


def _recover(text: str, start: int, limit: int) -> tuple[Json, int]:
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
    # The line in Markdown is written without spaces, so that none can be lost.
    if count == 1 or " " not in "".join(trimmed)[:end]:
        return document, count, unused
    for parts in (_with_lost_spaces(lines, pieces[:count]), pieces[:count]):
        joined = "".join(parts)
        if not _has_split_keys(joined):
            return _decode(joined)[0], count, unused
    return document, count, unused


def _with_lost_spaces(lines: Sequence[str], pieces: Sequence[str]) -> list[str]:
    """A line that falls short of the edge was broken at a space, or after a hyphen."""
    widths = [len(line.expandtabs()) for line in lines[: len(pieces) - 1]]
    edge, room = max(widths), max(map(len, pieces[:-1]))
    short, full_at_a_short_word = [], []
    for number, (piece, following) in enumerate(pairwise(pieces)):
        if not piece or piece.endswith(" ") or following.startswith(" ") or re.search(r"\w-$", piece[-2:]):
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
