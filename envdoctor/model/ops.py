"""Where each op of a model runs: the result of `envdoctor ops`."""

from typing import Literal

from envdoctor.frozen import frozen

Placement = Literal["device", "fallback", "unsupported", "unknown"]
# Worst first.
PLACEMENTS: tuple[Placement, ...] = ("unsupported", "fallback", "unknown", "device")


@frozen
class CallSite:
    path: str | None
    line: int | None
    # The submodule's name, as `named_modules` gives it.
    module: str = ""


@frozen
class Op:
    """All the calls of one op that have the same placement."""

    name: str
    placement: Placement
    count: int
    sites: tuple[CallSite, ...]
    note: str = ""


@frozen
class Segment:
    """Consecutive calls that have the same placement."""

    placement: Placement
    ops: tuple[Op, ...]

    @property
    def count(self) -> int:
        return sum(op.count for op in self.ops)


@frozen
class Output:
    name: str
    dtype: str
    shape: tuple[int, ...]
    # The largest absolute difference from the CPU's result; None when no number describes it.
    difference: float | None
    tolerance: float
    within_tolerance: bool
    note: str


@frozen
class TimedRun:
    device: str
    first_seconds: float
    steady_seconds: float
    outputs: tuple[Output, ...]
    not_compared: str


@frozen
class Event:
    reason: str
    site: CallSite


@frozen
class CompiledPath:
    compiler: str
    graphs: int = 0
    graph_breaks: tuple[Event, ...] = ()
    fallbacks: tuple[str, ...] = ()
    lowering_failures: tuple[Event, ...] = ()
    run: TimedRun | None = None


@frozen
class OpsReport:
    model: str
    backend: str
    python: str
    torch: str | None = None
    # `observed`, `inspected` or `unknown`, and the same in words.
    basis: str = "unknown"
    method: str = ""
    # The path that `ops` and `segments` describe: `eager`, or `compiled` for a backend that takes whole graphs.
    path: str = "eager"
    ops: tuple[Op, ...] = ()
    segments: tuple[Segment, ...] = ()
    eager: TimedRun | None = None
    compiled: CompiledPath | None = None
    # Why the study did not finish.
    problems: tuple[str, ...] = ()

    def calls(self, placement: Placement) -> int:
        return sum(op.count for op in self.ops if op.placement == placement)

    @property
    def leaves_the_device(self) -> bool:
        return bool(self.calls("fallback") or self.calls("unsupported") or (self.compiled and self.compiled.fallbacks))

    @property
    def is_conclusive(self) -> bool:
        failed = self.compiled is not None and self.compiled.lowering_failures
        return not (self.problems or self.basis == "unknown" or self.calls("unknown") or failed)

    def exit_code(self, gated: bool) -> int:
        if gated and self.leaves_the_device:
            return 1
        return 3 if self.problems or (gated and not self.is_conclusive) else 0
