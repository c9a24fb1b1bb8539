"""CUDA: a run on the GPU or, with none, the dispatcher's table of kernels."""

from __future__ import annotations

import functools
import os
import re
from typing import Any

import torch

from .backend import Backend

_FOR_EVERY_DEVICE = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_DECLARATIONS = "torchgen/packaged/ATen/native/native_functions.yaml"


def open_backend() -> Backend:
    return CudaBackend() if torch.cuda.is_available() else KernelTable()


class CudaBackend(Backend):
    device = "cuda"
    # Convolutions use TF32.
    tolerance = 1e-2

    def __init__(self) -> None:
        self.runs_on = torch.cuda.get_device_name()
        self.method = f"a run on {self.runs_on}, watched through the dispatcher"

    def synchronise(self) -> None:
        torch.cuda.synchronize()


class KernelTable(Backend):
    runs_on = None
    basis = "inspected"

    def __init__(self) -> None:
        self._built = torch.backends.cuda.is_built()
        table = "the dispatcher's table" if self._built else "the table that this CPU build of torch ships"
        self.method = f"no GPU, so a run on the CPU against {table} of CUDA kernels; it says nothing of dtypes"

    def judge(self, op: Any) -> tuple[str, str]:
        name = op.name()
        has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
        if not torch._C._dispatch_has_kernel(name) or has_kernel("CUDA"):
            return "device", ""
        if any(map(has_kernel, _FOR_EVERY_DEVICE)):
            if op.namespace in ("aten", "prims", "prim", "profiler"):
                return "device", ""
            return "unknown", "one kernel serves every device; only a GPU shows whether it takes CUDA tensors"
        if not self._built:
            if name in _declared():
                if _is_declared_for_cuda(name):
                    return "device", ""
            elif re.search(r"^CPU: registered at \S+\.(cpp|cc|h):", torch._C._dispatch_dump(name), re.M):
                return "unknown", "a CUDA build of its library may have a kernel"
        return "unsupported", "no CUDA kernel is registered"


@functools.lru_cache(None)
def _declared() -> dict[str, str]:
    """Each op's entry, as text: PyYAML is no dependency of torch."""
    try:
        with open(os.path.join(os.path.dirname(torch.__path__[0]), _DECLARATIONS), encoding="utf-8") as file:
            entries = re.sub(r"#.*", "", file.read()).split("\n- func: ")[1:]
    except OSError:
        return {}
    return {"aten::" + entry.partition("(")[0]: entry for entry in entries}


def _is_declared_for_cuda(name: str) -> bool:
    entry = _declared().get(name, "")
    delegate = re.search(r"structured_delegate: (\S+)", entry)
    if re.search(r"^ +(\w+, *)*CUDA\b.*:|ufunc_inner_loop:", entry, re.M):
        return True
    return delegate is not None and _is_declared_for_cuda(f"aten::{delegate[1]}")
