"""What this user may not read is unknown, and neither missing nor damaged."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace

from envdoctor.catalogue import in_stack
from envdoctor.model.fact import Unknown, known
from envdoctor.model.python import Interpreter, Unreadable
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.versions import canonical_name
from envdoctor.probes.host import closed_part

_METADATA = (".dist-info", ".egg-info")
_REFUSED = re.compile(r"Permission denied|PermissionError|cannot open shared object file")
_MOST_KEPT = 20


def with_unreadable(snapshot: Snapshot, python: Interpreter, denied: Iterable[str]) -> Snapshot:
    """The snapshot without the conclusions that may rest on a path which was `denied`."""
    folders = tuple(folder + os.sep for folder in _import_folders(python))
    closed = {closed_part(path) for path in map(os.path.normpath, denied) if (path + os.sep).startswith(folders)}
    places = {place: _top_level(python, place) for place in sorted(closed)}
    found = [Unreadable(place, _is_needed(snapshot, python, place, top)) for place, top in places.items()]
    if not found:
        return snapshot
    found.sort(key=lambda each: not each.needed)
    snapshot = replace(snapshot, unreadable=tuple(found[:_MOST_KEPT]))
    if "" in places.values() and (packages := known(snapshot.packages)):
        snapshot = replace(snapshot, packages=replace(packages, complete=False))
    needed = [each for each in found if each.needed]
    code = [each for each in needed if not places[each.path].endswith(_METADATA)]
    modules = {places[each.path].partition(".")[0] for each in code}
    if needed:
        smoke = tuple(_unless_refused(result, modules, needed[0]) for result in snapshot.smoke)
        snapshot = replace(snapshot, smoke=smoke)
    if code:
        unknown = Unknown(code[0].reason)
        hidden = {"", "torch"} & modules and "torch" not in python.modules
        snapshot = replace(
            snapshot,
            torch=unknown if hidden else snapshot.torch,
            triton=unknown if {"", "triton"} & modules else snapshot.triton,
            loading=unknown,
            extensions=unknown,
        )
    return snapshot


def _import_folders(python: Interpreter) -> list[str]:
    """The innermost first: the standard library's folder may hold site-packages."""
    return sorted(filter(None, {python.site_packages, *python.sys_path}), key=len, reverse=True)


def _top_level(python: Interpreter, place: str) -> str:
    """The package, module or metadata folder that it belongs to; empty for a whole folder of packages."""
    for folder in _import_folders(python):
        if (folder + os.sep).startswith(place + os.sep):
            return ""
        if place.startswith(folder + os.sep):
            return place[len(folder) + 1 :].partition(os.sep)[0]
    return ""


def _is_needed(snapshot: Snapshot, python: Interpreter, place: str, top: str) -> bool:
    if not top:
        # Python passes over such a folder too.
        return snapshot.torch is None or f"{python.site_packages}{os.sep}".startswith(place + os.sep)
    if top.endswith(_METADATA):
        return in_stack(canonical_name(top.rpartition(".")[0].partition("-")[0]))
    return True


def _unless_refused(result: SmokeResult, modules: set[str], unreadable: Unreadable) -> SmokeResult:
    """A closed folder of modules passes for an empty package, so its error need not speak of permissions."""
    words = re.findall(r"\w+", f"{result.subject} {result.detail}")
    if result.outcome == "failed" and (_REFUSED.search(result.detail) or not modules.isdisjoint(words)):
        return replace(result, outcome="skipped", detail=f"{unreadable.reason}, and it failed: {result.detail}")
    return result
