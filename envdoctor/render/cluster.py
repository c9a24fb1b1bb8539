"""A report on many nodes. The text fits a screen however many there are; the JSON leaves nothing out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace

from envdoctor.comparison.drift import ClusterReport
from envdoctor.model.fact import Json
from envdoctor.model.finding import Finding
from envdoctor.phrases import clipped, counted, name_ranges
from envdoctor.render.json_form import report_document
from envdoctor.render.lines import Line, Span, plain, wrapped
from envdoctor.render.markdown import finding_markdown
from envdoctor.render.markdown_text import bullets, prose, table
from envdoctor.render.summary import headline_facts, problem_counts, summary
from envdoctor.render.text import finding_lines

_MOST_GROUPS = 5
_MOST_NOTES = 4
_FINDING_LINES = 30
_LONGEST = 700


def cluster_lines(report: ClusterReport, width: int) -> Iterator[Line]:
    yield from wrapped([], _heading(report), width, "bold")
    for count, nodes, description in _rows(report):
        yield from wrapped([Span(f"{count:>6}  ", "cyan")], f"{nodes}: {description}", width, hang=10)
    if result := report.all_reduce:
        yield from wrapped([Span(f"all-reduce over {result.subject}: ", "dim")], _all_reduce(report), width, hang=4)
    shown, rest = _chosen(report, width)
    yield []
    for note in _notes(report, rest):
        yield from wrapped([], note, width, "dim", hang=4)
    yield from wrapped([], _tally(report), width, "bold green" if report.status == "ok" else "bold")
    for finding in reversed(shown):
        yield []
        yield from finding_lines(finding, width, with_fixes=finding.severity != "info")


def cluster_markdown(report: ClusterReport) -> str:
    shown, rest = _chosen(report, 120)
    all_reduce = [f"all-reduce: {_all_reduce(report)}"] if report.all_reduce else []
    blocks = [
        f"## envdoctor: {prose(_tally(report))}",
        prose(_heading(report)),
        table(["Count", "Nodes", "Environment"], ([str(count), *texts] for count, *texts in _rows(report))),
        *map(finding_markdown, shown),
        bullets([*all_reduce, *_notes(report, rest)]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def cluster_document(report: ClusterReport) -> dict[str, Json]:
    document, result = report_document(report), report.all_reduce
    for finding, nodes in zip(document["findings"], report.concerns, strict=True):
        finding["nodes"] = list(nodes)
    return document | {
        "nodes": {
            "expected": report.expected,
            "reported": report.reported,
            "missing": list(map(asdict, report.missing)),
            "unreadable": list(map(asdict, report.unreadable)),
        },
        "groups": [
            {"nodes": list(g.nodes), "summary": summary(g.snapshot), "differences": list(map(asdict, g.deviations))}
            for g in report.groups
        ],
        "all_reduce": result and {"backend": result.subject, "outcome": result.outcome, "detail": result.detail},
    }


def _heading(report: ClusterReport) -> str:
    nodes = counted(report.reported, "node")
    if report.expected not in (None, report.reported):
        nodes = f"{report.reported} of {report.expected} nodes"
    return f"{nodes} in {counted(len(report.groups), 'environment')}" if report.reported else nodes


def _rows(report: ClusterReport) -> Iterator[tuple[int, str, str]]:
    *odd, usual = report.groups
    for group in odd[:_MOST_GROUPS]:
        first, *others = group.deviations
        more = f", and {len(others)} more" if others else ""
        yield len(group.nodes), name_ranges(group.nodes), f"{first.fact} {clipped(first.value, 100)}{more}"
    if rest := [node for group in odd[_MOST_GROUPS:] for node in group.nodes]:
        yield len(rest), name_ranges(rest), counted(len(odd) - _MOST_GROUPS, "more environment")
    if not usual.nodes:
        return
    facts = dict(headline_facts(usual.snapshot))
    described = [facts.get("stack"), facts.get("gpus") and f"GPUs: {facts['gpus']}"]
    yield len(usual.nodes), name_ranges(usual.nodes), clipped("; ".join(filter(None, described)) or "unknown", _LONGEST)


def _all_reduce(report: ClusterReport) -> str:
    assert report.all_reduce
    detail = report.all_reduce.detail
    is_told_below = any(line.endswith(detail) for finding in report.findings for line in finding.evidence)
    return "failed" if is_told_below else clipped(detail, _LONGEST)


def _chosen(report: ClusterReport, width: int) -> tuple[list[Finding], list[int]]:
    """The findings that there is room for, and the positions of the rest. Every id gets its turn before any repeats."""
    findings, turns = report.findings, Counter[str]()
    order = []
    for place, finding in enumerate(findings):
        order.append((finding.severity == "info", turns[finding.id], place))
        turns[finding.id] += 1
    room, shown = _FINDING_LINES, dict[int, Finding]()
    for is_info, _, place in sorted(order):
        finding = findings[place]
        if room > 0 and (not is_info or finding.id == "cluster-drift"):
            shown[place] = replace(finding, evidence=tuple(clipped(line, _LONGEST) for line in finding.evidence))
            room -= plain(finding_lines(shown[place], width)).count("\n") + 1
    return [shown[place] for place in sorted(shown)], [place for place in range(len(findings)) if place not in shown]


def _notes(report: ClusterReport, rest: list[int]) -> Iterator[str]:
    holders: dict[str, set[str]] = {}
    for place in rest:
        finding = report.findings[place]
        holders.setdefault(f"{finding.severity}[{finding.id}]", set()).update(report.concerns[place])
    sections = {
        "also": [
            f"{label} on {'all nodes' if len(nodes) == report.reported else name_ranges(nodes)}"
            for label, nodes in holders.items()
        ],
        "unreadable": [f"{each.name}: {each.reason}" for each in report.unreadable],
        "envdoctor itself failed": [f"{crash.part}: {crash.reason}" for crash in report.crashes],
        "ignored": [f"{finding.severity}[{finding.id}]" for finding in report.ignored],
    }
    for heading, items in sections.items():
        yield from (f"{heading}: {clipped(item, 300)}" for item in items[:_MOST_NOTES])
        if items[_MOST_NOTES:]:
            yield f"{heading}: {len(items) - _MOST_NOTES} more, which `--format json` lists"
    if gaps := list(dict.fromkeys(gap.check for gap in report.not_checked[len(report.unreadable) :])):
        yield f"not checked on some nodes: {clipped(', '.join(gaps), 200)}"
    if report.expected and report.reported > report.expected:
        yield f"There are {report.reported - report.expected} more reports than expected: some may be left from before"


def _tally(report: ClusterReport) -> str:
    parts = problem_counts(report)
    if report.unreadable:
        parts.append(counted(len(report.unreadable), "unreadable report"))
    if report.unfinished:
        parts.append(f"not everything could be checked on {name_ranges(report.unfinished)}")
    if report.status == "incomplete":
        return "Incomplete: " + (", ".join(parts) or "see above")
    return ", ".join(parts) or "No problems found"
