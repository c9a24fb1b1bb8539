"""The loader's faults and their cures, in words."""

from collections.abc import Iterator, Sequence

from envdoctor.sdk.checking import Fix, SetVariable, UnsetVariable
from envdoctor.sdk.facts import LibraryCopy, LoadFault, Snapshot, known

_ROUTES = {
    "LD_PRELOAD": "LD_PRELOAD names it",
    "LD_LIBRARY_PATH": "its folder is on LD_LIBRARY_PATH",
    "RPATH": "the RPATH of {through} leads to it",
    "RUNPATH": "the RUNPATH of {through} leads to it",
    "ld.so.cache": "ld.so.cache lists it",
    "default": "it is in a system folder",
}
_MOST_NAMED = 3


def listed(names: Sequence[str], count: int = 0) -> str:
    more = max(count, len(names)) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


def describe(copy: LibraryCopy) -> str:
    origin = " ".join(filter(None, (" and ".join(copy.owners) or (copy.version and "version"), copy.version)))
    return f"{copy.path} ({origin})" if origin else copy.path


def need(fault: LoadFault) -> str:
    """Who needs what. It goes first, because a finding that absorbs this one keeps only that line."""
    asker = fault.needed_by.name if fault.needed_by else fault.package
    if fault.kind == "not-found":
        return f"{asker} needs {fault.library}, which the loader cannot find"
    if fault.kind in ("malformed", "wrong-machine"):
        return f"{asker} needs {fault.library}, but that file {fault.reason}"
    if fault.kind == "executable-stack":
        return f"{fault.library} asks for an executable stack"
    if fault.kind == "mixed":
        return f"{asker} is release {fault.needed_by and fault.needed_by.version}, but loads another's {fault.library}"
    lacker = f"the {fault.library} that is loaded lacks" if fault.library else "no loaded library defines"
    kind = "symbol version" if fault.kind == "versions" else "symbol"
    plural = "s" * (len(fault.missing) > 1)
    return f"{asker} needs the {kind}{plural} {listed(fault.missing, fault.missing_count)}, which {lacker}"


def evidence(fault: LoadFault) -> Iterator[str]:
    yield need(fault)
    if winner := fault.winner:
        why = _ROUTES.get(winner.route or "", "").format(through=winner.through or "the library")
        yield f"the loader takes {describe(winner)}" + f", because {why}" * bool(why)
    if fault.good_copy:
        yield f"a copy that works is {describe(fault.good_copy)}"


def variable_fixes(fault: LoadFault) -> Iterator[Fix]:
    for change in fault.changes:
        name, value = change.name, change.value
        if value is None:
            yield Fix(f"unset {name}, which brings in the wrong copy", (UnsetVariable(name),))
        elif fault.good_copy and fault.good_copy.path.startswith(value.partition(":")[0]):
            yield Fix(f"put the copy that works first in {name}", (SetVariable(name, value),))
        else:
            yield Fix(f"take the wrong copy out of {name}", (SetVariable(name, value),))


def in_conda(snapshot: Snapshot) -> bool:
    python = known(snapshot.python)
    return python is not None and python.kind == "conda"
