"""The GPUs that one source lists, and which of them CUDA_VISIBLE_DEVICES leaves. Their UUIDs stay in the probe."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from envdoctor.sdk.facts import Gpu, GpuState, NvidiaSource, frozen
from envdoctor.sdk.versions import release

UNNAMED = "NVIDIA GPU"
DRIVER_VERSION = re.compile(r"\d{2,4}\.\d{1,3}(?:\.\d{1,3})?")
_LIBRARY_VERSION = re.compile(r"\.so\.(\d{3,4}\.\d{1,3}(?:\.\d{1,3})?)$")
# CUDA reads an index as strtoul does, so `1x` is 1.
_INDEX = re.compile(r"\+?(\d{1,9})")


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
