"""Parts of ROCm that do not belong together, or that WSL cannot use: it has /dev/dxg in place of /dev/kfd."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, SetVariable, by_hand, check, warning
from envdoctor.sdk.facts import Snapshot, Torch, known
from envdoctor.sdk.versions import minor, release, release_of_variant, satisfies
from envdoctor_checks.rocm.checks.kernels import amd_install, fault, rocm_torch
from envdoctor_checks.rocm.facts import Rocm, rocm_release

_DETECTION = "HSA_ENABLE_DXG_DETECTION"
_DETECTS_UNASKED_FROM = (7, 13)


@check(
    "rocm-version-mismatch",
    what="Parts of different ROCm releases are used together, or under WSL the wheel's HSA runtime hides the "
    "system's. Wheels bring their own ROCm, so another in /opt/rocm matters only when `build` is required.",
    why="Symbols and code objects differ between releases.",
    fix="Use one ROCm release for torch and its extensions, and take others off LD_LIBRARY_PATH.",
    sources=(
        "https://github.com/ROCm/TheRock/blob/main/RELEASES.md",
        "https://github.com/ROCm/pytorch/issues/1340",
    ),
    outranks=("requirement-unmet",),
)
def rocm_version_mismatch(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if not (torch := rocm_torch(snapshot)):
        return
    yield from _mixed_packages(snapshot)
    rocm = known(snapshot.facts(Rocm))
    if rocm is None or torch.folder is None:
        return
    if not snapshot.target:
        yield from _wsl_obstacles(snapshot, rocm, torch)
    if "build" in context.required and rocm.system_release and not snapshot.distribution("rocm-sdk-devel"):
        yield from _other_compiler(torch, rocm.system_release)


def _mixed_packages(snapshot: Snapshot) -> Iterator[Finding]:
    torch = snapshot.distribution("torch")
    pin = torch.requirement_on("rocm") if torch else None
    parts = [each for each in snapshot.distributions if each.name == "rocm" or each.name.startswith("rocm-sdk-")]
    if not (pin and parts):
        return
    accepted = [each.version for each in parts if satisfies(each.version, pin.specifier)]
    wanted = max(accepted, key=release, default=pin.specifier.removeprefix("=="))
    if not (odd := [each for each in parts if each.version != wanted]):
        return
    evidence = [
        f"torch asks for {pin}, and ROCm's packages share one version",
        f"installed: {', '.join(map(str, odd))}",
    ]
    fix = amd_install("install one release of ROCm", [f"{each.name}=={wanted}" for each in odd], wanted)
    finding = fault(snapshot, "ROCm's packages do not match torch, or one another", evidence, fix)
    finding = replace(finding, subjects=("rocm", *(each.name for each in parts)))
    if all(minor(each.version) == minor(wanted) for each in odd):
        yield replace(finding, severity="warning", blocks=())
    else:
        yield replace(finding, explains=(*finding.explains, "import:torch"))


def _other_compiler(torch: Torch, system_release: str) -> Iterator[Finding]:
    own = release_of_variant(torch.variant, "rocm") or ""
    if own and release(own)[:1] != release(system_release)[:1]:
        title = "extensions would be built with another major release of ROCm than torch's"
        fix = Fix(f"install ROCm {own}, and point ROCM_PATH and ROCM_HOME at it")
        yield warning(title, f"torch brings ROCm {own}, and the system has {system_release}", fix, blocks=("build",))


def _wsl_obstacles(snapshot: Snapshot, rocm: Rocm, torch: Torch) -> Iterator[Finding]:
    """They are warnings until the smoke test finds no GPU."""
    value = snapshot.variable(_DETECTION)
    if rocm.wsl_runtimes:
        wheel, system = rocm.wsl_runtimes["wheel"], rocm.wsl_runtimes["system"]
        finding = fault(
            snapshot,
            "under WSL, torch's own HSA runtime may not find the GPU",
            ("WSL has no /dev/kfd, and needs an HSA runtime that uses /dev/dxg", f"torch loads {wheel}, not {system}"),
            by_hand("give torch the system's HSA runtime", shlex.join(["cp", "--remove-destination", system, wheel])),
            Fix("install AMD's wheel for the system's ROCm from repo.radeon.com, and delete its libhsa-runtime64.so"),
        )
    elif rocm.uses_rocdxg and (value == "0" or (value != "1" and rocm_release(torch) < _DETECTS_UNASKED_FROM)):
        evidence = f"librocdxg is installed, but ROCm loads it only with {_DETECTION}=1"
        fix = Fix("let ROCm look for /dev/dxg", (SetVariable(_DETECTION, "1"),))
        finding = fault(snapshot, "under WSL, torch may not find the GPU", evidence, fix, id="gpu-not-exposed")
    else:
        return
    yield replace(finding, severity="warning", blocks=())
