"""The moves that a problem's evidence suggests, and the releases that are worth a trial for each, best first."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from envdoctor.frozen import frozen
from envdoctor.model.versions import public, release
from envdoctor.search.constraints import Constraints
from envdoctor.search.experiment import Changes
from envdoctor.search.problems import Problem

_MOST_SUSPECTS = 4
_MOST_TRIED = 10
# Such a major drops names on its way too.
_MINORS_OF_A_LONG_MAJOR = 8
_FLOOR = re.compile(r"(?:>=|~=)(\d[\d.]*)")
# Modules that Python dropped, and the distributions that carry them on: https://pypi.org/project/NAME/
_CARRIED_ON_BY = {
    "distutils": "setuptools",
    "audioop": "audioop-lts",
    "cgi": "standard-cgi",
    "imghdr": "standard-imghdr",
}


@frozen
class Move:
    """A move that the search chose. The installer adds those that it entails."""

    # None removes it.
    version: str | None
    # The oldest newer release that is known not to do.
    too_new: str | None = None
    # It is the release that was current when its user came out.
    is_by_date: bool = False


MovesByPackage = Mapping[str, Move]


@dataclass
class Proposals:
    """What to try next for a problem. A direction is one way to move one package, with its releases best first."""

    problem: Problem
    # Those that were chosen so far, and all that they change.
    moves: MovesByPackage
    changes: Changes
    constraints: Constraints

    def directions(self) -> list[Iterator[MovesByPackage]]:
        """In the order that breaks ties: a package that moves forward may change how the user's code must call it."""
        blame = self.problem.blame
        asker, provider = blame.asker, None if blame.provider == blame.asker else blame.provider
        if self.problem.is_of_the_machine:
            return []
        if blame.fault == "absent":
            return [self._added(provider), self._forward(asker)]
        if blame.fault == "python" and (successor := _CARRIED_ON_BY.get(blame.module.partition(".")[0])):
            return [self._added(successor), self._forward(asker)]
        if provider is None:
            suspects = self.problem.suspects[:_MOST_SUSPECTS]
            return [*map(self._back, suspects), self._forward(asker), self._dependencies_back(asker), self._back(asker)]
        if provider == "numpy" and blame.fault == "numpy-abi" and release(self._version(provider)) >= (2,):
            return [self._within(provider, "<2"), self._forward(asker)]
        met = [self._within(provider, blame.unmet.specifier)] if blame.unmet else []
        provider_too_new = [self._back(provider, to_suit=asker), self._forward(asker)]
        asker_too_new = [self._forward(provider), self._back(asker, to_suit=provider)]
        days = self._day(asker), self._day(provider)
        if days[0] and days[1]:
            return met + (asker_too_new if days[0] > days[1] else provider_too_new)
        return [*met, *provider_too_new, *asker_too_new]

    def removal(self) -> Iterator[MovesByPackage]:
        """The last resort, and only for the sake of another: that a package is gone does not make it work."""
        name = self.problem.blame.asker
        breaks_another = self.problem.broken not in (None, name)
        if name and breaks_another and self._movable_version(name) and not self.constraints.is_needed(name):
            yield {name: Move(None)}

    def _version(self, name: str) -> str | None:
        return self.changes[name] if name in self.changes else self.constraints.version(name)

    def _day(self, name: str | None) -> str | None:
        # Asking about torch could download it.
        if name and name != "torch" and (version := self._version(name)):
            return self.constraints.index.release_day(name, version)
        return None

    def _movable_version(self, name: str) -> str | None:
        return None if self.constraints.why_held(name) else self._version(name)

    def _added(self, name: str | None) -> Iterator[MovesByPackage]:
        if name and not self._version(name):
            yield from self._within(name, "")

    def _within(self, name: str, specifier: str) -> Iterator[MovesByPackage]:
        if self.constraints.why_held(name):
            return
        fitting = self.constraints.newest_that_fits(name, specifier, self.changes)
        newest = Releases(self.constraints, name).newest(specifier)
        yield from ({name: Move(version)} for version in dict.fromkeys((fitting, newest)) if version)

    def _back(self, name: str | None, to_suit: str | None = None) -> Iterator[MovesByPackage]:
        if not (name and (current := self._movable_version(name))):
            return
        releases, day = Releases(self.constraints, name), self._day(to_suit)
        of_the_day = releases.newest(f"<{public(current)}", day=day) if day else None
        older = releases.older(current, day, self.constraints.requirers(name).get(to_suit or "", ""))
        passed_over = [current]
        for version in islice(_once_each(older), _MOST_TRIED):
            too_new = min((each for each in passed_over if release(each) >= release(version)), key=release)
            yield {name: Move(version, too_new, is_by_date=version == of_the_day)}
            passed_over.append(version)

    def _forward(self, name: str | None) -> Iterator[MovesByPackage]:
        if not (name and (current := self._movable_version(name))):
            return
        releases = Releases(self.constraints, name)
        too_new = self.moves[name].too_new if name in self.moves else None
        if not too_new and (fitting := self.constraints.newest_that_fits(name, f">{public(current)}", self.changes)):
            yield {name: Move(fitting)}
        yield from ({name: Move(version, too_new)} for version in releases.newer(current, too_new))

    def _dependencies_back(self, name: str | None) -> Iterator[MovesByPackage]:
        """Where the failure blames no other package, all that it requires goes back to its day."""
        record, day = self.constraints.installed.get(name or ""), self._day(name)
        moves = {}
        for declared in record.about.requirements(self.constraints.markers) if record and day else ():
            if current := self._movable_version(declared.name):
                version = Releases(self.constraints, declared.name).newest(declared.specifier, day=day)
                if version and release(version) < release(current):
                    moves[declared.name] = Move(version, current, is_by_date=True)
        if moves:
            yield moves


