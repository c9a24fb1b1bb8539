"""Which GPUs CUDA_VISIBLE_DEVICES leaves to CUDA."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from envdoctor.sdk.facts import Gpu
from envdoctor.sdk.versions import release
from envdoctor_checks.nvidia.probe.listing import Device

# CUDA reads an index as strtoul does, so `1x` is 1.
_INDEX = re.compile(r"\+?(\d{1,9})")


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
