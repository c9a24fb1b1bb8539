"""envdoctor's built-in packs, a folder for each subject. Their checks run in this order."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from envdoctor.sdk.checking import Plugin

    # Every check of every pack, which loads them all.
    PLUGIN: Plugin

_NAMES = (
    *("python", "packages", "loader", "torch", "nvidia", "triton", "toolchain", "system"),
    *("rocm", "neuron", "xla", "xpu", "mps", "windows", "tensorrt", "libtorch", "frameworks"),
    *("installs", "imports", "messages"),
)
PACKS = tuple(importlib.import_module(f"{__name__}.{name}").PACK for name in _NAMES)


def __getattr__(name: str) -> "Plugin":
    if name != "PLUGIN":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from envdoctor.sdk.checking import Plugin

    return Plugin(checks=tuple(check for pack in PACKS for check in pack.part("checks").CHECKS))
