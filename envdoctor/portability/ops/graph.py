"""A model's segments as DOT or SVG. Words, outline and shade each tell the placement, so colour is not needed."""

import os
import textwrap
from collections.abc import Iterable

from envdoctor.errors import UsageError
from envdoctor.model.ops import OpsReport, Segment
from envdoctor.phrases import counted
from envdoctor.probes.host import Host
from envdoctor.probes.scratch import scratch_folder
from envdoctor.render.lines import printable
from envdoctor.render.ops import headline, location

_DOT_SUFFIXES = (".dot", ".gv")
_LOOKS = {
    "device": 'style="rounded,filled", fillcolor="#f0f9f0", color="#1b5e20"',
    "fallback": 'style="dashed,filled", fillcolor="#ffd591", color="#7a3e00", penwidth=2.5',
    "unsupported": 'style="filled", fillcolor="#f4a6a6", color="#8b0000", peripheries=2, penwidth=2',
    "unknown": 'style="dotted,filled", fillcolor="#eeeeee", color="#333333", penwidth=2',
}
_SEGMENTS_DRAWN, _OPS_DRAWN, _COLUMNS, _LONGEST_LINE = 60, 20, 72, 200
# Graphviz reads backslash escapes and HTML entities in a label, and XML has no U+FFFE or U+FFFF.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\ufffe": "?", "\uffff": "?"})


def check_drawable(host: Host, path: str) -> None:
    """Before the model runs, which may take minutes."""
    stem, suffix = os.path.splitext(path)
    if suffix.lower() not in (*_DOT_SUFFIXES, ".svg"):
        raise UsageError(f"--graph {path}: the name must end in .dot, .gv or .svg")
    if suffix.lower() == ".svg" and host.which("dot") is None:
        raise UsageError(
            f"--graph {path} needs Graphviz, and `dot` is not on PATH; "
            f"install it (apt install graphviz, brew install graphviz), or ask for {stem}.dot"
        )


def picture(host: Host, path: str, dot: str) -> str:
    """The content for a file of this name."""
    if path.lower().endswith(_DOT_SUFFIXES):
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


def ops_dot(report: OpsReport) -> str:
    drawn = report.segments[:_SEGMENTS_DRAWN]
    title = [f"{report.model} on {report.backend}: {counted(len(report.segments), 'segment')}", headline(report)]
    for text in (f"{report.basis}: {report.method}" if report.method else "", *report.problems):
        title += textwrap.wrap(text, _COLUMNS)
    left_out = len(report.segments) - len(drawn)
    end = counted(left_out, "more segment") if left_out else "outputs"
    names = ["inputs", *(f"segment_{number}" for number in range(1, len(drawn) + 1)), "end"]
    statements = [
        f'graph [label={_label([*title, " "])}, labelloc=t, fontname="Helvetica", fontsize=12, pad=0.3, ranksep=0.35]',
        'node [shape=box, fontname="Courier", fontsize=11, margin="0.25,0.12"]',
        "inputs [shape=plaintext]",
        *(
            f"segment_{number} [label={_label(_contents(number, segment))}, {_LOOKS[segment.placement]}]"
            for number, segment in enumerate(drawn, 1)
        ),
        f'end [shape=plaintext, label="{end}"]',
        " -> ".join(names),
    ]
    return "digraph ops {\n" + "".join(f"  {statement};\n" for statement in statements) + "}\n"


def _contents(number: int, segment: Segment) -> Iterable[str]:
    yield f"{number}. {segment.placement.upper()}, {counted(segment.count, 'call')}"
    ops = segment.ops[:_OPS_DRAWN]
    names = max(len(op.name) for op in ops)
    for op in ops:
        yield f"{op.name:<{names}}  x{op.count:<3} {location(op.sites[0])}"
        if segment.placement != "device":
            yield from textwrap.wrap(op.note, _COLUMNS, initial_indent=" " * 6, subsequent_indent=" " * 6, max_lines=3)
    if len(segment.ops) > len(ops):
        yield f"      and {counted(len(segment.ops) - len(ops), 'more op')}"


def _label(lines: Iterable[str]) -> str:
    return '"' + "".join(printable(line)[:_LONGEST_LINE].translate(_ESCAPES) + "\\l" for line in lines) + '"'
