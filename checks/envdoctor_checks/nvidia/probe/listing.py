"""The driver's own account of its GPUs, and which of them CUDA_VISIBLE_DEVICES leaves. Their UUIDs stay in the probe.

It comes through nvidia-ml-py in a child or, where NVML cannot be loaded, from nvidia-smi.
"""

import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from envdoctor.sdk.facts import ComputeMode, Gpu, GpuState, Json, Nvidia, Nvml, frozen
from envdoctor.sdk.probing import Hindrances, Host
from envdoctor.sdk.versions import release
from envdoctor_checks.nvidia import PACK

UNNAMED = "NVIDIA GPU"
DRIVER_VERSION = re.compile(r"\d{2,4}\.\d{1,3}(?:\.\d{1,3})?")
_LIBRARY_VERSION = re.compile(r"\.so\.(\d{3,4}\.\d{1,3}(?:\.\d{1,3})?)$")
# CUDA reads an index as strtoul does, so `1x` is 1.
_INDEX = re.compile(r"\+?(\d{1,9})")
_COMPUTE_MODES: dict[int, ComputeMode] = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_NO_ANSWER = (None, Nvml.LIBRARY_NOT_FOUND)
_MOST_DEVICES = 256
_FABRIC_NOT_STARTED, _FABRIC_IN_PROGRESS, _FABRIC_COMPLETED = 1, 2, 3
_FIELDS = ("driver_version", "uuid", "name", "memory.total", "memory.free", "compute_cap")
_MIB = 1024 * 1024
# From users' transcripts of nvidia-smi, and nvidia-ml-py's error strings. The first match counts.
_ERRORS = {
    "version mismatch": Nvml.VERSION_MISMATCH,
    "couldn't communicate with the nvidia driver": Nvml.DRIVER_NOT_LOADED,
    "driver not loaded": Nvml.DRIVER_NOT_LOADED,
    "couldn't find libnvidia-ml": Nvml.LIBRARY_NOT_FOUND,
    "insufficient permissions": Nvml.NO_PERMISSION,
    "blocked by the operating system": Nvml.BLOCKED_BY_SYSTEM,
    "unable to determine the device handle": Nvml.GPU_IS_LOST,
    "failed to initialize nvml": Nvml.UNKNOWN_ERROR,
    "no devices were found": None,
}


@frozen
class Device:
    gpu: Gpu
    uuid: str | None = None
    # None when the source does not list MIG instances.
    mig_uuids: tuple[str, ...] | None = None


# What the driver says, but for the GPUs, and then those.
Listing = tuple[Nvidia, list[Device]]


def cuda_version(number: int | None) -> str | None:
    """CUDA's 12060 is `12.6`."""
    return f"{number // 1000}.{number % 1000 // 10}" if number and 1000 <= number < 100_000 else None


def library_version(file_name: str | None) -> str | None:
    """The driver release in `libcuda.so.575.57.08`. WSL's and Jetson's `libcuda.so.1.1` has none."""
    found = _LIBRARY_VERSION.search(file_name or "")
    return found[1] if found else None


def with_visibility(devices: Sequence[Device], environ: Mapping[str, str]) -> tuple[Gpu, ...]:
    value = environ.get("CUDA_VISIBLE_DEVICES")
    if value is None:
        return tuple(device.gpu for device in devices)
    by_bus = environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    shown = _select(list(devices) if by_bus else sorted(devices, key=_speed, reverse=True), value)
    return tuple(replace(device.gpu, visible=device in shown) for device in devices)


def _speed(device: Device) -> tuple[int, tuple[int, ...]]:
    """CUDA puts the fastest GPU first, by a rule that it does not publish; memory and generation approximate it."""
    return device.gpu.memory or 0, release((device.gpu.arch or "").removeprefix("sm_"))


def _select(devices: list[Device], value: str) -> list[Device]:
    shown: list[Device] = []
    for entry in (entry.strip() for entry in value.split(",")):
        if entry.startswith(("GPU-", "MIG-")):
            # The source did not give the ids to compare with.
            if any(each.uuid is None or (entry.startswith("MIG-") and each.mig_uuids is None) for each in devices):
                return devices
            matches = [device for device in devices if _has_id(device, entry)]
        else:
            index = _INDEX.match(entry)
            matches = devices[int(index[1]) :][:1] if index else []
        if len(matches) != 1:  # An invalid entry ends the list.
            break
        if matches[0] in shown and not entry.startswith("MIG-"):  # A repeated one voids it.
            return []
        shown += matches
    return shown


