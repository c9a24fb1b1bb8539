"""The JSON form of a report, with its configuration file and each target's own result."""

from envdoctor.model.codec import encode
from envdoctor.model.fact import Json
from envdoctor.model.gate import GateReport
from envdoctor.model.report import Report
from envdoctor.render.json_form import report_document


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
