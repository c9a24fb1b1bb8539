"""What differs between two environments, as text, Markdown and JSON."""

from collections.abc import Iterator, Sequence
from string import ascii_uppercase

from envdoctor.comparison.differences import Comparison, Difference, UnsharedFinding
from envdoctor.model.fact import Json
from envdoctor.model.report import SCHEMA_VERSION
from envdoctor.render.json_form import finding_document
from envdoctor.render.lines import Line, Span, wrapped
from envdoctor.render.markdown import finding_markdown
from envdoctor.render.markdown_text import bullets, prose, table
from envdoctor.render.summary import tally
from envdoctor.render.text import finding_lines, section

_MOST_SHOWN = 60
_WIDEST_LABEL = 48


def comparison_lines(comparison: Comparison, width: int) -> Iterator[Line]:
    for side in _sides(comparison):
        yield from wrapped([], side, width, hang=3)
    for heading, differences in _groups(comparison):
        yield from section(heading, _difference_lines(differences, width))
    for unshared in comparison.findings:
        finding = unshared.finding
        yield from section(_only(unshared), finding_lines(finding, width, with_fixes=finding.severity != "info"))
    for note in _notes(comparison):
        yield []
        yield from wrapped([], note, width)


def comparison_markdown(comparison: Comparison) -> str:
    blocks = ["## envdoctor diff", bullets(_sides(comparison))]
    for heading, differences in _groups(comparison):
        rows = ([each.label, *_values(each)] for each in differences)
        blocks += [f"### {prose(heading)}", table(["Fact", *ascii_uppercase[: len(comparison.names)]], rows)]
    for unshared in comparison.findings:
        blocks += [f"### {_only(unshared)}", finding_markdown(unshared.finding)]
    return "\n\n".join([*blocks, *map(prose, _notes(comparison))]) + "\n"


def comparison_document(comparison: Comparison) -> dict[str, Json]:
    sides = zip(comparison.names, comparison.reports, strict=True)
    return {
        "schema_version": SCHEMA_VERSION,
        "reports": [{"name": name, "status": report.status} for name, report in sides],
        "differences": [
            {"fact": each.label, "values": list(each.values), "explains": list(each.explains)}
            for each in comparison.differences
        ],
        "findings": [finding_document(each.finding) | {"reports": list(each.sides)} for each in comparison.findings],
        "not_compared": list(comparison.not_compared),
    }


def _difference_lines(differences: Sequence[Difference], width: int) -> Iterator[Line]:
    column = min(max(len(each.label) for each in differences), _WIDEST_LABEL)
    for each in differences:
        values = [f"{letter}: {value}" for letter, value in zip(ascii_uppercase, _values(each), strict=False)]
        label = Span(f"  {each.label:<{column}}  ", "cyan")
        if len(label.text) + len("   ".join(values)) <= width:
            yield [label, Span("   ".join(values))]
        else:
            yield [label]
            for value in values:
                yield from wrapped([Span("    ")], value, width, hang=7)


def _sides(comparison: Comparison) -> list[str]:
    sides = zip(ascii_uppercase, comparison.names, comparison.reports, strict=False)
    return [f"{letter}: {name} ({tally(report)})" for letter, name, report in sides]


def _groups(comparison: Comparison) -> list[tuple[str, list[Difference]]]:
    groups: dict[str, list[Difference]] = {}
    for each in comparison.differences[:_MOST_SHOWN]:
        others = "Other differences" if comparison.differences[0].explains else "Differences"
        groups.setdefault(f"Behind {each.explains[0]}" if each.explains else others, []).append(each)
    return list(groups.items())


def _values(difference: Difference) -> list[str]:
    return ["unknown" if value is None else value for value in difference.values]


def _only(unshared: UnsharedFinding) -> str:
    return "Only in " + ", ".join(ascii_uppercase[side] for side in unshared.sides)


def _notes(comparison: Comparison) -> Iterator[str]:
    if (more := len(comparison.differences) - _MOST_SHOWN) > 0:
        yield f"And {more} more differences, which `--format json` lists"
    if comparison.not_compared:
        yield f"Not compared, since one side does not say: {', '.join(comparison.not_compared)}"
    if not comparison.differences and not comparison.findings:
        yield "No difference that matters"
