"""A limit on the doctor's own process, or a tool that is slow, says nothing against the environment."""

import os
import threading

import pytest

from envdoctor.matrix import load_matrix
from envdoctor.model.python import Interpreter
from envdoctor.model.runtime import Torch
from envdoctor.plugin import Probe
from envdoctor.probes.collect import collect_survey
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.toolchain import probe_toolchain
from support.capped import run_capped
from support.environments import fake_environment
from support.nvidia_stand_in import simulated_machine
from support.probing import write_files
from support.snapshots import ids, judge, snapshot

NO_THREADS = """
import _thread, threading
def refuse(*_, **__):
    raise RuntimeError("can't start new thread")
threading.Thread.start = _thread.start_new_thread = refuse
"""


def check(environment, *args, **options):
    return run_capped("check", "--python", environment.python, "--format", "json", *args, **options)


def examination(environ, timeout):
    return Examination(Host(environ), "python", Interpreter("3.12.7"), load_matrix(), timeout=timeout)


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    environment, machine = fake_environment(folder), simulated_machine(folder)
    return environment, machine, check(environment, "--quick", env=machine).json


@pytest.mark.parametrize("limit", ["--as=300000000", "--nofile=16", "threads"])
def test_a_tight_limit_changes_nothing(healthy, tmp_path, limit):
    environment, machine, unlimited = healthy
    write_files(tmp_path, {"sitecustomize.py": NO_THREADS})
    options = (
        {"env": machine | {"PYTHONPATH": tmp_path}}
        if limit == "threads"
        else {"env": machine, "wrapper": ["prlimit", limit]}
    )
    limited = check(environment, "--quick", **options).json
    assert [limited[key] for key in ("status", "findings", "summary")] == [
        unlimited[key] for key in ("status", "findings", "summary")
    ]


def test_a_limit_that_allows_no_child_is_named(healthy):
    result = check(healthy[0], wrapper=["prlimit", "--nofile=8"])
    assert (result.returncode, "ulimit -n" in result.stderr) == (3, True)


def test_a_python_that_starts_too_slowly_is_offered_more_time(tmp_path):
    environment = fake_environment(tmp_path)
    (environment.site / "slow.pth").write_text("import time; time.sleep(99)")
    result = check(environment, "--timeout", "1")
    assert (result.returncode, "longer --timeout" in result.stderr) == (2, True)


@pytest.mark.heavy
def test_a_python_that_starts_slowly_is_waited_for(tmp_path):
    environment = fake_environment(tmp_path)
    (environment.site / "slow.pth").write_text("import time; time.sleep(32)")
    result = check(environment, "--quick")
    assert (result.returncode, "still waiting for" in result.stderr) == (0, True)


def test_each_slow_tool_has_the_timeout_and_is_neither_missing_nor_broken(tmp_path):
    write_files(tmp_path, dict.fromkeys(("bin/nvcc", "bin/gcc", "bin/c++"), "#!/bin/sh\nexec /bin/sleep 99"))
    looking = examination({"PATH": str(tmp_path / "bin"), "ENVDOCTOR_SYSROOT": str(tmp_path)}, timeout=0.3)
    toolchain = looking.result_unless_stuck(probe_toolchain)
    unanswered = tuple(looking.host.hindrances.unanswered)
    assert unanswered == tuple(f"{tool} gave no answer in 0.3 s" for tool in ("nvcc", "gcc", "c++"))
    facts = snapshot(torch=Torch("2.5.1+cu124", "cuda", "12.4"), toolchain=toolchain, unanswered=unanswered)
    report = judge(facts, require=["build"])
    assert (ids(report), report.exit_code, report.capabilities[3].state) == ([], 3, "not-checked")


def test_a_probe_that_is_stuck_is_a_time_out_and_loses_only_its_own_fact(tmp_path, monkeypatch):
    dead_mount = threading.Event()
    monkeypatch.setattr("envdoctor.probes.packages.probe_packages", Probe("packages", lambda _: dead_mount.wait()))
    looking = examination({"PATH": os.defpath, "ENVDOCTOR_SYSROOT": str(tmp_path)}, timeout=0.3)
    monkeypatch.setattr(looking, "close", dead_mount.set)
    facts = collect_survey(looking)
    assert "the packages probe gave no answer in 0.3 s" in facts.unanswered
    assert (facts.system.os, facts.crashes, judge(facts).exit_code) == ("linux", (), 3)
