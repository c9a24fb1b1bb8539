"""One plan for all findings: the smallest change that removes every error, and every warning with a safe fix.

Each fix is judged before it is offered: variables by probing again, packages by the snapshot that they would give.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product
from types import UnionType

from envdoctor.fixes.projection import project
from envdoctor.fixes.solver import Selection
from envdoctor.fixes.steps import COST, VariableStep, installed_by, is_automatic, removed_by, variable_changes
from envdoctor.fixes.torch_change import Collision, match_torch, pins_on, torch_moves
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.fact import known
from envdoctor.model.finding import Finding
from envdoctor.model.fix import ChangeTorch, Fix, Install, MatchTorch, Patch, Rebuild, Rename, Run, Step, Uninstall
from envdoctor.model.imports import Imports
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.triton import TRITON_DISTRIBUTIONS
from envdoctor.model.versions import public, release, satisfies

_COMBINATIONS_TRIED = 64
_VARIABLE_ROUNDS = 8
_ALTERNATIVES = 3
# Trying a fix judges the whole environment again, so only this many findings have theirs tried one by one.
FINDINGS_TRIED = 20
# Probes the same environment with some variables changed; None unsets.
ProbeAgain = Callable[[Mapping[str, str | None]], Snapshot]
_TORCHES_TRIED = 12


@frozen
class Option:
    finding: Finding
    fix: Fix

    @property
    def key(self) -> tuple[str, tuple[Step, ...]]:
        """The same after the environment has been probed again."""
        return self.finding.id, self.fix.steps

    @property
    def cost(self) -> int:
        """That of its most expensive step."""
        return COST[Patch] if self.fix.gives_something_up else max(COST[type(step)] for step in self.fix.steps)

    @property
    def only_variables(self) -> bool:
        return all(isinstance(step, VariableStep) for step in self.fix.steps)

    @property
    def can_be_judged(self) -> bool:
        """What a variable or a plugin's command does shows only in a new probe, so the matrix cannot refute it."""
        return not self.only_variables and not any(isinstance(step, Run) for step in self.fix.steps)

    @property
    def torch_changes(self) -> list[ChangeTorch]:
        return [step for step in self.fix.steps if isinstance(step, ChangeTorch)]


def options_for(finding: Finding) -> list[Option]:
    """What a plan may do about a finding, cheapest first. Installing a first torch is `recommend`'s job."""
    if finding.severity == "info" or finding.id == "torch-missing":
        return []
    options = [Option(finding, fix) for fix in finding.fixes if is_automatic(fix)]
    # For a mere warning, nothing costlier than a change of some package is worth its risk.
    worthwhile = [option for option in options if finding.severity == "error" or option.cost <= COST[MatchTorch]]
    return sorted(worthwhile, key=lambda option: option.cost)


@frozen
class Merged:
    steps: tuple[Step, ...] = ()
    # The torch that they install.
    build: TorchBuild | None = None
    # Those of them that install it.
    move: tuple[Step, ...] = ()
    # The options whose own steps the new torch makes needless.
    covered: tuple[Option, ...] = ()


def merges(options: Sequence[Option], snapshot: Snapshot, matrix: Matrix) -> Iterator[Merged]:
    """Ways to do all the options at once, best first. Raises Collision if there is none."""
    changes = [change for option in options for change in option.torch_changes]
    if not changes:
        steps: list[Step] = []
        for step in (step for option in options for step in option.fix.steps):
            steps += match_torch(step.name, snapshot, matrix) if isinstance(step, MatchTorch) else [step]
        _respect_pins(steps, snapshot)
        yield Merged(_in_order(steps))
        return
    for selection, move in torch_moves(changes, snapshot, matrix):
        covered = tuple(option for option in options if _comes_with_torch(option, selection, snapshot))
        own = [step for option in options if option not in covered for step in option.fix.steps]
        steps = [step for step in own if not isinstance(step, ChangeTorch | MatchTorch)]
        yield Merged(_in_order(steps, move), selection.build, move, covered)


def _comes_with_torch(option: Option, selection: Selection, snapshot: Snapshot) -> bool:
    """Whether the option only sets versions that the new torch, or its installer, chooses anew."""
    torch = snapshot.distribution("torch")
    chosen = {*selection.versions, *(requirement.name for requirement in (torch.requires if torch else ()))}
    chosen |= set(TRITON_DISTRIBUTIONS) - {"triton-windows"}
    numpy = snapshot.distribution("numpy")
    if "numpy:round-trip" in option.finding.predicts and numpy and release(numpy.version) >= (2,):
        # The new torch is built for NumPy 2, or the move brings NumPy 1.
        return not option.torch_changes
    return all(
        (isinstance(step, MatchTorch) and step.name in chosen)
        or (isinstance(step, Install) and not step.reinstall and chosen.issuperset(step.versions))
        for step in option.fix.steps
    )


