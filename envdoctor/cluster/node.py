"""One node's part in a job: its diagnosis, its ranks of the all-reduce, and its word with the others.

No node ends before the report is out, since that makes a launcher end them all.
"""

import contextlib
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envdoctor.cluster.environments import Environments, saved_snapshot
from envdoctor.cluster.messages import AllReducePlan, Farewell, Launch, Mailbox, NodeStatus, Roster
from envdoctor.diagnosis import Doctor
from envdoctor.errors import UsageError
from envdoctor.model.codec import encode
from envdoctor.model.fact import Json
from envdoctor.probes.all_reduce import RankResult, run_rank
from envdoctor.probes.host import Host
from envdoctor.probes.process import zipapp
from envdoctor.render.lines import Span, draw, width_of
from envdoctor.render.text import report_lines

# So many of the first nodes may report, each if those before it cannot.
_CANDIDATES = 3
_BEAT_SECONDS = 0.5
_PAUSE = 0.1
_PARTING_SECONDS = 2.0
# Shares of --timeout. A hung smoke test ends early enough for its node to say so.
_SMOKE_SHARE, _GATHER_SHARE = 0.6, 0.75


@dataclass
class Node:
    launch: Launch
    doctor: Doctor
    python: str
    timeout: float
    check_options: Sequence[str]
    folder: Path
    # Gives the number of the signal that has asked this node to end, if any has.
    signal: Callable[[], int | None]

    def __post_init__(self) -> None:
        self.number, self.roster = self.launch.node, Roster()
        began = time.monotonic()
        self.gathered_by = began + self.timeout * _GATHER_SHARE
        self.deadline = began + self.timeout
        self.status = NodeStatus(os.urandom(6).hex(), socket.gethostname(), self.launch.workers)
        self.diagnosis: dict[str, Json] | None = None
        self._ranks: list[RankResult] = []
        self._spoke, self._has_plan = 0.0, False
        self._candidates = range(min(_CANDIDATES, self.launch.nodes))
        watched = [f"status-{number}" for number in sorted({*self._candidates, self.number})]
        self.mailbox = Mailbox(self.python, self.launch, self.folder, self.timeout + 5, watched)
        threading.Thread(target=self._diagnose, daemon=True).start()

    def wait(self, condition: Callable[[], object], until: float, *, despite_signal: bool = False) -> None:
        """Keep in touch with the others meanwhile."""
        while True:
            if time.monotonic() - self._spoke >= _BEAT_SECONDS:
                self.announce()
            for name, content in self.mailbox.arrivals():
                self.roster.take(name, content)
            if condition() or time.monotonic() >= until or (self.signal() and not despite_signal):
                return
            time.sleep(_PAUSE)

    def announce(self, **changes: Json) -> None:
        self.status = replace(self.status, beat=self.status.beat + 1, ranks=tuple(self._ranks), **changes)
        self._spoke = time.monotonic()
        self.mailbox.post(f"status-{self.number}", encode(self.status))

    def is_cut_off(self) -> bool:
        """A store that hangs shows in that this node no longer hears itself."""
        return bool(self.mailbox.failure or self.roster.loss(self.number))

    def take_part(self, plan: AllReducePlan) -> None:
        """If the plan names this node, start a child for each of the launcher's workers here."""
        if self.status.token not in plan.tokens:
            return
        self._has_plan = True
        first = sum(plan.workers[: plan.tokens.index(self.status.token)])
        shared = {
            "backend": plan.backend,
            "size": sum(plan.workers),
            "seconds": plan.seconds if 0 < plan.seconds < self.timeout else self.timeout,
            "store": {"host": self.launch.host, "port": self.launch.port, "prefix": f"envdoctor/{plan.tokens[0]}"},
        }
        for local_rank in range(self.launch.workers):
            arguments = {**shared, "rank": first + local_rank, "local_rank": local_rank}
            threading.Thread(target=self._reduce, args=(arguments,), daemon=True).start()

    def follow(self) -> int | None:
        """Returns the exit code, which is the report's if this node learns it. None when it is to report itself."""
        if self.launch.nodes == 1:
            return None
        self.wait(self._has_followed, self.deadline + _PARTING_SECONDS)
        if farewell := self._farewell():
            self._sign_off()
            return farewell.exit_code if farewell.exit_code in (0, 1, 2) else 3
        # Without the store every candidate would take itself for the last one left.
        may_report = self.number == 0 or not self.is_cut_off()
        if may_report and self._leader() == self.number and (self.roster.has_joined(self.number) or self.signal()):
            return None
        if self.signal():
            self._sign_off()
            return 3
        return self._report_alone()

    def dismiss_the_others(self, exit_code: int) -> None:
        """The store may end with this node, so they must have read that first."""
        statuses = self.roster.statuses
        self.announce(farewell=Farewell(exit_code, tuple(status.token for status in statuses.values())))

        def all_gone() -> bool:
            others = (status for n, status in statuses.items() if n != self.number and self.roster.is_alive(n))
            return self.is_cut_off() or all(status.phase == "finished" for status in others)

        self.wait(all_gone, time.monotonic() + _PARTING_SECONDS, despite_signal=True)

    def _has_followed(self) -> bool:
        leader = self._leader()
        if not self._has_plan and leader in self.roster.statuses and (plan := self.roster.statuses[leader].plan):
            self.take_part(plan)
        return bool(self._farewell()) or self.is_cut_off() or (leader == self.number and self.roster.has_joined(leader))

    def _leader(self) -> int | None:
        """The first of the candidates that is alive, or may yet join."""
        roster, may_join = self.roster, time.monotonic() < self.gathered_by
        for number in self._candidates:
            if number == self.number or roster.is_alive(number) or (may_join and not roster.has_joined(number)):
                return number
        return None

    def _farewell(self) -> Farewell | None:
        offered = (status.farewell for status in self.roster.statuses.values())
        return next((each for each in offered if each and self.status.token in each.tokens), None)

    def _sign_off(self) -> None:
        self.announce(phase="signalled" if self.signal() else "finished")

        def is_delivered() -> bool:
            echo = self.roster.statuses.get(self.number)
            return bool(self.mailbox.failure) or (echo is not None and echo.phase != "working")

        self.wait(is_delivered, time.monotonic() + _PARTING_SECONDS, despite_signal=True)

    def _report_alone(self) -> int:
        """Without the others, this node's own diagnosis is all that can be said."""
        self.wait(lambda: self.diagnosis, self.deadline)
        snapshot = (self.diagnosis or {}).get("snapshot")
        report = self.doctor.report(Environments().snapshot_of(snapshot)) if snapshot else None
        joined = self.roster.has_joined(self.number)
        silence = "no word came from the node that reports" if joined else "the store was not reached within --timeout"
        message = f"envdoctor: {self.status.host} (node rank {self.number}): {self.mailbox.failure or silence}"
        draw([[Span(message)], *(report_lines(report, width_of(sys.stderr)) if report else ())], sys.stderr)
        sys.stderr.flush()
        # It cannot learn when the report is out, and its launcher may be the one that hosts the store.
        if not joined:
            self.wait(lambda: False, self.deadline)
        return 1 if report and report.exit_code == 1 else 3

    def _reduce(self, arguments: dict[str, Json]) -> None:
        self._ranks.append(run_rank(Host(), self.python, arguments, str(self.folder)))

    def _diagnose(self) -> None:
        """In a process of its own, so that this one can speak and report whatever becomes of the diagnosis."""
        folder, saved = str(self.folder), str(self.folder / "report.json")
        options = ["--no-config", "--python", self.python, "--timeout", f"{self.timeout * _SMOKE_SHARE:f}"]
        options += ["--format", "json", "-o", saved, *self.check_options]
        arguments = {"scratch": folder, "path": sys.path, "options": options}
        flags = ("-I", "-S") if zipapp() else ()
        answer = Host().run_payload(
            sys.executable, "node_check", arguments, timeout=self.timeout, env={"TMPDIR": folder}, flags=flags
        )
        try:
            outcome = {"snapshot": saved_snapshot(saved, self.doctor.matrix)}
        except UsageError:
            failure = f"`envdoctor check` {answer.process.failure or 'wrote no report'}"
            outcome = {"failure": ": ".join([failure, *answer.process.stderr.strip().splitlines()[-1:]])}
        self.diagnosis = {"token": self.status.token, **outcome}
        # The folder is gone if the node has ended meanwhile.
        with contextlib.suppress(FileNotFoundError):
            self.mailbox.post(f"diagnosis-{self.number}", self.diagnosis)
