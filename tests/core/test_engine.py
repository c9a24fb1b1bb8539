import pytest

from envdoctor import Finding, NotChecked, check
from envdoctor.engine.discovery import Registry
from envdoctor.engine.judge import judge
from envdoctor.matrix import load_matrix
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.report import Ignore, Policy
from envdoctor.model.runtime import Torch
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor_checks.messages.checks import smoke_failed
from support.snapshots import ids


def rule(name, function, **options):
    return check(name, what="", why="", fix="", **options)(function)


def finds(name, severity="error", outranks=(), **fields):
    finding = Finding(name, severity, "inspected", "title", (f"evidence of {name}",), **fields)
    return rule(name, lambda _: [finding], outranks=outranks)


def ran(subject, outcome, test="import", capability="import"):
    return SmokeResult(test, subject, capability, outcome, f"{subject} said no")


def report_of(*checks, smoke=(), target=None, **policy):
    snapshot = Snapshot(torch=Torch("2.5.1"), smoke=tuple(smoke), target=target)
    return judge(snapshot, Registry((*checks, smoke_failed)), load_matrix(), Policy(**policy))


def state(report, capability):
    verdict = next(verdict for verdict in report.capabilities if verdict.capability == capability)
    return verdict.state, verdict.basis


def test_a_failure_that_a_cause_predicts_becomes_its_evidence():
    [finding] = report_of(finds("cause", predicts=("import:*",)), smoke=[ran("torch", "failed")]).findings
    assert (finding.id, finding.basis) == ("cause", "observed")
    assert finding.evidence[-1] == "observed: import torch failed: torch said no"


def test_an_independent_failure_is_reported_beside_it():
    smoke = [ran("torchvision", "failed"), ran("triton", "failed")]
    report = report_of(finds("cause", predicts=("import:torchvision",)), smoke=smoke)
    assert sorted(ids(report)) == ["cause", "smoke-failed"]


def test_what_ran_wins_and_uncovers_what_the_prediction_hid():
    checks = [
        finds("cause", predicts=("import:torch",), subjects=("a",), outranks=("pin",)),
        finds("pin", "warning", subjects=("a",)),
    ]
    assert ids(report_of(*checks)) == ["cause"]
    assert ids(report_of(*checks, smoke=[ran("torch", "skipped")])) == ["cause"]
    assert ids(report_of(*checks, smoke=[ran("torch", "passed")])) == ["pin"]


def test_the_most_specific_id_absorbs_the_others_on_its_subject_only():
    report = report_of(
        finds("vague", subjects=("a",), blocks=("build",)),
        finds("specific", subjects=("a",), outranks=("vague", "elsewhere")),
        finds("elsewhere", subjects=("b",)),
    )
    assert ids(report) == ["specific", "elsewhere"]
    assert report.findings[0].evidence == ("evidence of specific", "evidence of vague")
    assert state(report, "build")[0] == "broken"


def test_a_warning_never_hides_an_error():
    report = report_of(finds("mild", "warning", ("grave",), subjects=("a",)), finds("grave", subjects=("a",)))
    assert ids(report) == ["grave", "mild"]


@pytest.mark.parametrize(
    ("severity", "policy", "code"),
    [
        ("warning", {}, 0),
        ("warning", {"fail_on": "warning"}, 1),
        ("info", {"fail_on": "warning"}, 0),
        ("info", {"require": ("build",)}, 1),
        ("info", {"require": ("import",)}, 0),
        ("error", {}, 1),
        ("error", {"ignore": (Ignore("it"),), "require": ("build",)}, 0),
    ],
)
def test_policy_decides_the_exit_code(severity, policy, code):
    assert report_of(finds("it", severity, blocks=("build",)), **policy).exit_code == code


def test_unknown_is_not_passed():
    def lacks_facts(_):
        raise NotChecked("no facts")

    guard = rule("guard", lacks_facts, guards=("device",))
    assert state(report_of(guard), "device") == ("not-checked", None)
    assert report_of(guard).exit_code == 0
    assert report_of(guard, require=("device",)).exit_code == 3


def test_what_a_target_leaves_open_is_listed_but_does_not_fail_the_gate():
    def needs_driver(context):
        context.need(context.snapshot.driver)

    target = Target((Gpu("H100", arch="sm_90"),))
    report = report_of(rule("driver", needs_driver, guards=("device",)), target=target, require=("device",))
    assert (report.exit_code, [gap.reason for gap in report.not_checked]) == (0, ["no --target-driver was given"])


def test_a_busy_device_is_neither_broken_nor_working():
    smoke = [ran("cuda:0", "busy", "matmul", "device")]
    assert (state(report_of(smoke=smoke), "device"), report_of(smoke=smoke).exit_code) == (("not-checked", None), 0)
    assert report_of(smoke=smoke, require=("device",)).exit_code == 3


def test_a_run_on_the_cpu_proves_no_device():
    assert state(report_of(smoke=[ran("cpu", "passed", "matmul", "device")]), "device")[1] != "observed"
    assert state(report_of(smoke=[ran("cuda:0", "passed", "matmul", "device")]), "device") == ("works", "observed")


def test_a_time_out_is_incomplete_and_not_broken():
    report = report_of(smoke=[ran("torch", "timeout")])
    assert (report.findings, report.status, report.exit_code) == ((), "incomplete", 3)


@pytest.mark.parametrize("target", [None, Target((Gpu("H100", arch="sm_90"),), "535")])
def test_compiling_falls_with_the_device_but_the_device_not_with_a_companion(target):
    assert state(report_of(finds("driver", blocks=("device",)), target=target), "compile")[0] == "broken"
    assert state(report_of(finds("vision", blocks=("import",)), target=target), "device")[0] == "works"
