"""From the ranks' answers to a cause, and what the nodes may believe of one another."""

import time
from dataclasses import replace
from unittest.mock import Mock

import pytest

from envdoctor.cluster.leader import Leader
from envdoctor.cluster.messages import SILENCE_SECONDS, AllReducePlan, NodeStatus, Roster
from envdoctor.model.codec import encode
from envdoctor.model.smoke import SmokeResult
from envdoctor.probes.all_reduce import RankResult, conclude
from support.snapshots import doctor, ids, judge, snapshot

RESET = "RuntimeError: Connection reset by peer"


def test_the_rank_that_failed_is_blamed_and_not_those_that_noticed():
    answers = [RankResult(0, "connect", RESET), RankResult(1, "reduce", "Python was killed by SIGSEGV")]
    result, ranks = conclude("gloo", 3, answers)
    assert (result.outcome, ranks) == ("failed", [1])


@pytest.mark.parametrize(("stage", "hints"), [("connect", ["all-reduce-failed"]), ("import", [])])
def test_ranks_that_are_late_are_a_time_out_and_not_a_failure(stage, hints):
    result, ranks = conclude("nccl", 2, [RankResult(0, "reduce", waited=299), RankResult(1, stage, waited=290)])
    report = judge(snapshot(smoke=(result,)))
    assert (result.outcome, ranks, report.exit_code, ids(report, "warning")) == ("timeout", [1], 3, hints)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("RuntimeError: no GPU for local rank 7: torch sees 7", "more workers than GPUs"),
        ("ArithmeticError: wrong result: 3 of 16 sums differ", "corrupts data"),
        ("DistBackendError: Error while creating shared memory segment /dev/shm/nccl-x1 (size 9637888)", "/dev/shm"),
        ("DistBackendError: ncclInternalError: Bootstrap : no socket interface found", "network interface"),
    ],
)
def test_a_failure_is_one_error_with_its_ranks_and_cause(error, cause):
    result, _ = conclude("nccl", 8, [RankResult(rank, "reduce", error) for rank in (6, 7)])
    report = judge(snapshot(smoke=(result,)))
    assert len(ids(report, "error")) == 1
    said = " ".join((report.findings[0].title, *report.findings[0].evidence))
    assert result.detail.startswith("ranks 6-7 of 8, while reducing")
    assert cause in said


def test_a_successor_does_not_blame_the_ranks_that_the_lost_leader_left_behind():
    roster, plan = Roster(), AllReducePlan("gloo", ("0", "1", "2"), (1, 1, 1), 60)
    facts = encode(snapshot(smoke=(SmokeResult("backends", "distributed", "distributed", "passed", "gloo"),)))
    for number, token in enumerate(plan.tokens):
        joined = NodeStatus(token, f"node{number}", 1)
        later = replace(joined, ranks=(RankResult(number, "reduce", RESET),)) if number else replace(joined, plan=plan)
        roster.take(f"status-{number}", encode(joined))
        roster.take(f"status-{number}", encode(later))
        roster.take(f"diagnosis-{number}", {"token": token, "snapshot": facts})
    roster._heard[0] -= SILENCE_SECONDS + 1
    node = Mock(number=1, roster=roster, status=roster.statuses[1], diagnosis=roster.diagnosis(1), doctor=doctor())
    node.launch.nodes, node.gathered_by, node.deadline = 3, 0, time.monotonic() + 60
    node.signal.return_value = node.is_cut_off.return_value = None
    report = Leader(node).report()
    assert (ids(report, "error"), [each.name for each in report.missing]) == (["cluster-node-missing"], ["node0"])
    assert report.all_reduce.detail == "cut short: a node was lost"
    node.take_part.assert_not_called()


def test_only_a_status_that_changes_is_alive():
    roster, status = Roster(), {"token": "old", "host": "a", "workers": 1}
    roster.take("status-1", status)
    roster.take("diagnosis-1", {"token": "old", "snapshot": {}})
    assert (roster.is_alive(1), roster.diagnosis(1)) == (False, None)
    roster.take("status-1", status | {"token": "new"})
    assert (roster.is_alive(1), roster.diagnosis(1)) == (True, None)


@pytest.mark.parametrize("content", [None, [], {"token": 1}, {"token": "t", "host": "a", "workers": 10**9}])
def test_a_misshapen_status_is_dropped(content):
    roster = Roster()
    roster.take("status-0", content)
    assert roster.statuses == {}
