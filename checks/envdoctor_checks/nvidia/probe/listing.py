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

from envdoctor.sdk.facts import Gpu, GpuState, Json, NvidiaSource, frozen, nvidia
from envdoctor.sdk.probing import Completed, Hindrances, Host
from envdoctor.sdk.versions import release
from envdoctor_checks.nvidia import PACK

UNNAMED = "NVIDIA GPU"
DRIVER_VERSION = re.compile(r"\d{2,4}\.\d{1,3}(?:\.\d{1,3})?")
_LIBRARY_VERSION = re.compile(r"\.so\.(\d{3,4}\.\d{1,3}(?:\.\d{1,3})?)$")
# CUDA reads an index as strtoul does, so `1x` is 1.
_INDEX = re.compile(r"\+?(\d{1,9})")
_COMPUTE_MODES: dict[int, Literal["default", "exclusive", "prohibited"]] = {
    0: "default",
    1: "exclusive",
    2: "prohibited",
    3: "exclusive",
}
_NO_ANSWER = (None, nvidia.NVML_LIBRARY_NOT_FOUND)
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


@frozen
class Device:
    gpu: Gpu
    state: GpuState | None = None
    uuid: str | None = None
    # None when the source does not list MIG instances.
    mig_uuids: tuple[str, ...] | None = None


@frozen
class Listing:
    source: NvidiaSource
    driver: str | None = None
    cuda: str | None = None
    devices: tuple[Device, ...] = ()
    # NVML's code for why it could not start.
    error: int | None = None
    library_version: str | None = None
    # Set when it hung, crashed or answered nonsense.
    failure: str | None = None
    timed_out: bool = False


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
            if not all(_can_tell(device, entry) for device in devices):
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


def _can_tell(device: Device, entry: str) -> bool:
    return device.uuid is not None and (entry.startswith("GPU-") or device.mig_uuids is not None)


def _has_id(device: Device, entry: str) -> bool:
    # Before R470, an instance was named MIG-GPU-uuid/1/0.
    prefix = entry.removeprefix("MIG-").partition("/")[0] if entry.startswith("MIG-GPU-") else entry
    return any(uuid.lower().startswith(prefix.lower()) for uuid in (device.uuid or "", *(device.mig_uuids or ())))


def ask_driver(host: Host) -> Listing:
    # Its silence is a fact of its own, which does not count for a target.
    host = replace(host, hindrances=Hindrances())
    nvml = _read_nvml(host)
    # nvidia-smi is a client of NVML, and would only repeat its answer or its hang.
    if nvml.driver or nvml.devices or nvml.timed_out or nvml.error not in _NO_ANSWER:
        return nvml
    smi = read_smi(host)
    return smi if smi.driver or smi.failure or smi.error not in _NO_ANSWER else nvml


def _read_nvml(host: Host) -> Listing:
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
    return next((code for code in errors if code in (nvidia.NVML_GPU_IS_LOST, nvidia.NVML_RESET_REQUIRED)), None)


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
    return host.ask([program, f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"])


def _device_in_row(index: int, uuid: str, name: str, memory: str, free: str, capability: str = "") -> Device:
    arch = "sm_" + capability.replace(".", "") if re.fullmatch(r"[1-9]\d?\.\d", capability) else None
    return Device(Gpu(name[:96], "nvidia", arch, index, _bytes(memory), _bytes(free)), uuid=uuid)


def _bytes(mebibytes: str) -> int | None:
    return int(mebibytes) * _MIB if re.fullmatch(r"[0-9]{1,9}", mebibytes) else None
