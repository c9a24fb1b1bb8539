"""torch_xla: a real run, and the counters that it keeps of ops sent to the CPU."""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import os
import pathlib
from typing import Iterator

import torch

from .backend import Absent, Backend

_GOOGLE = "0x1ae0"


def open_backend() -> Backend:
    if importlib.util.find_spec("torch_xla") is None:
        return Absent("torch_xla is not installed")
    # With no chip to find, libtpu must not be started: it may ask the cloud metadata service.
    if os.environ.get("PJRT_DEVICE", "").upper()[:3] in ("", "TPU") and not _has_tpu():
        os.environ["PJRT_DEVICE"] = "CPU"
    return XlaBackend()


def _has_tpu() -> bool:
    vendors = (path.read_text().strip() for path in pathlib.Path("/sys/bus/pci/devices").glob("*/vendor"))
    return bool(glob.glob("/dev/accel[0-9]*") + glob.glob("/dev/vfio/[0-9]*")) and _GOOGLE in vendors


class XlaBackend(Backend):
    compiler = "openxla"
    # torch_xla's functionalised tensors fail in inference mode.
    without_gradients = torch.no_grad

    def __init__(self) -> None:
        import torch_xla
        from torch_xla import runtime
        from torch_xla.core import xla_model
        from torch_xla.debug import metrics

        self._metrics, self._wait = metrics, xla_model.wait_device_ops
        self._step = getattr(torch_xla, "sync", None) or xla_model.mark_step
        self.device = (getattr(torch_xla, "device", None) or xla_model.xla_device)()
        self.kind = runtime.device_type()
        self.runs_on = f"PJRT_DEVICE={self.kind}"
        self.method = f"a run with torch_xla {torch_xla.__version__} on {self.runs_on}, and its fallback counters"
        if self.kind == "CPU":
            self.method += "; no accelerator took part, so the times and the difference are those of XLA on the CPU"
        else:
            # These chips multiply float32 in bfloat16.
            self.tolerance = 3e-2

    def synchronise(self) -> None:
        self._step()
        self._wait()

    @contextlib.contextmanager
    def fallbacks(self) -> Iterator[list[str]]:
        found: list[str] = []
        self._metrics.clear_counters()
        yield found
        # A custom op that falls back is counted under its own namespace.
        for name in self._metrics.counter_names():
            namespace, _, op = name.partition("::")
            if op and namespace != "xla" and hasattr(getattr(torch.ops, namespace), op.partition(".")[0]):
                found += [name] if self._metrics.counter_value(name) else []
