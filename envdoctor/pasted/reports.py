"""Takes envdoctor's own reports out of a stream of text, whole, before a long log is abridged."""

import html
import re
from collections.abc import Iterable, Iterator

from envdoctor.errors import UsageError
from envdoctor.model.fact import Json
from envdoctor.pasted.cleaning import ESCAPED_REPORT, unquoted
from envdoctor.stored import SHORT_HEADING, Damaged, Split, split_reports

LARGEST_REPORT = 32 << 20
_SIGNS = ("envdoctor_version", "envdoctor report --", "How we know", SHORT_HEADING)
_OVERLAP = 40
_BLOCK = 1 << 18
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_IN_HTML = re.compile(r"_version&(?:quot|#34|#x22);|&lt;!-- envdoctor|&lt;(?:name|user|host)-\d")
_MOST_ENVELOPES = 3


def text_beside_reports(blocks: Iterable[str], reports: list[Json]) -> Iterator[str]:
    """Adds the reports to `reports` as it goes. It holds no more of a log than the stretch that has them."""
    held: list[str] = []
    size = next_try = 0
    has_sign = False
    for block in filter(None, blocks):
        is_marked = _has_sign((held[-1][-_OVERLAP:] if held else "") + block)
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
        if not (is_marked or _is_unfinished(split)):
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


def _has_sign(text: str) -> bool:
    unwrapped = text.replace("\n", "").replace("\r", "")
    return any(sign in unwrapped for sign in _SIGNS)


def _is_unfinished(split: Split) -> bool:
    return any(isinstance(report, Damaged) and report.unfinished for report in split.reports)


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
