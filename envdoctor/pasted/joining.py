"""A failure, judged with its environment: a report's snapshot, and the text that stood beside it."""

import re
from dataclasses import fields, replace
from typing import TypeVar

from envdoctor.matrix import Matrix
from envdoctor.model.fact import NOT_PROBED, known
from envdoctor.model.imports import ImportFailure, Unmet
from envdoctor.model.paste import PATHS, REPORT, Paste
from envdoctor.model.python import Requirement
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.versions import satisfies
from envdoctor.pasted.assembly import assemble
from envdoctor.pasted.notes import Authority, Notes
from envdoctor.pasted.outcomes import with_outcomes
from envdoctor.pasted.prose import Prose
from envdoctor.probes.host import Host
from envdoctor.probes.metadata import Metadata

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
            notes.say(subject, value, REPORT, Authority.SNAPSHOT)
    return assemble(notes, matrix).paste or Paste()


def _united(first: tuple[T, ...], second: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(first + second))


def with_unmet(snapshot: Snapshot, *, is_at_hand: bool) -> Snapshot:
    """Each failure with the requirement that is violated. `is_at_hand`: the environment's metadata may be read."""
    if snapshot.paste is None:
        return snapshot
    failures = tuple(_with_unmet(each, snapshot, is_at_hand) for each in snapshot.paste.failures)
    return replace(snapshot, paste=replace(snapshot.paste, failures=failures))


def _with_unmet(failure: ImportFailure, snapshot: Snapshot, is_at_hand: bool) -> ImportFailure:
    blame = failure.blame
    provider = snapshot.distribution(blame.provider or "")
    if provider is None or blame.unmet or blame.fault not in ("name", "module", "call", "version"):
        return failure
    for holder in filter(None, map(snapshot.distribution, (blame.asker or "", *reversed(failure.through)))):
        # A snapshot keeps only the requirements on the accelerator stack.
        declared = Metadata(Host(), holder.metadata).declared if is_at_hand and holder.metadata else ()
        others = (Requirement(each.name, each.specifier) for each in declared if not each.marker)
        for requirement in (*holder.requires, *others):
            without_builds = re.sub(r"\+[^,]*", "", requirement.specifier)
            if requirement.name == provider.name and satisfies(provider.version, without_builds) is False:
                unmet = Unmet(holder.name, provider.name, requirement.specifier)
                return replace(failure, blame=replace(blame, unmet=unmet))
    return failure
