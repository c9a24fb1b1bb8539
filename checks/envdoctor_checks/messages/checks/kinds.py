"""Messages whose cause follows from a value in them: a status number, or a module's name."""

from collections.abc import Callable
from dataclasses import replace

from envdoctor_checks.messages.checks.reading import Reading

# cudaError and CUresult agree on these numbers.
_CUDA_STATUS = {
    "34": ("the toolkit's link-time stub was loaded in the driver's place", "driver-stub", "library-shadowed"),
    "35": ("the driver is older than the CUDA runtime needs, or absent", "driver-too-old", "driver-missing"),
    "100": ("CUDA sees no GPU", "gpu-not-exposed", "driver-missing"),
    "209": ("the code that ran was not compiled for this GPU", "gpu-arch-unsupported"),
    "222": ("the driver cannot compile PTX from a newer CUDA than its own", "driver-ptx-too-new"),
    "802": ("the NVSwitch fabric is not up", "fabric-manager"),
    "803": ("the loaded libcuda does not belong to the kernel's driver", "driver-library-mismatch"),
    "804": ("a newer libcuda than the kernel's driver was loaded", "driver-library-mismatch"),
}


def _cuda_status(reading: Reading) -> Reading:
    return reading.means(*_CUDA_STATUS[reading.value("status")])


def _module_build(reading: Reading) -> Reading:
    return replace(reading, causes=("neuron-driver" if reading.value("neuron") else "driver-missing",))


def _core_undefined(reading: Reading) -> Reading:
    if reading.value("extension"):
        return reading.means("an extension's compiled part was not built", "toolkit-missing", "extension-abi")
    return reading


READERS: dict[str, Callable[[Reading], Reading]] = {
    "core-undefined": _core_undefined,
    "cuda-status": _cuda_status,
    "module-build": _module_build,
}
