"""Counts, lists and long texts, in few characters."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)", re.DOTALL)
_MOST_PARTS = 8
# What is left of a short line, or else the first words of a long one.
_SEVERED = re.compile(r"\A(?:.{0,160}\n|\S{0,160}(?: +\S{1,160}){0,3})")


def counted(count: int, noun: str, number_format: str = "d") -> str:
    return f"1 {noun}" if count == 1 else f"{count:{number_format}} {noun}s"


def first_few(names: Sequence[str], most: int) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def listed(names: Sequence[str], most: int) -> str:
    """As `first_few`, but a single name more is shown: it takes less room than its count would."""
    return ", ".join(names) if len(names) == most + 1 else first_few(names, most)


def span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def clipped(text: str, longest: int) -> str:
    """Keeps both ends: a traceback's cause is at its end, and a search path's winner at its start."""
    half = longest // 2
    return text if len(text) <= longest else f"{text[:half]} [cut] {text[-half:]}"


def start_of(text: str, size: int) -> str:
    """Without the word that the cut falls in, unless that is most of it."""
    if len(text) <= size:
        return text
    whole_words = text[: size + 1].rsplit(" ", 1)[0]
    return whole_words if len(whole_words) > size // 4 else text[:size]


def end_of(text: str, size: int) -> str:
    """Without what the cut may have parted from its key, by which redaction knows a secret."""
    return text if len(text) <= size else _SEVERED.sub("", text[-size:])


def name_ranges(names: Iterable[str]) -> str:
    """As Slurm writes them: `node[001-063,070]`. What does not fit is counted."""
    families: dict[tuple[str, str], list[str]] = {}
    for name in names:
        found = _NUMBERED.fullmatch(name)
        families.setdefault((found[1], found[3]) if found else (name, ""), []).append(found[2] if found else "")
    parts, room, left_out = [], _MOST_PARTS, 0
    for (before, after), numbers in sorted(families.items()):
        for runs in ([[""]] if "" in numbers else [], _runs(filter(None, numbers))):
            shown = runs[:room]
            room -= len(shown)
            left_out += sum(map(len, runs[len(shown) :]))
            if shown:
                inner = ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in shown)
                parts.append(f"{before}{inner}{after}" if inner == shown[0][0] else f"{before}[{inner}]{after}")
    return ", ".join(parts) + (f" and {left_out} more" if left_out else "")


def rank_ranges(ranks: Iterable[int]) -> str:
    """`rank 3`, `ranks 0-7,12`."""
    numbers = list(map(str, ranks))
    return ("rank " if len(numbers) == 1 else "ranks ") + re.sub(r"[\[\]]", "", name_ranges(numbers))


def _runs(numbers: Iterable[str]) -> list[list[str]]:
    ordered = sorted(set(numbers), key=lambda number: (len(number), number))
    # Numbers continue a run if they count on and are padded alike.
    widths = {len(number) for number in ordered if number.startswith("0") and number != "0"}
    runs = groupby(enumerate(ordered), lambda at: (int(at[1]) - at[0], len(at[1]) if len(at[1]) in widths else 0))
    return [[number for _, number in run] for _, run in runs]
