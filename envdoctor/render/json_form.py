"""A report as JSON. Unlike the snapshot's compact form, every key here is always present."""

from envdoctor import __version__
from envdoctor.model.codec import encode
from envdoctor.model.fact import Json
from envdoctor.model.finding import Finding
from envdoctor.model.report import SCHEMA_VERSION, Report
from envdoctor.render.summary import summary


def report_document(report: Report) -> dict[str, Json]:
    return {
        "schema_version": SCHEMA_VERSION,
        "envdoctor_version": __version__,
        "status": report.status,
        "summary": summary(report.snapshot),
        "capabilities": {
            verdict.capability: {
                "state": verdict.state,
                "basis": verdict.basis,
                "detail": verdict.detail,
                "required": verdict.required,
            }
            for verdict in report.capabilities
        },
        "findings": [finding_document(finding) for finding in report.findings],
        "ignored": [finding_document(finding) for finding in report.ignored],
        "not_checked": [{"check": gap.check, "reason": gap.reason} for gap in report.not_checked],
        "crashes": [{"part": crash.part, "reason": crash.reason} for crash in report.crashes],
        "policy": encode(report.policy),
        "snapshot": encode(report.snapshot),
    }


def finding_document(finding: Finding) -> dict[str, Json]:
    return {
        "id": finding.id,
        "severity": finding.severity,
        "basis": finding.basis,
        "title": finding.title,
        "evidence": list(finding.evidence),
        "blocks": list(finding.blocks),
        "packages": list(finding.packages),
        "fixes": [{"summary": fix.summary, "commands": list(fix.commands)} for fix in finding.fixes],
    }


def gate_document(report: Report) -> dict[str, Json]:
    """With its configuration file, and each target's own result."""
    document = report_document(report)
    if lock := report.snapshot.lock:
        for finding in document["findings"]:
            finding |= encode(lock.place_of(finding["packages"]))
    if report.configuration:
        document["configuration"] = report.configuration
    if report.by_target:
        for finding, names in zip(document["findings"], report.concerns, strict=True):
            finding["targets"] = list(names)
        document["targets"] = list(map(_target_document, report.by_target))
    return document


def _target_document(report: Report) -> dict[str, Json]:
    whole, target = report_document(report), encode(report.snapshot.target)
    return {**target, **{key: whole[key] for key in ("status", "capabilities", "not_checked")}}
