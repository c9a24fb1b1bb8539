"""Text that stays text in Markdown.

Backslashes are not enough: GitHub makes mentions, references and links out of the rendered text. It leaves code alone,
so every word that is not plain becomes code, which suits paths and variables anyway.
"""

import re
from collections.abc import Iterable, Sequence

from envdoctor.render.lines import Span, one_line, plain

_WORD = re.compile(r"`(?P<quoted>[^`]+)`(?P<stop>[.,:;)]*)(?!\S)|(?P<bare>\S+?)(?P<end>[.,:;]?)(?!\S)")
_PLAIN = re.compile(r"""[("']*[A-Za-z0-9][A-Za-z0-9.,+'()-]*["')]*""")
# An address, an issue and a commit.
_LINKED = re.compile(r"www\.|\bgh-\d|\b[0-9a-f]{7,}\b", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


def prose(text: str) -> str:
    """One line. What the text itself puts between backticks stays code."""
    return _LIST_NUMBER.sub(r"\1\\\2", " ".join(map(_word, _WORD.finditer(one_line(text)))))


def code(text: str) -> str:
    text = one_line(text).strip()
    ticks, padding = _ticks(text, 1), " " if "`" in text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}" if text else ""


def fenced(lines: Iterable[str], language: str = "text") -> str:
    body = plain([Span(line)] for line in lines)
    ticks = _ticks(body, 3)
    return f"{ticks}{language}\n{body}{ticks}"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Of raw text. A bar becomes its code, because parsers disagree on how it is escaped in a cell."""
    head, *body = ([prose(cell.replace("|", r"\x7c")) for cell in row] for row in (heading, *rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def bullets(items: Iterable[str]) -> str:
    """Of raw text."""
    return "\n".join(f"- {prose(item)}" for item in items)


def labelled_bullets(items: Iterable[tuple[str, str]]) -> str:
    """The labels must be our own words."""
    return "\n".join(f"- **{label}:** {prose(text)}" for label, text in items)


def details(summary: str, body: str) -> str:
    """The summary is HTML, so it must be our own words."""
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _word(found: re.Match[str]) -> str:
    if found["quoted"]:
        return code(found["quoted"]) + found["stop"] if found["quoted"].strip() else code(found[0])
    is_plain = _PLAIN.fullmatch(found["bare"]) and not _LINKED.search(found[0])
    return found[0] if is_plain else code(found["bare"]) + found["end"]


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
