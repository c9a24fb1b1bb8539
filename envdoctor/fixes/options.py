"""A finding's fixes as choices for the planner, and what each kind of step costs the user."""

from collections.abc import Sequence

from envdoctor.fixes.commands import is_valid
from envdoctor.frozen import frozen
from envdoctor.model.finding import Finding
from envdoctor.model.fix import (
    ChangeTorch,
    Fix,
    Install,
    InstallWithConda,
    Manual,
    MatchTorch,
    Patch,
    Rebuild,
    Rename,
    Run,
    Search,
    SetVariable,
    Step,
    Uninstall,
    UnsetVariable,
)

# Cheapest first. A fix costs what its most expensive step does. From Manual on, they are never part of a plan.
_ORDER = (
    *(UnsetVariable, SetVariable, Rename, Uninstall, Install, MatchTorch, Rebuild, ChangeTorch, Patch, Run),
    *(Manual, InstallWithConda, Search),
)
# For a mere warning, nothing costlier than this is worth its risk.
_COSTLIEST_SAFE = _ORDER.index(MatchTorch)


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
        return _ORDER.index(Patch) if self.fix.gives_something_up else cost_of(self.fix.steps)

    @property
    def only_variables(self) -> bool:
        return cost_of(self.fix.steps) <= _ORDER.index(SetVariable)

    @property
    def can_be_judged(self) -> bool:
        """What a variable or a plugin's command does shows only in a new probe, so the matrix cannot refute it."""
        return not self.only_variables and not any(isinstance(step, Run) for step in self.fix.steps)

    @property
    def torch_changes(self) -> list[ChangeTorch]:
        return [step for step in self.fix.steps if isinstance(step, ChangeTorch)]


def cost_of(steps: Sequence[Step]) -> int:
    return max((_ORDER.index(type(step)) for step in steps), default=len(_ORDER))


def is_automatic(fix: Fix) -> bool:
    return cost_of(fix.steps) < _ORDER.index(Manual) and all(map(is_valid, fix.steps))


def options_for(finding: Finding) -> list[Option]:
    """What a plan may do about a finding, cheapest first. Installing a first torch is `recommend`'s job."""
    if finding.severity == "info" or finding.id == "torch-missing":
        return []
    options = [Option(finding, fix) for fix in finding.fixes if is_automatic(fix)]
    worthwhile = [option for option in options if finding.severity == "error" or option.cost <= _COSTLIEST_SAFE]
    return sorted(worthwhile, key=lambda option: option.cost)


def describe_cost(steps: Sequence[Step], moves_torch: bool) -> str:
    def having(*kinds: type) -> list[Step]:
        return [step for step in steps if isinstance(step, kinds)]

    installed = {pin.partition("==")[0] for step in steps if isinstance(step, Install) for pin in step.pins}
    removed = {name for step in steps if isinstance(step, Uninstall) for name in step.names} - installed
    counts = {
        "changes {} variable": len(having(SetVariable, UnsetVariable)),
        "renames {} file": len(having(Rename)),
        "removes {} package": len(removed),
        "installs {} package": 0 if moves_torch else len(installed),
        "compiles {} package": len(having(Rebuild)),
        "edits {} installed file": len(having(Patch)),
        "runs {} plugin command": len(having(Run)),
    }
    parts = ["replaces torch and what goes with it, a large download"] if moves_torch else []
    parts += [text.format(count) + ("s" if count > 1 else "") for text, count in counts.items() if count]
    return ", ".join(parts) or "nothing"
