"""Calls a copy of Triton's `ptx_get_version`, which the doctor has vetted, for each CUDA release."""

from __future__ import annotations

import builtins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def main(send: Callable[[dict[str, Any]], None], arguments: dict[str, Any]) -> None:
    scope: dict[str, Any] = {"__builtins__": {name: getattr(builtins, name) for name in arguments["builtins"]}}
    exec(arguments["function"], scope)
    versions, errors = {}, {}
    for release in arguments["releases"]:
        try:
            number = scope["ptx_get_version"](release)
            versions[release] = f"{number // 10}.{number % 10}"
        except Exception as error:
            errors[release] = f"{type(error).__name__}: {error}"[:200]
    send({"versions": versions, "errors": errors})
