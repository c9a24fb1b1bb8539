"""Styled lines as HTML, for a notebook's cell."""

from collections.abc import Iterable
from html import escape

from envdoctor.render.lines import Line, Span, printable

# Each can be read on a light and on a dark theme.
_CSS = {
    "bold": "font-weight:bold",
    "dim": "opacity:.75",
    "red": "color:#e5484d",
    "green": "color:#2f9e44",
    "yellow": "color:#c77c02",
    "blue": "color:#3b82f6",
    "cyan": "color:#0e9aa7",
}


def as_html(lines: Iterable[Line]) -> str:
    body = "\n".join("".join(map(_span, line)) for line in lines)
    return f'<pre style="white-space:pre;overflow-x:auto;line-height:1.3">{body}</pre>'


def _span(span: Span) -> str:
    text, style = escape(printable(span.text)), ";".join(_CSS[word] for word in span.style.split() if word in _CSS)
    return f'<span style="{style}">{text}</span>' if style else text
