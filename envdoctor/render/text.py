"""A report for a terminal or a build log."""

from collections.abc import Iterable, Iterator

from envdoctor.model.capability import Verdict
from envdoctor.model.finding import Finding
from envdoctor.model.gpu import Target
from envdoctor.model.imports import Imports
from envdoctor.model.report import Report
from envdoctor.model.smoke import SmokeResult
from envdoctor.render.lines import Line, Span, command_lines, wrapped
from envdoctor.render.summary import (
    LEGEND,
    evidence_of,
    gpu_code_table,
    grounds_of,
    headline_facts,
    omissions_of,
    remarks_on,
    shown_findings,
    state_of,
    tally,
    unused_ignores_of,
)

SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold blue"}
STATUS_STYLES = {"ok": "bold green", "incomplete": "bold yellow", **SEVERITY_STYLES}
_STATES = {
    "works": ("✓", "green"),
    "should work": ("~", "green"),
    "broken": ("✗", "bold red"),
    "unavailable": ("-", "yellow"),
    "not checked": ("?", "yellow"),
}
_OUTCOME_STYLES = {"passed": "green", "failed": "red"}


def report_lines(report: Report, width: int, verbose: bool = False) -> Iterator[Line]:
    """What matters most comes last, where it stays on the screen."""
    yield from overview_lines(report, width, verbose)
    yield []
    for remark in remarks_on(report, verbose):
        yield from wrapped([], remark, width, "dim")
    yield from wrapped([], tally(report), width, STATUS_STYLES[report.status])
    yield from problem_lines(report, width)


def overview_lines(report: Report, width: int, verbose: bool = False) -> Iterator[Line]:
    """All but the verdict, the warnings and the errors."""
    for label, text in _heading(report):
        yield from wrapped([Span(f"{label:<8}", "dim")], text, width)
    yield []
    for verdict in report.capabilities:
        yield from _verdict(verdict, report, width)
    if verbose:
        yield from section("GPU code", _gpu_code(report, width))
        yield from section("smoke tests", smoke_lines(report.snapshot.smoke, width))
        yield from section("imports", import_lines(report.snapshot.known_imports, width))
    for finding in shown_findings(report, verbose):
        if finding.severity == "info":
            yield []
            yield from finding_lines(finding, width, with_fixes=verbose)
    crashes, gaps, ignored = omissions_of(report, verbose)
    yield from section("envdoctor itself failed", _items(crashes, width))
    yield from section("not checked", _items(gaps, width))
    yield from section("ignored", _items(ignored + unused_ignores_of(report), width))


def problem_lines(report: Report, width: int) -> Iterator[Line]:
    """Warnings, then errors, ending with the most important."""
    for finding in reversed(report.problems):
        yield []
        yield from finding_lines(finding, width)


def finding_lines(finding: Finding, width: int, with_fixes: bool = True) -> Iterator[Line]:
    lead = [Span(f"{finding.severity}[{finding.id}]", SEVERITY_STYLES[finding.severity]), Span(": ")]
    yield from wrapped(lead, finding.title, width, "" if finding.severity == "info" else "bold", hang=4)
    for evidence in evidence_of(finding):
        yield from wrapped([Span("  ")], evidence, width, "dim" if finding.severity == "info" else "", hang=4)
    for position, fix in enumerate(finding.fixes if with_fixes else ()):
        yield from wrapped([Span("or:  " if position else "fix: ", "bold green")], fix.summary, width)
        yield from command_lines(fix.commands)


def _heading(report: Report) -> list[tuple[str, str]]:
    facts = headline_facts(report.snapshot)
    if report.by_target:
        facts = [fact for fact in facts if fact[0] != "target"]
    for each in report.by_target:
        target = each.snapshot.target or Target()
        # A target from the command line is named after a part of itself.
        name = "" if target.name in (None, str(target), f"driver {target.driver}") else f"{target.name}: "
        facts.append(("target", f"{name}{target}: {tally(each)}"))
    return [*facts, ("config", report.configuration)] if report.configuration else facts


def _verdict(verdict: Verdict, report: Report, width: int) -> Iterator[Line]:
    state = state_of(verdict)
    mark, style = _STATES[state]
    lead = [Span(f"{mark} ", style), Span(f"{verdict.capability:<13}", "bold"), Span(f"{state:<13}", style)]
    grounds = grounds_of(verdict, report)
    yield from wrapped(lead, f"{grounds} (required)" if verdict.required else grounds, width, "dim")


def _gpu_code(report: Report, width: int) -> Iterator[Line]:
    """The architectures come last, where they can wrap."""
    rows = [[name, cuda, *marks, archs] for name, cuda, archs, *marks in gpu_code_table(report)]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    for row in rows:
        style = "dim" if row is rows[0] else ""
        lead = "".join(cell.ljust(size) for cell, size in zip(row[:-1], widths, strict=False))
        yield from wrapped([Span(f"  {lead}", style)], row[-1], width, style)
    if rows and len(rows[0]) > 3:
        yield from wrapped([Span("  ")], LEGEND, width, "dim")


def smoke_lines(results: Iterable[SmokeResult], width: int) -> Iterator[Line]:
    for result in results:
        yield from _run(result.outcome, ": ".join(filter(None, (result.action, result.detail))), result.output, width)


def import_lines(imports: Imports, width: int) -> Iterator[Line]:
    if imports.imported:
        yield from _run("passed", ", ".join(imports.imported), "", width)
    for failure in imports.failures:
        yield from _run("failed", failure.statement, failure.output, width)


def _run(outcome: str, what: str, output: str, width: int) -> Iterator[Line]:
    yield from wrapped([Span(f"  {outcome:<8}", _OUTCOME_STYLES.get(outcome, "yellow"))], what, width)
    yield from ([Span(f"          | {line}", "dim")] for line in output.splitlines())


def section(heading: str, lines: Iterable[Line]) -> list[Line]:
    body = list(lines)
    return [[], [Span(f"{heading}:", "bold")], *body] if body else []


def _items(texts: Iterable[str], width: int) -> Iterator[Line]:
    return (line for text in texts for line in wrapped([Span("  ")], text, width, "dim", hang=4))
