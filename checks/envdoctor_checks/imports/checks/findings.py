"""One finding for each cause, however many imports fall with it: who asked for what, and what they lack."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.sdk.checking import (
    CAPABILITIES,
    Context,
    Finding,
)
from envdoctor.sdk.facts import Blame, ImportFailure, Snapshot
from envdoctor.sdk.messages import scan
from envdoctor.sdk.tables import catalogue, in_stack, mismatch_of
from envdoctor.sdk.versions import canonical_name
from envdoctor_checks.imports.checks.fixes import BETWEEN_RELEASES, fixes_for, fixes_from_log, package_to_move
from envdoctor_checks.messages.checks.findings import is_told
from envdoctor_checks.messages.checks.narrowing import read
from envdoctor_checks.messages.checks.reading import Reading, python_label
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
_INSTALLED_IN = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")
_FROM_WHICH_FILE = re.compile(r" \([^()]*-packages[^()]*\)$")
_MOST_NAMED, _MOST_CAUSES = 3, 4
_CAUSES = {
    **dict.fromkeys(("name", "module"), "{asker} needs {wanted}, which {provider} lacks"),
    "call": "{asker} uses {name} in a way that {provider} does not accept",
    "version": "{asker} refuses {provider}{needs}",
    "library": "{asker} needs the system library {name}, which was not found",
    "link": "{asker} has a compiled part that does not load",
    "numpy-abi": "{asker} was compiled against another C interface than that of {provider}",
    "damaged": "{file} is gone or cut short, though {provider} installed it",
    "shadowed": "{file} comes before the installed {provider} on the import path{lacks}",
    "crash": "Python crashed while it was importing {module}",
    "disabled": "it does not accept {provider}, so none of its models can be used",
    "unknown": "{asker} raised an error that none of the known causes accounts for",
}
_WITHIN_ONE = {
    **dict.fromkeys(("name", "module"), "the files of {provider} do not fit each other: {wanted} is not there"),
    "version": "{asker} says that it is too old or too new for what it was given",
    "call": "{asker} fails in its own code, with the Python and the packages that are installed",
}
_COMPILED_PART = re.compile(r"(?:.*\.)?(?:_C|_ext|_cuda|\w+_cuda)")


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


def _specific_id(blame: Blame) -> str | None:
    asker, provider = blame.asker or "", blame.provider or ""
    if blame.fault == "python":
        return "python-unsupported"
    if blame.fault not in BETWEEN_RELEASES:
        return None
    if provider in ("", "torch") and (mismatch := mismatch_of(asker)):
        return mismatch
    if not provider and not blame.name and asker in ("torch", "triton", "numpy"):
        # These depend on next to nothing, so what does not fit is their own files.
        return "install-damaged"
    if provider != "torch" and blame.fault != "call" and _COMPILED_PART.fullmatch(blame.name or blame.module):
        return "extension-abi"
    if family := catalogue.family_of(provider) or (catalogue.family_of(asker) if provider in ("", "torch") else None):
        return family
    is_mixed = blame.fault in ("name", "module") and "." not in blame.name
    return "install-damaged" if asker and asker == provider and is_mixed else None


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
        id, causes = _specific_id(blame) or _id_of(blame), _causes(snapshot, group)
        fixes = fixes_from_log(context, lead, id)
    else:
        id, causes, fixes = _id_of(blame), _causes(snapshot, group), fixes_for(context, lead)
    blocks = CAPABILITIES if lead.test == "import:torch" else ("import",)
    return Finding(
        id,
        "warning" if lead.doubt else "error",
        "observed" if blame.error else "inspected",
        _title(snapshot, group),
        tuple(dict.fromkeys(filter(None, (*causes, *_details(snapshot, lead), lead.doubt)))),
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
    readings = (read(context, symptom) for symptom in symptoms)
    telling = [each for each in readings if each.causes and each.text[:40] in failure.blame.error]
    return replace(telling[-1], package=failure.blame.asker) if telling else None


def _title(snapshot: Snapshot, group: Sequence[ImportFailure]) -> str:
    lead = group[0]
    if lead.blame.fault == "disabled":
        return f"{_label(snapshot, lead.package)} imports, but has switched torch off"
    if lead.is_partial and lead.blame.fault == "numpy-abi":
        return f"{_label(snapshot, lead.package or lead.module)} imports, but a part of it cannot use this NumPy"
    if lead.reason == "log" and not lead.package:
        return _at_run_time(snapshot, lead.blame)
    if lead.reason == "source":
        return f"the program will fail at `{lead.statement}`"
    named = (failure.package or failure.module for failure in group if failure.reason != "source")
    names = list(dict.fromkeys(filter(None, named)))
    if len(names) > 1:
        more = len(names) - _MOST_NAMED
        listed = names if more < 2 else [*names[:_MOST_NAMED], f"{more} more"]
        return f"{', '.join(listed[:-1])} and {listed[-1]} cannot be imported"
    if lead.is_partial:
        return f"{_label(snapshot, names[0])} imports, but `{lead.statement}` fails"
    if lead.reason == "import" and not lead.test:
        return f"`{lead.statement}` fails"
    return f"{_label(snapshot, names[0])} cannot be imported"


def _at_run_time(snapshot: Snapshot, blame: Blame) -> str:
    asker, provider = _label(snapshot, blame.asker), _label(snapshot, blame.provider)
    match blame.fault:
        case "absent":
            return f"{asker} cannot import {blame.module.partition('.')[0] or provider}"
        case "python":
            return f"{asker} does not work with {python_label(snapshot)}"
        case "shadowed":
            return f"{blame.module} was not imported from its installed files"
    if blame.provider in (None, blame.asker):
        return f"{asker} fails with the packages that are installed"
    return f"{asker} does not work with {'this ' if provider == blame.provider else ''}{provider}"


def _label(snapshot: Snapshot, name: str | None) -> str:
    return str(snapshot.distribution(name) or name) if name else "the program"


def _causes(snapshot: Snapshot, group: Sequence[ImportFailure]) -> list[str]:
    """Once each, though a log and the import check may both have met the same one."""
    lines: dict[tuple[str | None, str, str], str] = {}
    for failure in group:
        blame, subject = failure.blame, None if lines else failure.package
        lines.setdefault((blame.asker, blame.module, blame.name), _cause_line(snapshot, blame, subject))
    return list(lines.values())[:_MOST_CAUSES]


def _cause_line(snapshot: Snapshot, blame: Blame, subject: str | None) -> str:
    """`subject` is the package that the title has named already."""
    asker = "it" if blame.asker == subject and subject else _label(snapshot, blame.asker)
    if blame.fault == "call" and blame.name and blame.provider is None:
        return f"{asker} calls {blame.name} in a way that its installed release does not accept"
    unnamed = "a name" if blame.fault == "name" else blame.module
    wanted = f"{blame.name} from {blame.module}" if blame.name else unnamed
    python = python_label(snapshot)
    match blame.fault:
        case "absent" if not blame.provider:
            return f"{asker} imports {blame.module}, which no installed distribution provides"
        case "absent" if canonical_name(blame.module.partition(".")[0]) in ("", blame.provider):
            return f"{asker} needs {blame.provider}, which is not installed"
        case "absent":
            return f"{asker} imports {blame.module}, which comes from {blame.provider}; that is not installed"
        case "python" if not wanted:
            return f"{asker} has code that {python} cannot read"
        case "python" if wanted.startswith("_"):
            return f"{asker} needs {wanted}, which this build of {python} was compiled without"
        case "python":
            return f"{asker} needs {wanted}, which {python} lacks"
    provider = _label(snapshot, blame.provider) if blame.provider else blame.module
    is_own = blame.provider in (None, blame.asker)
    template = (_WITHIN_ONE.get(blame.fault) if is_own else None) or _CAUSES.get(blame.fault, _CAUSES["unknown"])
    return template.format(
        asker=asker,
        provider=f"this {provider}" if provider == blame.provider and blame.fault != "shadowed" else provider,
        wanted=wanted,
        name=blame.name or blame.provider,
        module=blame.module or "it",
        needs=f", and asks for {blame.provider}{blame.specifier}" if blame.specifier else "",
        file=blame.file,
        lacks=f", and has no {blame.name}" if blame.name else "",
    )


def _details(snapshot: Snapshot, failure: ImportFailure) -> Iterator[str]:
    blame = failure.blame
    if unmet := blame.unmet:
        found = snapshot.distribution(unmet.name)
        state = f", but {found.version} is installed" if found else ""
        yield f"{_label(snapshot, unmet.holder)} requires {unmet.name}{unmet.specifier}{state}"
    place = _INSTALLED_IN.sub("", blame.path) + (f":{blame.line}" if blame.line and blame.path else "")
    yield ": ".join(filter(None, (place, _FROM_WHICH_FILE.sub("", blame.error))))
