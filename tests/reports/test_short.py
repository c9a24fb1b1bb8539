"""One screen, which reads back to the same cause."""

import json
import textwrap
from unittest.mock import Mock

import pytest

from envdoctor.diagnosis import Doctor
from envdoctor.distributions import TABLE
from envdoctor.engine.discovery import discover
from envdoctor.matrix import load_matrix
from envdoctor.model.python import Distribution, Interpreter, Packages
from envdoctor.model.snapshot import Snapshot
from envdoctor.render import pruning
from envdoctor.render.summary import headline_facts
from support import imports
from support.cli import check_quickly, run_envdoctor
from support.environments import fake_environment
from support.nvidia_stand_in import H100, RTX_5090, simulated_machine
from support.stored import find_report


def explained(text, *options):
    return run_envdoctor("explain", "-", "--format", "json", *options, stdin=text)


def assert_is_short(text):
    assert len(text.splitlines()) <= 60
    assert len(text.encode()) <= 5000


@pytest.fixture(scope="module")
def mismatched(tmp_path_factory):
    environment = fake_environment(tmp_path_factory.mktemp("zqxroot"))
    environment.add("torchvision", "0.19.1", requires=["torch==2.4.1"])
    environment.add("transformers", "4.46.0")
    environment.add("zqx-idle", "1.0")
    return environment


@pytest.fixture(scope="module")
def short(mismatched):
    result = run_envdoctor("report", "--short", "--quick", "--python", mismatched.python)
    assert result.returncode == 1
    return result.stdout


def test_it_has_the_verdict_the_finding_and_the_versions(short):
    assert_is_short(short)
    for said in (
        "1 error",
        "error[torch-companion-mismatch]",
        "torch 2.5.1+cu124",
        "transformers==4.46.0",
        "--include",
    ):
        assert said in short
    assert "zqx" not in short


ROUTES = {
    "as printed": str,
    "without its fence": lambda text: text.replace("```text\n", "").replace("```\n", ""),
    "cut at a terminal's edge": lambda text: "\n".join(
        line[start : start + 80] for line in text.splitlines() for start in range(0, len(line) + 1, 80)
    ),
    "quoted in an issue": lambda text: "It fails, see:\n" + textwrap.indent(text, "> ") + "\nThanks!",
    "in a JSON string": lambda text: json.dumps({"body": text}),
}


@pytest.mark.parametrize("route", ROUTES)
def test_it_reads_back_to_the_same_finding(mismatched, short, route):
    live, again = check_quickly(mismatched), explained(ROUTES[route](short))
    assert (again.returncode, again.ids("error")) == (1, ["torch-companion-mismatch"])
    assert all(again.json["findings"][0][key] == live.json["findings"][0][key] for key in ("title", "packages"))


def test_the_verdict_groups_the_capabilities_by_state(short):
    assert "verdict broken: import; unavailable: device" in " ".join(short.split())


def test_an_interpreter_without_the_reason_for_its_choice_has_no_empty_brackets():
    snapshot = Snapshot(python=Interpreter("3.12.1", executable="/venv/bin/python"))
    assert dict(headline_facts(snapshot))["python"] == "/venv/bin/python"


def test_one_that_lost_its_last_line_is_refused(short):
    result = explained(short.partition('{"schema_version"')[0])
    assert (result.returncode, "ends before its snapshot" in result.stderr) == (2, True)


def test_what_it_leaves_out_is_not_absent(mismatched, short, tmp_path):
    assert not find_report(short).snapshot.packages.complete
    run_envdoctor("report", "--quick", "--python", mismatched.python, "-o", tmp_path / "whole.md")
    result = run_envdoctor("diff", tmp_path / "whole.md", "-", "--format", "json", stdin=short)
    assert result.json["differences"] == []


def test_it_keeps_the_targets_and_the_policy(tmp_path):
    environment = fake_environment(tmp_path, "2.13.0+cu130")
    drivers = ("--target-gpu", "H100", "--target-driver", "535", "--target-driver", "550")
    options = ("--short", "--quick", "--python", environment.python, *drivers)
    finding = explained(run_envdoctor("report", *options).stdout).finding("driver-too-old")
    assert finding["targets"] == ["driver 535", "driver 550"]
    ignoring = run_envdoctor("report", *options, "--ignore", "driver-too-old")
    assert explained(ignoring.stdout).returncode == ignoring.returncode != 1


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"gpus": (H100,) * 8, "driver": "470.82.01"}, "driver-too-old"),
        ({"gpus": (RTX_5090,), "driver": "580.65.06"}, "gpu-arch-unsupported"),
        ({"driver": "550.54.15", "libraries": "560.35.03", "nvml": 18}, "driver-library-mismatch"),
    ],
)
def test_a_fault_of_the_machine_reads_back(tmp_path, machine, cause):
    environment, env = fake_environment(tmp_path), simulated_machine(tmp_path, **machine)
    text = run_envdoctor("report", "--short", "--quick", "--python", environment.python, env=env).stdout
    assert_is_short(text)
    assert machine["driver"] in text
    assert explained(text).ids("error")[0] == cause


def test_a_traceback_beside_it_is_read_and_its_own_words_are_not(tmp_path):
    environment = fake_environment(tmp_path, "2.13.0+cpu")
    text = run_envdoctor("report", "--short", "--quick", "--python", environment.python).stdout
    error = "AssertionError: Torch not compiled with CUDA enabled\n"
    assert explained(text).returncode == explained(text.replace("\nFor `", f"\n{error}For `")).returncode == 0
    assert explained(error + text).ids("error") == explained(text + error).ids("error") == ["torch-cpu-build"]


def test_it_is_not_written_as_json(mismatched):
    assert run_envdoctor("report", "--short", "--format", "json", "--python", mismatched.python).returncode == 2


@pytest.mark.slow
def test_three_hundred_packages_and_many_faults_stay_small(tmp_path):
    packages = imports.Packages(tmp_path)
    names = [row.split()[0] for row in TABLE.read_text().splitlines() if row.endswith(" =") and "-" in row][-280:]
    for name in names:
        packages.add(name)
    packages.add("huggingface-hub")
    for number in range(20):
        source = "from huggingface_hub import gone" if number < 12 else f"import zqxabsent{number}"
        packages.add(f"zqx-{number}", source)
    whole = packages.run("report").stdout
    assert "zqx" not in whole
    assert all(map(find_report(whole).snapshot.distribution, names))
    assert len(whole.splitlines()) < 400
    short = packages.run("report", "--short").stdout
    assert_is_short(short)
    assert "zqx" not in short
    again, before = (explained(text).json["findings"][0] for text in (short, whole))
    assert (again["id"], again["evidence"][0]) == (before["id"], before["evidence"][0])


def test_the_pruning_reads_no_more_snapshots_once_its_trials_are_spent(monkeypatch):
    snapshot = Snapshot(packages=Packages(tuple(Distribution(f"package-{number}", "1.0") for number in range(50))))
    decode = Mock(wraps=pruning.decode)
    monkeypatch.setattr(pruning, "decode", decode)
    monkeypatch.setattr(pruning, "_MOST_TRIALS", 0)
    pruned = next(pruning.abridgements(snapshot, Doctor(discover(), load_matrix()).judge, 0, ()))
    assert pruned.distributions == snapshot.distributions
    assert decode.call_count == 1