def _respect_pins(steps: Sequence[Step], snapshot: Snapshot) -> None:
    versions: dict[str, str] = {}
    for name, version in (pin for step in steps for pin in installed_by([step]).items()):
        if versions.setdefault(name, version) != version:
            raise Collision(f"one fix needs {name} {versions[name]}, and another {version}")
    for pin in pins_on(snapshot, [*versions, *removed_by(steps)]):
        old, new = snapshot.distribution(pin.name), versions.get(pin.name)
        # A pin that is broken already is not broken by us.
        holds_now = old is None or satisfies(old.version, pin.specifier)
        if new and holds_now and satisfies(new, pin.specifier) is False:
            raise Collision(f"the fix needs {pin.name} {new}, but {pin.held_by} asks for {pin.name}{pin.specifier}")


def _in_order(steps: Sequence[Step], move: Sequence[Step] = ()) -> tuple[Step, ...]:
    """Removals first, since they delete shared files; torch after other packages, so that its pins win."""

    def having(kind: type | UnionType) -> list[Step]:
        return list(dict.fromkeys(step for step in steps if isinstance(step, kind)))

    names = [step.name for step in dict.fromkeys(steps) if isinstance(step, VariableStep)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise Collision(f"two fixes need different values of {twice[0]}")
    removed = removed_by([*steps, *move])
    return (
        *having(Rename),
        *([Uninstall(tuple(removed))] if removed else []),
        *_one_install_for_each_source(steps, without=removed_by(move)),
        *(step for step in move if not isinstance(step, Uninstall)),
        *having(Rebuild),
        *having(Patch),
        *having(VariableStep),
        *having(Run),
    )


def _one_install_for_each_source(steps: Sequence[Step], without: Sequence[str]) -> list[Install]:
    pins: dict[Install, dict[str, None]] = {}
    for step in (step for step in steps if isinstance(step, Install)):
        for pin in step.pins:
            if pin.partition("==")[0] not in without:
                pins.setdefault(replace(step, pins=(), exact=False), {})[pin] = None
    return [replace(source, pins=tuple(own)) for source, own in pins.items()]


@frozen
class Solution:
    # The report with the changes of variables in place, which were probed.
    report: Report
    probed: tuple[Option, ...] = ()
    # The rest, judged by the matrix.
    judged: tuple[Option, ...] = ()
    merged: Merged = field(default_factory=Merged)

    @property
    def options(self) -> tuple[Option, ...]:
        return self.probed + self.judged

    @property
    def steps(self) -> tuple[Step, ...]:
        variables = (step for option in self.probed for step in option.fix.steps)
        return tuple(dict.fromkeys((*variables, *self.merged.steps)))

    @property
    def left(self) -> list[Finding]:
        fixed = {option.finding for option in self.judged}
        return [finding for finding in self.report.findings if finding.severity != "info" and finding not in fixed]

    @property
    def errors_left(self) -> int:
        return sum(finding.severity == "error" for finding in self.left)


@dataclass
class Planner:
    report: Report
    matrix: Matrix
    judge: Callable[[Snapshot], Report]
    # None when the environment is not at hand.
    probe_again: ProbeAgain | None = None
    # The distributions that must not move.
    keep: Sequence[str] = ()
    # Why each option that was passed over would not do, by its key.
    objections: dict[object, str] = field(default_factory=dict)
    _probed: dict[frozenset[tuple[str, str | None]], Snapshot] = field(default_factory=dict)

    def best(self, without: Collection[object] = ()) -> Solution:
        """`without` holds the keys of options to do without."""
        solution = self._change_variables(without)
        solution = self._remove(solution, self._choices(solution.report, "error", without), _COMBINATIONS_TRIED)
        return self._remove(solution, self._choices(solution.report, "warning", without), tries=1)

    def alternatives(self, best: Solution) -> list[Solution]:
        """Other ways to remove as many errors, cheapest first."""
        found: dict[tuple[Step, ...], Solution] = {}
        for_errors = [option for option in best.options if option.finding.severity == "error"]
        for option in for_errors[:_ALTERNATIVES]:
            without = {option.key}
            while len(without) <= _ALTERNATIVES and (other := self.best(without)).errors_left <= best.errors_left:
                found.setdefault(other.steps, other)
                replacements = {each.key for each in other.options if each.finding.id == option.finding.id} - without
                if not replacements:
                    break
                without |= replacements
        found.pop(best.steps, None)
        ranked = sorted(found.values(), key=lambda other: max(option.cost for option in other.options))
        return ranked[:_ALTERNATIVES]

    def _change_variables(self, without: Collection[object]) -> Solution:
        """One at a time, since each change may cure further findings, or uncover new ones."""
        done: list[Option] = []
        report = self.report
        for _ in range(_VARIABLE_ROUNDS if self.probe_again else 0):
            tried = {*without, *self.objections, *(option.key for option in done)}
            options = (option for finding in report.findings for option in options_for(finding))
            options = (option for option in options if not option.fix.gives_something_up)
            option = next((option for option in options if option.only_variables and option.key not in tried), None)
            if option is None:
                break
            try:
                report = self._with_variables(report, done, option)
                done.append(option)
            except Collision as objection:
                self.objections[option.key] = str(objection)
        return Solution(report, tuple(done))

    def _choices(self, report: Report, severity: str, without: Collection[object]) -> list[list[Option]]:
        """The options that are still open, for each finding that has any."""
        closed = {*without, *self.objections}
        findings = (finding for finding in report.findings if finding.severity == severity)
        choices = [[option for option in options_for(finding) if option.key not in closed] for finding in findings]
        if any(verdict.capability == "build" and verdict.state != "works" for verdict in report.capabilities):
            for options in choices:
                options.sort(key=lambda option: any(isinstance(step, Rebuild) for step in option.fix.steps))
        return [options for options in choices if options]

    def _remove(self, solution: Solution, choices: Sequence[list[Option]], tries: int) -> Solution:
        """The cheapest combination that fixes them all; failing that, as many as can be fixed, gravest first."""
        combinations = islice(product(*(enumerate(options) for options in choices)), tries)
        for combination in sorted(combinations, key=_total_cost) if choices else ():
            with contextlib.suppress(Collision):
                return self._extended(solution, [option for _, option in combination])
        for options in choices[:FINDINGS_TRIED]:
            for option in options:
                try:
                    solution = self._extended(solution, [option])
                    break
                except Collision as objection:
                    if option.finding.severity == "error":
                        self.objections[option.key] = str(objection)
        return solution

    def _extended(self, solution: Solution, options: Sequence[Option]) -> Solution:
        """Raises Collision if the options cannot join it."""
        judged = (*solution.judged, *options)
        return replace(solution, judged=judged, merged=self.with_packages(solution.report, judged))

    def _with_variables(self, report: Report, earlier: Sequence[Option], option: Option) -> Report:
        """The report once the option's variables have changed too. Raises Collision if that does not help."""
        assert self.probe_again is not None
        changes = variable_changes([step for each in (*earlier, option) for step in each.fix.steps])
        key = frozenset(changes.items())
        if key not in self._probed:
            self._probed[key] = self.probe_again(changes)
        unrelated = tuple(result for result in report.snapshot.smoke if not option.finding.accounts_for(result))
        imports = known(report.snapshot.imports) or Imports()
        failures = tuple(each for each in imports.failures if each.package not in option.finding.packages)
        after = self.judge(replace(self._probed[key], smoke=unrelated, imports=replace(imports, failures=failures)))
        # A torch that cannot load hides other faults. Those are uncovered, not caused.
        hid_others = "import:torch" in option.finding.predicts
        _verify(report, after, [option], allow_new=hid_others)
        return after

    def with_packages(self, report: Report, options: Sequence[Option]) -> Merged:
        """The first way to do all the options that the checks accept. Raises Collision if there is none."""
        objections = []
        judged = [option for option in options if option.can_be_judged]
        for merged in islice(merges(options, report.snapshot, self.matrix), _TORCHES_TRIED):
            try:
                self._respect_kept(report.snapshot, merged)
                _verify(report, self.judge(project(report.snapshot, merged.steps, self.matrix, merged.build)), judged)
                return merged
            except Collision as objection:
                objections.append(objection)
        raise objections[0]

    def _respect_kept(self, snapshot: Snapshot, merged: Merged) -> None:
        after = {**dict.fromkeys(removed_by(merged.steps)), **installed_by(merged.steps)}
        for kept in filter(None, map(snapshot.distribution, self.keep)):
            if after.get(kept.name, kept.version) not in (kept.version, public(kept.version)):
                raise Collision(f"it would move {kept.name}, which you keep")


def _verify(before: Report, after: Report, options: Sequence[Option], allow_new: bool = False) -> None:
    known_errors = [finding for finding in before.findings if finding.severity == "error"]
    fixed = {(option.finding.id, option.finding.subjects): option.finding.severity for option in options}
    for finding in after.findings:
        before_the_fix = fixed.get((finding.id, finding.subjects))
        if before_the_fix and finding.severity in (before_the_fix, "error"):
            raise Collision(f"it would not help: {finding.title}")
        if finding.severity == "error" and not allow_new and not any(map(finding.is_same_as, known_errors)):
            raise Collision(f"it would cause {finding.id}: {finding.title}")


def _total_cost(combination: Sequence[tuple[int, Option]]) -> tuple[int, int]:
    return sum(place for place, _ in combination), max(option.cost for _, option in combination)
