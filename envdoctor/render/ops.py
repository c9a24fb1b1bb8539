"""Where a model's ops run, as text and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict

from envdoctor import __version__
from envdoctor.model.fact import Json
from envdoctor.model.ops import PLACEMENTS, CallSite, CompiledPath, Op, OpsReport, Output, TimedRun
from envdoctor.model.report import SCHEMA_VERSION
from envdoctor.phrases import counted, first_few
from envdoctor.render.lines import Line, Span, wrapped

_STYLES = {"device": "green", "fallback": "bold yellow", "unsupported": "bold red", "unknown": "cyan"}
_SEGMENTS_SHOWN, _NAMES_SHOWN, _SITES_SHOWN, _WIDEST_NAME = 12, 4, 3, 44
# Torch-TensorRT's default min_block_size.
_SMALLEST_ENGINE = 5


def ops_document(report: OpsReport) -> dict[str, Json]:
    return {
        "schema_version": SCHEMA_VERSION,
        "envdoctor_version": __version__,
        "status": "warning" if report.leaves_the_device else "ok" if report.is_conclusive else "incomplete",
        **asdict(report),
        "ops": [
            {**asdict(op), "source": location(op.sites[0]) or None, "basis": _basis(op, report)} for op in report.ops
        ],
        "segments": [
            {"placement": segment.placement, "count": segment.count, "ops": [op.name for op in segment.ops]}
            for segment in report.segments
        ],
    }


def _basis(op: Op, report: OpsReport) -> str:
    return "unknown" if op.placement == "unknown" else report.basis


def location(site: CallSite) -> str:
    return f"{site.path}:{site.line}" if site.path else ""


def headline(report: OpsReport) -> str:
    total = sum(op.count for op in report.ops)
    if not total:
        return "no op was seen"
    words = {"device": "on the device", "fallback": "falling back"}
    parts = (f"{report.calls(kind)} {words.get(kind, kind)}" for kind in reversed(PLACEMENTS) if report.calls(kind))
    return f"{counted(total, 'op call')}: {', '.join(parts)}"


def ops_lines(report: OpsReport, width: int) -> Iterator[Line]:
    yield from wrapped([], f"{report.model} on {report.backend}: {headline(report)}", width, "bold", hang=2)
    if report.method:
        yield from wrapped([Span(f"  {report.basis}: ")], f"{report.method} (torch {report.torch})", width, hang=4)
    if report.ops:
        yield []
        yield [Span(f"{report.path} path", "bold")]
        yield from _table(report, width)
        yield from _run(report.eager, width)
        yield []
        yield from _segments(report, width)
    if report.compiled:
        yield []
        yield from _compiled(report.compiled, width)
    for problem in report.problems:
        yield []
        yield from wrapped([Span("incomplete: ", "bold red")], problem, width, hang=2)


def _table(report: OpsReport, width: int) -> Iterator[Line]:
    names = min(max(len(op.name) for op in report.ops), _WIDEST_NAME)
    yield [Span(f"  {'placement':<12}{'op':<{names}}  calls  source", "dim")]
    for op in report.ops:
        places = list(dict.fromkeys(filter(None, map(location, op.sites))))
        shown = 1 if op.placement in ("device", "unknown") else _SITES_SHOWN
        source = first_few(places, shown)
        if len(op.sites) == 1 and op.sites[0].module:
            source += f" (in {op.sites[0].module})"
        placement = op.placement + ("*" if _is_conditional(op) else "")
        yield [Span(f"  {placement:<12}", _STYLES[op.placement]), Span(f"{op.name:<{names}}  {op.count:>5}  {source}")]
        if op.note and not _is_conditional(op):
            yield from wrapped([Span(" " * 16)], op.note, width, "dim")
    for note in dict.fromkeys(op.note for op in report.ops if _is_conditional(op)):
        yield from wrapped([Span("  * ")], note, width, "dim")


def _is_conditional(op: Op) -> bool:
    return op.placement == "device" and bool(op.note)


def _segments(report: OpsReport, width: int) -> Iterator[Line]:
    yield [Span(counted(len(report.segments), "segment"), "bold")]
    for number, segment in enumerate(report.segments[:_SEGMENTS_SHOWN], 1):
        names = first_few([op.name for op in segment.ops], _NAMES_SHOWN)
        lead = [Span(f"  {number:>2}  "), Span(f"{segment.placement:<12}", _STYLES[segment.placement])]
        yield from wrapped(lead, f"{counted(segment.count, 'call')}: {names}", width)
    if len(report.segments) > _SEGMENTS_SHOWN:
        yield [Span(f"      and {len(report.segments) - _SEGMENTS_SHOWN} more, which --format json lists")]
    small = any(segment.placement == "device" and segment.count < _SMALLEST_ENGINE for segment in report.segments)
    if report.backend == "tensorrt" and small:
        note = f"a segment of fewer than {_SMALLEST_ENGINE} ops stays in PyTorch unless you lower min_block_size"
        yield from wrapped([Span("  ")], note, width, "dim")


def _compiled(path: CompiledPath, width: int) -> Iterator[Line]:
    tally = (
        counted(path.graphs, "graph"),
        counted(len(path.graph_breaks), "graph break"),
        counted(len(path.fallbacks), "CPU fallback"),
        f"{counted(len(path.lowering_failures), 'failure')} to lower",
    )
    yield from wrapped([Span(f"compiled path ({path.compiler}): ", "bold")], ", ".join(tally), width, hang=2)
    for label, events in (("graph break", path.graph_breaks), ("failure to lower", path.lowering_failures)):
        for event in events:
            where = f" at {location(event.site)}" if event.site.path else ""
            yield from wrapped([Span(f"  {label}{where}: ", "yellow")], event.reason, width, hang=4)
    if path.fallbacks:
        yield from wrapped([Span("  CPU fallback: ", "yellow")], ", ".join(path.fallbacks), width, hang=4)
    yield from _run(path.run, width)


def _run(run: TimedRun | None, width: int) -> Iterator[Line]:
    if run is None:
        return
    times = f"first call {_duration(run.first_seconds)}, then {_duration(run.steady_seconds)}, on {run.device}"
    yield from wrapped([Span("  time: ")], times, width, hang=4)
    if not run.outputs:
        yield from wrapped([Span("  result: ")], f"not compared: {run.not_compared}", width, hang=4)
        return
    worst = max(run.outputs, key=lambda output: (not output.within_tolerance, output.difference or 0, output.note))
    others = f"; the worst of {len(run.outputs)} outputs" if len(run.outputs) > 1 else ""
    style = "" if worst.within_tolerance else "bold red"
    yield from wrapped([Span("  result: ")], _comparison(worst) + others, width, style, hang=4)


def _comparison(output: Output) -> str:
    subject = f"{output.name} ({output.dtype} {list(output.shape)})"
    if output.difference is None:
        return f"{subject} DIFFERS from the CPU's: {output.note}"
    verdict = f"{'within' if output.within_tolerance else 'BEYOND'} the tolerance of {output.tolerance:.2g}"
    note = f"; {output.note}" if output.note else ""
    return f"{subject} differs from the CPU's by at most {output.difference:.2g}, {verdict}{note}"


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"
