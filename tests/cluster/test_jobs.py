"""`cluster` under real torchrun, with real gloo."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jsonschema
import psutil
import pytest

from support.capped import eventually, finished, run_capped, started
from support.cli import run_envdoctor
from support.environments import fake_environment

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/report.schema.json").read_text())
PLACE = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
ALONE = {"WORLD_SIZE": "1", "TORCHELASTIC_USE_AGENT_STORE": "True"}
heavy = pytest.mark.heavy


def missing(result):
    return {each["name"][-1]: each["reason"] for each in result.json["nodes"]["missing"]}


def stalling(agents):
    """Variables for a node whose diagnosis hangs, and the file that appears when every node has joined."""
    flag, heard = agents.folder / "stalled", str(agents.scratch / "envdoctor-*/opened")
    hook = f"""import glob
    while len(glob.glob({heard!r})) < int(os.environ["WORLD_SIZE"]): time.sleep(0.1)
    time.sleep(2); open({str(flag)!r}, "w"); time.sleep(999)"""
    return agents.hooked("stall", "torch_smoke", hook), flag


def test_without_a_launcher_it_says_how_to_launch():
    result = run_envdoctor("cluster", env=dict.fromkeys(PLACE))
    assert result.returncode == 2
    assert "torchrun --nnodes N" in result.stderr


@pytest.mark.parametrize("wrong", [{"RANK": "2"}, {"MASTER_PORT": "http"}, {"MASTER_ADDR": None}, {"GROUP_RANK": "-1"}])
def test_a_bad_variable_is_named(wrong):
    result = run_envdoctor("cluster", env=PLACE | wrong)
    assert result.returncode == 2
    assert next(iter(wrong)) in result.stderr


@pytest.mark.slow
def test_rank_0_is_the_odd_node_and_the_sums_are_right(agents):
    agents.start([{"NCCL_IB_DISABLE": "1"}, {}, {}], "--fail-on=warning")
    first, *others = map(agents.result, range(3))
    jsonschema.validate(first.json, SCHEMA)
    odd, usual = first.json["groups"]
    assert ([node[-2:] for node in odd["nodes"]], len(usual["nodes"])) == (["/0"], 2)
    assert odd["differences"] == [{"fact": "variables.NCCL_IB_DISABLE", "value": "1", "usual": "none"}]
    assert first.finding("cluster-drift")["nodes"] == odd["nodes"]
    assert first.json["all_reduce"]["detail"].startswith("3 ranks, result verified, bus bandwidth")
    assert [(each.returncode, each.stdout) for each in others] == [(1, "")] * 2
    assert first.returncode == 1
    assert agents.left_nothing()


@pytest.mark.heavy
def test_a_signalled_job_still_reports(agents):
    variables, flag = stalling(agents)
    agents.start([{}, variables])
    assert eventually(flag.exists)
    for process in agents.processes:
        process.send_signal(signal.SIGTERM)
    assert "signal" in missing(agents.result(0))["1"]
    assert agents.left_nothing()


@heavy
@pytest.mark.parametrize("c10d", [False, True])
def test_a_healthy_job_has_one_group_however_many_workers(agents, c10d):
    agents.start([{}, {}], workers=2, c10d=c10d)
    results = [agents.result(node) for node in range(2)]
    (reporter,) = (each for each in results if each.stdout)
    assert [each.returncode for each in results] == [0, 0]
    assert [len(group["nodes"]) for group in reporter.json["groups"]] == [2]
    assert reporter.json["all_reduce"]["detail"].startswith("4 ranks, result verified")
    assert reporter.json["capabilities"]["distributed"]["basis"] == "observed"
    assert agents.left_nothing()


@heavy
def test_one_killed_and_one_stalled(agents):
    variables, flag = stalling(agents)
    agents.start([{}, variables, variables], "--timeout=90")
    assert eventually(flag.exists)
    killed, stalled = (psutil.Process(process.pid).children()[0] for process in agents.processes[1:])
    eventually(lambda: False, seconds=5)
    killed.kill()
    stalled.suspend()
    first = agents.result(0)
    assert (first.returncode, first.json["nodes"]["reported"]) == (1, 1)
    assert missing(first) == dict.fromkeys("12", "joined, and then fell silent: it died or hangs")
    assert first.json["all_reduce"]["outcome"] == "passed"


@heavy
def test_when_rank_0_cannot_import_torch_the_next_node_reports(agents):
    broken = agents.folder / "broken"
    broken.mkdir()
    # The launcher needs its own torch.
    hook = "import os, sys\nif 'RANK' in os.environ:\n    sys.modules['torch'] = None\n"
    (broken / "sitecustomize.py").write_text(hook)
    agents.start([{"PYTHONPATH": broken}, {}], "--timeout=70")
    first, second = agents.result(0), agents.result(1)
    assert "torch cannot be imported" in missing(second)["0"]
    assert "the store cannot be reached: ModuleNotFoundError" in first.stderr
    assert (first.stdout, first.returncode, second.returncode) == ("", 1, 1)
    assert agents.left_nothing()


@heavy
def test_when_the_stores_host_is_lost_each_node_speaks_for_itself(agents):
    flag = agents.folder / "reducing"
    agents.start([{}, agents.hooked("hang", "all_reduce", f"open({str(flag)!r}, 'w'); time.sleep(999)")])
    assert eventually(flag.exists)
    host = psutil.Process(agents.processes[0].pid)
    for process in (host, *host.children(recursive=True)):
        process.kill()
    survivor = agents.result(1)
    assert (survivor.returncode, survivor.stdout) == (1, "")
    assert "(node rank 1): the store was lost" in survivor.stderr
    assert "distributed" in survivor.stderr


@heavy
def test_a_node_that_dies_in_the_all_reduce_is_missing(agents):
    agents.start([{}, agents.hooked("die", "all_reduce", "os.kill(os.getppid(), signal.SIGKILL); os._exit(1)")])
    first = agents.result(0)
    assert first.ids("error") == ["cluster-node-missing"]
    assert "fell silent" in missing(first)["1"]


def test_too_little_time_is_no_pass():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        place = PLACE | ALONE | {"MASTER_PORT": mute.getsockname()[1]}
        result = run_capped("cluster", "--timeout=0.01", "--format=json", env=place)
    assert result.returncode in (1, 3)
    assert result.json["all_reduce"]["outcome"] == "timeout"


def test_the_diagnosis_does_not_outlive_a_killed_node(tmp_path):
    scratch, flag = tmp_path / "tmp", tmp_path / "running"
    scratch.mkdir()
    hang = f"import sys, time; 'cluster_store' in sys.modules['envdoctor_payload'].__file__ or open({str(flag)!r}, 'w')"
    python = fake_environment(tmp_path, init=f"{hang}; time.sleep(600)").python
    process, mark = started("cluster", "--no-config", "--python", python, env=PLACE | {"TMPDIR": scratch})
    assert eventually(flag.exists)
    process.kill()
    finished(process, mark)
    assert not list(scratch.iterdir())


@heavy
def test_a_wrong_interface_names_the_ranks_and_the_cause(agents):
    agents.start([{}, {"GLOO_SOCKET_IFNAME": "absent0"}])
    finding = agents.result(0).finding("all-reduce-failed")
    assert [node[-2:] for node in finding["nodes"]] == ["/1"]
    assert "rank 1 of 2, while connecting" in finding["evidence"][1]
    assert "GLOO_SOCKET_IFNAME=absent0" in finding["evidence"]
    assert agents.left_nothing()


@heavy
def test_a_restart_takes_nothing_from_the_attempt_before(agents):
    flag = agents.folder / "crashed"
    once = f"os.path.exists({str(flag)!r}) or (open({str(flag)!r}, 'w'), os.abort())"
    agents.start([agents.hooked("crash", "all_reduce", once)], workers=2, restarts=1)
    result = agents.result(0)
    first, end = json.JSONDecoder().raw_decode(result.stdout)
    assert "killed by SIGABRT" in first["all_reduce"]["detail"]
    assert (json.loads(result.stdout[end:])["all_reduce"]["outcome"], result.returncode) == ("passed", 0)


@heavy
def test_an_old_torch_whose_launcher_hosts_no_store(agents):
    uv, venv = [sys.executable, "-m", "uv", "--quiet"], agents.folder / "old"
    subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
    subprocess.run([*uv, "pip", "install", "--python", venv, "torch==2.2.2", "numpy<2", "setuptools"], check=True)
    agents.start([{"PYTHON_EXEC": sys.executable}] * 2, "--python", venv, c10d=True, python=venv / "bin/python")
    (reporter,) = (each for each in map(agents.result, range(2)) if each.stdout)
    assert reporter.json["summary"]["torch"].startswith("2.2.2")
    assert reporter.json["all_reduce"]["outcome"] == "passed"


@heavy
def test_a_deep_check_runs_the_all_reduce():
    result = run_capped("check", "--deep", "--no-config", "--format", "json")
    verdict = result.json["capabilities"]["distributed"]
    assert (verdict["state"], verdict["basis"]) == ("works", "observed")