class Releases:
    """Those of one distribution that the project, and the packages that stay, allow."""

    def __init__(self, constraints: Constraints, name: str) -> None:
        self.index, self.name, self.limits = constraints.index, name, constraints.limits_on(name)

    def newest(self, *clauses: str, day: str | None = None) -> str | None:
        return self.index.newest(self.name, ",".join(filter(None, (*clauses, self.limits))), day)

    def older(self, current: str, day: str | None, wanted: str) -> Iterator[str | None]:
        """First the one that its user was written for: that of the user's release day, or the oldest that it allows."""
        below = f"<{public(current)}"
        if day:
            yield self.newest(below, day=day)
        major, minor = _line(current)
        if floors := [_line(floor) for floor in _FLOOR.findall(f"{wanted},{self.limits}")]:
            yield self.newest(below, f"<{max(floors)[0]}.{max(floors)[1] + 1}")
        # Names go at a major release as a rule, so the ends of earlier majors come early, and ever further apart.
        yield self.newest(f"<{major}.{minor}")
        last_major = self.newest(f"<{major}") if major else None
        yield last_major
        majors = [_line(version) for version in (current, last_major) if version]
        for long_major, last_minor in sorted(majors, key=lambda line: line[1], reverse=True):
            if last_minor >= _MINORS_OF_A_LONG_MAJOR:
                yield from (self.newest(f"<{long_major}.{last_minor * quarters // 4}") for quarters in (3, 2, 1))
        yield from (self.newest(f"<{major - stride}") for stride in (1, 2, 3, 5, 8) if major > stride)
        while previous := self.newest("<{}.{}".format(*_line(current))) or self.newest(f"<{public(current)}"):
            yield previous
            current = previous

    def newer(self, current: str, too_new: str | None = None) -> Iterator[str]:
        """The newest first. Below one that is known to be `too_new`, the search halves what is left."""
        if too_new:
            while found := self.between(current, too_new):
                yield (current := found)
            return
        above, (major, _) = f">{public(current)}", _line(current)
        newest = self.newest(above)
        rest = (self.newest(above, f"<{major + 1}"), self.between(current, newest)) if newest else ()
        yield from _once_each((newest, *rest))

    def between(self, low: str, high: str) -> str | None:
        """One about halfway, in a line of releases that is neither's.

        After the last of a major comes the first of the next, since that is where names go as a rule.
        """
        (low_major, low_minor), (high_major, high_minor) = _line(low), _line(high)
        above = f">={low_major}.{low_minor + 1}"
        top = self.newest(above, f"<{high_major}.{high_minor}")
        if top is None:
            return None
        top_major, top_minor = _line(top)
        if top_major > low_major:
            halfway_major = (low_major + top_major) // 2
            ceilings = [f"{halfway_major + 1}", f"{low_major + 1}.1", f"{top_major}.{top_minor // 2 + 1}"]
        else:
            ceilings = [f"{top_major}.{(low_minor + top_minor + 1) // 2 + 1}"]
        return next(filter(None, (self.newest(above, f"<{ceiling}") for ceiling in ceilings)), top)


def _line(version: str) -> tuple[int, int]:
    major, minor = (*release(version), 0, 0)[:2]
    return major, minor


def _once_each(versions: Iterable[str | None]) -> Iterator[str]:
    seen: set[str] = set()
    for version in versions:
        if version and version not in seen:
            seen.add(version)
            yield version