def _has_id(device: Device, entry: str) -> bool:
    # Before R470, an instance was named MIG-GPU-uuid/1/0.
    prefix = entry.removeprefix("MIG-").partition("/")[0] if entry.startswith("MIG-GPU-") else entry
    return any(uuid.lower().startswith(prefix.lower()) for uuid in (device.uuid or "", *(device.mig_uuids or ())))


def ask_driver(host: Host) -> Listing:
    # Its silence is a fact of its own, which does not count for a target.
    host = replace(host, hindrances=Hindrances())
    nvml, devices = _read_nvml(host)
    # nvidia-smi is a client of NVML, and would only repeat its answer or its hang.
    if nvml.driver or devices or nvml.timed_out or nvml.nvml_error not in _NO_ANSWER:
        return nvml, devices
    smi, devices = read_smi(host)
    return (smi, devices) if smi.driver or smi.failure or smi.nvml_error not in _NO_ANSWER else (nvml, [])


def _read_nvml(host: Host) -> Listing:
    binding = next(filter(host.is_file, (os.path.join(folder, "pynvml.py") for folder in sys.path if folder)), None)
    said, failure, timed_out = _ask_for_everything(host, binding) if binding else ({}, None, False)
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
    nvidia = Nvidia(
        driver,
        failure=failure,
        timed_out=timed_out,
        driver_source="nvml" if driver else None,
        gpus_source="nvml" if count else None,
        cuda=cuda_version(said.get("cuda")),
        nvml_error=error,
        nvml_version=library_version(said.get("library")),
        states=tuple(_state(said, index) for index in range(count)),
    )
    return nvidia, [_device(said, index) for index in range(count)]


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
    return next((code for code in errors if code in Nvml.LOSSES), None)


def _device(said: dict[str, Json], index: int) -> Device:
    major, minor = said.get(f"{index}:capability") or (0, 0)
    arch = f"sm_{major}{minor}" if 0 < major < 100 and 0 <= minor < 10 else None
    memory, memory_free = said.get(f"{index}:memory") or (None, None)
    mig = said.get(f"{index}:mig")
    gpu = Gpu(said.get(f"{index}:name") or UNNAMED, "nvidia", arch, index, memory, memory_free)
    return Device(gpu, said.get(f"{index}:uuid"), None if mig is None else tuple(mig or ()))


def _state(said: dict[str, Json], index: int) -> GpuState:
    mig = said.get(f"{index}:mig")
    return GpuState(
        index,
        said.get(f"{index}:handle:error") or _loss(said, f"{index}:"),
        len(mig) if isinstance(mig, list) else None,
        _COMPUTE_MODES.get(said.get(f"{index}:compute_mode", -1)),
        _fabric(*said.get(f"{index}:fabric") or (0, 0)),
    )


def _fabric(state: int, status: int) -> Literal["pending", "ready", "failed"] | None:
    if state == _FABRIC_COMPLETED:
        return "failed" if status else "ready"
    return "pending" if state in (_FABRIC_NOT_STARTED, _FABRIC_IN_PROGRESS) else None


def read_smi(host: Host) -> Listing:
    program = host.which("nvidia-smi") or host.system_path("/usr/lib/wsl/lib/nvidia-smi")
    if not host.is_file(program):
        return Nvidia(), []
    # Older drivers lack compute_cap.
    for fields in (_FIELDS, _FIELDS[:-1]):
        done = host.ask([program, f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"])
        if "not a valid field" not in done.output:
            break
    if done.timed_out:
        return Nvidia(failure=f"nvidia-smi {done.failure}", timed_out=True), []
    lines = ([cell.strip() for cell in line.split(",")] for line in done.stdout.splitlines())
    rows = [row for row in lines if len(row) in (len(_FIELDS) - 1, len(_FIELDS)) and DRIVER_VERSION.fullmatch(row[0])]
    if rows:
        devices = [_device_in_row(index, *row[1:]) for index, row in enumerate(rows)]
        return Nvidia(rows[0][0], driver_source="nvidia-smi", gpus_source="nvidia-smi"), devices
    for words, error in _ERRORS.items():
        if words in done.output.lower():
            return Nvidia(nvml_error=error), []
    return Nvidia(failure=f"nvidia-smi {done.failure or 'gave an answer that cannot be read'}"), []


def _device_in_row(index: int, uuid: str, name: str, memory: str, free: str, capability: str = "") -> Device:
    arch = "sm_" + capability.replace(".", "") if re.fullmatch(r"[1-9]\d?\.\d", capability) else None
    return Device(Gpu(name[:96], "nvidia", arch, index, _bytes(memory), _bytes(free)), uuid=uuid)


def _bytes(mebibytes: str) -> int | None:
    return int(mebibytes) * _MIB if re.fullmatch(r"[0-9]{1,9}", mebibytes) else None
