"""A node's `envdoctor check`, in the doctor's own Python and with its `path`. As a payload, it ends with the node."""

from __future__ import annotations

import runpy
import sys


def main(_send: object, arguments: dict[str, list[str]]) -> None:
    sys.path[:], sys.argv[1:] = arguments["path"], ["check", *arguments["options"]]
    runpy.run_module("envdoctor", run_name="__main__")
