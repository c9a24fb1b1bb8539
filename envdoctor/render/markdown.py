"""A report for an issue: the verdict, the findings, the facts, and the snapshot that `explain` and `diff` read."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.model.finding import Finding
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.phrases import clipped, counted
from envdoctor.render.gpu_code import LEGEND, gpu_code_table
from envdoctor.render.markdown_facts import fact_blocks
from envdoctor.render.markdown_text import bullets, code, details, fenced, labelled_bullets, prose, table
from envdoctor.render.summary import headline_facts, tally
from envdoctor.render.truncation import smaller_snapshots
from envdoctor.render.wording import evidence_of, grounds_of, omissions_of, remarks_on, shown_findings, state_of
from envdoctor.stored import MARKDOWN_MARKER, stored_line

# GitHub takes 65,536 characters. The rest is for the words of whoever pastes it.
LIMIT = 62_000
_SNAPSHOT_ROOM = 42_000
_LONGEST_LINE = 600
_MOST_LINES = 12


def report_markdown(report: Report, verbose: bool = False) -> str:
    snapshot, stored, cuts = _stored(report)
    blocks = list(_head(report, verbose))
    end = details("Snapshot, for <code>envdoctor explain</code> and <code>envdoctor diff</code>", stored)
    optional = [
        *(("findings", finding_markdown(finding)) for finding in shown_findings(report, verbose)),
        *(("notes", block) for block in _omissions(report, verbose)),
        *(("sections of facts", block) for block in (*_gpu_code(report), *fact_blocks(snapshot))),
    ]
    room, dropped = LIMIT - _size(*blocks, end) - 1000, []
    for what, block in optional:
        if _size(block) <= room:
            blocks.append(block)
            room -= _size(block)
        else:
            dropped.append(what)
    cuts += [f"{dropped.count(what)} of the {what}" for what in dict.fromkeys(dropped)]
    if cuts:
        blocks.append(f"Cut to fit an issue: {'; '.join(cuts)}. `--format json` cuts nothing.")
    return "\n\n".join([*blocks, end]) + "\n"


def finding_markdown(finding: Finding) -> str:
    evidence = [clipped(line, _LONGEST_LINE) for line in evidence_of(finding)[:_MOST_LINES]]
    if len(finding.evidence) > _MOST_LINES:
        evidence.append(f"and {len(finding.evidence) - _MOST_LINES} more")
    title = prose(clipped(finding.title, _LONGEST_LINE))
    blocks = [f"#### {finding.severity.capitalize()} {code(finding.id)}: {title}", bullets(evidence)]
    for position, fix in enumerate(finding.fixes if finding.severity != "info" else ()):
        blocks.append(f"**{'Or' if position else 'Fix'}:** {prose(clipped(fix.summary, _LONGEST_LINE))}")
        blocks += [fenced(fix.commands, "sh")] if fix.commands else []
    return "\n\n".join(filter(None, blocks))


def _head(report: Report, verbose: bool) -> Iterator[str]:
    yield MARKDOWN_MARKER
    yield f"## envdoctor: {prose(clipped(tally(report), 200))}"
    rows = []
    for verdict in report.capabilities:
        state = f"{state_of(verdict)} (required)" if verdict.required else state_of(verdict)
        rows.append([verdict.capability, state, clipped(grounds_of(verdict, report), 200)])
    yield table(["Capability", "State", "How we know"], rows)
    yield labelled_bullets((label, clipped(text, 200)) for label, text in headline_facts(report.snapshot))
    yield from map(prose, remarks_on(report, verbose))


def _gpu_code(report: Report) -> Iterator[str]:
    if rows := gpu_code_table(report):
        legend = f"\n\n{prose(LEGEND)}" if len(rows[0]) > 3 else ""
        yield details("GPU code", table(rows[0], rows[1:]) + legend)


def _omissions(report: Report, verbose: bool) -> Iterator[str]:
    headings = ("Failures of envdoctor itself", "Not checked", "Ignored")
    for heading, items in zip(headings, omissions_of(report, verbose), strict=True):
        if items:
            yield details(f"{heading} ({len(items)})", bullets(clipped(item, _LONGEST_LINE) for item in items))


def _stored(report: Report) -> tuple[Snapshot, str, list[str]]:
    """The fullest snapshot that fits, its block, and what was cut from it."""
    ignores = [replace(ignore, reason=clipped(ignore.reason, 100)) for ignore in report.policy.ignore[:60]]
    policy = replace(report.policy, ignore=tuple(ignores))
    for snapshot, cuts in smaller_snapshots(report.snapshot):
        line = stored_line(snapshot, policy)
        if len(line) <= _SNAPSHOT_ROOM:
            return snapshot, f"```json\n{line}\n```", cuts
    return Snapshot(), "It is too large.", [f"the snapshot, with {counted(len(line), 'character')}"]


def _size(*blocks: str) -> int:
    """In bytes, which is the most that anyone could count."""
    return sum(len(block.encode("utf-8", "backslashreplace")) + 2 for block in blocks)
