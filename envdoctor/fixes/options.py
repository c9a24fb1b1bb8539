"""A finding's fixes as choices for the planner, and how several become one list of steps that breaks nobody's pin."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import UnionType

from envdoctor.fixes.solver import Selection
from envdoctor.fixes.steps import COST, VariableStep, cost_of, installed_by, is_automatic, removed_by
from envdoctor.fixes.torch_change import Collision, match_torch, pins_on, torch_moves
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.finding import Finding
from envdoctor.model.fix import ChangeTorch, Fix, Install, MatchTorch, Patch, Rebuild, Rename, Run, Step, Uninstall
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.triton import TRITON_DISTRIBUTIONS
from envdoctor.model.versions import release, satisfies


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
        return COST[Patch] if self.fix.gives_something_up else cost_of(self.fix.steps)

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
        steps = [each for option in options for step in option.fix.steps for each in _exact(step, snapshot, matrix)]
        _respect_pins(steps, snapshot)
        yield Merged(_in_order(steps))
        return
    for selection, move in torch_moves(changes, snapshot, matrix):
        covered = tuple(option for option in options if _comes_with_torch(option, selection, snapshot))
        own = [step for option in options if option not in covered for step in option.fix.steps]
        steps = [step for step in own if not isinstance(step, ChangeTorch | MatchTorch)]
        yield Merged(_in_order(steps, move), selection.build, move, covered)


def _exact(step: Step, snapshot: Snapshot, matrix: Matrix) -> tuple[Step, ...]:
    return match_torch(step.name, snapshot, matrix) if isinstance(step, MatchTorch) else (step,)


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
