"""A plan as text, as JSON, and as a script."""

from collections.abc import Iterator, Sequence

from envdoctor.model.fact import Json
from envdoctor.model.fix import Install
from envdoctor.model.plan import Plan
from envdoctor.model.report import SCHEMA_VERSION, Report
from envdoctor.render.json_form import finding_document
from envdoctor.render.lines import Line, Span, command_lines, printable, wrapped
from envdoctor.render.summary import headline_facts
from envdoctor.render.text import finding_lines


def plan_lines(report: Report, plans: Sequence[Plan], width: int) -> Iterator[Line]:
    """`plans` holds the best one, then its alternatives."""
    best, *alternatives = plans
    for label, text in headline_facts(report.snapshot):
        if label in ("lock", "python", "stack", "target"):
            yield from wrapped([Span(f"{label:<8}", "dim")], text, width)
    yield []
    if best.steps:
        yield from _one_plan("plan", best, width)
    else:
        yield [Span("Nothing that envdoctor can change would help." if best.left else "Nothing to fix.", "bold")]
    for note in best.notes:
        yield []
        yield from wrapped([Span("note: ", "bold")], note, width)
    for alternative in alternatives:
        yield []
        yield from _one_plan("or", alternative, width)
    if best.left:
        yield from ([], [Span("left for you:", "bold")])
    for finding in best.left:
        yield from finding_lines(finding, width)


def _one_plan(label: str, plan: Plan, width: int) -> Iterator[Line]:
    yield from wrapped([Span(f"{label}: ", "bold green")], plan.cost, width, "bold")
    for repair in plan.repairs:
        yield from wrapped([Span("  ")], f"{repair.finding.id}: {repair.summary}", width, hang=4)
    if plan.trial:
        yield from wrapped([Span("  ")], f"{plan.basis}: {plan.trial}", width, "dim", hang=4)
    yield []
    yield from ([Span("    "), Span(edit, "cyan")] for edit in plan.edits)
    yield from command_lines(plan.commands)
    if plan.pyproject and not plan.lasts:
        yield []
        yield from wrapped([Span("  ")], "and in pyproject.toml:", width)
        yield from ([Span("    "), Span(line, "cyan")] for line in plan.pyproject.splitlines())


def plan_document(report: Report, plans: Sequence[Plan]) -> dict[str, Json]:
    best, *alternatives = map(_plan_document, plans)
    return {"schema_version": SCHEMA_VERSION, "status": report.status, **best, "alternatives": alternatives}


def _plan_document(plan: Plan) -> dict[str, Json]:
    return {
        "repairs": [{"id": repair.finding.id, "summary": repair.summary} for repair in plan.repairs],
        "commands": list(plan.commands),
        "edits": list(plan.edits),
        "cost": plan.cost,
        "basis": plan.basis,
        "pyproject": plan.pyproject,
        "notes": list(plan.notes),
        "left": [finding_document(finding) for finding in plan.left],
    }


def sh_script(plan: Plan, commands: Sequence[str]) -> str:
    """To be sourced, so it stops at a failure by `&&` and never by `exit`."""
    chain = " &&\n".join(commands) + " ||\n{ echo 'envdoctor: a step failed; the rest were not run' >&2; ! :; }"
    return _script(plan, "Source this, so that its variables reach your shell: . ./fix.sh", chain if commands else ":")


def powershell_script(plan: Plan, commands: Sequence[str]) -> str:
    """It stops by `throw`, which the caller sees as a failure, and which leaves an interactive shell open."""
    stop = "if (-not $?) { throw 'envdoctor: a step failed; the rest were not run' }"
    body = "\n".join(line for command in commands for line in (command, stop))
    script = _script(plan, r"Dot-source this, so that its variables reach your shell: . .\fix.ps1", body)
    # Without a byte order mark, Windows PowerShell reads a script in the system's legacy code page.
    return script if script.isascii() else f"\ufeff{script}"


def dockerfile_lines(plan: Plan, commands: Sequence[str]) -> str:
    return _script(plan, "For a Dockerfile, after the packages are installed.", "\n".join(commands))


def constraints_file(plan: Plan) -> str:
    """Such a file can hold only versions, so the plan's other commands are comments."""
    pins = [pin for step in plan.steps if isinstance(step, Install) for pin in step.pins]
    others = [] if all(isinstance(step, Install) and not step.index for step in plan.steps) else list(plan.commands)
    body = _comments(["The whole plan is:", *others] if others else []) + "\n".join(pins)
    return _script(plan, "For `pip install -c` or `uv pip install -c`.", body)


def _script(plan: Plan, heading: str, body: str) -> str:
    before = [heading, *(f"{repair.finding.id}: {repair.summary}" for repair in plan.repairs)]
    if not plan.steps:
        before.append("Nothing to change.")
    after = [*plan.edits, *plan.notes]
    if plan.pyproject and not plan.lasts:
        after += ["In pyproject.toml:", *plan.pyproject.splitlines()]
    for finding in plan.left:
        after.append(f"Left for you, {finding.severity}[{finding.id}]: {finding.title}")
        after += [f"  {line}" for fix in finding.fixes for line in (fix.summary, *fix.commands)]
    return f"{_comments(before)}{body}\n{_comments(after)}"


def _comments(lines: Sequence[str]) -> str:
    return "".join(f"# {printable(line)}".rstrip() + "\n" for line in lines)
