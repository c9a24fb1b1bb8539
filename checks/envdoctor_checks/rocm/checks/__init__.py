"""What stands between torch and an AMD GPU: the driver, the device nodes, the variables, mixed releases and WSL."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from envdoctor.sdk.checking import Context, Finding, Fix, SetVariable, UnsetVariable, by_hand, check, warning
from envdoctor.sdk.facts import DeviceFile, Snapshot, Torch, known
from envdoctor.sdk.versions import major, minor, release, release_of_variant, satisfies
from envdoctor_checks.common.devices import RELEASE_FROM_VFIO, as_risk, be_given_the_device, names, refusal, ways_in
from envdoctor_checks.rocm import PCI_VENDOR
from envdoctor_checks.rocm.checks.kernels import amd_install, fault, rocm_gfx_override, rocm_gfx_unsupported, rocm_igpu
from envdoctor_checks.rocm.facts import HIP_FILTERS, RUNTIME_FILTER, Rocm, rocm_release

_DOCKER = "docker run --device /dev/kfd --device /dev/dri"
_LOAD = by_hand(
    "load amdgpu, and read why it did not take the GPU; a new card may need a newer kernel, or AMD's amdgpu-dkms",
    "sudo modprobe amdgpu",
    "sudo dmesg | grep -i -e amdgpu -e kfd",
)
_UDEV_RULES = (
    'KERNEL=="kfd", GROUP="render", MODE="0660"',
    'SUBSYSTEM=="drm", KERNEL=="renderD*", GROUP="render", MODE="0660"',
)
_GIVE_TO_A_GROUP = by_hand(
    "on the host, give the nodes to the group render, join it, and log in again",
    f"printf '%s\\n' {shlex.join(_UDEV_RULES)} | sudo tee /etc/udev/rules.d/70-amdgpu.rules",
    "sudo udevadm control --reload-rules && sudo udevadm trigger",
    "sudo usermod -a -G render $LOGNAME",
)
_ON_PURPOSE = ("", "-1", "none")
_unexposed = partial(fault, id="gpu-not-exposed")
_DETECTION = "HSA_ENABLE_DXG_DETECTION"
_DETECTS_UNASKED_FROM = (7, 13)


@check(
    "rocm-permissions",
    what="The process may not open /dev/kfd or the GPU's render node. An AMD GPU whose nodes are absent, or that "
    "a variable hides, is `gpu-not-exposed`; one without amdgpu is `driver-missing`.",
    why="HIP then sees no GPU, though rocm-smi may list it.",
    fix="Join the nodes' groups, usually render and video. In a container, add the host's numeric group ids.",
    advice=by_hand(
        "join the device's groups and log in again; give a container /dev/kfd and /dev/dri",
        'sudo usermod -a -G render,video "$LOGNAME"',
    ),
    sources=("https://github.com/ROCm/ROCm-docker/issues/116", "https://github.com/ROCm/ROCm-docker/issues/90"),
    guards=("device",),
)
def rocm_permissions(context: Context) -> Iterator[Finding]:
    snapshot, rocm = context.snapshot, known(context.snapshot.facts(Rocm))
    if snapshot.target or rocm is None:
        return
    # A torch that is only planned is not the cause of these, and must not be refused for them.
    in_use = snapshot.torch_for("rocm") and snapshot.origin == "live"
    if not (rocm.gpus or (in_use and rocm.withheld)) or (not in_use and snapshot.gpus_of("nvidia")):
        return
    for finding in filter(None, (_unreachable(snapshot, rocm), _hidden(snapshot, rocm))):
        yield finding if in_use or finding.severity != "error" else replace(finding, severity="warning")


def _unreachable(snapshot: Snapshot, rocm: Rocm) -> Finding | None:
    files = (rocm.kfd, *rocm.render_nodes)
    denied = [file for file in files if file.state == "denied"]
    if rocm.is_reachable:
        return as_risk(_denied(snapshot, denied, "some AMD GPUs")) if denied else None
    if rocm.gpus_source != "kfd" and not rocm.withheld:
        on_bus = [device for device in known(snapshot.pci) or () if device.vendor == PCI_VENDOR]
        holders = {device.driver for device in on_bus}
        if not ("amdgpu" in holders and snapshot.known_system.container and rocm.kfd.state == "missing"):
            return _no_driver(snapshot, rocm, holders)
    if denied and rocm.kfd.state != "missing":
        return _denied(snapshot, denied, "the AMD GPU")
    title = "this process was not given the AMD GPU"
    if withheld := [file for file in files if file.state == "withheld"]:
        fixes = be_given_the_device(snapshot.known_system, _DOCKER)
        return _unexposed(snapshot, title, map(refusal, withheld[:2]), *fixes)
    evidence = [f"{file.path} does not exist" for file in files if file.state == "missing"][:3]
    evidence += [f"the kernel withholds {rocm.withheld} of the topology's nodes"] if rocm.withheld else []
    if snapshot.known_system.container:
        summary = "start the container with the devices (in Kubernetes, set a limit for amd.com/gpu)"
        fix = by_hand(summary, f"{_DOCKER} IMAGE")
    elif rocm.withheld:
        fix = Fix("ask the scheduler for a GPU: this job's cgroup allows none")
    else:
        fix = by_hand("have udev make the device nodes", "sudo udevadm trigger")
    return _unexposed(snapshot, title, evidence, fix)


def _no_driver(snapshot: Snapshot, rocm: Rocm, holders: set[str | None]) -> Finding:
    held = " and ".join(sorted(f"the {holder} driver" if holder else "no driver" for holder in holders))
    evidence = [f"{names(rocm.gpus)} is on the PCI bus, with {held}", "the kernel's KFD topology lists no GPU"]
    title = "torch cannot use the GPU: amdgpu does not offer it for compute"
    return fault(snapshot, title, evidence, RELEASE_FROM_VFIO if "vfio-pci" in holders else _LOAD, id="driver-missing")


def _denied(snapshot: Snapshot, files: list[DeviceFile], what: str) -> Finding:
    fixes = ways_in(snapshot.known_system, files, _DOCKER, _GIVE_TO_A_GROUP)
    return fault(snapshot, f"torch may not open {what}", map(refusal, files[:3]), *fixes)


def _hidden(snapshot: Snapshot, rocm: Rocm) -> Finding | None:
    if rocm.hidden_by is None:
        return _lists_disagree(snapshot)
    name, value = rocm.hidden_by, snapshot.variable(rocm.hidden_by) or ""
    evidence = [f"{name}={value} selects none of: {names(rocm.gpus)}"]
    if name != RUNTIME_FILTER and (outer := snapshot.variable(RUNTIME_FILTER)) is not None:
        evidence.append(f"it counts from 0 within what {RUNTIME_FILTER}={outer} leaves")
    fix = Fix("stop hiding the GPUs", (UnsetVariable(name),))
    finding = _unexposed(snapshot, f"{name} hides every AMD GPU", evidence, fix)
    return replace(finding, severity="info") if value.strip().lower() in _ON_PURPOSE else finding


def _lists_disagree(snapshot: Snapshot) -> Finding | None:
    """torch's _parse_visible_devices refuses a HIP list that is longer than the runtime's."""
    torch, name = snapshot.torch_for("rocm"), HIP_FILTERS[0]
    outer, inner = snapshot.variable(RUNTIME_FILTER), snapshot.variable(name)
    if not (torch and outer and inner) or inner.count(",") <= outer.count(",") or release(torch.version) < (2, 6):
        return None
    evidence = [f"{name}={inner} names more GPUs than {RUNTIME_FILTER}={outer} leaves"]
    fix = Fix(f"choose the GPUs with {RUNTIME_FILTER} alone", (UnsetVariable(name),))
    return as_risk(_unexposed(snapshot, "torch may refuse to count the GPUs", evidence, fix))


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
    if not (torch := snapshot.torch_for("rocm")):
        return
    yield from _mixed_packages(snapshot)
    rocm = known(snapshot.facts(Rocm))
    if rocm is None or torch.folder is None:
        return
    if not snapshot.target:
        yield from _wsl_obstacles(snapshot, rocm, torch)
    own, system = release_of_variant(torch.variant, "rocm"), rocm.system_release
    builds_with_systems = "build" in context.required and not snapshot.distribution("rocm-sdk-devel")
    if builds_with_systems and own and system and major(own) != major(system):
        title = "extensions would be built with another major release of ROCm than torch's"
        fix = Fix(f"install ROCm {own}, and point ROCM_PATH and ROCM_HOME at it")
        yield warning(title, f"torch brings ROCm {own}, and the system has {system}", fix, blocks=("build",))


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
        finding = _unexposed(snapshot, "under WSL, torch may not find the GPU", evidence, fix)
    else:
        return
    yield replace(finding, severity="warning", blocks=())


CHECKS = (rocm_gfx_unsupported, rocm_gfx_override, rocm_permissions, rocm_igpu, rocm_version_mismatch)
