"""Which line of the user's code an op, or an error, belongs to."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sys
import traceback
from typing import Any, Iterable, Tuple

Place = Tuple[str, int]

_PLUMBING = re.compile(r"[\\/](torch|torch_xla|torch_neuronx|torch_tensorrt)[\\/]")
_INSTALLED = re.compile(r".*[\\/](?:site|dist)-packages(?=[\\/])")
_PAYLOADS = os.path.dirname(os.path.dirname(__file__))
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_USERS, _LIBRARY, _NEITHER = range(3)


class BadModel(Exception):
    """The user's to correct."""


@functools.lru_cache(None)
def _rank(path: str) -> int:
    if path.startswith(("<", _PAYLOADS)):
        return _NEITHER
    installed = _INSTALLED.match(path)
    if installed:
        return _NEITHER if _PLUMBING.match(path, installed.end()) else _LIBRARY
    torch_folder = tuple(getattr(sys.modules.get("torch"), "__path__", ()))
    return _NEITHER if path.startswith((_STANDARD_LIBRARY, *torch_folder)) else _USERS


def _best_place(innermost_first: Iterable[Place]) -> Place | None:
    """The innermost line of the user's own, or else of a library of models."""
    places = [place for place in innermost_first if _rank(place[0]) != _NEITHER]
    return min(places, key=lambda place: _rank(place[0]), default=None)


def current_place() -> Place | None:
    places = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == __package__:
            break
        places.append((frame.f_code.co_filename, line))
    return _best_place(places)


def place_in_text(stack: str) -> Place | None:
    return _best_place((path, int(line)) for path, line in reversed(_FRAME.findall(stack)))


def place_of_error(error: BaseException) -> Place | None:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return error.filename, error.lineno
    frames = traceback.extract_tb(error.__traceback__)
    return _best_place((frame.filename, frame.lineno or 0) for frame in reversed(frames)) or place_in_text(str(error))


def graph_breaks(found_by_dynamo: Iterable[Any]) -> list[tuple[str, Place | None]]:
    """One for each line: Dynamo meets the same break again from every calling frame."""
    reasons: dict[Place | None, str] = {}
    for found in found_by_dynamo:
        place = _best_place((frame.filename, frame.lineno) for frame in reversed(found.user_stack))
        reasons.setdefault(place, _first_line(found.reason))
    return [(reason, place) for place, reason in reasons.items() if place or len(reasons) == 1]


def _first_line(text: object) -> str:
    return next(iter(str(text).strip().splitlines()), "")[:300]


def summarise_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {_first_line(error)}".rstrip(": ")


def describe_error(error: BaseException) -> str:
    place = place_of_error(error)
    if place is None:
        return summarise_error(error)
    return f"{summarise_error(error)} (at {place[0]}:{place[1]}: {_first_line(linecache.getline(*place))})"
