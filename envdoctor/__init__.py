"""A doctor for PyTorch environments. The names in `__all__` are public; everything else is private."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envdoctor.api import Diagnosis, diagnose, read_report, run_check
    from envdoctor.errors import UsageError
    from envdoctor.model.fact import Unknown
    from envdoctor.model.finding import Finding
    from envdoctor.model.fix import Fix, Install
    from envdoctor.pack import Pack, When
    from envdoctor.plugin import Context, NotChecked, Plugin, check, probe
    from envdoctor.probes.examination import Examination

__version__ = "0.1.0"
__all__ = [
    "Context",
    "Diagnosis",
    "Examination",
    "Finding",
    "Fix",
    "Install",
    "NotChecked",
    "Pack",
    "Plugin",
    "Unknown",
    "UsageError",
    "When",
    "check",
    "diagnose",
    "probe",
    "read_report",
    "run_check",
]

# Imported on first use and cheapest first, so that the command starts quickly.
_HOMES = ("errors", "pack", "model.fact", "model.fix", "model.finding", "plugin", "probes.examination", "api")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = (importlib.import_module(f"{__name__}.{home}") for home in _HOMES)
    return next(getattr(home, name) for home in homes if hasattr(home, name))
