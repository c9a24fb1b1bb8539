"""Loads libraries after torch, without importing their packages. `libraries` maps distributions to paths."""

from __future__ import annotations

import ctypes
import os
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator


class SkipTest(Exception):
    """The runner knows it by name."""


def tests(arguments: dict[str, Any]) -> Iterator[tuple[str, str, str, Callable[[], str]]]:
    yield "import", "torch", "import", import_torch
    for name, path in arguments["libraries"].items():
        yield "load", name, "import", partial(load, path)


def import_torch() -> str:
    import torch

    return f"torch {torch.__version__}"


def load(path: str) -> str:
    import_torch()
    try:
        ctypes.CDLL(path)
    except OSError as error:
        if str(error).startswith(("libcuda.so", "libnvidia-")):
            raise SkipTest("its library needs the NVIDIA driver") from error
        raise
    return f"{os.path.basename(path)} loads"
