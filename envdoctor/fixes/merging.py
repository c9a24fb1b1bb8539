"""Joins the fixes of several findings into one list of steps, with exact versions, that break nobody's pin."""

from collections.abc import Iterator, Sequence

from envdoctor.fixes.options import Option
from envdoctor.fixes.torch_change import Collision, TorchMove, match_torch, pins_on, torch_moves
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.fix import (
    ChangeTorch,
    Install,
    MatchTorch,
    Patch,
    Rebuild,
    Rename,
    Run,
    SetVariable,
    Step,
    Uninstall,
    UnsetVariable,
)
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.triton import TRITON_DISTRIBUTIONS
from envdoctor.model.versions import release, satisfies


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
    for move in torch_moves(changes, snapshot, matrix):
        covered = tuple(option for option in options if _comes_with_torch(option, move, snapshot))
        own = [step for option in options if option not in covered for step in option.fix.steps]
        steps = [step for step in own if not isinstance(step, ChangeTorch | MatchTorch)]
        yield Merged(_in_order(steps, move.steps), move.selection.build, move.steps, covered)


def _exact(step: Step, snapshot: Snapshot, matrix: Matrix) -> tuple[Step, ...]:
    return match_torch(step.name, snapshot, matrix) if isinstance(step, MatchTorch) else (step,)


def _comes_with_torch(option: Option, move: TorchMove, snapshot: Snapshot) -> bool:
    """Whether the option only sets versions that the new torch, or its installer, chooses anew."""
    torch = snapshot.distribution("torch")
    chosen = {*move.selection.versions, *(requirement.name for requirement in (torch.requires if torch else ()))}
    chosen |= set(TRITON_DISTRIBUTIONS) - {"triton-windows"}
    numpy = snapshot.distribution("numpy")
    if "numpy:round-trip" in option.finding.predicts and numpy and release(numpy.version) >= (2,):
        # The new torch is built for NumPy 2, or the move brings NumPy 1.
        return not option.torch_changes
    return all(
        (isinstance(step, MatchTorch) and step.name in chosen)
        or (isinstance(step, Install) and not step.reinstall and chosen.issuperset(_pins([step])))
        for step in option.fix.steps
    )


def _pins(steps: Sequence[Step]) -> dict[str, str]:
    versions: dict[str, str] = {}
    for pin in (pin for step in steps if isinstance(step, Install) for pin in step.pins):
        name, _, version = pin.partition("==")
        if versions.setdefault(name, version) != version:
            raise Collision(f"one fix needs {name} {versions[name]}, and another {version}")
    return versions


def _respect_pins(steps: Sequence[Step], snapshot: Snapshot) -> None:
    versions = _pins(steps)
    removed = [name for step in steps if isinstance(step, Uninstall) for name in step.names]
    for pin in pins_on(snapshot, [*versions, *removed]):
        old, new = snapshot.distribution(pin.name), versions.get(pin.name)
        # A pin that is broken already is not broken by us.
        holds_now = old is None or satisfies(old.version, pin.specifier)
        if new and holds_now and satisfies(new, pin.specifier) is False:
            raise Collision(f"the fix needs {pin.name} {new}, but {pin.held_by} asks for {pin.name}{pin.specifier}")


def _in_order(steps: Sequence[Step], move: Sequence[Step] = ()) -> tuple[Step, ...]:
    """Removals first, since they delete shared files; torch after other packages, so that its pins win."""

    def having(*kinds: type) -> list[Step]:
        return list(dict.fromkeys(step for step in steps if isinstance(step, kinds)))

    variables = having(SetVariable, UnsetVariable)
    names = [step.name for step in variables if isinstance(step, SetVariable | UnsetVariable)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise Collision(f"two fixes need different values of {twice[0]}")
    removed = dict.fromkeys(name for step in (*steps, *move) if isinstance(step, Uninstall) for name in step.names)
    gone_for_good = {name for step in move if isinstance(step, Uninstall) for name in step.names}
    installs: dict[tuple[str | None, bool, str | None, str | None], dict[str, None]] = {}
    for step in steps:
        for pin in step.pins if isinstance(step, Install) else ():
            if isinstance(step, Install) and pin.partition("==")[0] not in gone_for_good:
                installs.setdefault((step.variant, step.reinstall, step.index_url, step.channel), {})[pin] = None
    return (
        *having(Rename),
        *([Uninstall(tuple(removed))] if removed else []),
        *(Install(tuple(pins), *source) for source, pins in installs.items()),
        *(step for step in move if not isinstance(step, Uninstall)),
        *having(Rebuild),
        *having(Patch),
        *variables,
        *having(Run),
    )
