"""A report for a terminal or a build log."""

from collections.abc import Iterator

from envdoctor.model.capability import Verdict
from envdoctor.model.finding import Finding
from envdoctor.model.gpu import Target
from envdoctor.model.report import Report
from envdoctor.render.gpu_code import LEGEND, gpu_code_table
from envdoctor.render.lines import Line, Span, command_lines, wrapped
from envdoctor.render.summary import headline_facts, tally
from envdoctor.render.wording import (
    SHOULD_WORK,
    evidence_of,
    grounds_of,
    omissions_of,
    remarks_on,
    shown_findings,
    state_of,
    unused_ignores_of,
)

SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold blue"}
STATUS_STYLES = {"ok": "bold green", "incomplete": "bold yellow", **SEVERITY_STYLES}
_STATES = {
    "works": ("✓", "green"),
    SHOULD_WORK: ("~", "green"),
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
        yield from _gpu_code(report, width)
        yield from _smoke_tests(report, width)
        yield from _imports(report, width)
    for finding in shown_findings(report, verbose):
        if finding.severity == "info":
            yield []
            yield from finding_lines(finding, width, with_fixes=verbose)
    yield from _omissions(report, width, verbose)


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
        facts += [("target", f"{_label(each.snapshot.target or Target())}: {tally(each)}") for each in report.by_target]
    return [*facts, ("config", report.configuration)] if report.configuration else facts


def _label(target: Target) -> str:
    """A target from the command line is named after a part of itself."""
    return str(target) if target.name in (None, str(target), f"driver {target.driver}") else f"{target.name}: {target}"


def _verdict(verdict: Verdict, report: Report, width: int) -> Iterator[Line]:
    state = state_of(verdict)
    mark, style = _STATES[state]
    lead = [Span(f"{mark} ", style), Span(f"{verdict.capability:<13}", "bold"), Span(f"{state:<13}", style)]
    grounds = grounds_of(verdict, report)
    yield from wrapped(lead, f"{grounds} (required)" if verdict.required else grounds, width, "dim")


def _gpu_code(report: Report, width: int) -> Iterator[Line]:
    """The architectures come last, where they can wrap."""
    rows = [[name, cuda, *marks, archs] for name, cuda, archs, *marks in gpu_code_table(report)]
    if not rows:
        return
    yield from ([], [Span("GPU code:", "bold")])
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    for row in rows:
        style = "dim" if row is rows[0] else ""
        lead = "".join(cell.ljust(size) for cell, size in zip(row[:-1], widths, strict=False))
        yield from wrapped([Span(f"  {lead}", style)], row[-1], width, style)
    if len(rows[0]) > 3:
        yield from wrapped([Span("  ")], LEGEND, width, "dim")


def _smoke_tests(report: Report, width: int) -> Iterator[Line]:
    if report.snapshot.smoke:
        yield from ([], [Span("smoke tests:", "bold")])
    for result in report.snapshot.smoke:
        lead = [Span(f"  {result.outcome:<8}", _OUTCOME_STYLES.get(result.outcome, "yellow"))]
        yield from wrapped(lead, ": ".join(filter(None, (result.action, result.detail))), width)
        yield from ([Span(f"          | {line}", "dim")] for line in result.output.splitlines())


def _imports(report: Report, width: int) -> Iterator[Line]:
    imports = report.snapshot.known_imports
    if not (imports.imported or imports.failures):
        return
    yield from ([], [Span("imports:", "bold")])
    if imports.imported:
        yield from wrapped([Span("  passed  ", "green")], ", ".join(imports.imported), width)
    for failure in imports.failures:
        yield from wrapped([Span("  failed  ", "red")], failure.statement, width)
        yield from ([Span(f"          | {line}", "dim")] for line in failure.output.splitlines())


def _omissions(report: Report, width: int, verbose: bool) -> Iterator[Line]:
    crashes, gaps, ignored = omissions_of(report, verbose)
    sections = {
        "envdoctor itself failed:": crashes,
        "not checked:": gaps,
        "ignored:": ignored + unused_ignores_of(report),
    }
    for heading, items in sections.items():
        if items:
            yield from ([], [Span(heading, "bold")])
            for item in items:
                yield from wrapped([Span("  ")], item, width, "dim", hang=4)
