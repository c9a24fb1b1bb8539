"""What one source says. It holds UUIDs, so it stays inside the probe."""

import re

from envdoctor.sdk.facts import Gpu, GpuState, Source, frozen

UNNAMED = "NVIDIA GPU"
DRIVER_VERSION = re.compile(r"\d{2,4}\.\d{1,3}(?:\.\d{1,3})?")
_LIBRARY_VERSION = re.compile(r"\.so\.(\d{3,4}\.\d{1,3}(?:\.\d{1,3})?)$")


@frozen
class Device:
    gpu: Gpu
    state: GpuState | None = None
    uuid: str | None = None
    # None when the source does not list MIG instances.
    mig_uuids: tuple[str, ...] | None = None


@frozen
class Listing:
    source: Source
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
