"""The driver's own account: through nvidia-ml-py in a child or, where NVML cannot be loaded, nvidia-smi."""

import os
import re
import sys
import time
from typing import Literal

from envdoctor.sdk.facts import NVML_GPU_IS_LOST, NVML_RESET_REQUIRED, Gpu, GpuState, Json, nvidia
from envdoctor.sdk.probing import Completed, Host
from envdoctor_checks.nvidia import PACK
from envdoctor_checks.nvidia.probe.listing import (
    DRIVER_VERSION,
    UNNAMED,
    Device,
    Listing,
    cuda_version,
    library_version,
)

_COMPUTE_MODES: dict[int, Literal["default", "exclusive", "prohibited"]] = {
    0: "default",
    1: "exclusive",
    2: "prohibited",
    3: "exclusive",
}
_MOST_DEVICES = 256
_FABRIC_NOT_STARTED, _FABRIC_IN_PROGRESS, _FABRIC_COMPLETED = 1, 2, 3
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


def read_nvml(host: Host) -> Listing:
    binding = next(filter(host.is_file, (os.path.join(folder, "pynvml.py") for folder in sys.path if folder)), None)
    if binding is None:
        return Listing("nvml")
    said, failure, timed_out = _ask_for_everything(host, binding)
    driver, count = said.get("driver"), said.get("count") or 0
    if driver is not None and not DRIVER_VERSION.fullmatch(driver):
        failure = failure or f"NVML gave {driver[:40]!a} as the driver's version"
        driver = None
    if count > _MOST_DEVICES:
        failure = failure or f"NVML counts {count} GPUs"
        count = 0
    error = said.get("start:error") or _loss(said, "count")
    if "count:error" in said and not error:
        failure = failure or f"NVML could not count the GPUs (error {said['count:error']})"
    devices = tuple(_device(said, index) for index in range(count))
    cuda, library = cuda_version(said.get("cuda")), library_version(said.get("library"))
    return Listing("nvml", driver, cuda, devices, error, library, failure, timed_out)


def _ask_for_everything(host: Host, binding: str) -> tuple[dict[str, Json], str | None, bool]:
    """The facts, what went wrong, and whether that was a time-out. After a crash it goes on without that fact."""
    said: dict[str, Json] = {}
    skip: list[str] = []
    failure = None
    deadline = time.monotonic() + host.timeout
    while True:
        answer = host.ask_payload(
            "NVML", sys.executable, PACK.path("payloads", "nvml.py"), {"pynvml": binding, "skip": skip}, ("-S",)
        )
        said["asking"] = None
        for message in answer.messages:
            said |= message
        # A child that never got as far as the library says nothing about the driver.
        if said.get("finished") or not (answer.messages or answer.process.timed_out):
            return said, failure, False
        failure = f"NVML {answer.process.failure or 'exited early'}"
        if answer.process.timed_out or said["asking"] in (None, "start") or time.monotonic() > deadline:
            return said, failure, answer.process.timed_out
        skip.append(said["asking"])


def _loss(said: dict[str, Json], prefix: str) -> int | None:
    """Any other error of a query costs only that query's fact."""
    errors = (code for name, code in said.items() if name.startswith(prefix) and name.endswith(":error"))
    return next((code for code in errors if code in (NVML_GPU_IS_LOST, NVML_RESET_REQUIRED)), None)


def _device(said: dict[str, Json], index: int) -> Device:
    def fact(name: str) -> Json:
        return said.get(f"{index}:{name}")

    major, minor = fact("capability") or (0, 0)
    arch = f"sm_{major}{minor}" if 0 < major < 100 and 0 <= minor < 10 else None
    memory, memory_free = fact("memory") or (None, None)
    mig = fact("mig")
    return Device(
        Gpu(fact("name") or UNNAMED, "nvidia", arch, index, memory, memory_free),
        GpuState(
            index,
            fact("handle:error") or _loss(said, f"{index}:"),
            len(mig) if isinstance(mig, list) else None,
            _COMPUTE_MODES.get(fact("compute_mode")),
            _fabric(*fact("fabric") or (0, 0)),
        ),
        fact("uuid"),
        None if mig is None else tuple(mig or ()),
    )


def _fabric(state: int, status: int) -> Literal["pending", "ready", "failed"] | None:
    if state == _FABRIC_COMPLETED:
        return "failed" if status else "ready"
    return "pending" if state in (_FABRIC_NOT_STARTED, _FABRIC_IN_PROGRESS) else None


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
        devices = tuple(_device_in_row(index, *row[1:]) for index, row in enumerate(rows))
        return Listing("nvidia-smi", rows[0][0], devices=devices)
    for words, error in _ERRORS.items():
        if words in done.output.lower():
            return Listing("nvidia-smi", error=error)
    return Listing("nvidia-smi", failure=f"nvidia-smi {done.failure or 'gave an answer that cannot be read'}")


def _query(host: Host, program: str, fields: tuple[str, ...]) -> Completed:
    command = [program, f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    return host.ask(command)


def _device_in_row(index: int, uuid: str, name: str, memory: str, free: str, capability: str = "") -> Device:
    arch = "sm_" + capability.replace(".", "") if re.fullmatch(r"[1-9]\d?\.\d", capability) else None
    return Device(Gpu(name[:96], "nvidia", arch, index, _bytes(memory), _bytes(free)), uuid=uuid)


def _bytes(mebibytes: str) -> int | None:
    return int(mebibytes) * _MIB if re.fullmatch(r"[0-9]{1,9}", mebibytes) else None
