"""What some steps amount to: their packages and variables, their cost, and whether they are safe to write out."""

import re
from collections.abc import Sequence
from typing import get_args

from envdoctor.model.fix import (
    Fix,
    Install,
    InstallWithConda,
    Manual,
    Patch,
    Rebuild,
    Rename,
    Run,
    SetVariable,
    Step,
    Uninstall,
    UnsetVariable,
)
from envdoctor.model.variants import VARIANT

PackageStep = Install | Uninstall | Rebuild
VariableStep = SetVariable | UnsetVariable

COST = {kind: cost for cost, kind in enumerate(get_args(Step))}
_NAME = r"[A-Za-z0-9][\w.-]{0,99}"
_PIN = rf"{_NAME}==\d[\w.+!]{{0,99}}(\.\*)?"
_ARCH_LIST = r"(TORCH_CUDA_ARCH_LIST|PYTORCH_ROCM_ARCH)=[\w.;]{1,200}"
_VARIABLE = r"[A-Za-z_]\w{0,99}"


def installed_by(steps: Sequence[Step]) -> dict[str, str]:
    """The versions, by name."""
    return {name: version for step in steps if isinstance(step, Install) for name, version in step.versions.items()}


def removed_by(steps: Sequence[Step]) -> list[str]:
    return list(dict.fromkeys(name for step in steps if isinstance(step, Uninstall) for name in step.names))


def variable_changes(steps: Sequence[Step]) -> dict[str, str | None]:
    """None unsets."""
    variables = (step for step in steps if isinstance(step, VariableStep))
    return {step.name: step.value if isinstance(step, SetVariable) else None for step in variables}


def is_valid(step: Step) -> bool:
    """Names and versions come from metadata, which can say anything: an option, a URL, a path."""

    def all_match(pattern: str, *words: str) -> bool:
        return all(re.fullmatch(pattern, word, re.ASCII) for word in words)

    match step:
        case Install(pins, variant):
            return all_match(_PIN, *pins) and all_match(f"(nightly/)?{VARIANT}", variant or "cpu")
        case InstallWithConda(specs):
            return all_match(rf"{_NAME}(=\d[\d.]{{0,40}})?", *specs)
        case Uninstall(names):
            return all_match(_NAME, *names)
        case Rebuild(name, version, archs):
            return all_match(_PIN, f"{name}=={version}") and (not archs or all_match(_ARCH_LIST, archs))
        case SetVariable(name) | UnsetVariable(name):
            return all_match(_VARIABLE, name)
    return True


def is_automatic(fix: Fix) -> bool:
    return bool(fix.steps) and all(COST[type(step)] < COST[Manual] and is_valid(step) for step in fix.steps)


def describe_cost(steps: Sequence[Step]) -> str:
    installed, kinds = installed_by(steps), [type(step) for step in steps]
    moves_torch = "torch" in installed
    counts = {
        "changes {} variable": len(variable_changes(steps)),
        "renames {} file": kinds.count(Rename),
        "removes {} package": len(removed_by(steps) - installed.keys()),
        "installs {} package": 0 if moves_torch else len(installed),
        "compiles {} package": kinds.count(Rebuild),
        "edits {} installed file": kinds.count(Patch),
        "runs {} plugin command": kinds.count(Run),
    }
    parts = ["replaces torch and what goes with it, a large download"] if moves_torch else []
    parts += [text.format(count) + ("s" if count > 1 else "") for text, count in counts.items() if count]
    return ", ".join(parts) or "nothing"
