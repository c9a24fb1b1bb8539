"""A node's run from start to end. No node ends before the report is out, since that makes a launcher end them all."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from envdoctor.cluster.environments import Environments
from envdoctor.cluster.leader import Leader
from envdoctor.cluster.node import CANDIDATES, Job, Node
from envdoctor.cluster.roster import Farewell
from envdoctor.model.cluster import ClusterReport
from envdoctor.model.report import Report
from envdoctor.probes import process
from envdoctor.probes.scratch import scratch_folder

_PARTING_SECONDS = 2.0
Publish = Callable[[ClusterReport], None]
# Given what went wrong, and this node's own report if there is one.
ReportAlone = Callable[[str, Report | None], None]


def run_node(job: Job, publish: Publish, report_alone: ReportAlone) -> int:
    """Returns the exit code, which is the report's on every node that learns it."""
    with scratch_folder() as folder:
        node = Node(job, Path(folder))
        with _signals_noted(node):
            try:
                code = _follow(node, report_alone)
                code = _lead(node, publish) if code is None else code
            finally:
                with process.stopped():
                    # Their own children go with this process; meanwhile nothing may write to the folder.
                    time.sleep(0.1)
    return 128 + node.signal if node.signal else code


@contextlib.contextmanager
def _signals_noted(node: Node) -> Iterator[None]:
    def note(number: int, _frame: object) -> None:
        node.signal = node.signal or number

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP") if hasattr(signal, name)]
    before = {n: signal.signal(n, note) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _follow(node: Node, report_alone: ReportAlone) -> int | None:
    """None when it falls to this node to report."""
    roster, planned = node.roster, False

    def farewell() -> Farewell | None:
        offered = (status.farewell for status in roster.statuses.values())
        return next((each for each in offered if each and node.status.token in each.tokens), None)

    def is_over() -> bool:
        nonlocal planned
        leader = _leader(node)
        plan = roster.statuses[leader].plan if leader in roster.statuses else None
        if plan and node.status.token in plan.tokens and not planned:
            planned = True
            node.take_part(plan)
        return bool(farewell()) or node.is_cut_off() or (leader == node.number and roster.has_joined(leader))

    if node.job.launch.nodes == 1:
        return None
    node.wait(is_over, node.deadline + _PARTING_SECONDS)
    if parting := farewell():
        _sign_off(node)
        return parting.exit_code if parting.exit_code in (0, 1, 2) else 3
    # Without the store every candidate would take itself for the last one left.
    may_report = node.number == 0 or not node.is_cut_off()
    if may_report and _leader(node) == node.number and (roster.has_joined(node.number) or node.signal):
        return None
    if node.signal:
        _sign_off(node)
        return 3
    return _alone(node, report_alone)


def _leader(node: Node) -> int | None:
    """The first of the candidates that is alive, or may yet join."""
    roster, may_join = node.roster, time.monotonic() < node.gathered_by
    for number in range(min(CANDIDATES, node.job.launch.nodes)):
        if number == node.number or roster.is_alive(number) or (may_join and not roster.has_joined(number)):
            return number
    return None


def _lead(node: Node, publish: Publish) -> int:
    code, roster = 2, node.roster
    try:
        report = Leader(node).report()
        publish(report)
        code = report.exit_code
    finally:
        tokens = tuple(status.token for status in roster.statuses.values())
        node.announce(replace(node.status, farewell=Farewell(code, tokens)))

        # The store may end with this node, so the others must have read that first.
        def all_gone() -> bool:
            others = (s for n, s in roster.statuses.items() if n != node.number and roster.is_alive(n))
            return node.is_cut_off() or all(status.phase == "finished" for status in others)

        node.wait(all_gone, time.monotonic() + _PARTING_SECONDS, despite_signal=True)
    return code


def _sign_off(node: Node) -> None:
    node.announce(replace(node.status, phase="signalled" if node.signal else "finished"))

    def is_delivered() -> bool:
        echo = node.roster.statuses.get(node.number)
        return bool(node.mailbox.failure) or (echo is not None and echo.phase != "working")

    node.wait(is_delivered, time.monotonic() + _PARTING_SECONDS, despite_signal=True)


def _alone(node: Node, report_alone: ReportAlone) -> int:
    """Without the others, this node's own diagnosis is all that can be said."""
    node.wait(lambda: node.diagnosis, node.deadline)
    snapshot = (node.diagnosis or {}).get("snapshot")
    report = node.job.doctor.report(Environments().snapshot_of(snapshot)) if snapshot else None
    has_joined = node.roster.has_joined(node.number)
    silence = "no word came from the node that reports" if has_joined else "the store was not reached within --timeout"
    report_alone(f"{node.status.host} (node rank {node.number}): {node.mailbox.failure or silence}", report)
    # It cannot learn when the report is out, and its launcher may be the one that hosts the store.
    if not has_joined:
        node.wait(lambda: False, node.deadline)
    return 1 if report and report.exit_code == 1 else 3
