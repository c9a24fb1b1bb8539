"""The smoke test. It runs in the examined interpreter, which may be Python 3.8 and has no envdoctor."""

from __future__ import annotations

import importlib.util
from typing import Any, Callable, Iterator
from unittest import SkipTest


def tests(arguments: dict[str, Any]) -> Iterator[tuple[str, str, str, Callable[[], str]]]:
    if not arguments["has_target"]:
        yield "addition", "sprocket:0", "device", add_on_the_device


def add_on_the_device() -> str:
    if importlib.util.find_spec("sprocket_torch") is None:
        raise SkipTest("sprocket-torch is not installed")
    result = importlib.import_module("sprocket_torch").add(2, 3)
    assert result == 5, f"2 + 3 gave {result}"
    return "2 + 3 = 5"
