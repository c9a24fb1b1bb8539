"""What stands between this process and an AMD GPU: the driver, the device nodes, their permissions, the variables."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from envdoctor.sdk.checking import Context, Finding, Fix, UnsetVariable, by_hand, check
from envdoctor.sdk.facts import DeviceFile, Snapshot, known
from envdoctor.sdk.versions import release
from envdoctor_checks.common.device_access import RELEASE_FROM_VFIO, be_given_the_device, refusal, ways_in
from envdoctor_checks.common.devices import as_risk, gpus_of, names
from envdoctor_checks.rocm import PCI_VENDOR
from envdoctor_checks.rocm.checks.kernels import fault, rocm_torch
from envdoctor_checks.rocm.facts import HIP_FILTERS, RUNTIME_FILTER, Rocm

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
    in_use = rocm_torch(snapshot) and snapshot.origin == "live"
    if not (rocm.gpus or (in_use and rocm.withheld)) or (not in_use and gpus_of(snapshot, "nvidia")):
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
    torch, name = rocm_torch(snapshot), HIP_FILTERS[0]
    outer, inner = snapshot.variable(RUNTIME_FILTER), snapshot.variable(name)
    if not (torch and outer and inner) or inner.count(",") <= outer.count(",") or release(torch.version) < (2, 6):
        return None
    evidence = [f"{name}={inner} names more GPUs than {RUNTIME_FILTER}={outer} leaves"]
    fix = Fix(f"choose the GPUs with {RUNTIME_FILTER} alone", (UnsetVariable(name),))
    return as_risk(_unexposed(snapshot, "torch may refuse to count the GPUs", evidence, fix))
