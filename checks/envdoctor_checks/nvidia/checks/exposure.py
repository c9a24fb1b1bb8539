"""A working GPU that this process is not given."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, Manual, UnsetVariable, check
from envdoctor.sdk.facts import Nvidia, Snapshot
from envdoctor_checks.common.device_access import be_given_the_device, refusal, ways_in
from envdoctor_checks.common.devices import as_risk, names, system_of
from envdoctor_checks.nvidia.checks.common import device_fault, for_another_vendor, hidden_on_purpose, this_machine
from envdoctor_checks.nvidia.checks.obstacles import Obstacle, closed_nodes, missing_nodes, obstacle

ID = "gpu-not-exposed"
_CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"
_DOCKER = "docker run --gpus all"
_MAY_NOT_OPEN = "torch cannot use the GPU: this user may not open it"
_OPEN_TO_ALL = Fix(
    "open the devices to all, as they are unless a module option such as NVreg_DeviceFileMode closes them",
    (
        Manual("sudo chmod a+rw /dev/nvidiactl /dev/nvidia-uvm /dev/nvidia[0-9]*"),
        Manual("grep -r NVreg_DeviceFile /etc/modprobe.d"),
    ),
)
_WITH_GPUS = Fix(
    "start the container with GPUs (in Kubernetes, set a limit for nvidia.com/gpu)",
    (Manual("docker run --gpus all IMAGE"),),
)
_WITH_COMPUTE = Fix(
    f"start the container with the compute capability, or set {_CAPABILITIES} so in the image",
    (Manual(f"docker run --gpus all -e {_CAPABILITIES}=compute,utility IMAGE"),),
)


@check(
    ID,
    what="The machine has a GPU and a driver, but this process cannot reach it: a container started without it or "
    "without libcuda, device nodes that are missing or closed, by their mode or by a cgroup, CUDA_VISIBLE_DEVICES, "
    "an empty MIG layout, or the compute mode Prohibited.",
    why="torch sees no GPU, and many programs then run on the CPU without a word. Hiding the GPUs on purpose is "
    "only noted, unless `device` is required.",
    fix="Pass the GPU in (`--gpus all`, with the NVIDIA Container Toolkit, or the scheduler's GPU option), and check "
    "CUDA_VISIBLE_DEVICES.",
    sources=(
        "https://docs.nvidia.com/datacenter/cloud-native/container-toolkit/latest/docker-specialized.html",
        "https://docs.nvidia.com/cuda/cuda-programming-guide/05-appendices/environment-variables.html",
    ),
    guards=("device",),
)
def gpu_not_exposed(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if snapshot.target and _lacks_compute(snapshot) and not for_another_vendor(snapshot):
        # The command that starts the container may still override it.
        yield replace(_no_libcuda(snapshot), severity="warning")
    if not (nvidia := this_machine(context)):
        return
    match obstacle(context, nvidia):
        case Obstacle.NOT_IN_CONTAINER:
            yield _not_in_container(snapshot, nvidia)
        case Obstacle.LIBCUDA_NOT_MOUNTED:
            yield _no_libcuda(snapshot)
        case Obstacle.NODES_MISSING:
            yield _no_nodes(snapshot, nvidia)
        case Obstacle.NODES_CLOSED:
            yield _closed(snapshot, nvidia)
        case Obstacle.WITHHELD:
            yield _withheld(snapshot, nvidia)
        case _ if nvidia.gpus and not any(gpu.visible for gpu in nvidia.gpus):
            yield _hidden(snapshot, nvidia)
        case _:
            yield from _closed_by_mode(snapshot, nvidia)


def _not_in_container(snapshot: Snapshot, nvidia: Nvidia) -> Finding:
    evidence = [f"the host has {names(nvidia.gpus) or 'a GPU'}, but there is no /dev/nvidiactl here"]
    title = "torch cannot use the GPU: this container was started without it"
    finding = device_fault(snapshot, ID, title, evidence, _WITH_GPUS)
    if snapshot.variable("NVIDIA_VISIBLE_DEVICES") == "none":
        return replace(finding, severity="info", evidence=(*evidence, "NVIDIA_VISIBLE_DEVICES=none"))
    return finding


def _no_nodes(snapshot: Snapshot, nvidia: Nvidia) -> Finding:
    evidence = [f"there is no /dev/{name}" for name in missing_nodes(snapshot, nvidia)]
    then = ", then start a new container" if system_of(snapshot).container else ""
    fix = Fix(f"create them on the host{then}", (Manual("sudo nvidia-modprobe -u -c 0"),))
    return device_fault(snapshot, ID, "torch cannot use the GPU: device nodes are missing", evidence, fix)


def _lacks_compute(snapshot: Snapshot) -> bool:
    value = snapshot.variable(_CAPABILITIES)
    return bool(value) and {"compute", "all"}.isdisjoint(re.findall(r"\w+", value or ""))


def _no_libcuda(snapshot: Snapshot) -> Finding:
    title = "torch cannot use the GPU: the container is not given libcuda"
    if _lacks_compute(snapshot):
        evidence = f"{_CAPABILITIES}={snapshot.variable(_CAPABILITIES)} lacks `compute`"
        return device_fault(snapshot, ID, title, [evidence], _WITH_COMPUTE)
    mounted = Fix("if the driver is mounted at /usr/local/nvidia, add its lib64 to LD_LIBRARY_PATH")
    return device_fault(snapshot, ID, title, ["the loader finds no libcuda.so.1"], _WITH_COMPUTE, mounted)


def _closed(snapshot: Snapshot, nvidia: Nvidia) -> Finding:
    files = closed_nodes(nvidia)
    if not files:
        look = Fix("see who may open the devices", (Manual("ls -l /dev/nvidia*"),))
        return device_fault(snapshot, ID, _MAY_NOT_OPEN, ['NVML says "Insufficient Permissions"'], look, _OPEN_TO_ALL)
    denied = [file for file in files if file.state == "denied"]
    title = _MAY_NOT_OPEN if denied else "torch cannot use the GPU: this process was not given it"
    fixes = ways_in(system_of(snapshot), files, _DOCKER, _OPEN_TO_ALL)
    return device_fault(snapshot, ID, title, map(refusal, (denied or files)[:2]), *fixes)


def _withheld(snapshot: Snapshot, nvidia: Nvidia) -> Finding:
    system = system_of(snapshot)
    evidence = f"NVML fails with error {nvidia.nvml_error}" if nvidia.nvml_error else "NVML can open no GPU"
    if system.container:
        fixes = be_given_the_device(system, _DOCKER)
    elif system.wsl:
        fixes = [Fix("update and restart WSL, from Windows", (Manual("wsl --update"), Manual("wsl --shutdown")))]
    else:
        read_the_log = Fix("otherwise, see why the driver did not start it", (Manual("sudo dmesg | grep NVRM"),))
        fixes = [*be_given_the_device(system, _DOCKER), read_the_log]
    title = "torch cannot use the GPU: the driver does not offer it to this process"
    return device_fault(snapshot, ID, title, [evidence], *fixes, basis="observed")


def _hidden(snapshot: Snapshot, nvidia: Nvidia) -> Finding:
    value = snapshot.variable("CUDA_VISIBLE_DEVICES")
    evidence = [f"CUDA_VISIBLE_DEVICES={value!r} selects none of: {names(nvidia.gpus)}"]
    fix = Fix("show every GPU", (UnsetVariable("CUDA_VISIBLE_DEVICES"),))
    finding = device_fault(snapshot, ID, "torch sees no GPU: CUDA_VISIBLE_DEVICES hides them all", evidence, fix)
    if hidden_on_purpose(snapshot):
        return replace(finding, severity="info")
    rule = f"indexes here go from 0 to {len(nvidia.gpus) - 1}; an invalid entry ends the list, and a repeat voids it"
    return replace(finding, evidence=(*evidence, rule))


def _closed_by_mode(snapshot: Snapshot, nvidia: Nvidia) -> Iterator[Finding]:
    visible = {gpu.index for gpu in nvidia.gpus if gpu.visible}
    states = [state for state in nvidia.states if state.index in visible]
    evidence, commands = [], []
    for state in states:
        if state.compute_mode == "prohibited":
            evidence.append(f"GPU {state.index} is in the compute mode Prohibited")
            commands.append(Manual(f"sudo nvidia-smi -i {state.index} -c DEFAULT"))
        elif state.mig_instances == 0:
            evidence.append(f"GPU {state.index} has MIG on, but no instance")
            commands.append(Manual(f"sudo nvidia-smi -i {state.index} -mig 0"))
    if evidence:
        fix = Fix("return to the default mode", tuple(commands))
        finding = device_fault(snapshot, ID, "a GPU's mode lets no process use it", evidence, fix)
        yield finding if len(evidence) == len(states) else as_risk(finding)
