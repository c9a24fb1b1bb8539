"""The answer to pasted text: what was recognised, what it shows, and what to ask for next."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from envdoctor.catalogue import in_stack
from envdoctor.model.fact import Json, Unknown, known
from envdoctor.model.paste import REPORT, REQUIREMENTS, Paste
from envdoctor.model.report import Report
from envdoctor.phrases import counted
from envdoctor.render.json_form import gate_document
from envdoctor.render.lines import Line, Span, wrapped
from envdoctor.render.markdown import finding_markdown
from envdoctor.render.markdown_text import bullets, fenced, labelled_bullets, prose
from envdoctor.render.summary import headline_facts, tally
from envdoctor.render.text import STATUS_STYLES, overview_lines, problem_lines, report_lines

_MOST_FINDINGS = 10


class NextStep(NamedTuple):
    what: str
    commands: tuple[str, ...] = ()


def reply_lines(report: Report, width: int, verbose: bool = False) -> Iterator[Line]:
    if report.snapshot.paste is None:
        yield from report_lines(report, width, verbose)
        return
    # Runs of empty lines are left where the input gave nothing to show.
    for is_text, lines in groupby(_paste_lines(report, width, verbose), key=bool):
        yield from lines if is_text else [[]]


def reply_markdown(report: Report) -> str:
    facts = [("read", _recognised(report)), *headline_facts(report.snapshot)]
    blocks = [f"**{prose(_conclusion(report))}**", labelled_bullets(facts)]
    blocks += map(finding_markdown, report.findings[:_MOST_FINDINGS])
    if more := report.findings[_MOST_FINDINGS:]:
        blocks.append(f"And {len(more)} more, which `--format json` lists.")
    if unrelated := _unrelated(report):
        blocks += ["Not a fault of the environment:", bullets(unrelated)]
    if unsettled := _further_unsettled(report):
        blocks += ["Also left open:", bullets(unsettled)]
    blocks.append("#### What to send next")
    for step in _next_steps(report):
        blocks.append(prose(step.what[0].upper() + step.what[1:]) + (":" if step.commands else "."))
        blocks += [fenced(step.commands, "sh")] if step.commands else []
    return "\n\n".join(blocks) + "\n"


def reply_document(report: Report) -> dict[str, Json]:
    return gate_document(report) | {
        "conclusion": _conclusion(report),
        "recognised": _recognised(report),
        "ask_next": [{"what": step.what, "commands": list(step.commands)} for step in _next_steps(report)],
    }


def _paste_lines(report: Report, width: int, verbose: bool) -> Iterator[Line]:
    yield from wrapped([Span("read    ", "dim")], _recognised(report), width)
    judged = tuple(each for each in report.capabilities if each.required or each.state != "not-checked")
    is_partial = report.snapshot.origin == "pasted" and not verbose
    shown = replace(report, capabilities=judged, not_checked=()) if is_partial else report
    yield from overview_lines(shown, width, verbose)
    yield []
    for meaning in _unrelated(report):
        yield from wrapped([Span("not the environment: ", "bold")], meaning, width, hang=4)
    yield []
    checks = {gap.check for gap in report.not_checked} - {"input"}
    if is_partial and checks and not report.snapshot.is_unrecognised:
        text = f"{counted(len(checks), 'check')}, for lack of facts (-v lists them)"
        yield from wrapped([Span("not checked: ", "bold")], text, width)
    for reason in _further_unsettled(report):
        yield from wrapped([Span("cannot tell: ", "bold")], reason, width)
    for step in _next_steps(report):
        text = step.what + (f": {'; '.join(step.commands)}" if step.commands else "")
        yield from wrapped([Span("next: ", "bold")], text, width, "dim")
    yield []
    yield from wrapped([], _conclusion(report), width, STATUS_STYLES[report.status])
    yield from problem_lines(report, width)


def _recognised(report: Report) -> str:
    snapshot, paste = report.snapshot, report.snapshot.paste
    if paste is None:
        return REPORT
    messages = len({symptom.signature for symptom in snapshot.symptoms})
    tools = dict.fromkeys(f"the output of {each.tool}" for each in paste.installs if each.tool != "compiler")
    parts = [*paste.sources, *tools, *paste.errors]
    if messages:
        parts.append(counted(messages, "known message"))
    skipped = "; some of the log's middle was passed over" if paste.abridged else ""
    return (", ".join(parts) or "nothing that envdoctor knows") + skipped


def _conclusion(report: Report) -> str:
    paste = report.snapshot.paste
    if paste is None or report.status != "ok" or report.ignored:
        return tally(report)
    if paste.cuda_available is False and any(finding.id == "cuda-unavailable" for finding in report.findings):
        return "torch sees no GPU, and the input does not show why"
    if _unrelated(report):
        return "No finding: nothing here points to the environment"
    return "No problems found in what the input shows"


def _further_unsettled(report: Report) -> tuple[str, ...]:
    """The conclusion names the first."""
    is_concluded = report.status == "incomplete" and not report.snapshot.unsettled
    failure = [f'what caused "{report.unexplained}"'] if report.unexplained and not is_concluded else []
    return (*report.snapshot.unsettled[1:], *failure)


def _unrelated(report: Report) -> list[str]:
    symptoms = report.snapshot.symptoms
    meanings = list(dict.fromkeys(each.meaning for each in symptoms if each.weight == "unrelated" and each.meaning))
    slip = (report.snapshot.paste or Paste()).slip
    return meanings[:3] or ([f"a slip in the program itself: {slip}"] if slip else [])


def _next_steps(report: Report) -> list[NextStep]:
    snapshot, paste = report.snapshot, report.snapshot.paste
    if paste is None or snapshot.origin == "live":
        return [NextStep("if the trouble remains, the whole error and a new report", ("envdoctor report --deep",))]
    if REQUIREMENTS in paste.sources and not snapshot.shows_an_error:
        if snapshot.unsettled:
            return [NextStep("a file that pins every version, as `pip freeze` or `uv pip compile` writes it")]
        if snapshot.target:
            return [NextStep("once it is installed, a check of the files themselves", ("envdoctor check",))]
        return [NextStep("the machine that it is for: pass `--target-gpu` and `--target-driver`")]
    steps = []
    if not snapshot.shows_an_error and not report.count("error"):
        steps.append(NextStep("if something fails, the whole error, from `Traceback` to its last line, as text"))
    if report.unexplained:
        command = "envdoctor explain LOG --python PYTHON"
        steps.append(NextStep("the whole output, judged with the environment that gave it", (command,)))
    if facts := _lacking_facts(report, paste):
        steps.append(facts)
    lead = "if the fix does not help, a" if report.count("error") else "for what text cannot show, a"
    return [*steps, NextStep(f"{lead} report from that environment", ("envdoctor report",))]


def _lacking_facts(report: Report, paste: Paste) -> NextStep | None:
    snapshot = report.snapshot
    torch = known(snapshot.torch)
    if any(each.kind == "no-wheel" and "torch" in each.packages for each in paste.installs):
        # collect_env needs the torch that could not be installed.
        return NextStep("the wheels that this Python takes", ("python -m pip debug --verbose",))
    # A finding that names no package is about torch.
    at_fault = {name for finding in report.findings for name in finding.packages or ("torch",)}
    if at_fault and not any(map(in_stack, at_fault - {"numpy", "setuptools"})):
        return None if paste.installs else NextStep("the versions, from the Python that fails", ("python -m pip list",))
    if torch is None or isinstance(torch.backend, Unknown) or paste.contradictions:
        return NextStep("the versions, from the Python that fails", ("python -m torch.utils.collect_env",))
    if torch.backend == "cuda" and (isinstance(snapshot.driver, Unknown) or isinstance(snapshot.gpus, Unknown)):
        return NextStep("the GPU and its driver", ("nvidia-smi",))
    if torch.backend == "rocm" and isinstance(snapshot.gpus, Unknown):
        return NextStep("the GPU", ("rocminfo",))
    return None
