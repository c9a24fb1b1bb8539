"""Is this input a requirements file, or a paste that has pins in it?"""

import re
from enum import Enum, auto

from envdoctor.catalogue import in_stack
from envdoctor.model.snapshot import Snapshot
from envdoctor.pasted.cleaning import bare_text, plain_lines
from envdoctor.pasted.readers.listings import CONDA_LIST, FREEZE
from envdoctor.requirements import Entry, Item, UnreadLine, parse_requirements

_MOST_LINES = 20_000
_MOST_PROBLEMS = 200
_LONGEST_PASTED_FILE = 200_000
_CONDA_EXPORT = "# This file may be used to create an environment using"
# What `pip freeze` prints for a package that conda installed: the folder in which it was once built.
_CONDA_BUILD_FOLDER = re.compile(r"file:.*/work(?:/dist/[^/]*)?$")


class Likeness(Enum):
    NONE = auto()
    # It has lines that pip would refuse. It is a requirements file unless they turn out to say something.
    LIKELY = auto()
    CERTAIN = auto()


def likeness_of(text: str, is_named: bool) -> Likeness:
    if text.startswith(_CONDA_EXPORT):
        return Likeness.NONE
    items: list[Item] = []
    problems = 0
    for item in parse_requirements(text, "", {}):
        items.append(item)
        problems += isinstance(item, UnreadLine) or _is_doubtful_path(item)
        if problems > _MOST_PROBLEMS or len(items) > _MOST_LINES:
            return Likeness.LIKELY if is_named else Likeness.NONE
    mostly_valid = problems <= len(items) / 2
    if is_named:
        return Likeness.CERTAIN if mostly_valid else Likeness.LIKELY
    if not any(map(_is_telling, items)) or any(map(_is_from_conda, items)):
        return Likeness.NONE
    if not problems:
        return Likeness.CERTAIN
    # A paste begins with a sentence or a prompt.
    first_line = next(line for line in text.splitlines() if line.strip())
    begins_as_a_file = not isinstance(items[0], UnreadLine) or re.match(r"#|-|[\w.-]+ ?[=<>~]", first_line)
    return Likeness.LIKELY if mostly_valid and begins_as_a_file else Likeness.NONE


def pasted_requirements(text: str) -> str | None:
    """The requirements file inside a fence or a quotation, if the text has nothing else."""
    if len(text) > _LONGEST_PASTED_FILE:
        return None
    inner = bare_text(plain_lines(text))
    return inner if likeness_of(inner, is_named=False) is Likeness.CERTAIN else None


def is_more_than_pins(snapshot: Snapshot, is_named: bool) -> bool:
    """A file with a requirements file's name must show a failure to count as a log."""
    assert snapshot.paste
    if snapshot.symptoms or snapshot.paste.errors or snapshot.paste.installs:
        return True
    return not is_named and bool(set(snapshot.paste.sources) - {FREEZE, CONDA_LIST})


def _is_telling(item: Item) -> bool:
    """Any single word or link is a valid requirement, and tells nothing."""
    if isinstance(item, Entry):
        return bool(item.specifier or item.editable or in_stack(item.name or ""))
    return not isinstance(item, UnreadLine)


def _is_doubtful_path(item: Item) -> bool:
    """A folder's name may have spaces, and so any line with a slash in its first word could be one."""
    return isinstance(item, Entry) and item.name is None and " " in (item.location or "")


def _is_from_conda(item: Item) -> bool:
    return isinstance(item, Entry) and _CONDA_BUILD_FOLDER.match(item.location or "") is not None
