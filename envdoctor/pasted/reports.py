"""envdoctor's own reports: taken out of a stream of text before that is abridged, and joined with what it shows."""

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from typing import TypeVar

from envdoctor.errors import UsageError
from envdoctor.matrix import Matrix
from envdoctor.model.fact import NOT_PROBED, Json, known
from envdoctor.model.imports import ImportFailure, Unmet
from envdoctor.model.paste import LIVE, PATHS, Contradiction, Paste
from envdoctor.model.python import Requirement
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.versions import satisfies
from envdoctor.pasted.assembly import assemble
from envdoctor.pasted.cleaning import ESCAPED_REPORT, unquoted
from envdoctor.pasted.notes import Authority, Notes
from envdoctor.pasted.prose import Prose, with_outcomes
from envdoctor.probes.host import Host
from envdoctor.probes.packages import Metadata
from envdoctor.stored import SHORT_HEADING, Damaged, Split, split_reports

LARGEST_REPORT = 32 << 20
_SIGNS = ("envdoctor_version", "envdoctor report --", "How we know", SHORT_HEADING)
_OVERLAP = 40
_BLOCK = 1 << 18
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_IN_HTML = re.compile(r"_version&(?:quot|#34|#x22);|&lt;!-- envdoctor|&lt;(?:name|user|host)-\d")
_MOST_ENVELOPES = 3
T = TypeVar("T")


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


def _has_sign(text: str) -> bool:
    unwrapped = text.replace("\n", "").replace("\r", "")
    return any(sign in unwrapped for sign in _SIGNS)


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


def joined(report: Snapshot, source: str, prose: Prose, matrix: Matrix) -> Snapshot:
    """The report's facts count. The text adds its errors, and the facts of which the report says nothing.

    `source` is REPORT, or LIVE for the environment at hand, whose metadata may be read.
    """
    text = assemble(prose.notes, matrix)
    assert text.paste
    if with_outcomes(text, prose).is_unrecognised and not text.unsettled:
        return report
    own = report.paste or Paste(sources=(source,))
    paste = replace(
        own,
        sources=_united(own.sources, tuple(each for each in text.paste.sources if each != PATHS)),
        contradictions=_united(own.contradictions, _contradictions(report, source, prose.notes, matrix)),
        # That torch once saw a GPU does not clear the machine of the report.
        cuda_available=False if text.paste.cuda_available is False else own.cuda_available,
        errors=_united(own.errors, text.paste.errors),
        abridged=own.abridged or text.paste.abridged,
        unsettled=_united(own.unsettled, text.paste.unsettled),
    )
    unsaid = [field.name for field in fields(report) if getattr(report, field.name) == NOT_PROBED]
    added = {name: getattr(text, name) for name in unsaid} if report.origin == "pasted" else {}
    snapshot = with_outcomes(replace(report, **added, paste=paste), prose)
    assert snapshot.paste
    failures = tuple(_with_unmet(each, snapshot, is_at_hand=source == LIVE) for each in snapshot.paste.failures)
    return replace(snapshot, paste=replace(snapshot.paste, failures=failures))


def _contradictions(report: Snapshot, source: str, notes: Notes, matrix: Matrix) -> tuple[Contradiction, ...]:
    """The text's own, and those with the report, which show a text from another environment."""
    python, torch, nvidia = known(report.python), known(report.torch), known(report.nvidia)
    stated = {
        "Python": python and python.version,
        "torch's CUDA": torch and torch.cuda,
        "the driver": nvidia and nvidia.driver,
        **{each.name: each.version for each in map(report.distribution, notes.package_names) if each},
    }
    for subject, value in stated.items():
        if value:
            notes.say(subject, value, source, Authority.SNAPSHOT)
    return (assemble(notes, matrix).paste or Paste()).contradictions


def _united(first: tuple[T, ...], second: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(first + second))


def _with_unmet(failure: ImportFailure, snapshot: Snapshot, is_at_hand: bool) -> ImportFailure:
    """With the requirement that is violated."""
    blame = failure.blame
    provider = snapshot.distribution(blame.provider or "")
    if provider is None or blame.unmet or blame.fault not in ("name", "module", "call", "version"):
        return failure
    for holder in filter(None, map(snapshot.distribution, (blame.asker or "", *reversed(failure.through)))):
        # A snapshot keeps only the requirements on the accelerator stack.
        declared = Metadata(Host(), holder.metadata).declared if is_at_hand and holder.metadata else ()
        others = (Requirement(each.name, each.specifier) for each in declared if not each.marker)
        for requirement in (*holder.requires, *others):
            without_builds = re.sub(r"\+[^,]*", "", requirement.specifier)
            if requirement.name == provider.name and satisfies(provider.version, without_builds) is False:
                unmet = Unmet(holder.name, provider.name, requirement.specifier)
                return replace(failure, blame=replace(blame, unmet=unmet))
    return failure
