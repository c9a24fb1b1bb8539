"""The text and JSON forms of a report, with its configuration file and each target's own result."""

from collections.abc import Iterator

from envdoctor.model.codec import encode
from envdoctor.model.fact import Json
from envdoctor.model.gate import GateReport
from envdoctor.model.gpu import Target
from envdoctor.model.report import Report
from envdoctor.render.json_form import report_document
from envdoctor.render.lines import Line, Span, wrapped
from envdoctor.render.summary import tally
from envdoctor.render.text import report_lines

_TARGET = Span("target  ", "dim")


def gate_lines(report: Report, width: int, verbose: bool = False) -> Iterator[Line]:
    lines = list(report_lines(report, width, verbose))
    if not isinstance(report, GateReport):
        yield from lines
        return
    end = lines.index([])
    heading = lines[:end]
    if report.by_target:
        heading = heading[: [line[0] for line in heading].index(_TARGET)]
    yield from heading
    for each in report.by_target:
        yield from wrapped([_TARGET], f"{_label(each.snapshot.target or Target())}: {tally(each)}", width)
    if report.configuration:
        yield from wrapped([Span("config  ", "dim")], report.configuration, width)
    yield from lines[end:]


def _label(target: Target) -> str:
    """A target from the command line is named after a part of itself."""
    return str(target) if target.name in (None, str(target), f"driver {target.driver}") else f"{target.name}: {target}"


def gate_document(report: Report) -> dict[str, Json]:
    document = report_document(report)
    if isinstance(report, GateReport) and report.configuration:
        document["configuration"] = report.configuration
    if isinstance(report, GateReport) and report.by_target:
        for finding, names in zip(document["findings"], report.concerns, strict=True):
            finding["targets"] = list(names)
        document["targets"] = [
            encode(each.snapshot.target) | {key: whole[key] for key in ("status", "capabilities", "not_checked")}
            for each in report.by_target
            for whole in [report_document(each)]
        ]
    return document
