"""The moves that a problem's evidence suggests."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from envdoctor.frozen import frozen
from envdoctor.model.versions import public, release
from envdoctor.search.constraints import Changes, Constraints
from envdoctor.search.problems import Problem
from envdoctor.search.releases import Releases

_MOST_SUSPECTS = 4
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

    def last_resorts(self) -> list[Iterator[MovesByPackage]]:
        return [self._removed(self.problem.blame.asker)]

    def _version(self, name: str) -> str | None:
        return self.changes[name] if name in self.changes else self.constraints.version(name)

    def _day(self, name: str | None) -> str | None:
        # Asking about torch could download it.
        if name and name != "torch" and (version := self._version(name)):
            return self.constraints.index.release_day(name, version)
        return None

    def _movable(self, name: str | None) -> tuple[Releases, str] | None:
        if name and (version := self._version(name)) and not self.constraints.why_held(name):
            return self.constraints.releases(name), version
        return None

    def _added(self, name: str | None) -> Iterator[MovesByPackage]:
        if name and not self._version(name):
            yield from self._within(name, "")

    def _within(self, name: str, specifier: str) -> Iterator[MovesByPackage]:
        if self.constraints.why_held(name):
            return
        fitting = self.constraints.newest_that_fits(name, specifier, self.changes)
        newest = self.constraints.releases(name).newest(specifier)
        yield from ({name: Move(version)} for version in dict.fromkeys((fitting, newest)) if version)

    def _back(self, name: str | None, to_suit: str | None = None) -> Iterator[MovesByPackage]:
        if not (movable := self._movable(name)):
            return
        releases, current = movable
        day = self._day(to_suit)
        of_the_day = releases.newest(f"<{public(current)}", day=day) if day else None
        passed_over = [current]
        for version in releases.older(current, day, self.constraints.requirers(releases.name).get(to_suit or "", "")):
            too_new = min((each for each in passed_over if release(each) >= release(version)), key=release)
            yield {releases.name: Move(version, too_new, is_by_date=version == of_the_day)}
            passed_over.append(version)

    def _forward(self, name: str | None) -> Iterator[MovesByPackage]:
        if not (movable := self._movable(name)):
            return
        releases, current = movable
        too_new = self.moves[releases.name].too_new if releases.name in self.moves else None
        fitting = (
            None if too_new else self.constraints.newest_that_fits(releases.name, f">{public(current)}", self.changes)
        )
        if fitting:
            yield {releases.name: Move(fitting)}
        yield from ({releases.name: Move(version, too_new)} for version in releases.newer(current, too_new))

    def _dependencies_back(self, name: str | None) -> Iterator[MovesByPackage]:
        """Where the failure blames no other package, all that it requires goes back to its day."""
        record, day = self.constraints.installed.get(name or ""), self._day(name)
        moves = {}
        for declared in record.about.requirements(self.constraints.markers) if record and day else ():
            if movable := self._movable(declared.name):
                version = movable[0].newest(declared.specifier, day=day)
                if version and release(version) < release(movable[1]):
                    moves[declared.name] = Move(version, movable[1], is_by_date=True)
        if moves:
            yield moves

    def _removed(self, name: str | None) -> Iterator[MovesByPackage]:
        """Only for the sake of another: that a package is gone does not make it work."""
        breaks_another = self.problem.broken not in (None, name)
        if name and breaks_another and self._movable(name) and not self.constraints.is_needed(name):
            yield {name: Move(None)}
