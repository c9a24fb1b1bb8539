"""What a backend tells the study. As it stands, this class is the CPU."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator, NamedTuple

import torch

from .sources import Place


class OpCall(NamedTuple):
    name: str
    placement: str
    note: str
    place: Place | None
    module: str


class Backend:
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

    def synchronise(self) -> None:
        """Wait until the device has computed everything."""

    @contextlib.contextmanager
    def fallbacks(self) -> Iterator[list[str]]:
        """Afterwards, the list holds what the backend's own records say went to the CPU meanwhile."""
        yield []

    def judge(self, _op: Any) -> tuple[str, str]:
        """The placement of an op that ran and did not fall back, with a note."""
        return "device", ""

    def lower(self, _model: Any) -> tuple[list[OpCall], Callable[[], Any] | None] | None:
        """For a backend that takes whole graphs: the graph's calls and, with a device, what builds the module."""
        return None


class Absent(Backend):
    """The ops can be listed, but nothing here knows where they would run."""

    runs_on = None
    basis = "unknown"

    def __init__(self, reason: str) -> None:
        self.method = f"{reason}, so the ops are only listed, from a run on the CPU"

    def judge(self, _op: Any) -> tuple[str, str]:
        return "unknown", ""
