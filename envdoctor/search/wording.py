"""What a search says of its changes, and of the problems that it could not solve."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator

from envdoctor.matrix import Matrix
from envdoctor.model.imports import Blame
from envdoctor.model.versions import release, satisfies
from envdoctor.phrases import counted
from envdoctor.probes.host import Host
from envdoctor.search.constraints import Constraints
from envdoctor.search.index import Index
from envdoctor.search.problems import Problem
from envdoctor.search.searching import VersionSearch


def summary(search: VersionSearch) -> str:
    """The moves that the search chose, and then those that the installer needs for them."""
    changes, chosen, constraints = search.best.changes, search.best.moves, search.constraints
    moves = {name: _move(name, constraints.version(name), version) for name, version in changes.items()}
    own = [move for name, move in moves.items() if name in chosen]
    entailed = [move for name, move in moves.items() if name not in chosen and name in constraints.installed]
    if added := len(moves) - len(own) - len(entailed):
        entailed.append(counted(added, "new package"))
    return f"{', '.join(own)}; that takes {', '.join(entailed)}" if entailed else ", ".join(own)


def _move(name: str, old: str | None, new: str | None) -> str:
    if new is None:
        return f"remove {name}"
    if old is None:
        return f"add {name} {new}"
    return f"{name} {old} {'back' if release(new) < release(old) else 'forward'} to {new}"


def why_unsolved(problem: Problem, search: VersionSearch) -> Iterator[str]:
    experiment = search.experiment
    if problem not in search.exhausted:
        yield f"the search ended after {counted(experiment.trials, 'trial')}; --max-trials and --max-seconds allow more"
        return
    yield _why_nothing_helps(problem, search.constraints, experiment.options.allow_builds)
    if other := _torch_that_would_do(problem.blame, search.constraints, experiment.doctor.matrix):
        yield f"use another torch, which was not tried: {other}"


def _why_nothing_helps(problem: Problem, constraints: Constraints, allow_builds: bool) -> str:
    blame = problem.blame
    if problem.is_of_the_machine:
        return "no other release was tried, since the cause lies in this machine's files, devices or settings"
    names = list(dict.fromkeys(filter(None, (blame.asker, blame.provider, *problem.suspects))))
    movable = " or ".join(name for name in names if not constraints.why_held(name))
    wheel = "" if allow_builds else " with a wheel"
    reasons = [f"no release of {movable}{wheel} was found to help" if movable else "nothing could be tried"]
    reasons += [f"{name} stays, since {why}" for name in names if (why := constraints.why_held(name))]
    if blame.fault == "absent" and blame.provider is None:
        unknown = f"which distribution provides {blame.module} is not known"
        reasons.append(f"{unknown}, and a guess could run a stranger's code")
    return "; ".join(reasons)


def _torch_that_would_do(blame: Blame, constraints: Constraints, matrix: Matrix) -> str | None:
    """No trial installs another torch, so only a companion's small wheel is read."""
    provider, asker, index = blame.provider or "", blame.asker or "", constraints.index
    if provider in matrix.package_names() and blame.module and blame.fault in ("name", "module"):
        version = _last_that_has_it(provider, constraints.version(provider), blame, index, matrix)
        if version and (torch := _torch_for(provider, version, matrix)):
            wanted = ".".join(filter(None, (blame.module, blame.name)))
            return f"{provider} {version} is the last that has {wanted}; it goes with torch {torch}"
    elif provider == "torch" and (version := constraints.version(asker)):
        day = index.release_day(asker, version)
        vision = index.newest("torchvision", day=day) if day else None
        if vision and (torch := _torch_for("torchvision", vision, matrix)):
            return f"torch {torch}, with torchvision {vision}, was current when {asker} {version} came out"
    return None


def _last_that_has_it(companion: str, installed: str | None, blame: Blame, index: Index, matrix: Matrix) -> str | None:
    older = (each.version for each in matrix.package_releases(companion) if release(each.version) < release(installed))
    offered = [version for version in older if index.newest(companion, f"=={version}")]
    found = bisect_left(offered, True, key=lambda version: _has_it(index.unpack(companion, version), blame))
    return offered[found] if found < len(offered) else None


def _torch_for(companion: str, version: str, matrix: Matrix) -> str | None:
    row = matrix.package_release(companion, version)
    versions = (each.version for each in matrix.torch_releases())
    return next((each for each in versions if satisfies(each, row.torch)), None) if row and row.torch else None


def _has_it(folder: str | None, blame: Blame) -> bool:
    if folder is None:
        return False
    base = os.path.join(folder, *blame.module.split("."))
    sources = (Host().read_text(path) for path in (f"{base}.py", os.path.join(base, "__init__.py")))
    name = rf"\b{re.escape(blame.name.rpartition('.')[2])}\b" if blame.name else ""
    return any(source is not None and re.search(name, source) for source in sources)
