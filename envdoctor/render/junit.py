"""A report as JUnit XML: a suite a target, with a test case for each capability and finding."""

from collections.abc import Iterator
from xml.etree import ElementTree

from envdoctor.model.capability import Verdict
from envdoctor.model.finding import Finding
from envdoctor.model.report import Report
from envdoctor.render.lines import UNWRAPPED, one_line, plain
from envdoctor.render.summary import counted_notes, headline_facts, shown_findings, state_of
from envdoctor.render.text import finding_lines

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit_document(report: Report, verbose: bool = False) -> str:
    """It has a failure exactly when the exit code is 1, and an error exactly when the report is incomplete."""
    root = ElementTree.Element("testsuites", name="envdoctor")
    for each in report.by_target or (report,):
        target = each.snapshot.target
        name = one_line(f"envdoctor.{target.name}" if target and target.name else "envdoctor")
        suite = ElementTree.SubElement(root, "testsuite", name=name)
        properties = ElementTree.SubElement(suite, "properties")
        for label, value in headline_facts(each.snapshot):
            ElementTree.SubElement(properties, "property", name=label, value=one_line(value))
        seen: list[str] = []
        for case in _cases(each, verbose):
            # Readers keep one case of a name.
            seen.append(title := case.attrib["name"])
            if seen.count(title) > 1:
                title += f" ({seen.count(title)})"
            case.attrib |= {"name": title, "classname": name}
            suite.append(case)
    for parent in (root, *root):
        parent.set("tests", str(len(parent.findall(".//testcase"))))
        parent.attrib |= {total: str(len(parent.findall(f".//{tag}"))) for total, tag in _COUNTED.items()}
    ElementTree.indent(root)
    body = ElementTree.tostring(root, encoding="us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _cases(report: Report, verbose: bool) -> Iterator[ElementTree.Element]:
    for verdict in report.capabilities:
        message = f"{state_of(verdict)}: {verdict.detail}"
        yield _case(f"capability {verdict.capability}", _outcome(verdict, report), message)
    if not verbose and (notes := counted_notes(report)):
        yield _case("notes", None, notes)
    for finding in shown_findings(report, verbose):
        fails = finding.severity in ("error", report.policy.fail_on)
        yield _case(finding.id, "failure" if fails else None, finding.title, finding)
    for finding in report.ignored:
        yield _case(finding.id, "skipped", f"ignored: {finding.title}", finding)
    for crash in report.crashes:
        yield _case(crash.part, "error", crash.reason)
    late = {f"smoke:{result.key}" for result in report.snapshot.smoke if result.outcome == "timeout"}
    for gap in report.not_checked:
        hindered = gap.check in late or gap.reason.startswith(report.snapshot.hindrances)
        yield _case(gap.check, "error" if hindered else "skipped", f"not checked: {gap.reason}")


def _outcome(verdict: Verdict, report: Report) -> str | None:
    if verdict.state == "works":
        return None
    if verdict.state == "not-checked":
        return "error" if verdict.required else "skipped"
    errors = (finding for finding in report.findings if finding.severity == "error")
    return "failure" if any(verdict.capability in finding.blocks for finding in errors) else "skipped"


def _case(name: str, outcome: str | None, message: str, finding: Finding | None = None) -> ElementTree.Element:
    case = ElementTree.Element("testcase", name=one_line(name))
    note = ElementTree.SubElement(case, outcome or "system-out", {"message": one_line(message)} if outcome else {})
    note.text = plain(finding_lines(finding, UNWRAPPED)) if finding else one_line(message)
    return case
