"""One finding for each cause, however many imports fall with it."""

from collections.abc import Sequence
from dataclasses import replace

from envdoctor.sdk.checking import CAPABILITIES, Context, Finding
from envdoctor.sdk.facts import Blame, ImportFailure, Snapshot
from envdoctor.sdk.messages import scan
from envdoctor.sdk.tables import in_stack
from envdoctor_checks.imports.checks import wording
from envdoctor_checks.imports.checks.logs import fixes_from_log, package_to_move, specific_id
from envdoctor_checks.imports.checks.remedies import fixes_for
from envdoctor_checks.messages.checks.findings import is_told
from envdoctor_checks.messages.checks.narrowing import read
from envdoctor_checks.messages.checks.reading import Reading
from envdoctor_checks.messages.checks.remedies import remedies

_IDS = {
    "absent": "package-missing",
    "library": "library-missing",
    "link": "extension-abi",
    "numpy-abi": "numpy-abi",
    "damaged": "install-damaged",
    "shadowed": "package-shadowed",
    **dict.fromkeys(("crash", "unknown", "needs-gpu"), "smoke-failed"),
}
# What the files may already have shown about the same distribution.
_FORETOLD_BY = (
    *("package-conflict", "install-damaged", "package-shadowed", "requirement-unmet", "torch-companion-mismatch"),
    *("extension-abi", "library-shadowed", "library-missing", "glibc-too-old", "libstdcxx-too-old", "executable-stack"),
)
_OF_THE_LOADER = ("library", "link", "crash")


def findings(context: Context, failures: Sequence[ImportFailure]) -> list[Finding]:
    snapshot = context.snapshot
    groups: dict[tuple[str, ...], list[ImportFailure]] = {}
    for failure in sorted(failures, key=lambda each: (bool(each.doubt), each.is_partial)):
        if not (is_told(context, failure) if failure.reason == "log" else _is_told_elsewhere(failure, snapshot)):
            groups.setdefault(_cause(failure), []).append(failure)
    return [_finding(context, group) for group in groups.values()]


def _is_told_elsewhere(failure: ImportFailure, snapshot: Snapshot) -> bool:
    """The checks of the stack know its own failures better."""
    blame = failure.blame
    if failure.test:
        is_plain = blame.fault not in (*_OF_THE_LOADER, "unknown", "needs-gpu", "numpy-abi")
        return not (is_plain and blame.provider) or in_stack(blame.provider or "")
    return failure.follows(snapshot.smoke) is not None or (blame.fault, blame.provider) == ("absent", "torch")


def _id_of(blame: Blame) -> str:
    if blame.unmet and blame.fault not in ("absent", "numpy-abi", "damaged", "shadowed"):
        return "requirement-unmet"
    return _IDS.get(blame.fault, "package-mismatch")


def _cause(failure: ImportFailure) -> tuple[str, ...]:
    """torch and Python are not what would move, so each thing that they lack is a cause of its own."""
    blame = failure.blame
    if blame.provider not in (None, "torch"):
        return _id_of(blame).replace("requirement-unmet", "package-mismatch"), blame.provider or "", failure.test
    lacking = blame.module.partition(".")[0] if blame.fault == "absent" else blame.module + blame.name
    return _id_of(blame), lacking or blame.asker or failure.module, failure.test


def _finding(context: Context, group: list[ImportFailure]) -> Finding:
    snapshot, lead = context.snapshot, group[0]
    blame = lead.blame
    if blame.fault in _OF_THE_LOADER and not blame.unmet and (reading := _reading(context, lead)):
        id, causes, fixes = reading.causes[0], [reading.meaning], remedies(context, reading)
    elif lead.reason == "log":
        id, causes = specific_id(blame) or _id_of(blame), wording.causes(snapshot, group)
        fixes = fixes_from_log(context, lead, id)
    else:
        id, causes, fixes = _id_of(blame), wording.causes(snapshot, group), fixes_for(context, lead)
    blocks = CAPABILITIES if lead.test == "import:torch" else ("import",)
    return Finding(
        id,
        "warning" if lead.doubt else "error",
        "observed" if blame.error else "inspected",
        wording.title(snapshot, group),
        tuple(dict.fromkeys(filter(None, (*causes, *wording.details(snapshot, lead), lead.doubt)))),
        fixes,
        blocks=() if lead.doubt else blocks,
        subjects=(package_to_move(blame) or lead.module,),
        predicts=(lead.test,) if lead.test else (),
        could_be=tuple(dict.fromkeys((id, *_FORETOLD_BY))),
        packages=tuple(dict.fromkeys(name for each in group for name in each.packages)),
    )


def _reading(context: Context, failure: ImportFailure) -> Reading | None:
    """The loader's words are read as they are in a pasted log, where they name a cause."""
    symptoms = (symptom for symptom in scan(failure.output) if symptom.weight == "failure" and not symptom.warned)
    readings = (read(symptom, context.snapshot, context.matrix) for symptom in symptoms)
    known = [each for each in readings if each.causes and each.symptom.text[:40] in failure.blame.error]
    return replace(known[-1], package=failure.blame.asker) if known else None
