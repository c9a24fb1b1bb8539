"""What envdoctor knows: the checks' own descriptions, which the docs use too, and the matrix's tables."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.matrix.rows import Table
from envdoctor.model.fact import Json
from envdoctor.plugin import Check
from envdoctor.render.lines import Line, Span, definition_lines, wrapped


def list_lines(checks: Sequence[Check], width: int) -> Iterator[Line]:
    return definition_lines({check.id: check.what for check in _by_id(checks)}, width)


def description_lines(checks: Sequence[Check], width: int) -> Iterator[Line]:
    for position, check in enumerate(_by_id(checks)):
        if position:
            yield []
        yield [Span(check.id, "bold")]
        sources = [("source", source) for source in check.sources]
        for label, text in (("what", check.what), ("why", check.why), ("fix", check.fix), *sources):
            yield from wrapped([Span(f"  {label:<8}", "dim")], text, width)


def catalogue_document(checks: Sequence[Check]) -> dict[str, Json]:
    return {
        "checks": [
            {"id": c.id, "what": c.what, "why": c.why, "fix": c.fix, "sources": c.sources, "guards": c.guards}
            for c in _by_id(checks)
        ]
    }


def catalogue_markdown(checks: Sequence[Check]) -> str:
    return (
        "# Checks\n\nMade by `envdoctor checks --format markdown` from each check's own description. "
        f"An id names a cause, and never changes.\n\n{description_markdown(checks)}"
    )


def description_markdown(checks: Sequence[Check]) -> str:
    parts = []
    for check in _by_id(checks):
        sources = ", ".join(re.sub(r"^https://[^ ]*$", r"<\g<0>>", source) for source in check.sources)
        facts = {"Why": check.why, "Fix": check.fix, "Guards": ", ".join(check.guards), "Sources": sources}
        items = "\n".join(f"- **{label}:** {text}" for label, text in facts.items() if text)
        parts += [f"## {check.id}", check.what, items]
    return "\n\n".join(parts) + "\n"


def _by_id(checks: Sequence[Check]) -> list[Check]:
    """Several checks may find causes of one id, and are then described together."""
    groups: dict[str, list[Check]] = {}
    for check in checks:
        groups.setdefault(check.id, []).append(check)
    return [
        replace(
            group[0],
            what=" ".join(dict.fromkeys(check.what for check in group)),
            why=" ".join(dict.fromkeys(check.why for check in group)),
            fix=" ".join(dict.fromkeys(check.fix for check in group)),
            sources=tuple(dict.fromkeys(source for check in group for source in check.sources)),
            guards=tuple(dict.fromkeys(guard for check in group for guard in check.guards)),
        )
        for group in groups.values()
    ]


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
        column = max(map(len, names)) + 2
        for row in rows:
            (_, key), *cells, (_, footnote) = row.items()
            yield [Span(key, "bold"), Span(f" {footnote}", "dim")]
            for name, text in cells:
                yield from wrapped([Span(f"  {name.ljust(column)}", "dim")], text, width)
    yield []
    for number, source in enumerate(sources, 1):
        yield from wrapped([Span(f"[{number}] ", "dim")], source, width, "dim")


def _cell(value: Json) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_cell(item)}" for key, item in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    return " ".join(map(_cell, value)) if isinstance(value, list) else str(value)
