"""What a reader of a report wants to know of the interpreter and of a torch that runs. Each message is one fact."""

from __future__ import annotations

import contextlib
import importlib
import platform
import sys
from typing import Any, Callable


def main(send: Callable[[dict[str, Any]], None], with_torch: bool) -> None:
    send({"Python version": f"{' '.join(sys.version.split())} ({sys.maxsize.bit_length() + 1}-bit runtime)"})
    send({"Python platform": platform.platform()})
    if not with_torch:
        return
    import torch

    def configured(name: str) -> str | None:
        return next((line.split()[-1] for line in torch.__config__.show().splitlines() if name in line), None)

    def xpus() -> str:
        devices = map(torch.xpu.get_device_properties, range(torch.xpu.device_count()))
        return ", ".join(f"{each.name} (driver {each.driver_version})" for each in devices)

    questions: dict[str, Callable[[], object]] = {
        "Is CUDA available": lambda: torch.cuda.is_available(),
        "cuDNN version": lambda: torch.backends.cudnn.version(),
        "Is XPU available": lambda: torch.xpu.is_available(),
        "XPU used to build PyTorch": lambda: torch.version.xpu,
        "Intel GPU models": xpus,
        "HIP runtime version": lambda: configured("HIP Runtime"),
        "MIOpen runtime version": lambda: configured("MIOpen"),
        "Is XNNPACK available": lambda: importlib.import_module("torch.backends.xnnpack").enabled,
        "CPU capability in use": lambda: torch.backends.cpu.get_cpu_capability(),
    }
    for label, ask in questions.items():
        # Older releases lack some of these.
        with contextlib.suppress(Exception):
            if (answer := ask()) not in (None, ""):
                send({label: str(answer)})
