"""Times a model, and compares its results with the CPU's."""

from __future__ import annotations

import dataclasses
import statistics
import time
from typing import Any, Iterator, Mapping, NamedTuple

import torch

from .backends import Backend
from .loading import Model

_STEADY_CALLS, _STEADY_SECONDS = 5, 1.0
_HALF_TOLERANCE = 3e-2


class Measurement(NamedTuple):
    first_seconds: float
    steady_seconds: float
    outputs: dict[str, Any]
    # Whether a second call gave the same.
    repeats: bool


def measure(function: Any, model: Model, backend: Backend) -> Measurement:
    def call() -> tuple[float, dict[str, Any]]:
        inputs = model.inputs(backend.device)
        backend.synchronise()
        began = time.perf_counter()
        with torch.no_grad():
            result = function(*inputs)
        backend.synchronise()
        seconds = time.perf_counter() - began
        return seconds, {name: tensor.detach().cpu().clone() for name, tensor in _tensors(result, "output")}

    first, outputs = call()
    times: list[float] = []
    repeats = True
    while len(times) < _STEADY_CALLS and sum(times) < _STEADY_SECONDS:
        seconds, again = call()
        times.append(seconds)
        repeats = repeats and all(row["within_tolerance"] for row in compare(outputs, again, 1e-5, None))
    return Measurement(first, statistics.median(times), outputs, repeats)


def _tensors(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, (bool, int, float)):
        yield name, torch.tensor(value)
    elif isinstance(value, (Mapping, tuple, list)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(item, f"{name}[{key!r}]")
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _tensors(getattr(value, field.name), f"{name}.{field.name}")


def compare(
    expected: dict[str, Any], found: dict[str, Any], usual: float, asked: float | None
) -> Iterator[dict[str, Any]]:
    """A row for each output. A tolerance is given as a share of the output's largest finite value."""
    for name, reference in expected.items():
        if reference.is_nested or reference.is_quantized:
            continue
        share = usual if reference.element_size() > 2 else max(usual, _HALF_TOLERANCE)
        if asked is not None:
            share = asked
        if not (reference.is_floating_point() or reference.is_complex()):
            share = 0.0
        difference, largest, note = _difference(reference, found.get(name))
        yield {
            "name": name,
            "dtype": str(reference.dtype).replace("torch.", ""),
            "shape": list(reference.shape),
            "difference": difference,
            "tolerance": share * largest,
            "within_tolerance": difference is not None and difference <= share * largest,
            "note": note,
        }


def _difference(reference: Any, found: Any) -> tuple[float | None, float, str]:
    if found is None or found.shape != reference.shape:
        return None, 0.0, "it is missing" if found is None else f"its shape is {list(found.shape)}"
    wide = torch.complex128 if reference.is_complex() else torch.float64
    ours, theirs = reference.to_dense().to(wide), found.to_dense().to(wide)
    finite = ours.isfinite()
    largest = float(ours[finite].abs().max()) if finite.any() else 0.0
    alike = (finite & theirs.isfinite()) | (ours == theirs) | (ours.isnan() & theirs.isnan())
    if not alike.all():
        return None, largest, "NaN or infinity in other places than on the CPU"
    notes = [] if finite.all() else ["NaN or infinity in the same places as on the CPU"]
    notes += [] if found.dtype == reference.dtype else [f"its dtype is {found.dtype}"]
    return float((ours - theirs)[finite].abs().max()) if finite.any() else 0.0, largest, "; ".join(notes)
