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

# Imported on first use, so that the command starts quickly.
_HOMES = {
    "api": ("Diagnosis", "diagnose", "read_report", "run_check"),
    "errors": ("UsageError",),
    "model.fact": ("Unknown",),
    "model.finding": ("Finding",),
    "model.fix": ("Fix", "Install"),
    "pack": ("Pack", "When"),
    "plugin": ("Context", "NotChecked", "Plugin", "check", "probe"),
    "probes.examination": ("Examination",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
