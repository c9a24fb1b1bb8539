"""Under WSL there is no /dev/kfd. ROCm uses /dev/dxg, through librocdxg or, before it, an HSA runtime made for WSL."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Finding, Fix, Manual, SetVariable
from envdoctor.sdk.facts import Snapshot, Torch
from envdoctor_checks.rocm.checks.common import fault
from envdoctor_checks.rocm.facts import Rocm, rocm_release

_DETECTION = "HSA_ENABLE_DXG_DETECTION"
_DETECTS_UNASKED_FROM = (7, 13)


def wsl_obstacles(snapshot: Snapshot, rocm: Rocm, torch: Torch) -> Iterator[Finding]:
    """They are warnings until the smoke test finds no GPU."""
    value = snapshot.variable(_DETECTION)
    if rocm.wsl_runtimes:
        finding = _hidden_runtime(snapshot, rocm.wsl_runtimes["wheel"], rocm.wsl_runtimes["system"])
    elif rocm.uses_rocdxg and (value == "0" or (value != "1" and rocm_release(torch) < _DETECTS_UNASKED_FROM)):
        evidence = [f"librocdxg is installed, but ROCm loads it only with {_DETECTION}=1"]
        fix = Fix("let ROCm look for /dev/dxg", (SetVariable(_DETECTION, "1"),))
        finding = fault(snapshot, "gpu-not-exposed", "under WSL, torch may not find the GPU", evidence, fix)
    else:
        return
    yield replace(finding, severity="warning", blocks=())


def _hidden_runtime(snapshot: Snapshot, wheel: str, system: str) -> Finding:
    evidence = (
        "WSL has no /dev/kfd, and needs an HSA runtime that uses /dev/dxg",
        f"torch loads {wheel}, not {system}",
    )
    swap = Manual(shlex.join(["cp", "--remove-destination", system, wheel]))
    fixes = (
        Fix("give torch the system's HSA runtime", (swap,)),
        Fix("install AMD's wheel for the system's ROCm from repo.radeon.com, and delete its libhsa-runtime64.so"),
    )
    title = "under WSL, torch's own HSA runtime may not find the GPU"
    return fault(snapshot, "rocm-version-mismatch", title, evidence, *fixes)
