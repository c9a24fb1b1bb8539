"""A scan as text, JSON and GitHub annotations."""

from collections.abc import Iterator

from envdoctor import __version__
from envdoctor.model.fact import Json
from envdoctor.model.finding import SEVERITIES
from envdoctor.model.report import SCHEMA_VERSION
from envdoctor.phrases import counted, first_few
from envdoctor.portability.scan.rules import GROUPS
from envdoctor.portability.scan.scanner import Scan, ScanFinding
from envdoctor.portability.scan.ties import Site
from envdoctor.render.github import annotation
from envdoctor.render.lines import WIDEST, Line, Span, plain, wrapped
from envdoctor.render.text import SEVERITY_STYLES
from envdoctor.source_files.text import Unparsed

CAVEAT = "Source alone cannot prove portability, even with no findings: `envdoctor ops` runs the model."
_USES_SHOWN = 5


def scan_lines(scan: Scan, width: int) -> Iterator[Line]:
    for group in GROUPS:
        if findings := [finding for finding in scan.findings if finding.group == group]:
            yield [Span(f"{group.capitalize()} ({len(findings)})", "bold")]
            for finding in findings:
                label = Span(f"{finding.severity}[{finding.id}]", SEVERITY_STYLES[finding.severity])
                yield [Span(f"  {_place(finding.site)}: "), label]
                for line in _details(finding):
                    yield from wrapped([Span("    ")], line, width, hang=6)
            yield []
    if scan.unparsed:
        yield [Span(f"Not scanned ({len(scan.unparsed)})", "bold")]
        yield from ([Span(f"  {_place(failure)}: {failure.reason}")] for failure in scan.unparsed)
        yield []
    yield from wrapped([], _tally(scan), width, "bold")
    yield from wrapped([], CAVEAT, width, "dim")


def _place(site: Site | Unparsed) -> str:
    place = f"{site.path}:cell {site.cell}" if site.cell else site.path
    return f"{place}:{site.line}" if site.line else place


def _details(finding: ScanFinding) -> Iterator[str]:
    yield finding.message
    if places := list(dict.fromkeys(map(_place, finding.uses))):
        yield f"used at {first_few(places, _USES_SHOWN)}"
    yield f"fix: {finding.replacement}"


def _tally(scan: Scan) -> str:
    nouns = zip(SEVERITIES, ("error", "warning", "note"), strict=True)
    counts = [counted(count, noun, ",") for severity, noun in nouns if (count := scan.count(severity))]
    nothing = "Incomplete: nothing found" if scan.unparsed else "No findings"
    files, lines = counted(scan.files, "file", ","), counted(scan.lines, "line", ",")
    text = f"{', '.join(counts) or nothing} for {scan.backend.title} in {files} ({lines})"
    if scan.ignored:
        text += f"; {scan.ignored} ignored"
    return f"{text}; {len(scan.unparsed)} not scanned" if scan.unparsed else text


def scan_document(scan: Scan) -> dict[str, Json]:
    return {
        "schema_version": SCHEMA_VERSION,
        "envdoctor_version": __version__,
        "backend": scan.backend.name,
        "status": scan.status,
        "summary": {"files": scan.files, "lines": scan.lines, "ignored": scan.ignored},
        "findings": [
            {
                "id": finding.id,
                "severity": finding.severity,
                **_site_document(finding.site),
                "group": finding.group,
                "message": finding.message,
                "replacement": finding.replacement,
                "uses": [_site_document(site) for site in finding.uses],
            }
            for finding in scan.findings
        ],
        "unparsed": [
            {"path": each.path, "cell": each.cell or None, "line": each.line or None, "reason": each.reason}
            for each in scan.unparsed
        ],
        "note": CAVEAT,
    }


def _site_document(site: Site) -> dict[str, Json]:
    return {"path": site.path, "cell": site.cell or None, "line": site.line, "column": site.column}


def scan_log(scan: Scan) -> str:
    """For GitHub Actions: the text, and then the annotations."""
    findings = (_annotation(each.severity, each.id, each.site, list(_details(each))) for each in scan.findings)
    failures = (_annotation("warning", "not scanned", each, [each.reason]) for each in scan.unparsed)
    return "".join([plain(scan_lines(scan, WIDEST)), *findings, *failures])


def _annotation(severity: str, title: str, site: Site | Unparsed, texts: list[str]) -> str:
    """A line of a cell is no line of the notebook's file, so there the place goes into the message."""
    line = {"line": str(site.line)} if site.line and not site.cell else {}
    lines = [[Span(text)] for text in ([_place(site), *texts] if site.cell else texts)]
    return annotation(severity, title, lines, file=site.path, **line)
