"""One node's part in a job: its diagnosis, its ranks of the all-reduce, and its word with the others."""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from envdoctor.cluster.files import saved_snapshot
from envdoctor.cluster.launch import Launch
from envdoctor.cluster.mailbox import Mailbox
from envdoctor.cluster.roster import AllReducePlan, NodeStatus, Roster
from envdoctor.diagnosis import Doctor
from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.model.codec import encode
from envdoctor.model.fact import Json
from envdoctor.probes.all_reduce import RankResult, run_rank
from envdoctor.probes.host import Host
from envdoctor.probes.own_command import for_module

# So many of the first nodes may report, each if those before it cannot.
CANDIDATES = 3
_BEAT_SECONDS = 0.5
_PAUSE = 0.1
# Shares of --timeout. A hung smoke test ends early enough for its node to say so.
_SMOKE_SHARE, _GATHER_SHARE = 0.6, 0.75


@frozen
class Job:
    launch: Launch
    doctor: Doctor
    python: str
    timeout: float
    # Further arguments for each node's `check`.
    check_arguments: Sequence[str] = ()


class Node:
    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.number, self.roster = job, job.launch.node, Roster()
        began = time.monotonic()
        self.gathered_by = began + job.timeout * _GATHER_SHARE
        self.deadline = began + job.timeout
        self.status = NodeStatus(os.urandom(6).hex(), socket.gethostname(), job.launch.workers)
        # The number of the signal that asked this node to end.
        self.signal: int | None = None
        self.diagnosis: dict[str, Json] | None = None
        self._folder, self._host = folder, Host()
        self._ranks: list[RankResult] = []
        self._spoke, self._diagnosis_posted = 0.0, False
        pythons = list(dict.fromkeys([job.python, sys.executable]))
        self.mailbox = Mailbox(self._host, pythons, job.launch, folder, job.timeout + 5)
        watched = {*range(min(CANDIDATES, job.launch.nodes)), self.number}
        self.mailbox.watch(f"status-{node}" for node in sorted(watched))
        threading.Thread(target=self._diagnose, daemon=True).start()

    def wait(self, condition: Callable[[], object], until: float, *, despite_signal: bool = False) -> bool:
        """Keep in touch with the others meanwhile. Returns whether the condition came true."""
        while True:
            self._exchange()
            if condition():
                return True
            if time.monotonic() >= until or (self.signal and not despite_signal):
                return False
            time.sleep(_PAUSE)

    def announce(self, status: NodeStatus) -> None:
        self.status = replace(status, beat=self.status.beat + 1, ranks=tuple(self._ranks))
        self._spoke = time.monotonic()
        self.mailbox.post(f"status-{self.number}", encode(self.status))

    def is_cut_off(self) -> bool:
        """A store that hangs shows in that this node no longer hears itself."""
        return bool(self.mailbox.failure or self.roster.loss(self.number))

    def take_part(self, plan: AllReducePlan) -> None:
        """Start a child for each of the launcher's workers on this node."""
        launch, first = self.job.launch, sum(plan.workers[: plan.tokens.index(self.status.token)])
        shared = {
            "backend": plan.backend,
            "size": sum(plan.workers),
            "seconds": plan.seconds if 0 < plan.seconds < self.job.timeout else self.job.timeout,
            "store": {"host": launch.host, "port": launch.port, "prefix": f"envdoctor/{plan.tokens[0]}"},
        }
        for local_rank in range(launch.workers):
            arguments = {**shared, "rank": first + local_rank, "local_rank": local_rank}
            threading.Thread(target=self._reduce, args=(arguments,), daemon=True).start()

    def _reduce(self, arguments: dict[str, Json]) -> None:
        env = dict.fromkeys(("TMPDIR", "CUDA_CACHE_PATH"), str(self._folder))
        self._ranks.append(run_rank(self._host, self.job.python, arguments, env))

    def _exchange(self) -> None:
        if self.diagnosis and not self._diagnosis_posted:
            self._diagnosis_posted = True
            self.mailbox.post(f"diagnosis-{self.number}", self.diagnosis)
        if time.monotonic() - self._spoke >= _BEAT_SECONDS:
            self.announce(self.status)
        for name, content in self.mailbox.arrivals():
            self.roster.take(name, content)

    def _diagnose(self) -> None:
        """In a process of its own, so that this one can speak and report whatever becomes of the diagnosis."""
        job, saved = self.job, str(self._folder / "report.json")
        command = [*for_module("envdoctor.cli.node_check"), str(os.getpid()), str(self._folder)]
        command += ["--no-config", "--python", job.python]
        command += ["--timeout", f"{job.timeout * _SMOKE_SHARE:f}", "--format", "json", "-o", saved]
        done = self._host.run([*command, *job.check_arguments], timeout=job.timeout, env={"TMPDIR": str(self._folder)})
        try:
            outcome = {"snapshot": saved_snapshot(saved, job.doctor.matrix)}
        except UsageError:
            last_words = done.stderr.strip().splitlines()[-1:]
            outcome = {"failure": ": ".join([f"`envdoctor check` {done.failure or 'wrote no report'}", *last_words])}
        self.diagnosis = {"token": self.status.token, **outcome}
