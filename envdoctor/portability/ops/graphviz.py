"""Turns DOT into SVG with Graphviz."""

import os

from envdoctor.errors import UsageError
from envdoctor.probes.host import Host
from envdoctor.probes.scratch import scratch_folder

DOT_SUFFIXES = (".dot", ".gv")


def check_drawable(host: Host, path: str) -> None:
    """Before the model runs, which may take minutes."""
    stem, suffix = os.path.splitext(path)
    if suffix.lower() not in (*DOT_SUFFIXES, ".svg"):
        raise UsageError(f"--graph {path}: the name must end in .dot, .gv or .svg")
    if suffix.lower() == ".svg" and host.which("dot") is None:
        raise UsageError(
            f"--graph {path} needs Graphviz, and `dot` is not on PATH; "
            f"install it (apt install graphviz, brew install graphviz), or ask for {stem}.dot"
        )


def picture(host: Host, path: str, dot: str) -> str:
    """The content for a file of this name."""
    if path.lower().endswith(DOT_SUFFIXES):
        return dot
    with scratch_folder() as scratch:
        source, drawn = os.path.join(scratch, "ops.dot"), os.path.join(scratch, "ops.svg")
        with open(source, "w", encoding="utf-8") as file:
            file.write(dot)
        command = [host.which("dot") or "dot", "-Tsvg", "-o", drawn, source]
        done = host.ask(command, env={"XDG_CACHE_HOME": scratch})
        svg = host.read_text(drawn)
    if done.failure or not svg:
        raise UsageError(f"--graph {path}: Graphviz's dot {done.failure or 'drew nothing'}: {done.output[-300:]}")
    return svg
