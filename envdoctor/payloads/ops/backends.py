"""The backends that run a model op by op, and what each tells the study."""

from __future__ import annotations

import contextlib
import functools
import glob
import importlib.util
import os
import pathlib
import re
from typing import Any, Callable, Iterator, NamedTuple

import torch

from .sources import Place

_FOR_EVERY_DEVICE = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_DECLARATIONS = "torchgen/packaged/ATen/native/native_functions.yaml"
_NATIVE_CPU_KERNEL = re.compile(r"^CPU: registered at \S+\.(cpp|cc|h):", re.M)
_GOOGLE = "0x1ae0"


class OpCall(NamedTuple):
    name: str
    placement: str
    note: str
    place: Place | None
    module: str


class Backend:
    """As it stands, this class is the CPU."""

    device: Any = "cpu"
    # What the model really runs on; None when the CPU only stands in, so that times and results would say nothing.
    runs_on: str | None = "the CPU"
    basis = "observed"
    method = "a run on the CPU, watched through the dispatcher"
    # It traces and lowers as Inductor does, and spares the slow part, code generation.
    compiler = "aot_eager"
    # For float32, as a share of the largest value.
    tolerance = 1e-4
    # Inference mode shows an op such as `lstm` whole, before it is split into the CPU's own kernels.
    without_gradients: Any = torch.inference_mode
    # The placement of an op that ran and did not fall back, with a note.
    verdict = "device", ""

    def synchronise(self) -> None:
        """Wait until the device has computed everything."""

    @contextlib.contextmanager
    def fallbacks(self) -> Iterator[list[str]]:
        """Afterwards, the list holds what the backend's own records say went to the CPU meanwhile."""
        yield []

    def judge(self, _op: Any) -> tuple[str, str]:
        return self.verdict

    def lower(self, _model: Any) -> tuple[list[OpCall], Callable[[], Any] | None] | None:
        """For a backend that takes whole graphs: the graph's calls and, with a device, what builds the module."""
        return None


class Absent(Backend):
    """The ops can be listed, but nothing here knows where they would run."""

    runs_on = None
    basis = "unknown"
    verdict = "unknown", ""

    def __init__(self, reason: str) -> None:
        self.method = f"{reason}, so the ops are only listed, from a run on the CPU"


def open_cuda() -> Backend:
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
    """CUDA without a GPU: the dispatcher's table of kernels."""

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
            if _is_declared_for_cuda(name):
                return "device", ""
            if name not in _declared() and _NATIVE_CPU_KERNEL.search(torch._C._dispatch_dump(name)):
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


def open_xla() -> Backend:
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
    """A real run, and the counters that torch_xla keeps of ops sent to the CPU."""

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


def open_neuron() -> Backend:
    if not hasattr(torch, "neuron") and importlib.util.find_spec("torch_xla"):
        os.environ["PJRT_DEVICE"] = "NEURON" if glob.glob("/dev/neuron[0-9]*") else "CPU"
        backend = XlaBackend()
        if backend.kind != "NEURON":
            backend.verdict = "unknown", "torch_xla lowers it, but with no chip Neuron's compiler was not asked"
        return backend
    if importlib.util.find_spec("torch_neuronx") is None:
        return Absent("torch-neuronx is not installed")
    return NativeNeuron()


class NativeNeuron(Backend):
    device = "neuron"
    runs_on = "neuron"
    compiler = "neuron"
    tolerance = 1e-2
    # Ops are shown as the device gets them, which is how its list names them.
    without_gradients = torch.no_grad
    method = "a run on the neuron device, and torch-neuronx's list of fallbacks"

    def __init__(self) -> None:
        import torch_neuronx

        self._records = torch_neuronx
        # With no chip, or a busy one, this raises.
        torch.zeros(1).to(self.device)

    def synchronise(self) -> None:
        torch.neuron.synchronize()

    @contextlib.contextmanager
    def fallbacks(self) -> Iterator[list[str]]:
        found: list[str] = []
        self._records.clear_op_tracking()
        yield found
        self.synchronise()
        found += self._records.get_fallback_ops()
