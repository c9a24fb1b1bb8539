"""Text that people paste into bug reports, turned into a partial snapshot. Nothing in it is ever executed."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal

from envdoctor.catalogue import in_stack
from envdoctor.errors import UsageError
from envdoctor.locks.lock import lock_of_requirements
from envdoctor.matrix import Matrix
from envdoctor.model.fact import Json
from envdoctor.model.gpu import Target
from envdoctor.model.paste import LIVE, REPORT, Paste
from envdoctor.model.snapshot import Snapshot
from envdoctor.pasted.assembly import assemble, open_builds
from envdoctor.pasted.cleaning import bare_text, plain_lines
from envdoctor.pasted.decoding import decode, head_of, opened, read_bytes, text_beside_reports
from envdoctor.pasted.excerpt import Excerpt, excerpt_of
from envdoctor.pasted.installers import KEYWORDS as INSTALLERS_WORDS
from envdoctor.pasted.pins import notes_of, reading_of
from envdoctor.pasted.prose import joined, read_prose, with_outcomes
from envdoctor.pasted.readers import CONDA_LIST, FREEZE
from envdoctor.requirements import (
    LARGEST_FILE,
    Entry,
    Item,
    UnreadLine,
    has_usual_name,
    parse_requirements,
    read_requirements,
)
from envdoctor.signatures import KEYWORDS
from envdoctor.stored import ReadInput, last_report, refuse_fragment

# What stands out in a log that is too long to read whole.
_KEYWORDS = (*KEYWORDS, *INSTALLERS_WORDS, "importerror", "modulenotfounderror", "attributeerror", "typeerror")
# Asked only for a requirements file, whose markers depend on where it is installed.
Targets = Callable[[], Sequence[Target]]
# `likely`: it has lines that pip would refuse. It is a requirements file unless they turn out to say something.
Likeness = Literal["none", "likely", "certain"]
_MOST_LINES = 20_000
_MOST_PROBLEMS = 200
_LONGEST_PASTED_FILE = 200_000
_CONDA_EXPORT = "# This file may be used to create an environment using"
# What `pip freeze` prints for a package that conda installed: the folder in which it was once built.
_CONDA_BUILD_FOLDER = re.compile(r"file:.*/work(?:/dist/[^/]*)?$")


def read_source(source: str, matrix: Matrix, targets: Targets = tuple) -> ReadInput:
    """`source` is a file, or `-` for stdin. Raises UsageError for what cannot be read."""
    return read_chunks(read_bytes(source), None if source == "-" else source, matrix, targets)


def read_chunks(chunks: Iterator[bytes], path: str | None, matrix: Matrix, targets: Targets = tuple) -> ReadInput:
    def as_requirements(data: bytes, path: str | None) -> ReadInput:
        lock = lock_of_requirements(read_requirements(data, path, os.environ), path or "-")
        return ReadInput(assemble(notes_of(reading_of(lock, targets(), matrix), matrix), matrix))

    head, is_whole = head_of(chunks, LARGEST_FILE)
    is_named = path is not None and has_usual_name(path)
    if is_named and not is_whole:
        raise UsageError(f"{path} is larger than the {LARGEST_FILE >> 20} MB that a requirements file may have")
    likeness = _likeness_of("".join(decode(head)), is_named) if is_whole else "none"
    if likeness == "certain":
        return as_requirements(b"".join(head), path)
    reports: list[Json] = []
    excerpt = excerpt_of(text_beside_reports(opened(decode(chain(head, chunks))), reports), _KEYWORDS)
    if reports:
        stored = last_report(reports)
        return ReadInput(joined(stored.snapshot, REPORT, read_prose(excerpt), matrix), stored.policy)
    refuse_fragment(excerpt.text)
    if is_whole and not is_named and len(excerpt.text) <= _LONGEST_PASTED_FILE:
        # It may be a requirements file inside a fence or a quotation.
        inner = bare_text(plain_lines(excerpt.text))
        if _likeness_of(inner, is_named=False) == "certain":
            return as_requirements(inner.encode(), None)
    snapshot = snapshot_of(excerpt, matrix)
    if likeness == "likely" and not _is_more_than_pins(snapshot, is_named):
        return as_requirements(b"".join(head), path)
    return ReadInput(snapshot)


def snapshot_of(excerpt: Excerpt, matrix: Matrix) -> Snapshot:
    prose = read_prose(excerpt)
    prose.notes.unsettled += open_builds(prose.notes, matrix)
    return with_outcomes(assemble(prose.notes, matrix), prose)


def read_beside(examine: Callable[[], Snapshot], source: str, matrix: Matrix) -> Snapshot:
    """A failure's output, joined with the environment that gave it. That is examined once the output has been read."""
    prose = read_prose(excerpt_of(text_beside_reports(opened(decode(read_bytes(source))), []), _KEYWORDS))
    snapshot = joined(examine(), LIVE, prose, matrix)
    return replace(snapshot, paste=snapshot.paste or Paste((LIVE,), unsettled=("nothing in the text was recognised",)))


def _likeness_of(text: str, is_named: bool) -> Likeness:
    """Is it a requirements file, or a paste that has pins in it?"""
    if text.startswith(_CONDA_EXPORT):
        return "none"
    items: list[Item] = []
    problems = 0
    for item in parse_requirements(text, "", {}):
        items.append(item)
        problems += isinstance(item, UnreadLine) or _is_doubtful_path(item)
        if problems > _MOST_PROBLEMS or len(items) > _MOST_LINES:
            return "likely" if is_named else "none"
    mostly_valid = problems <= len(items) / 2
    if is_named:
        return "certain" if mostly_valid else "likely"
    is_from_conda = any(_CONDA_BUILD_FOLDER.match(item.location or "") for item in items if isinstance(item, Entry))
    if is_from_conda or not any(map(_is_telling, items)):
        return "none"
    if not problems:
        return "certain"
    # A paste begins with a sentence or a prompt.
    first_line = next(line for line in text.splitlines() if line.strip())
    begins_as_a_file = not isinstance(items[0], UnreadLine) or re.match(r"#|-|[\w.-]+ ?[=<>~]", first_line)
    return "likely" if mostly_valid and begins_as_a_file else "none"


def _is_more_than_pins(snapshot: Snapshot, is_named: bool) -> bool:
    """A file with a requirements file's name must show a failure to count as a log."""
    paste = snapshot.known_paste
    has_other_facts = not is_named and set(paste.sources) - {FREEZE, CONDA_LIST}
    return bool(snapshot.symptoms or paste.errors or paste.installs or has_other_facts)


def _is_telling(item: Item) -> bool:
    """Any single word or link is a valid requirement, and tells nothing."""
    if isinstance(item, Entry):
        return bool(item.specifier or item.editable or in_stack(item.name or ""))
    return not isinstance(item, UnreadLine)


def _is_doubtful_path(item: Item) -> bool:
    """A folder's name may have spaces, and so any line with a slash in its first word could be one."""
    return isinstance(item, Entry) and item.name is None and " " in (item.location or "")
