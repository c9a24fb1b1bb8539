"""A report of one screen: the verdict, the findings, the versions that matter, and a line to read back."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from envdoctor.catalogue import in_stack
from envdoctor.model.fact import known
from envdoctor.model.finding import Finding
from envdoctor.model.report import Ignore, Report
from envdoctor.model.versions import canonical_name
from envdoctor.phrases import clipped, listed
from envdoctor.redaction.vocabulary import is_public_package
from envdoctor.render.lines import Line, Span, plain, wrapped
from envdoctor.render.pruning import Judge, abridgements
from envdoctor.render.summary import evidence_of, headline_facts, masking_of, state_of, tally
from envdoctor.render.text import finding_lines
from envdoctor.stored import SHORT_HEADING, stored_line

# 5 KB, less a fence.
_LIMIT = 4950
_WORDS_ROOM = 2600
_MOST_LINES = 42
_WIDTH = 80
_MOST_PACKAGES = 16
# The heading has these, or torch's version settles them.
_IMPLIED = re.compile(r"torch|(pytorch-)?triton|nvidia-(?!cudnn-cu|nccl).*|cuda-.*|setuptools|ninja")
_ASKED_ABOUT = re.compile(
    r"transformers|accelerate|diffusers|peft|trl|datasets|huggingface-hub|tokenizers|(pytorch-)?lightning|protobuf"
)
_TELLING_VARIABLE = re.compile(r"LD_\w+|PYTHONPATH|CUDA_HOME|\w+_VISIBLE_DEVICES|\w+_PTXAS\w*_PATH|HSA_OVERRIDE\w+")


class _Detail(NamedTuple):
    findings: int
    # For each finding.
    evidence: int
    fixes: int
    longest_text: int


# The first that fits is taken.
_DETAILS = (
    _Detail(findings=4, evidence=5, fixes=2, longest_text=300),
    _Detail(findings=4, evidence=3, fixes=1, longest_text=240),
    _Detail(findings=3, evidence=2, fixes=1, longest_text=200),
    _Detail(findings=2, evidence=2, fixes=1, longest_text=160),
    _Detail(findings=1, evidence=2, fixes=1, longest_text=160),
    _Detail(findings=1, evidence=1, fixes=0, longest_text=80),
    _Detail(findings=1, evidence=0, fixes=0, longest_text=30),
)


def short_report(report: Report, judge: Judge, included: Sequence[str] = ()) -> list[str]:
    packages = _packages(report, included)
    for detail in _DETAILS:
        words = plain(_lines(report, packages, detail))
        if len(words.encode()) <= _WORDS_ROOM and words.count("\n") <= _MOST_LINES:
            break
    ignored_ids = dict.fromkeys(finding.id for finding in report.ignored)
    policy = replace(report.policy, ignore=tuple(map(Ignore, ignored_ids)))
    room, shown = _LIMIT - len(words.encode()), len(report.problems[: detail.findings])
    snapshots = abridgements(report.snapshot, judge, shown, packages[:_MOST_PACKAGES])
    fitting = (line for snapshot in snapshots if len(line := stored_line(snapshot, policy)) <= room)
    return [*words.splitlines(), next(fitting, "The facts do not fit: ask for `envdoctor report`.")]


def _brief(finding: Finding, detail: _Detail) -> Finding:
    longest = detail.longest_text
    return replace(
        finding,
        title=clipped(finding.title, longest),
        evidence=tuple(clipped(line, longest) for line in evidence_of(finding)[: detail.evidence]),
        fixes=tuple(replace(fix, summary=clipped(fix.summary, longest)) for fix in finding.fixes[: detail.fixes]),
    )


def _lines(report: Report, packages: list[str], detail: _Detail) -> Iterator[Line]:
    longest = detail.longest_text
    yield from wrapped([Span(SHORT_HEADING)], clipped(tally(report), longest), _WIDTH, hang=4)
    yield []
    for label, text in _facts(report, packages):
        if text:
            yield from wrapped([Span(f"{label:<10}")], clipped(text, 2 * longest), _WIDTH)
    for finding in report.problems[: detail.findings]:
        yield []
        yield from finding_lines(_brief(finding, detail), _WIDTH)
    yield []
    if others := report.problems[detail.findings :]:
        kinds = listed(list(dict.fromkeys(f"{finding.severity}[{finding.id}]" for finding in others)), 4)
        yield from wrapped([], f"And {len(others)} more: {clipped(kinds, longest)}.", _WIDTH)
    if masking := masking_of(report.snapshot):
        yield from wrapped([], masking, _WIDTH)
    yield [Span("For `envdoctor explain`:")]


def _facts(report: Report, packages: list[str]) -> Iterator[tuple[str, str]]:
    snapshot = report.snapshot
    python, toolchain = known(snapshot.python), known(snapshot.toolchain)
    for label, text in headline_facts(snapshot):
        yield label, f"{text}, {python.kind}" if label == "python" and python and python.kind else text
    compiler = toolchain and (toolchain.cxx_compiler or toolchain.c_compiler)
    yield "compiler", f"{compiler.family} {compiler.version}" if compiler else ""
    versions = [f"{each.name}=={each.version}" for name in packages if (each := snapshot.distribution(name))]
    yield "packages", listed(versions, _MOST_PACKAGES)
    variables = (known(snapshot.variables) or {}).items()
    yield "variables", " ".join(f"{name}={value}" for name, value in variables if _TELLING_VARIABLE.fullmatch(name))
    by_state: dict[str, list[str]] = {}
    for verdict in report.capabilities:
        by_state.setdefault(state_of(verdict), []).append(verdict.capability)
    yield "verdict", "; ".join(f"{state}: {', '.join(names)}" for state, names in by_state.items())
    if snapshot.depth == "quick":
        yield "depth", "with --quick, nothing was imported"
    notes = list(dict.fromkeys(finding.id for finding in report.findings if finding.severity == "info"))
    yield "notes", listed(notes, 3)
    yield "unchecked", listed(list(dict.fromkeys(gap.check for gap in report.not_checked)), 3)


def _packages(report: Report, included: Sequence[str]) -> list[str]:
    """The installed ones that a maintainer would ask about, likeliest first."""
    snapshot = report.snapshot
    installed = [each.name for each in snapshot.distributions]
    asked_for = snapshot.known_imports.imported if snapshot.depth == "default" else installed
    usual = [
        *filter(in_stack, installed),
        *filter(_ASKED_ABOUT.fullmatch, installed),
        *sorted(asked_for, key=is_public_package),
    ]
    names = [
        *map(canonical_name, included),
        *(name for finding in report.problems[:4] for name in finding.packages[:4] if name != "torch"),
        *(name for name in usual if not _IMPLIED.fullmatch(name)),
    ]
    return [name for name in dict.fromkeys(names) if snapshot.distribution(name) and not name.startswith("<")]
