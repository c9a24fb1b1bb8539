"""What a repair or an undo did, as text and as JSON."""

from collections.abc import Iterator, Sequence

from envdoctor.model.fact import Json
from envdoctor.model.plan import Outcome
from envdoctor.model.report import SCHEMA_VERSION
from envdoctor.render.json_form import report_document
from envdoctor.render.lines import Line, Span, command_lines, wrapped
from envdoctor.render.summary import tally
from envdoctor.render.text import finding_lines

_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


def diff_lines(diff: Sequence[str]) -> list[Line]:
    return [*([Span(line.expandtabs(4), _DIFF_STYLES.get(line[:1], ""))] for line in diff), []]


def to_keep_lines(commands: Sequence[str], width: int) -> Iterator[Line]:
    if commands:
        yield from wrapped([], "To make the change last, run:", width, "bold")
        yield from command_lines(commands)


def outcome_lines(outcome: Outcome, width: int) -> Iterator[Line]:
    groups = (("done", "green", outcome.done), ("problem", "red", outcome.problems), ("note", "", outcome.notes))
    for label, colour, texts in groups:
        for text in texts:
            yield from wrapped([Span(f"{label}: ", f"bold {colour}".strip())], text, width)
    yield from to_keep_lines(outcome.to_keep, width)
    if outcome.by_hand:
        yield from wrapped([], "If you want those packages as they were before the repair, run:", width, "bold")
        yield from command_lines(outcome.by_hand)
    if outcome.undo:
        yield [Span("undo: ", "bold"), Span(outcome.undo, "cyan")]
    if outcome.check:
        for finding in outcome.check.problems:
            yield []
            yield from finding_lines(finding, width)
        yield []
        yield from wrapped([Span("now, in this shell: ", "bold")], tally(outcome.check), width)
    if outcome.for_you:
        yield from ([], [Span("envdoctor cannot do this for you. Run it in your own shell:", "bold")])
        yield from command_lines(outcome.for_you)
    if later := outcome.check_with_variables:
        verdict = "still does not pass" if later.exit_code else "passes"
        yield from wrapped([], f"With those variables changed, the check {verdict}: {tally(later)}", width, "bold")


def outcome_document(outcome: Outcome, diff: Sequence[str]) -> dict[str, Json]:
    later = outcome.check_with_variables
    return {
        "schema_version": SCHEMA_VERSION,
        "result": outcome.result,
        "changed": outcome.changed,
        "done": outcome.done,
        "problems": outcome.problems,
        "notes": outcome.notes,
        "diff": "".join(f"{line}\n" for line in diff) or None,
        "for_you": outcome.for_you,
        "to_keep": outcome.to_keep,
        "by_hand": outcome.by_hand,
        "passes_with_variables": later.exit_code == 0 if later else None,
        "undo": outcome.undo,
        "check": report_document(outcome.check) if outcome.check else None,
    }
