"""Device nodes that are closed to this process, and what opens them. It is the same for every vendor."""

from collections.abc import Sequence

from envdoctor.sdk.checking import Fix, Manual
from envdoctor.sdk.facts import DeviceFile, System
from envdoctor_checks.common.system_packages import as_root

RELEASE_FROM_VFIO = Fix("release the GPU from vfio-pci, which keeps it for a virtual machine, and reboot")


def refusal(file: DeviceFile) -> str:
    if file.state == "withheld":
        return f"the mode of {file.path} admits this user, but a device cgroup or a security module refuses it"
    owner = f", which belongs to group {file.group_name or file.group}" if file.group else ""
    return f"this user may not read and write {file.path}{owner}"


def ways_in(
    system: System, files: Sequence[DeviceFile], docker_run: str, without_group: Fix, *, is_gpu: bool = True
) -> list[Fix]:
    """`docker_run` starts a container with the devices. `without_group` opens nodes that have no group to join."""
    denied = [file for file in files if file.state == "denied"]
    if not denied:
        return be_given_the_device(system, docker_run, is_gpu=is_gpu)
    if not all(file.group for file in denied):
        return [without_group]
    if system.container:
        # A container needs the host's ids, since its own names differ.
        added = " ".join(sorted({f"--group-add {file.group}" for file in denied}))
        summary = "give the container's user the host's groups (rootless Podman: --group-add keep-groups)"
        return [Fix(summary, (Manual(f"{docker_run} {added} IMAGE"),))]
    groups = ",".join(sorted({str(file.group_name or file.group) for file in denied}))
    return [Fix("join the device's groups, then log in again", (as_root(system, f"usermod -a -G {groups} $LOGNAME"),))]


def be_given_the_device(system: System, docker_run: str, *, is_gpu: bool = True) -> list[Fix]:
    """No group and no file mode gets past a cgroup."""
    # These containers stay in the cgroup of the job that starts them.
    if system.container in (None, "apptainer", "singularity", "enroot"):
        return [Fix("under a scheduler, ask for the device", (Manual("srun --gpus=1 --pty bash"),) if is_gpu else ())]
    return [
        Fix("restart the container: a `systemctl daemon-reload` on the host can revoke its devices"),
        Fix("start it with the device (in Kubernetes, set a limit for it)", (Manual(f"{docker_run} IMAGE"),)),
    ]
