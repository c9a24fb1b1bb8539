"""A report for an issue: the verdict, the findings, the facts, and the snapshot that `explain` and `diff` read."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import fields, replace

from envdoctor.comparison.view import section_of, view_of
from envdoctor.model.fact import INCIDENTAL, NOT_PROBED, known
from envdoctor.model.finding import Finding
from envdoctor.model.imports import Imports
from envdoctor.model.loading import Loading
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.phrases import clipped, counted
from envdoctor.render.lines import UNWRAPPED, plain
from envdoctor.render.markdown_text import bullets, code, details, fenced, labelled_bullets, prose, table
from envdoctor.render.pruning import MOST_TRACEBACKS, shortened, smaller_snapshots
from envdoctor.render.summary import (
    LEGEND,
    evidence_of,
    gpu_code_table,
    grounds_of,
    headline_facts,
    omissions_of,
    remarks_on,
    shown_findings,
    state_of,
    tally,
)
from envdoctor.render.text import import_lines, smoke_lines
from envdoctor.stored import MARKDOWN_MARKER, stored_line

# GitHub takes 65,536 characters. The rest is for the words of whoever pastes it.
_LIMIT = 62_000
_SNAPSHOT_ROOM = 42_000
_LONGEST_LINE = 600
_MOST_LINES = 12
# Whatever is not named here goes with the machine.
_TITLES = {
    "PyTorch and Python": ("torch", "python"),
    "Packages": ("packages",),
    "Variables": ("variables",),
    "Machine": (),
    "Triton and compilers": ("triton", "toolchain"),
    "Runtime, tools and processor": ("background",),
}
_INCIDENTAL = {field.name for field in fields(Snapshot) if field.metadata == INCIDENTAL}
_TOLD_ONLY_HERE = {"background", "other_gpus", "pci", "target", "targets"}
_SHOWN_ELSEWHERE = (_INCIDENTAL - _TOLD_ONLY_HERE) | {"smoke", "loading"}
# What follows from another fact, or only a check wants. The snapshot has it.
_LEFT_TO_THE_SNAPSHOT = re.compile(
    r"""
      python\.(?!version|executable|kind|base_prefix|has_headers|conda_channel|free_threaded).*
    | torch\.(pythons|compile_below) | system\.(family|is_root|musl|shell) | resources\.\w+_(free|available)
    | triton\.(mapping.*|folder|routes.*\.(others.*|program|variable|generates))
    | toolchain\.(other_toolkits.*(?<!version)(?<!home)|\w+_compiler\.path)
    | toolchain\.((.*\.)?(oldest|newest)_compilers.*|cxx_standard)
    | background\.lscpu[ ](?!Model[ ]name|CPU\(s\)|Socket|NUMA[ ]node\(s\)|Hypervisor).*
    """,
    re.VERBOSE,
)
_NOTHING_TO_TELL = re.compile(r".*\.(timed_out|hung|wsl|lacks_\w+|free_threaded|nvswitches) (no|0)")
_INSTALLED_IN = re.compile(r".*[/\\](?=(?:site|dist)-packages[/\\])")
_WIDTH = 100
_LONGEST_VALUE = 2000
_WIDEST_LABEL = 40


def report_markdown(report: Report, verbose: bool = False) -> str:
    snapshot, stored, cuts = _stored(report)
    blocks = list(_head(report, verbose))
    end = details("Snapshot, for <code>envdoctor explain</code> and <code>envdoctor diff</code>", stored)
    optional = [
        *(("findings", finding_markdown(finding)) for finding in shown_findings(report, verbose)),
        *(("notes", block) for block in _omissions(report, verbose)),
        *(("sections of facts", block) for block in _fact_blocks(report, snapshot)),
    ]
    room, dropped = _LIMIT - _size(*blocks, end) - 1000, []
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


def _omissions(report: Report, verbose: bool) -> Iterator[str]:
    headings = ("Failures of envdoctor itself", "Not checked", "Ignored")
    for heading, items in zip(headings, omissions_of(report, verbose), strict=True):
        if items:
            yield details(f"{heading} ({len(items)})", bullets(clipped(item, _LONGEST_LINE) for item in items))


def _fact_blocks(report: Report, snapshot: Snapshot) -> Iterator[str]:
    if rows := gpu_code_table(report):
        legend = f"\n\n{prose(LEGEND)}" if len(rows[0]) > 3 else ""
        yield details("GPU code", table(rows[0], rows[1:]) + legend)
    failures = Imports(failures=snapshot.known_imports.failures[:MOST_TRACEBACKS])
    runs = {
        "Failed imports": import_lines(shortened(failures, _LONGEST_VALUE), UNWRAPPED),
        "Smoke tests": smoke_lines(shortened(snapshot.smoke, _LONGEST_VALUE), UNWRAPPED),
    }
    sections = {title: textwrap.dedent(plain(lines)).splitlines() for title, lines in runs.items()}
    sections |= _labelled(snapshot) | {"Libraries": _libraries(snapshot)}
    yield from (details(title, fenced(lines)) for title, lines in sections.items() if lines)


def _labelled(snapshot: Snapshot) -> dict[str, list[str]]:
    view, packages = view_of(snapshot), known(snapshot.packages)
    facts = {label: entry.text for label, entry in view.entries.items()}
    facts |= {label: f"unknown: {reason}" for label, reason in view.unknown.items() if reason != NOT_PROBED.reason}
    rows: dict[str, dict[str, str]] = {title: {} for title in _TITLES}
    others = []
    for label, text in facts.items():
        is_dull = _LEFT_TO_THE_SNAPSHOT.fullmatch(label) or _NOTHING_TO_TELL.fullmatch(f"{label} {text}")
        if (section := section_of(label)) == "other_packages":
            others.append(f"{label.partition('.')[2]}=={text}")
        elif section not in _SHOWN_ELSEWHERE and not is_dull:
            title = next((title for title, sections in _TITLES.items() if section in sections), "Machine")
            is_titled = section in ("background", "packages", "variables")
            rows[title][label.removeprefix(f"{section}.") if is_titled else label] = text
    sections = {title: _aligned(each) for title, each in rows.items()}
    others += [f"and {packages.omitted} that are not named"] if packages and packages.omitted else []
    run = textwrap.wrap(" ".join(others), _WIDTH, break_long_words=False, break_on_hyphens=False)
    sections["Packages"] += ["", *run] if run and sections["Packages"] else run
    return sections


def _libraries(snapshot: Snapshot) -> list[str]:
    rows = {}
    for copy in (known(snapshot.loading) or Loading()).libraries:
        route = f" ({copy.route})" if copy.route else ""
        rows[copy.name] = f"{copy.version or '?':<11} {_INSTALLED_IN.sub('', copy.path)}{route}"
    return _aligned(rows)


def _aligned(rows: dict[str, str]) -> list[str]:
    column = min(max(map(len, rows), default=0), _WIDEST_LABEL)
    return [f"{label:<{column}}  {clipped(text, _LONGEST_VALUE)}" for label, text in rows.items()]
