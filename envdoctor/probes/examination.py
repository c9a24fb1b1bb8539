"""One look at one environment: probes run side by side, each once, and may wait for one another."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from envdoctor.errors import UsageError
from envdoctor.matrix import Matrix
from envdoctor.model.capability import Capability
from envdoctor.model.fact import Unknown
from envdoctor.model.gpu import Target
from envdoctor.model.python import Interpreter
from envdoctor.model.snapshot import Crash, Depth
from envdoctor.plugin import Probe
from envdoctor.probes import process, scratch
from envdoctor.probes.host import Host

T = TypeVar("T")

# A cold `import torch` from a network file system can take minutes.
DEFAULT_TIMEOUT = 300.0

Progress = Callable[[str, bool], None]


class _Job(threading.Thread, Generic[T]):
    """A daemon, unlike a pool's workers, so that a probe stuck in the kernel cannot hold up the exit."""

    def __init__(self, probe: Probe[T], examination: "Examination") -> None:
        super().__init__(daemon=True, name=probe.name)
        self._probe, self._examination = probe, examination
        # Not join() and is_alive(): a thread counts as ended once a wait for it has been interrupted by a signal.
        self.done = threading.Event()
        self.began = time.monotonic()
        self.result: T | Unknown = Unknown(f"the {probe.name} probe did not finish")

    def run(self) -> None:
        self._examination.progress(self.name, False)
        try:
            self.result = self._probe.collect(self._examination)
        except BaseException as error:
            self.result = Unknown(f"the {self.name} probe crashed")
            self._examination.crashes.append(Crash(f"probe {self.name}", f"{type(error).__name__}: {error}"))
        self._examination.progress(self.name, True)
        self.done.set()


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
    # The deadline for a child that imports the environment's packages.
    timeout: float = DEFAULT_TIMEOUT
    # Told each probe's name when it starts (False) and when it ends (True).
    progress: Progress = lambda _name, _done: None
    crashes: list[Crash] = field(default_factory=list, init=False)
    _jobs: dict[Probe[Any], _Job[Any]] = field(default_factory=dict, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)
    _scratch: list[str] = field(default_factory=list, init=False)

    def start(self, probe: Probe[T]) -> _Job[T]:
        with self._lock:
            if probe not in self._jobs:
                self._jobs[probe] = _Job(probe, self)
                self._jobs[probe].start()
            return self._jobs[probe]

    def result(self, probe: Probe[T]) -> T | Unknown:
        """Another probe's fact, once it is there."""
        job = self.start(probe)
        job.done.wait()
        return job.result

    def result_within(self, probe: Probe[T], seconds: float) -> T | Unknown:
        """The same, but a probe that is stuck, on a dead network mount perhaps, is given up as crashed."""
        job = self.start(probe)
        if not job.done.wait(max(job.began + seconds - time.monotonic(), 0)):
            self.crashes.append(Crash(f"probe {probe.name}", f"no answer in {seconds:g} s"))
        return job.result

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
        if unfinished := [job for job in list(self._jobs.values()) if not job.done.is_set()]:
            with process.stopped():
                deadline = time.monotonic() + 2
                for job in unfinished:
                    job.done.wait(max(deadline - time.monotonic(), 0))
        self.remove_scratch_folders()

    def remove_scratch_folders(self) -> None:
        for folder in self._scratch:
            scratch.remove(folder)
