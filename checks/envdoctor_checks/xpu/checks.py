"""Intel GPUs. They matter only to an XPU build of torch, and only on the machine itself."""

import re
from collections.abc import Iterator
from functools import partial

from envdoctor.sdk.checking import Context, Finding, Fix, UnsetVariable, by_hand, check, error, warning
from envdoctor.sdk.facts import Snapshot, known
from envdoctor_checks.common.devices import refusal, ways_in
from envdoctor_checks.common.system_packages import as_root
from envdoctor_checks.xpu.facts import IntelGpu, Xpu

_GUIDE = "https://docs.pytorch.org/docs/stable/notes/get_start_xpu.html"
_DRIVERS = "https://dgpu-docs.intel.com/driver/client/overview.html"
_KERNEL_DRIVERS = ("i915", "xe")
_DOCKER = "docker run --device /dev/dri"
_FILTERS = ("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR")
_blocked = partial(error, blocks=("device",), subjects=("xpu",), predicts=("matmul:xpu*",))


def _facts(snapshot: Snapshot) -> Xpu | None:
    return known(snapshot.facts(Xpu)) if snapshot.torch_for("xpu") and not snapshot.target else None


@check(
    "xpu-driver",
    what="The Intel GPU lacks its kernel driver or Level Zero, or is not one that torch is validated on.",
    why="`torch.xpu.is_available()` is False, with the warning `XPU device count is zero!`. Wheels bring no driver.",
    fix="Install Intel's GPU driver with Level Zero: on Ubuntu, libze-intel-gpu1 and libze1.",
    sources=(_GUIDE,),
)
def xpu_driver(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if (xpu := _facts(snapshot)) is None:
        return
    if not xpu.devices:
        if xpu.unlisted and not known(snapshot.gpus):
            evidence = f"PCI device {xpu.unlisted[0]:#06x} is of no family that torch is validated on"
            fix = Fix(f"compare it with the hardware list at {_GUIDE}")
            title = "torch may not be able to use this Intel GPU"
            yield warning(title, evidence, fix, blocks=("device",), subjects=("xpu",), predicts=("matmul:xpu*",))
        return
    first = xpu.devices[0]
    title = f"torch cannot use the {first.name}"
    is_unseen = any(result.key == "devices:xpu" and result.outcome == "skipped" for result in snapshot.smoke)
    if not any(device.kernel_driver in _KERNEL_DRIVERS for device in xpu.devices):
        evidence = f"it is bound to {first.kernel_driver or 'no kernel driver'}, and needs i915 or xe"
        yield _blocked(title, evidence, Fix(f"install a kernel that knows this GPU: {_DRIVERS}"))
    elif xpu.missing_libraries:
        evidence = f"Level Zero is not installed: there is no {' and no '.join(xpu.missing_libraries)}"
        yield _blocked(title, evidence, _install_level_zero(snapshot, first))
    elif is_unseen and any(device.can_open for device in xpu.devices):
        filters = [name for name in _FILTERS if snapshot.variable(name) is not None]
        fixes = [Fix(f"stop {name} from hiding it", (UnsetVariable(name),)) for name in filters]
        fixes.append(Fix(f"update Intel's compute runtime, which may be older than the GPU: {_DRIVERS}"))
        evidence = "torch finds no XPU device, though the GPU can be opened and Level Zero is installed"
        yield _blocked(title, evidence, *fixes, basis="observed", predicts=())


def _install_level_zero(snapshot: Snapshot, gpu: IntelGpu) -> Fix:
    """The PPA is for client GPUs, from Ubuntu 24.04."""
    if "Data Center" in gpu.name:
        return Fix(f"install Intel's data center GPU driver, as {_GUIDE} describes")
    system, summary = snapshot.known_system, f"install Intel's compute runtime, as {_DRIVERS} describes"
    ubuntu = re.match(r"Ubuntu (\d\d)\.", system.name or "")
    if not ubuntu or int(ubuntu[1]) < 24:
        return Fix(summary)
    commands = (
        "apt-get update",
        "apt-get install -y software-properties-common",
        "add-apt-repository -y ppa:kobuk-team/intel-graphics",
        "apt-get install -y libze-intel-gpu1 libze1 intel-opencl-icd intel-ocloc",
    )
    return Fix(summary, tuple(as_root(system, command) for command in commands))


@check(
    "xpu-permissions",
    what="This user, or this container, cannot open the Intel GPU's render node.",
    why="Level Zero reaches the GPU through /dev/dri/renderD*, and torch finds no device without it.",
    fix="Join the group of /dev/dri/renderD*; give a container --device /dev/dri.",
    sources=(_GUIDE,),
)
def xpu_permissions(context: Context) -> Iterator[Finding]:
    xpu, system = _facts(context.snapshot), context.snapshot.known_system
    driven = [device for device in xpu.devices if device.kernel_driver in _KERNEL_DRIVERS] if xpu else []
    if not driven or any(device.can_open for device in driven):
        return
    device = next((device for device in driven if device.node), driven[0])
    if device.node:
        evidence = refusal(device.node)
        fixes = ways_in(system, [device.node], _DOCKER, Fix("have udev give it to the group render, and join that"))
    else:
        evidence, fixes = "it has no render node in /dev/dri", [Fix("ask the scheduler or administrator for the GPU")]
        if system.container:
            fixes = [by_hand("start the container with the devices", f"{_DOCKER} IMAGE")]
    yield _blocked(f"torch cannot open the {device.name}", evidence, *fixes)


CHECKS = (xpu_driver, xpu_permissions)
