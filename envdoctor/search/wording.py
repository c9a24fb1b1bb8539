"""What a search says of its changes, and of the problems that it could not solve."""

from collections.abc import Collection

from envdoctor.model.versions import release
from envdoctor.phrases import counted, first_few
from envdoctor.search.constraints import Changes, Constraints
from envdoctor.search.problems import Problem


def new_versions(changes: Changes, most: int | None = None) -> str:
    named = [f"{name} {version}" if version else f"without {name}" for name, version in changes.items()]
    return first_few(named, most or len(named))


def summary(changes: Changes, chosen: Collection[str], constraints: Constraints) -> str:
    """The moves that the search chose, and then those that the installer needs for them."""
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


def why_nothing_helps(problem: Problem, constraints: Constraints, allow_builds: bool) -> str:
    blame = problem.blame
    if problem.is_of_the_machine:
        return "no other release was tried, since the cause lies in this machine's files, devices or settings"
    names = list(dict.fromkeys(filter(None, (blame.asker, blame.provider, *problem.suspects))))
    movable = " or ".join(name for name in names if not constraints.why_held(name))
    if not movable:
        reasons = ["nothing could be tried"]
    elif allow_builds:
        reasons = [f"no release of {movable} was found to help"]
    else:
        reasons = [f"no release of {movable} with a wheel was found to help"]
    reasons += [f"{name} stays, since {why}" for name in names if (why := constraints.why_held(name))]
    if blame.fault == "absent" and blame.provider is None:
        reasons.append(
            f"which distribution provides {blame.module} is not known, and a guess could run a stranger's code"
        )
    return "; ".join(reasons)


def interrupted(trials: int, best: Changes, unsolved: list[Problem]) -> str:
    stopped = f"stopped after {counted(trials, 'trial')}"
    if not best:
        return f"{stopped}; no change has worked yet"
    if unsolved:
        return f"{stopped}; {new_versions(best)} cured a failure, but {unsolved[0]}"
    return f"{stopped}; {new_versions(best)} was seen to work"
