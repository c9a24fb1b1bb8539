"""A report for a terminal or a build log."""

from collections.abc import Iterator, Sequence

from envdoctor.model.capability import Verdict
from envdoctor.model.fact import known
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Fix
from envdoctor.model.report import Report
from envdoctor.render.lines import Line, Span, wrapped
from envdoctor.render.summary import headline_facts, tally, what_green_covers

SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold blue"}
_STATUS_STYLES = {"ok": "bold green", "incomplete": "bold yellow", **SEVERITY_STYLES}
_STATES = {
    "works": ("✓", "green"),
    "broken": ("✗", "bold red"),
    "unavailable": ("-", "yellow"),
    "not-checked": ("?", "yellow"),
}
_OUTCOME_STYLES = {"passed": "green", "failed": "red"}


def report_lines(report: Report, width: int, verbose: bool = False) -> Iterator[Line]:
    for label, text in headline_facts(report.snapshot):
        yield from wrapped([Span(f"{label:<8}", "dim")], text, width)
    yield []
    for verdict in report.capabilities:
        yield from _verdict(verdict, width)
    for finding in report.findings:
        yield []
        yield from finding_lines(finding, width, with_fixes=verbose or finding.severity != "info")
    if verbose:
        yield from _smoke_tests(report, width)
        yield from _imports(report, width)
    yield from _notes(report, width)
    yield []
    if coverage := what_green_covers(report):
        yield from wrapped([], coverage, width, "dim")
    yield from wrapped([], tally(report), width, _STATUS_STYLES[report.status])


def finding_lines(finding: Finding, width: int, with_fixes: bool = True) -> Iterator[Line]:
    lead = [Span(f"{finding.severity}[{finding.id}]", SEVERITY_STYLES[finding.severity]), Span(": ")]
    yield from wrapped(lead, finding.title, width, "" if finding.severity == "info" else "bold", hang=4)
    for evidence in finding.evidence:
        yield from wrapped([Span("  ")], evidence, width, "dim" if finding.severity == "info" else "", hang=4)
    if with_fixes:
        yield from fix_lines(finding.fixes, width)


def fix_lines(fixes: Sequence[Fix], width: int) -> Iterator[Line]:
    for position, fix in enumerate(fixes):
        yield from wrapped([Span("or:  " if position else "fix: ", "bold green")], fix.summary, width)
        # Never wrapped: a command must survive being pasted.
        yield from ([Span("  "), Span(command, "cyan")] for command in fix.commands)


def _verdict(verdict: Verdict, width: int) -> Iterator[Line]:
    mark, style = _STATES[verdict.state]
    lead = [
        Span(f"{mark} ", style),
        Span(f"{verdict.capability:<13}", "bold"),
        Span(f"{verdict.state.replace('-', ' '):<13}", style),
    ]
    basis = f"{verdict.basis}: " if verdict.basis and verdict.state != "unavailable" else ""
    yield from wrapped(lead, basis + verdict.detail + " (required)" * verdict.required, width, "dim")


def _smoke_tests(report: Report, width: int) -> Iterator[Line]:
    if report.snapshot.smoke:
        yield from ([], [Span("smoke tests:", "bold")])
    for result in report.snapshot.smoke:
        lead = [Span(f"  {result.outcome:<8}", _OUTCOME_STYLES.get(result.outcome, "yellow"))]
        yield from wrapped(lead, ": ".join(filter(None, (result.action, result.detail))), width)
        yield from ([Span(f"          | {line}", "dim")] for line in result.output.splitlines())


def _imports(report: Report, width: int) -> Iterator[Line]:
    imports = known(report.snapshot.imports)
    if not imports or not (imports.imported or imports.failures):
        return
    yield from ([], [Span("imports:", "bold")])
    if imports.imported:
        yield from wrapped([Span("  passed  ", "green")], ", ".join(imports.imported), width)
    for failure in imports.failures:
        yield from wrapped([Span("  failed  ", "red")], failure.statement, width)
        yield from ([Span(f"          | {line}", "dim")] for line in failure.output.splitlines())


def _notes(report: Report, width: int) -> Iterator[Line]:
    checks_by_reason: dict[str, list[str]] = {}
    for gap in report.not_checked:
        checks_by_reason.setdefault(gap.reason, []).append(gap.check)
    reasons = {ignore.id: f": {ignore.reason}" for ignore in report.policy.ignore if ignore.reason}
    sections = {
        "envdoctor itself failed:": [f"{crash.part}: {crash.reason}" for crash in report.crashes],
        "not checked:": [f"{', '.join(checks)}: {reason}" for reason, checks in checks_by_reason.items()],
        "ignored:": [
            *(f"{finding.severity}[{finding.id}]{reasons.get(finding.id, '')}" for finding in report.ignored),
            *(f"{ignore.id} matches nothing here; the ignore can go" for ignore in report.unused_ignores),
        ],
    }
    for heading, items in sections.items():
        if items:
            yield from ([], [Span(heading, "bold")])
            for item in items:
                yield from wrapped([Span("  ")], item, width, "dim", hang=4)
