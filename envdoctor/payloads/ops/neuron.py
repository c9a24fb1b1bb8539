"""AWS Neuron: the native device and its list of fallbacks, or the stack that is built on torch_xla."""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import os
from typing import Any, Iterator

import torch

from .backend import Absent, Backend
from .xla import XlaBackend


def open_backend() -> Backend:
    has_xla = importlib.util.find_spec("torch_xla") is not None
    if not hasattr(torch, "neuron") and has_xla:
        os.environ["PJRT_DEVICE"] = "NEURON" if glob.glob("/dev/neuron[0-9]*") else "CPU"
        return NeuronOnXla()
    if importlib.util.find_spec("torch_neuronx") is None:
        return Absent("torch-neuronx is not installed")
    return NativeNeuron()


class NeuronOnXla(XlaBackend):
    def judge(self, _op: Any) -> tuple[str, str]:
        if self.kind == "NEURON":
            return "device", ""
        return "unknown", "torch_xla lowers it, but with no chip Neuron's compiler was not asked"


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
