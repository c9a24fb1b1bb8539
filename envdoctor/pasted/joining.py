"""A failure, judged with its environment: a report's snapshot, and the text that stood beside it."""

from dataclasses import fields, replace
from typing import TypeVar

from envdoctor.matrix import Matrix
from envdoctor.model.fact import NOT_PROBED, known
from envdoctor.model.paste import PATHS, REPORT, Paste
from envdoctor.model.snapshot import Snapshot
from envdoctor.pasted.assembly import assemble
from envdoctor.pasted.notes import Notes, Weight
from envdoctor.pasted.outcomes import with_outcomes
from envdoctor.pasted.prose import Prose

T = TypeVar("T")


def joined(report: Snapshot, prose: Prose, matrix: Matrix) -> Snapshot:
    """The report's facts count. The text adds its errors, and the facts of which the report says nothing."""
    notes, symptoms, _ = prose
    text = assemble(notes, matrix)
    assert text.paste
    if with_outcomes(replace(text, symptoms=symptoms), prose).is_unrecognised and not text.unsettled:
        return report
    own = report.paste or Paste(sources=(REPORT,))
    paste = replace(
        own,
        sources=_united(own.sources, tuple(source for source in text.paste.sources if source != PATHS)),
        contradictions=_united(own.contradictions, _with_the_reports_word(report, notes, matrix).contradictions),
        # That torch once saw a GPU does not clear the machine of the report.
        cuda_available=False if text.paste.cuda_available is False else own.cuda_available,
        errors=_united(own.errors, text.paste.errors),
        abridged=own.abridged or text.paste.abridged,
        unsettled=_united(own.unsettled, text.paste.unsettled),
    )
    unsaid = [field.name for field in fields(report) if getattr(report, field.name) == NOT_PROBED]
    added = {name: getattr(text, name) for name in unsaid} if report.origin == "pasted" else {}
    fresh = tuple(symptom for symptom in symptoms if symptom not in report.symptoms)
    return with_outcomes(replace(report, **added, symptoms=report.symptoms + fresh, paste=paste), prose)


def _with_the_reports_word(report: Snapshot, notes: Notes, matrix: Matrix) -> Paste:
    """So that a text from another environment shows as a contradiction."""
    python, torch, nvidia = known(report.python), known(report.torch), known(report.nvidia)
    stated = {
        "Python": python and python.version,
        "torch's CUDA": torch and torch.cuda,
        "the driver": nvidia and nvidia.driver,
    }
    for name in notes.package_names:
        if distribution := report.distribution(name):
            stated[name] = distribution.version
    for subject, value in stated.items():
        if value:
            notes.say(subject, value, REPORT, Weight.SNAPSHOT)
    return assemble(notes, matrix).paste or Paste()


def _united(first: tuple[T, ...], second: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(first + second))
