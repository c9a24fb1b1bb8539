"""Follows one failure after another to a set of versions that works, then makes that set smaller."""

from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from itertools import islice

from envdoctor.frozen import frozen
from envdoctor.phrases import counted
from envdoctor.search.constraints import Constraints
from envdoctor.search.experiment import Changes, Experiment, OutOfBudget, new_versions
from envdoctor.search.moves import MovesByPackage, Proposals, Releases
from envdoctor.search.problems import Problem, ProblemKey

_LONGEST_CHAIN = 6
# Below the first failure, a wrong turn must not use up the budget.
_MOST_TRIED_FURTHER_DOWN = 4
_MOST_HALVINGS = 6


@frozen
class Candidate:
    """The moves that the search chose, and all that the installer has to change for them."""

    moves: MovesByPackage = field(default_factory=dict)
    changes: Changes = field(default_factory=dict)


class VersionSearch:
    def __init__(self, experiment: Experiment, problems: Sequence[Problem]) -> None:
        self.experiment, self.constraints = experiment, Constraints(experiment)
        # The best so far. It has passed a whole trial, but for `unsolved`.
        self.best, self.unsolved = Candidate(), list(problems)
        # Those of `unsolved` for which every move was tried.
        self.exhausted: list[Problem] = []
        # The packages that have failed in some trial.
        self._watched: set[str] = set()
        # Those that were proposed for the present problem, and those that have failed a trial.
        self._proposed: list[Changes] = []
        self._failed: list[Changes] = []

    def run(self) -> None:
        """Each problem is solved while the others are set aside, so that one without a cure holds up none."""
        try:
            while problem := next((each for each in self.unsolved if each not in self.exhausted), None):
                self._solve_one(problem)
            self._shrink()
        except OutOfBudget:
            return
        except KeyboardInterrupt:
            self.experiment.options.say(f"stopped after {counted(self.experiment.trials, 'trial')}; {self._learned()}")
            raise

    def _learned(self) -> str:
        if not (best := new_versions(self.best.changes)):
            return "no change has worked yet"
        return f"{best} cured a failure, but {self.unsolved[0]}" if self.unsolved else f"{best} was seen to work"

    @property
    def _set_aside(self) -> set[ProblemKey]:
        return {each.key for each in self.unsolved}

    def _solve_one(self, problem: Problem) -> None:
        same = [each for each in self.unsolved if each.key == problem.key]
        ignored = self._set_aside - {problem.key}
        self._watch(same)
        self._proposed.clear()
        problems: Sequence[Problem] = same
        if self.best.changes:
            # A change that was made for another problem may have cured this one too.
            problems = self.experiment.run(self.best.changes, self._watched, ignored).problems
        if found := self._follow(self.best, problems, ignored):
            self.best, self.unsolved = found, [each for each in self.unsolved if each not in same]
        else:
            self.exhausted += same

    def _follow(
        self, state: Candidate, problems: Sequence[Problem], ignored: set[ProblemKey], cured: Sequence[ProblemKey] = ()
    ) -> Candidate | None:
        """Depth first. A trial is progress when none of the problems that were `cured` on the way here is back."""
        if not problems:
            return state
        cured = (*cured, problems[0].key)
        self._watch(problems)
        candidates = self._candidates(state, [each for each in problems if each.key == problems[0].key])
        if len(cured) > 1:
            candidates = islice(candidates, _MOST_TRIED_FURTHER_DOWN)
        for candidate in candidates:
            result = self.experiment.run(candidate.changes, self._watched, ignored)
            if not result.works:
                self._failed.append(candidate.changes)
            is_progress = not result.refused and not any(each.key in cured for each in result.problems)
            may_go_on = not result.problems or len(cured) < _LONGEST_CHAIN
            if is_progress and may_go_on and (found := self._follow(candidate, result.problems, ignored, cured)):
                return found
        return None

    def _watch(self, problems: Sequence[Problem]) -> None:
        self._watched.update(each.broken for each in problems if each.broken)

    def _candidates(self, state: Candidate, same: Sequence[Problem]) -> Iterator[Candidate]:
        """The next of each direction in turn, and of those first the one that moves, and then adds, the fewest."""
        # One that breaks another package may be removed for that package's sake.
        problem = next((each for each in same if each.broken != each.blame.asker), same[0])
        proposals = Proposals(problem, state.moves, state.changes, self.constraints)
        for directions in (proposals.directions(), [proposals.removal()]):
            resolved = [self._resolved(state, direction) for direction in directions]
            while heads := [head for each in resolved for head in islice(each, 1)]:
                yield from sorted(heads, key=lambda head: (self._moved(head), len(head.changes)))

    def _resolved(self, state: Candidate, direction: Iterator[MovesByPackage]) -> Iterator[Candidate]:
        # The installer answers for the copy as it is, and a direction asks it whenever it is advanced.
        self.experiment.install({})
        for more in direction:
            candidate = self._candidate({**state.moves, **more})
            if candidate and candidate.changes not in self._proposed:
                self._proposed.append(candidate.changes)
                yield candidate
                self.experiment.install({})

    def _candidate(self, moves: MovesByPackage) -> Candidate | None:
        self.experiment.install({})
        changes = self.constraints.resolve({name: move.version for name, move in moves.items()})
        return Candidate(moves, changes) if changes else None

    def _moved(self, candidate: Candidate) -> int:
        return sum(name in self.constraints.installed for name in candidate.changes)

    def _shrink(self) -> None:
        """Only the packages that have failed are watched here. A smaller set has to pass a whole trial in the end."""
        smaller = self.best
        for name in list(smaller.moves):
            others = {other: move for other, move in smaller.moves.items() if other != name}
            without = self._candidate(others) if others else None
            if without and self._works_instead(without, smaller):
                smaller = without
        for name in list(smaller.moves):
            smaller = self._nearer(name, smaller)
        if smaller.changes != self.best.changes and self.experiment.run(smaller.changes, (), self._set_aside).works:
            self.best = smaller

    def _nearer(self, name: str, candidate: Candidate) -> Candidate:
        """The release of its user's day is the one that was tested, so it gives way only to save other moves."""
        if not candidate.moves[name].is_by_date:
            return self._newest_that_works(name, candidate)
        while (cheaper := self._oldest_that_moves_less(name, candidate)) and self._works_instead(cheaper, candidate):
            candidate = cheaper
        return candidate

    def _newest_that_works(self, name: str, candidate: Candidate) -> Candidate:
        low, high = candidate.moves[name].version, candidate.moves[name].too_new
        for _ in range(_MOST_HALVINGS):
            if not (version := self._between(name, low, high)):
                break
            nearer = self._with_version(candidate, name, version)
            if nearer and self._works_instead(nearer, candidate):
                candidate, low = nearer, version
            else:
                high = version
        return candidate

    def _oldest_that_moves_less(self, name: str, candidate: Candidate) -> Candidate | None:
        """Resolving finds it without a trial. If it does not work, a newer one will hardly do so."""
        if self._moved(candidate) <= len(candidate.moves):
            return None
        low, high = candidate.moves[name].version, candidate.moves[name].too_new
        found = None
        while version := self._between(name, low, high):
            nearer = self._with_version(candidate, name, version)
            if nearer is None:
                high = version
            elif self._moved(nearer) < self._moved(candidate):
                found, high = nearer, version
            else:
                low = version
        return found

    def _between(self, name: str, low: str | None, high: str | None) -> str | None:
        return Releases(self.constraints, name).between(low, high) if low and high else None

    def _with_version(self, candidate: Candidate, name: str, version: str) -> Candidate | None:
        return self._candidate({**candidate.moves, name: replace(candidate.moves[name], version=version)})

    def _works_instead(self, candidate: Candidate, other: Candidate) -> bool:
        moves_more = self._moved(candidate) > self._moved(other)
        if moves_more or candidate.changes in self._failed or self.experiment.is_nearly_spent:
            return False
        is_same = candidate.changes == other.changes
        return is_same or self.experiment.run(candidate.changes, self._watched, self._set_aside, whole=False).works
