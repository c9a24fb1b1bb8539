"""Follows one failure after another to a set of versions that works, then makes that set smaller."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from envdoctor.frozen import frozen
from envdoctor.search.experiment import Experiment, OutOfBudget, Result
from envdoctor.search.freedom import Changes, Freedom
from envdoctor.search.moves import Moves, Wishes, versions_of
from envdoctor.search.problems import Problem
from envdoctor.search.releases import Releases

_LONGEST_CHAIN = 6
# Below the first failure, a wrong turn must not use up the budget.
_MOST_TRIED_FURTHER_DOWN = 4
_MOST_HALVINGS = 6


@frozen
class Solution:
    wishes: Wishes = field(default_factory=dict)
    changes: Changes = field(default_factory=dict)


@dataclass
class Search:
    experiment: Experiment
    freedom: Freedom
    # The best so far. It has passed a whole trial, but for `unsolved`.
    best: Solution = field(default_factory=Solution)
    unsolved: list[Problem] = field(default_factory=list)
    # Those of `unsolved` for which every move was tried.
    exhausted: list[Problem] = field(default_factory=list)
    # The packages that have failed in some trial.
    _watched: dict[str, None] = field(default_factory=dict)
    _tried: set[frozenset[tuple[str, str | None]]] = field(default_factory=set)

    def run(self, problems: Sequence[Problem]) -> None:
        """Each problem is solved while the others are set aside, so that one without a cure holds up none."""
        self.unsolved = list(problems)
        with contextlib.suppress(OutOfBudget):
            while problem := next((each for each in self.unsolved if each not in self.exhausted), None):
                self._solve_one(problem)
            self._shrink()

    def _solve_one(self, problem: Problem) -> None:
        same = [each for each in self.unsolved if each.key == problem.key]
        aside = {each.key for each in self.unsolved} - {problem.key}
        self._watch(same)
        self._tried.clear()
        # A change that was made for another problem may have cured this one too.
        now = self.experiment.run(self.best.changes, self._watched, aside) if self.best.changes else Result(tuple(same))
        if found := self._follow(self.best, now.problems, aside, ()):
            self.best, self.unsolved = found, [each for each in self.unsolved if each not in same]
        else:
            self.exhausted += same

    def _follow(
        self, state: Solution, problems: Sequence[Problem], aside: Collection[object], cured: tuple[object, ...]
    ) -> Solution | None:
        if not problems:
            return state
        cured = (*cured, problems[0].key)
        self._watch(problems)
        candidates = self._candidates(state, [each for each in problems if each.key == problems[0].key])
        for candidate in islice(candidates, _MOST_TRIED_FURTHER_DOWN if cured[1:] else None):
            result = self.experiment.run(candidate.changes, self._watched, aside)
            is_progress = not result.refused and not any(each.key in cured for each in result.problems)
            may_go_on = not result.problems or len(cured) < _LONGEST_CHAIN
            if is_progress and may_go_on and (found := self._follow(candidate, result.problems, aside, cured)):
                return found
        return None

    def _watch(self, problems: Sequence[Problem]) -> None:
        self._watched |= dict.fromkeys(each.victim for each in problems if each.victim)

    def _candidates(self, state: Solution, same: Sequence[Problem]) -> Iterator[Solution]:
        """The next of each direction in turn, and of those the one that moves least first."""
        # One that breaks another package may be removed for that package's sake.
        problem = next((each for each in same if each.victim != each.blame.asker), same[0])
        moves = Moves(problem, state.wishes, state.changes, self.freedom, self.experiment.index)
        for directions in (moves.directions(), moves.last_resorts()):
            resolved = [self._resolved(state, direction) for direction in directions]
            while heads := [head for each in resolved for head in islice(each, 1)]:
                yield from sorted(heads, key=self._cost)

    def _resolved(self, state: Solution, direction: Iterator[Wishes]) -> Iterator[Solution]:
        self.experiment.make({})
        for more in direction:
            solution = self._solution({**state.wishes, **more})
            if solution and (key := frozenset(solution.changes.items())) not in self._tried:
                self._tried.add(key)
                yield solution
                self.experiment.make({})

    def _solution(self, wishes: Wishes) -> Solution | None:
        self.experiment.make({})
        changes = self.freedom.changes_for(versions_of(wishes), self.experiment.index)
        return Solution(wishes, changes) if changes else None

    def _cost(self, solution: Solution) -> tuple[int, int]:
        """How many installed packages move, and then how many are added."""
        moved = sum(name in self.freedom.installed for name in solution.changes)
        return moved, len(solution.changes) - moved

    def _shrink(self) -> None:
        """Only the packages that have failed are watched here. A smaller set has to pass a whole trial in the end."""
        smaller = self.best
        for name in list(smaller.wishes) if len(smaller.wishes) > 1 else ():
            without = self._solution({other: wish for other, wish in smaller.wishes.items() if other != name})
            if without and self._works_instead(without, smaller):
                smaller = without
        for name in list(smaller.wishes):
            smaller = self._nearer(name, smaller)
        aside = {each.key for each in self.unsolved}
        if smaller.changes != self.best.changes and self.experiment.run(smaller.changes, (), aside) == Result():
            self.best = smaller

    def _nearer(self, name: str, solution: Solution) -> Solution:
        """The release of its user's day is the one that was tested, so it gives way only to save other moves."""
        wish, index = solution.wishes[name], self.experiment.index
        low, high = wish.version, wish.too_new
        releases = Releases(index, name, self.freedom.limits_on(name))
        for _ in range(_MOST_HALVINGS):
            is_least = wish.is_by_date and self._cost(solution)[0] <= len(solution.wishes)
            version = releases.between(low, high) if low and high and not is_least else None
            if version is None:
                break
            nearer = self._solution({**solution.wishes, name: replace(wish, version=version)})
            if nearer and wish.is_by_date and self._cost(nearer)[0] == self._cost(solution)[0]:
                low = version
            elif nearer and self._works_instead(nearer, solution):
                solution, low = nearer, version
            else:
                high = version
        return solution

    def _works_instead(self, solution: Solution, other: Solution) -> bool:
        if self._cost(solution)[0] > self._cost(other)[0] or self.experiment.is_nearly_spent:
            return False
        aside = {each.key for each in self.unsolved}
        is_same = solution.changes == other.changes
        return is_same or self.experiment.run(solution.changes, self._watched, aside, whole=False) == Result()
