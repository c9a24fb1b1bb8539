"""nvidia-smi's CSV query, for where NVML cannot be loaded."""

import re

from envdoctor.sdk.facts import Gpu, nvidia
from envdoctor.sdk.probing import Completed, Host
from envdoctor_checks.nvidia.probe.listing import DRIVER_VERSION, Device, Listing

_FIELDS = ("driver_version", "uuid", "name", "memory.total", "memory.free", "compute_cap")
_MIB = 1024 * 1024
# From users' transcripts of nvidia-smi, and nvidia-ml-py's error strings. The first match counts.
_ERRORS = {
    "version mismatch": nvidia.NVML_VERSION_MISMATCH,
    "couldn't communicate with the nvidia driver": nvidia.NVML_DRIVER_NOT_LOADED,
    "driver not loaded": nvidia.NVML_DRIVER_NOT_LOADED,
    "couldn't find libnvidia-ml": nvidia.NVML_LIBRARY_NOT_FOUND,
    "insufficient permissions": nvidia.NVML_NO_PERMISSION,
    "blocked by the operating system": nvidia.NVML_BLOCKED_BY_SYSTEM,
    "unable to determine the device handle": nvidia.NVML_GPU_IS_LOST,
    "failed to initialize nvml": nvidia.NVML_UNKNOWN_ERROR,
    "no devices were found": None,
}


def read_smi(host: Host) -> Listing:
    program = host.which("nvidia-smi") or host.system_path("/usr/lib/wsl/lib/nvidia-smi")
    if not host.is_file(program):
        return Listing("nvidia-smi")
    done = _query(host, program, _FIELDS)
    if "not a valid field" in done.output:  # Older drivers lack compute_cap.
        done = _query(host, program, _FIELDS[:-1])
    if done.timed_out:
        return Listing("nvidia-smi", failure=f"nvidia-smi {done.failure}", timed_out=True)
    lines = ([cell.strip() for cell in line.split(",")] for line in done.stdout.splitlines())
    rows = [row for row in lines if len(row) in (len(_FIELDS) - 1, len(_FIELDS)) and DRIVER_VERSION.fullmatch(row[0])]
    if rows:
        devices = tuple(_device(index, *row[1:]) for index, row in enumerate(rows))
        return Listing("nvidia-smi", rows[0][0], devices=devices)
    for words, error in _ERRORS.items():
        if words in done.output.lower():
            return Listing("nvidia-smi", error=error)
    return Listing("nvidia-smi", failure=f"nvidia-smi {done.failure or 'gave an answer that cannot be read'}")


def _query(host: Host, program: str, fields: tuple[str, ...]) -> Completed:
    command = [program, f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    return host.ask(command)


def _device(index: int, uuid: str, name: str, memory: str, free: str, capability: str = "") -> Device:
    arch = "sm_" + capability.replace(".", "") if re.fullmatch(r"[1-9]\d?\.\d", capability) else None
    return Device(Gpu(name[:96], "nvidia", arch, index, _bytes(memory), _bytes(free)), uuid=uuid)


def _bytes(mebibytes: str) -> int | None:
    return int(mebibytes) * _MIB if re.fullmatch(r"[0-9]{1,9}", mebibytes) else None
