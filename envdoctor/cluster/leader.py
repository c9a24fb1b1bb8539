"""The part of the node that reports: gather the snapshots, run the all-reduce, and judge the whole."""

import time
from collections import Counter
from dataclasses import replace

from envdoctor.cluster.environments import Environments, judge_each
from envdoctor.cluster.messages import AllReducePlan
from envdoctor.cluster.node import Node
from envdoctor.comparison.drift import Absence, ClusterReport, Judged, loaded_nccl, overview
from envdoctor.errors import UsageError
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.phrases import name_ranges
from envdoctor.probes.all_reduce import AFTER_A_FAILURE, CollectiveBackend, RankResult, backend_for, conclude

# For a leader that takes over late to hear from the others.
_CATCHING_UP = 2.0
# Kept back from --timeout, for the ranks' last words and for the report.
_RESERVE = 3.0


class Leader:
    def __init__(self, node: Node) -> None:
        self._node, self._roster, self._everyone = node, node.roster, range(node.launch.nodes)
        self._snapshots: dict[int, Snapshot] = {}
        self._missing: dict[int, str] = {}

    def report(self) -> ClusterReport:
        self._gather()
        all_reduce = self._all_reduce()
        names, doctor = self._names(), self._node.doctor
        judged = judge_each(doctor, {names[n]: snapshot for n, snapshot in self._snapshots.items()})
        return overview(
            judged or [Judged((), doctor.judge(Snapshot()))],
            expected=len(self._everyone),
            missing=[Absence(names[n], reason) for n, reason in sorted(self._missing.items())],
            all_reduce=all_reduce,
        )

    def _gather(self) -> None:
        node, roster = self._node, self._roster
        node.mailbox.watch(f"{kind}-{n}" for kind in ("status", "diagnosis") for n in self._everyone)

        def all_accounted_for() -> bool:
            others = (roster.diagnosis(n) or roster.loss(n) for n in self._everyone)
            return bool(node.diagnosis) and (node.is_cut_off() or all(others))

        node.wait(all_accounted_for, max(node.gathered_by, time.monotonic() + _CATCHING_UP))
        environments = Environments()
        for number in self._everyone:
            diagnosis = node.diagnosis if number == node.number else roster.diagnosis(number)
            if diagnosis is None:
                self._missing[number] = self._why_no_diagnosis(number)
            elif "snapshot" not in diagnosis:
                self._missing[number] = f"joined, but {diagnosis.get('failure')!s:.400}"
            else:
                try:
                    self._snapshots[number] = environments.snapshot_of(diagnosis["snapshot"])
                except UsageError as error:
                    self._missing[number] = f"joined, but {error}"

    def _why_no_diagnosis(self, number: int) -> str:
        if self._node.mailbox.failure and number != self._node.number:
            return f"had not reported when {self._node.mailbox.failure}"
        if loss := self._roster.loss(number):
            return loss
        if self._node.signal():
            return "had not reported when the job was ended by a signal"
        if self._roster.has_joined(number) or number == self._node.number:
            return "joined, but did not finish its diagnosis in time (see --timeout)"
        return "was never heard from: its worker died or hangs, or its torch cannot be imported or reach the store"

    def _all_reduce(self) -> SmokeResult:
        """Among the nodes that can. Its result joins the snapshots of those that it is about, to be judged there."""
        node, backends = self._node, {n: backend_for(each.smoke) for n, each in self._snapshots.items()}
        backend: CollectiveBackend = "nccl" if "nccl" in backends.values() else "gloo"
        members = [n for n, own in backends.items() if own == backend and self._roster.is_alive(n)]
        seconds = node.deadline - time.monotonic() - _RESERVE
        untried = SmokeResult("all-reduce", backend, "distributed", "timeout")
        if node.signal() or node.is_cut_off() or seconds < 1:
            why = "the job was ended" if node.signal() else node.mailbox.failure or "no time was left (see --timeout)"
            return replace(untried, detail=f"not run: {why}")
        if not members:
            return replace(untried, outcome="skipped", detail="not run: no node has a torch that can take part")
        statuses = [self._roster.statuses[n] for n in members]
        plan = AllReducePlan(backend, tuple(s.token for s in statuses), tuple(s.workers for s in statuses), seconds)
        # The nodes take part only once, so what they have to tell would be of the lost leader's attempt.
        was_begun = any(status.plan and self._roster.loss(n) for n, status in self._roster.statuses.items())
        results = [] if was_begun else self._run(plan, members)
        lost = {n: loss for n in self._snapshots if (loss := self._roster.loss(n))}
        self._missing |= lost
        is_unfinished = any(each.stage != "done" for each in results)
        if node.signal() or was_begun or (lost.keys() & set(members) and is_unfinished):
            return replace(untried, detail=f"cut short: {'the job was ended' if node.signal() else 'a node was lost'}")
        result, ranks = conclude(backend, sum(plan.workers), results)
        owners = [n for n, workers in zip(members, plan.workers, strict=True) for _ in range(workers)]
        result = replace(result, detail=result.detail + self._remarks(result, members))
        self._attach(result, {owners[rank] for rank in ranks})
        return result

    def _run(self, plan: AllReducePlan, members: list[int]) -> list[RankResult]:
        node, roster, size = self._node, self._roster, sum(plan.workers)
        node.announce(plan=plan)
        node.take_part(plan)

        def results() -> list[RankResult]:
            return list({r.rank: r for n in members for r in roster.statuses[n].ranks if 0 <= r.rank < size}.values())

        def is_over() -> bool:
            return len(results()) == size or node.is_cut_off() or not all(map(roster.is_alive, members))

        until = time.monotonic() + plan.seconds + _RESERVE / 2
        node.wait(lambda: is_over() or any(each.error for each in results()), until)
        node.wait(is_over, min(until, time.monotonic() + AFTER_A_FAILURE))
        if any(each.error for each in results()):
            # A node that died makes its peers fail. Those that live are heard from again.
            beats = {n: roster.statuses[n].beat for n in members}
            node.wait(lambda: all(roster.statuses[n].beat > beats[n] or roster.loss(n) for n in members), until)
        return results()

    def _remarks(self, result: SmokeResult, members: list[int]) -> str:
        names, versions = self._names(), {loaded_nccl(self._snapshots[n]) or "" for n in members} - {""}
        notes = []
        if result.outcome in ("failed", "timeout") and result.subject == "nccl" and len(versions) > 1:
            notes.append(f"the nodes load different NCCL versions: {', '.join(sorted(versions))}")
        if left_out := set(self._everyone) - set(members):
            notes.append(f"without {name_ranges(names[n] for n in left_out)}")
        return "".join(f"; {note}" for note in notes)

    def _attach(self, result: SmokeResult, numbers: set[int]) -> None:
        """Nodes that shared a snapshot share the new one."""
        shared = {id(self._snapshots[n]): self._snapshots[n] for n in numbers}
        extended = {key: replace(snapshot, smoke=(*snapshot.smoke, result)) for key, snapshot in shared.items()}
        self._snapshots |= {n: extended[id(self._snapshots[n])] for n in numbers}

    def _names(self) -> list[str]:
        """Several launchers on one host are told apart by their node ranks."""
        statuses = self._roster.statuses | {self._node.number: self._node.status}
        hosts = {n: status.host[:253] for n, status in statuses.items()}
        counts = Counter(hosts.values())
        return [
            f"node-rank-{n}" if n not in hosts else hosts[n] if counts[hosts[n]] == 1 else f"{hosts[n]}/{n}"
            for n in self._everyone
        ]
