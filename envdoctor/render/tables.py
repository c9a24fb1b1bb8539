"""The matrix's tables as text."""

from collections.abc import Iterator

from envdoctor.matrix.rows import Table
from envdoctor.model.fact import Json
from envdoctor.render.lines import Line, Span, wrapped


def table_lines(table: Table, width: int) -> Iterator[Line]:
    """Columns where they fit, a block a row where they do not. Sources become footnotes."""
    sources = list(dict.fromkeys(row["source"] for row in table.rows))
    rows = [
        {name: f"[{sources.index(value) + 1}]" if name == "source" else _cell(value) for name, value in row.items()}
        for row in table.rows
    ]
    names = sorted(dict.fromkeys(name for row in rows for name in row), key=lambda name: name == "source")
    widths = {name: max(len(name), *(len(row.get(name, "")) for row in rows)) + 2 for name in names}
    yield from wrapped([], table.description, width, "bold")
    yield []
    if sum(widths.values()) - 2 <= width:
        yield [Span(name.ljust(widths[name]), "dim") for name in names]
        yield from ([Span(row.get(name, "").ljust(widths[name])) for name in names] for row in rows)
    else:
        yield from (line for row in rows for line in _block(row, max(map(len, names)) + 2, width))
    yield []
    for number, source in enumerate(sources, 1):
        yield from wrapped([Span(f"[{number}] ", "dim")], source, width, "dim")


def _block(row: dict[str, str], column: int, width: int) -> Iterator[Line]:
    (_, key), *cells, (_, source) = row.items()
    yield [Span(key, "bold"), Span(f" {source}", "dim")]
    for name, text in cells:
        yield from wrapped([Span(f"  {name.ljust(column)}", "dim")], text, width)


def _cell(value: Json) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_cell(item)}" for key, item in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    return " ".join(map(_cell, value)) if isinstance(value, list) else str(value)
