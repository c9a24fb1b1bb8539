"""One look at one environment: probes run side by side, each once, and may wait for one another."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from envdoctor.errors import UsageError, limit_reached
from envdoctor.matrix import Matrix
from envdoctor.model.capability import Capability
from envdoctor.model.fact import Unknown
from envdoctor.model.gpu import Target
from envdoctor.model.imports import Program
from envdoctor.model.python import Interpreter
from envdoctor.model.snapshot import Crash, Depth
from envdoctor.plugin import Probe
from envdoctor.probes import process, scratch
from envdoctor.probes.host import DEFAULT_TIMEOUT, PATIENCE_SECONDS, Hindrances, Host

T = TypeVar("T")

Progress = Callable[[str, bool], None]


class _FactUnknownError(Exception):
    """Carries the `Unknown` that a probe cannot do without."""


@dataclass
class _ProbeRun(Generic[T]):
    result: T | Unknown
    done: threading.Event = field(default_factory=threading.Event)
    began: float = field(default_factory=time.monotonic)


@dataclass
class Examination:
    """What a probe is given."""

    host: Host
    # The examined interpreter: the path to run, and what it says of itself.
    executable: str
    python: Interpreter
    matrix: Matrix
    # The values of packaging's environment markers there.
    markers: dict[str, str] = field(default_factory=dict)
    target: Target | None = None
    depth: Depth = "default"
    required: tuple[Capability, ...] = ()
    # The folder of a libtorch to examine too.
    libtorch: str | None = None
    program: Program = field(default_factory=Program)
    # The deadline of each child, and of each probe that reads files.
    timeout: float = DEFAULT_TIMEOUT
    # Told each probe's name when it starts (False) and when it ends (True).
    progress: Progress = lambda _name, _done: None
    # False to run each probe in the thread that asks for its result.
    side_by_side: bool = True
    # The limit on this process that the probes reached together. Every wait for one of them then raises it.
    shortage: BaseException | None = field(default=None, init=False)
    # Held by a child while it may use a GPU that has room for only one.
    gpu_lock: threading.Lock = field(default_factory=threading.Lock, init=False)
    crashes: list[Crash] = field(default_factory=list, init=False)
    _runs: dict[Probe[Any], _ProbeRun[Any]] = field(default_factory=dict, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)
    _scratch: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.host = replace(self.host, timeout=self.timeout, hindrances=Hindrances())

    def start(self, probe: Probe[Any]) -> None:
        if self.side_by_side:
            self._run(probe)

    def result(self, probe: Probe[T]) -> T | Unknown:
        """Another probe's fact, once it is there."""
        run = self._run(probe)
        self._wait(run, lambda: True)
        return run.result

    def need(self, probe: Probe[T]) -> T:
        """The same, for a probe that cannot do without it: if that fact is unknown, so is its own."""
        fact = self.result(probe)
        if isinstance(fact, Unknown):
            raise _FactUnknownError(fact)
        return fact

    def result_in_time(self, probe: Probe[T]) -> T | Unknown:
        """A probe that takes longer than `timeout` is given up as crashed."""
        run = self._run(probe)
        if not self._wait(run, lambda: time.monotonic() < run.began + self.timeout):
            self.crashes.append(Crash(f"probe {probe.name}", f"no answer in {self.timeout:g} s"))
        return run.result

    def result_unless_stuck(self, probe: Probe[T]) -> T | Unknown:
        """A probe that is stuck, on a dead network mount perhaps, is a time-out.

        The time that it may have spent waiting for a child does not count, since each has a deadline of its own.
        """
        run = self._run(probe)
        announce = self.host.announcer(f"the {probe.name} probe", after=0)

        def keep_waiting() -> bool:
            waited = time.monotonic() - max(run.began, process.idle_since())
            if waited > PATIENCE_SECONDS:
                announce()
            return waited < self.timeout

        if self._wait(run, keep_waiting):
            return run.result
        silence = f"the {probe.name} probe gave no answer in {self.timeout:g} s"
        self.host.hindrances.unanswered.append(silence)
        return Unknown(silence)

    def _run(self, probe: Probe[T]) -> _ProbeRun[T]:
        with self._lock:
            if probe in self._runs:
                return self._runs[probe]
            run = self._runs[probe] = _ProbeRun[T](Unknown(f"the {probe.name} probe did not finish"))
        if not self.side_by_side:
            self._collect(probe, run)
            return run
        try:
            # A daemon, unlike a pool's workers, so that a probe stuck in the kernel cannot hold up the exit.
            threading.Thread(target=self._collect, args=(probe, run), name=probe.name, daemon=True).start()
        except (RuntimeError, MemoryError) as error:
            self.shortage = error
            run.done.set()
        return run

    def _collect(self, probe: Probe[T], run: _ProbeRun[T]) -> None:
        self.progress(probe.name, False)
        try:
            run.result = probe.collect(self)
        except _FactUnknownError as needed:
            run.result = needed.args[0]
        except (Exception, SystemExit) as error:
            limit = limit_reached(error)
            if limit and self.side_by_side:
                self.shortage = error
            run.result = Unknown(limit or f"the {probe.name} probe crashed")
            self.crashes.append(Crash(f"probe {probe.name}", limit or f"{type(error).__name__}: {error}"))
        finally:
            self.progress(probe.name, True)
            run.done.set()

    def _wait(self, run: _ProbeRun[Any], keep_waiting: Callable[[], bool]) -> bool:
        while not run.done.wait(process.TICK_SECONDS) and not self.shortage and keep_waiting():
            pass
        if self.shortage:
            raise self.shortage
        return run.done.is_set()

    def scratch_folder(self) -> str | Unknown:
        """A new, empty folder that is removed afterwards: the only place where a probe or its children may write."""
        try:
            folder = scratch.create()
        except UsageError as error:
            return Unknown(str(error))
        self._scratch.append(folder)
        return folder

    def close(self) -> None:
        """Also after Ctrl-C: children go first, or they would write into their scratch folders again."""
        if unfinished := [run for run in list(self._runs.values()) if not run.done.is_set()]:
            with process.stopped():
                deadline = time.monotonic() + 2
                for run in unfinished:
                    run.done.wait(max(deadline - time.monotonic(), 0))
        for folder in self._scratch:
            scratch.remove(folder)
