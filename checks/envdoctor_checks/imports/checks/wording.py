"""A failed import in words: what cannot be used, who asked for what, and where."""

import re
from collections.abc import Iterator, Sequence

from envdoctor.sdk.facts import Blame, ImportFailure, Snapshot, known
from envdoctor.sdk.versions import canonical_name, minor

_INSTALLED_IN = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")
_FROM_WHICH_FILE = re.compile(r" \([^()]*-packages[^()]*\)$")
_MOST_NAMED, _MOST_CAUSES = 3, 4
_CAUSES = {
    "name": "{asker} needs {wanted}, which {provider} lacks",
    "module": "{asker} needs {wanted}, which {provider} lacks",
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
    "name": "the files of {provider} do not fit each other: {wanted} is not there",
    "module": "the files of {provider} do not fit each other: {wanted} is not there",
    "version": "{asker} says that it is too old or too new for what it was given",
    "call": "{asker} fails in its own code, with the Python and the packages that are installed",
}


def title(snapshot: Snapshot, group: Sequence[ImportFailure]) -> str:
    lead = group[0]
    if lead.blame.fault == "disabled":
        return f"{label(snapshot, lead.package)} imports, but has switched torch off"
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
        return f"{label(snapshot, names[0])} imports, but `{lead.statement}` fails"
    if lead.reason == "import" and not lead.test:
        return f"`{lead.statement}` fails"
    return f"{label(snapshot, names[0])} cannot be imported"


def _at_run_time(snapshot: Snapshot, blame: Blame) -> str:
    asker, provider = label(snapshot, blame.asker), label(snapshot, blame.provider)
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


def label(snapshot: Snapshot, name: str | None) -> str:
    return str(snapshot.distribution(name) or name) if name else "the program"


def python_label(snapshot: Snapshot) -> str:
    python = known(snapshot.python)
    return f"Python {minor(python.version)}" if python else "this Python"


def causes(snapshot: Snapshot, group: Sequence[ImportFailure]) -> list[str]:
    """Once each, though a log and the import check may both have met the same one."""
    lines: dict[tuple[str | None, str, str], str] = {}
    for failure in group:
        blame, subject = failure.blame, None if lines else failure.package
        lines.setdefault((blame.asker, blame.module, blame.name), _cause(snapshot, blame, subject))
    return list(lines.values())[:_MOST_CAUSES]


def _cause(snapshot: Snapshot, blame: Blame, subject: str | None) -> str:
    """`subject` is the package that the title has named already."""
    asker = "it" if blame.asker == subject and subject else label(snapshot, blame.asker)
    if blame.fault == "call" and blame.name and blame.provider is None:
        return f"{asker} calls {blame.name} in a way that its installed release does not accept"
    unnamed = "a name" if blame.fault == "name" else blame.module
    wanted = f"{blame.name} from {blame.module}" if blame.name else unnamed
    if blame.fault == "absent":
        return _absent(asker, blame)
    if blame.fault == "python":
        return _of_python(asker, wanted, python_label(snapshot))
    provider = label(snapshot, blame.provider) if blame.provider else blame.module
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


def _absent(asker: str, blame: Blame) -> str:
    top = blame.module.partition(".")[0]
    if not blame.provider:
        return f"{asker} imports {blame.module}, which no installed distribution provides"
    if canonical_name(top) in ("", blame.provider):
        return f"{asker} needs {blame.provider}, which is not installed"
    return f"{asker} imports {blame.module}, which comes from {blame.provider}; that is not installed"


def _of_python(asker: str, wanted: str, python: str) -> str:
    if wanted.startswith("_"):
        return f"{asker} needs {wanted}, which this build of {python} was compiled without"
    return f"{asker} needs {wanted}, which {python} lacks" if wanted else f"{asker} has code that {python} cannot read"


def details(snapshot: Snapshot, failure: ImportFailure) -> Iterator[str]:
    blame = failure.blame
    if unmet := blame.unmet:
        found = snapshot.distribution(unmet.name)
        state = f", but {found.version} is installed" if found else ""
        yield f"{label(snapshot, unmet.holder)} requires {unmet.name}{unmet.specifier}{state}"
    place = _INSTALLED_IN.sub("", blame.path) + (f":{blame.line}" if blame.line and blame.path else "")
    yield ": ".join(filter(None, (place, _FROM_WHICH_FILE.sub("", blame.error))))
