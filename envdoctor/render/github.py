"""A report for GitHub Actions: annotations, and a job summary.

https://docs.github.com/en/actions/reference/workflows-and-actions/workflow-commands
"""

from collections.abc import Iterable

from envdoctor.model.report import Report
from envdoctor.render.lines import WIDEST, Line, Span, one_line, plain
from envdoctor.render.markdown_text import fenced
from envdoctor.render.summary import state_of, tally, unused_ignores_of
from envdoctor.render.text import finding_lines, report_lines

_LEVELS = {"error": "error", "warning": "warning", "info": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})
# GitHub drops a summary of more than 1 MiB, and a character takes up to four bytes.
_LONGEST_SUMMARY = 200_000


def annotations(report: Report) -> str:
    def place(packages: tuple[str, ...] = ()) -> dict[str, str]:
        found = report.snapshot.lock and report.snapshot.lock.place_of(packages)
        return {"file": found.file, "line": str(found.line)} if found else {}

    log = ""
    for finding in report.problems:
        log += annotation(finding.severity, finding.id, finding_lines(finding, WIDEST), **place(finding.packages))
    for crash in report.crashes:
        log += annotation("error", "envdoctor itself failed", [[Span(f"{crash.part}: {crash.reason}")]])
    if report.incomplete:
        log += annotation("error", "incomplete", [[Span(tally(report))]], **place())
    return log + "".join(annotation("info", "unused ignore", [[Span(text)]]) for text in unused_ignores_of(report))


def annotation(severity: str, title: str, lines: Iterable[Line], **place: str) -> str:
    """`place` may give a `file` and a `line`."""
    properties = ",".join(
        f"{name}=" + one_line(value).translate(_IN_PROPERTY)
        for name, value in {**place, "title": f"envdoctor: {title}"}.items()
    )
    message = plain(lines).rstrip("\n").translate(_IN_MESSAGE)
    return f"::{_LEVELS[severity]} {properties}::{message}\n"


def job_summary(report: Report) -> str:
    """Our own words in Markdown; all that comes from the environment is inside a fence that it cannot close."""
    rows = "".join(
        f"| {verdict.capability} | {state_of(verdict)} | {'yes' if verdict.required else ''} |\n"
        for verdict in report.capabilities
    )
    text = plain(report_lines(report, WIDEST))[:_LONGEST_SUMMARY]
    return (
        f"\n## envdoctor: {'failed' if report.exit_code else 'passed'}\n\n"
        f"| Capability | State | Required |\n|---|---|---|\n{rows}\n{fenced(text.splitlines())}\n"
    )
