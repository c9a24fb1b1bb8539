"""A model's segments as DOT. Words, outline and shade each tell the placement, so that colour is not needed."""

import textwrap
from collections.abc import Iterable

from envdoctor.model.ops import OpsReport, Segment
from envdoctor.phrases import counted
from envdoctor.render.lines import printable
from envdoctor.render.ops import headline, location

_LOOKS = {
    "device": 'style="rounded,filled", fillcolor="#f0f9f0", color="#1b5e20"',
    "fallback": 'style="dashed,filled", fillcolor="#ffd591", color="#7a3e00", penwidth=2.5',
    "unsupported": 'style="filled", fillcolor="#f4a6a6", color="#8b0000", peripheries=2, penwidth=2',
    "unknown": 'style="dotted,filled", fillcolor="#eeeeee", color="#333333", penwidth=2',
}
_SEGMENTS_DRAWN, _OPS_DRAWN, _COLUMNS, _LONGEST_LINE = 60, 20, 72, 200
# Graphviz reads backslash escapes and HTML entities in a label, and XML has no U+FFFE or U+FFFF.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\ufffe": "?", "\uffff": "?"})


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
