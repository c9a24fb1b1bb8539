"""Styled lines, the material of all text output, and how they reach a stream or a notebook's cell."""

import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TextIO

# Also the width of a log, which has no terminal to ask.
WIDEST = 120
UNWRAPPED = 10_000
# Controls, line separators, bidirectional overrides, the surrogates of undecodable bytes, and what XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_WORKFLOW_COMMAND = re.compile(r"^(\s*):(?=:)|#(?=#(?:vso)?\[)")
ASCII_MARKS = str.maketrans({"✓": "+", "✗": "x"})
# For a notebook. Each can be read on a light and on a dark theme.
_CSS = {
    "bold": "font-weight:bold",
    "dim": "opacity:.75",
    "red": "color:#e5484d",
    "green": "color:#2f9e44",
    "yellow": "color:#c77c02",
    "blue": "color:#3b82f6",
    "cyan": "color:#0e9aa7",
}


class Span(NamedTuple):
    text: str
    # A rich style: `bold red`.
    style: str = ""


Line = list[Span]


def printable(text: str) -> str:
    """One line, with whatever could steer a terminal escaped."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def wrapped(lead: Line, text: str, width: int, style: str = "", hang: int | None = None) -> Iterator[Line]:
    """`lead`, then text that continues under an indent. Paths are never split, so that they can be copied."""
    used = sum(len(span.text) for span in lead)
    indent = " " * (used if hang is None else hang)
    first, *rest = textwrap.wrap(
        printable(text),
        width,
        initial_indent=" " * used,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    ) or [""]
    yield [*lead, Span(first[used:], style)]
    yield from ([Span(line, style)] for line in rest)


def definition_lines(definitions: Mapping[str, str], width: int) -> Iterator[Line]:
    column = max(map(len, definitions), default=0) + 2
    for name, text in definitions.items():
        yield from wrapped([Span(name.ljust(column), "bold")], text, width)


def plain(lines: Iterable[Line]) -> str:
    """Unstyled. CI systems obey some lines of a log (`::error`, `##[error]`), so those are defused."""
    texts = (printable("".join(span.text for span in line)).rstrip() for line in lines)
    return "".join(_WORKFLOW_COMMAND.sub(r"\g<0> ", text) + "\n" for text in texts)


def one_line(text: str) -> str:
    return plain([[Span(text)]]).removesuffix("\n")


def command_lines(commands: Iterable[str]) -> list[Line]:
    """Never wrapped: a command must survive being pasted."""
    return [[Span("  "), Span(command, "cyan")] for command in commands]


def width_of(stream: TextIO) -> int:
    columns = os.environ.get("COLUMNS", "")
    try:
        width = int(columns) if columns.isdigit() else os.get_terminal_size(stream.fileno()).columns
    except (OSError, ValueError):
        width = WIDEST
    return max(40, min(width or WIDEST, WIDEST))


def draw(lines: Iterable[Line], stream: TextIO) -> None:
    if not (stream.encoding or "").lower().startswith("utf"):
        lines = ([Span(span.text.translate(ASCII_MARKS), span.style) for span in line] for line in lines)
    wants_colour = stream.isatty() or os.environ.get("FORCE_COLOR", "0") not in ("", "0")
    if wants_colour and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        _draw_styled(lines, stream)
    else:
        stream.write(plain(lines))


def _draw_styled(lines: Iterable[Line], stream: TextIO) -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, force_terminal=True, soft_wrap=True, highlight=False)

    def print_lines() -> None:
        for line in lines:
            text = Text.assemble(*((printable(span.text), span.style) for span in line))
            defused = plain([line]).rstrip("\n")
            console.print(text if text.plain.rstrip() == defused else Text(defused))

    if console.legacy_windows and stream.isatty():
        # That console knows no escape codes, and rich colours it only when it does the writing.
        print_lines()
        return
    # Elsewhere rich must not write, since it would exit on a closed pipe.
    with console.capture() as drawn:
        print_lines()
    stream.write(drawn.get())


def as_html(lines: Iterable[Line]) -> str:
    body = "\n".join("".join(map(_html_span, line)) for line in lines)
    return f'<pre style="white-space:pre;overflow-x:auto;line-height:1.3">{body}</pre>'


def _html_span(span: Span) -> str:
    from html import escape

    text, style = escape(printable(span.text)), ";".join(_CSS[word] for word in span.style.split() if word in _CSS)
    return f'<span style="{style}">{text}</span>' if style else text
