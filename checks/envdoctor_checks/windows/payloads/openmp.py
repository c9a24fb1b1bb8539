"""Makes torch and NumPy each start their OpenMP. A second copy ends the process as it starts."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

# Smaller products are left to one thread.
_SIZE = 512


def multiply() -> str:
    import numpy
    import torch

    torch.ones(_SIZE, _SIZE) @ torch.ones(_SIZE, _SIZE)
    numpy.ones((_SIZE, _SIZE)) @ numpy.ones((_SIZE, _SIZE))
    return "torch and NumPy multiplied matrices in one process"


def tests(arguments: dict[str, Any]) -> Iterator[tuple[str, str, str, Callable[[], str]]]:
    yield "openmp", "numpy", "import", multiply
