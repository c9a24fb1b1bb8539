"""Asks NVML about the driver and each GPU. Each fact is announced and then sent, so a crash or a hang loses no other.

A GPU's facts are named after its index: `0:name`.
Arguments: `pynvml`, that module's path; `skip`, facts not to ask for.
"""

from __future__ import annotations

import ctypes
import importlib.util
import sys
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND, LIBRARY_NOT_FOUND, FUNCTION_NOT_FOUND = 2, 3, 6, 12, 13
MAX_DEVICES = 256


def main(send: Callable[[dict[str, Any]], None], arguments: dict[str, Any]) -> None:
    if sys.platform != "win32":
        try:
            ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            send({"start:error": LIBRARY_NOT_FOUND, "finished": True})
            return
        send({"library": mapped_library()})
    nvml = load(arguments["pynvml"])

    def attempt(name: str, query: Callable[[], Any]) -> Any:
        if name in arguments["skip"]:
            return None
        send({"asking": name})
        try:
            return query()
        except nvml.NVMLError as error:
            send({f"{name}:error": error.value})
        except Exception:
            # The binding is too old for the query, or cannot decode its answer.
            pass
        finally:
            send({"asking": None})
        return None

    def tell(name: str, query: Callable[[], Any]) -> Any:
        answer = attempt(name, query)
        send({name: answer})
        return answer

    if tell("start", lambda: nvml.nvmlInit() is None):
        tell("driver", lambda: text(nvml.nvmlSystemGetDriverVersion()))
        tell("cuda", lambda: nvml.nvmlSystemGetCudaDriverVersion())
        count = tell("count", lambda: nvml.nvmlDeviceGetCount()) or 0
        for index in range(count if count <= MAX_DEVICES else 0):
            handle = attempt(f"{index}:handle", partial(nvml.nvmlDeviceGetHandleByIndex, index))
            for name, query in QUERIES.items() if handle else ():
                tell(f"{index}:{name}", partial(query, nvml, handle))
    send({"finished": True})


def mapped_library() -> str | None:
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            return next((line.rsplit("/", 1)[-1].strip() for line in maps if "/libnvidia-ml.so" in line), None)
    except OSError:
        return None


def load(path: str) -> Any:
    """By path, because the abandoned `pynvml` distribution installs a package that hides this module."""
    spec = importlib.util.spec_from_file_location("pynvml", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules["pynvml"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def text(answer: str | bytes) -> str:
    return answer.decode("utf-8", "replace") if isinstance(answer, bytes) else answer


def memory(nvml: Any, handle: Any) -> list[int]:
    info = nvml.nvmlDeviceGetMemoryInfo(handle)
    return [info.total, info.free]


def mig_instances(nvml: Any, handle: Any) -> list[str] | bool:
    """Their UUIDs, or False when MIG is off."""
    try:
        if not nvml.nvmlDeviceGetMigMode(handle)[0]:
            return False
    except nvml.NVMLError as error:
        if error.value in (NOT_SUPPORTED, FUNCTION_NOT_FOUND):
            return False
        raise
    uuids = []
    for slot in range(min(nvml.nvmlDeviceGetMaxMigDeviceCount(handle), MAX_DEVICES)):
        try:
            instance = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
        except nvml.NVMLError as error:
            if error.value in (NOT_FOUND, INVALID_ARGUMENT):  # The slot is empty.
                continue
            raise
        uuids.append(text(nvml.nvmlDeviceGetUUID(instance)))
    return uuids


def fabric(nvml: Any, handle: Any) -> list[int]:
    info = nvml.c_nvmlGpuFabricInfo_t()
    nvml.nvmlDeviceGetGpuFabricInfo(handle, ctypes.byref(info))
    # The header's state is one byte, and some bindings declare it wider.
    return [info.state & 0xFF, info.status]


QUERIES: dict[str, Callable[[Any, Any], Any]] = {
    "name": lambda nvml, handle: text(nvml.nvmlDeviceGetName(handle)),
    "uuid": lambda nvml, handle: text(nvml.nvmlDeviceGetUUID(handle)),
    "capability": lambda nvml, handle: nvml.nvmlDeviceGetCudaComputeCapability(handle),
    "memory": memory,
    "compute_mode": lambda nvml, handle: nvml.nvmlDeviceGetComputeMode(handle),
    "mig": mig_instances,
    "fabric": fabric,
}
