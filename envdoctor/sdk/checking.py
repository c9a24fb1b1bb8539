"""Checks, their findings and their fixes."""

from envdoctor.model.capability import CAPABILITIES, WITHOUT_PYTHON, Basis, Capability
from envdoctor.model.finding import ANY_CAUSE, Finding, Severity, error, finding_of, info, warning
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
    Search,
    SetVariable,
    Step,
    Uninstall,
    UnsetVariable,
    by_hand,
)
from envdoctor.plugin import Check, Context, NotChecked, Plugin, check
