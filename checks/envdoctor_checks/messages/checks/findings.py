"""Several messages, few findings: the root cause first, and what follows from it folded in or dropped."""

from dataclasses import replace

from envdoctor.sdk.checking import ANY_CAUSE, CAPABILITIES, Context, Finding, Severity
from envdoctor.sdk.facts import ImportFailure, InstallFailure, Snapshot
from envdoctor.sdk.messages import GUESSES, check_named
from envdoctor_checks.messages.checks.linking import uses_torch, wheel_of
from envdoctor_checks.messages.checks.narrowing import read
from envdoctor_checks.messages.checks.reading import Reading
from envdoctor_checks.messages.checks.remedies import remedies

_MOST_QUOTED = 3
_VAGUE = ("failed-build", "triton-pass", "ptxas-failed", "torch-sees-none")


def findings(context: Context) -> list[Finding]:
    readings = [reading for reading in _readings(context) if not _says_less_than_a_run(reading, context.snapshot)]
    readings = _without_needless_guesses(readings, context)
    readings.sort(key=lambda reading: _precedence(reading, readings))
    groups: list[list[Reading]] = []
    for reading in readings:
        if group := next((group for group in groups if _accounts_for(group[0], reading)), None):
            group.append(reading)
        else:
            groups.append([reading])
    groups.sort(key=lambda group: CAPABILITIES.index(group[0].breaks))
    return [_finding(context, group) for group in groups]


def is_told(context: Context, failure: ImportFailure | InstallFailure) -> bool:
    """Whether a known message in it names its cause, which is more than its structure can."""
    return any(_tells(reading, failure) for reading in _readings(context))


def _readings(context: Context) -> list[Reading]:
    readings = (read(context, symptom) for symptom in context.snapshot.symptoms)
    return [reading for reading in readings if reading.causes]


def _tells(reading: Reading, failure: ImportFailure | InstallFailure) -> bool:
    if reading.signature not in failure.signatures or reading.warned:
        return False
    if isinstance(failure, InstallFailure):
        return reading.breaks == "build" or reading.weight == "failure"
    if reading.signature in GUESSES:
        # A guess knows the parts that are no distributions: the driver, the toolkit, a compiler.
        return bool(failure.doubt) and reading.causes[0] != "package-mismatch"
    return True


def _told(reading: Reading, snapshot: Snapshot) -> list[ImportFailure | InstallFailure]:
    return [failure for failure in snapshot.known_paste.all_failures if _tells(reading, failure)]


def _says_less_than_a_run(reading: Reading, snapshot: Snapshot) -> bool:
    if reading.test:
        # A doubtful reading would hide the smoke test's own error.
        return reading.weight != "failure" or _is_risk(reading)
    # The import check may have met the same error, and knows more about it.
    return any(reading.text[-40:] in each.blame.error and not each.test for each in snapshot.known_imports.failures)


def _without_needless_guesses(readings: list[Reading], context: Context) -> list[Reading]:
    """A guess is dropped when a known message shows a failure, or its traceback does. Else the likeliest is kept."""
    sure = [reading for reading in readings if reading.signature not in GUESSES]
    if any(not (_is_risk(reading) and reading.warned) for reading in sure):
        return sure
    untold = (failure for failure in context.snapshot.known_paste.all_failures if not is_told(context, failure))
    blamed = {signature for failure in untold for signature in failure.signatures}
    guesses = [each for id in GUESSES if id not in blamed for each in readings if each.signature == id]
    return guesses[:1] + sure


def _is_risk(reading: Reading) -> bool:
    """A program that catches a failure and warns goes on without that part. It cannot go on without its device."""
    caught = reading.warned and reading.breaks != "device" and reading.causes[0] != "numpy-abi"
    return reading.weight == "risk" or caught or reading.is_doubtful


def _precedence(reading: Reading, all_readings: list[Reading]) -> tuple[bool, bool, bool, bool]:
    follows = any(reading.causes[0] in _led_to_by(other.causes[0]) for other in all_readings)
    return _is_risk(reading), reading.weight == "follow-on", follows, bool(reading.decide)


def _led_to_by(cause: str) -> tuple[str, ...]:
    check = check_named(cause)
    return check.leads_to if check else ()


def _accounts_for(cause: Reading, other: Reading) -> bool:
    id = cause.causes[0]
    is_vague = other.weight == "follow-on" or other.signature in _VAGUE
    return (is_vague and not _is_risk(cause)) or id in other.causes or other.causes[0] in _led_to_by(id)


def _severity(reading: Reading, snapshot: Snapshot) -> Severity:
    failed_otherwise = any(symptom.weight == "unrelated" and not symptom.warned for symptom in snapshot.symptoms)
    has_happened = any(not getattr(failure, "doubt", "") for failure in _told(reading, snapshot))
    if reading.is_doubtful or (_is_risk(reading) and not has_happened):
        return "info" if failed_otherwise else "warning"
    return "info" if failed_otherwise and reading.weight == "follow-on" else "error"


def _finding(context: Context, group: list[Reading]) -> Finding:
    lead = group[0]
    id = lead.causes[0]
    lead = replace(lead, package=next((reading.package for reading in group if reading.package), None))
    severity = _severity(lead, context.snapshot)
    quotes = list(dict.fromkeys(map(_quote, group)))[:_MOST_QUOTED]
    settled = any(reading.causes == (id,) for reading in group)
    others = [f"less likely: {', '.join(lead.causes[1:])}"] if len(lead.causes) > 1 else []
    is_open = lead.decide and not (settled and others)
    return Finding(
        id,
        severity,
        "observed",
        lead.meaning,
        (*quotes, *([*others, f"to decide, check {lead.decide}"] if is_open else [])),
        remedies(context, lead),
        blocks=(lead.breaks,) if severity == "error" else (),
        subjects=_subjects(lead, group, context.snapshot),
        predicts=tuple(dict.fromkeys(reading.test for reading in group if reading.test)),
        could_be=(*lead.causes, *([ANY_CAUSE] if lead.weight == "follow-on" and severity == "error" else [])),
    )


def _subjects(lead: Reading, group: list[Reading], snapshot: Snapshot) -> tuple[str, ...]:
    told = [name for reading in group for failure in _told(reading, snapshot) for name in failure.packages]
    stack = "triton" if lead.causes[0].startswith("triton") else "torch" if uses_torch(lead) else None
    return tuple(dict.fromkeys(filter(None, (lead.package, *told, wheel_of(lead.library or ""), stack))))


def _quote(reading: Reading) -> str:
    return f'observed: {f"{reading.test} failed with " if reading.test else ""}"{reading.text}"'
