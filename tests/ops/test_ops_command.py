"""The command, end to end."""

import shutil
import signal
from xml.etree import ElementTree

import pytest

from envdoctor.model.ops import CallSite, Op, OpsReport, Segment
from envdoctor.portability.ops.graph import ops_dot, picture
from envdoctor.probes.host import Host
from envdoctor.render.lines import plain
from envdoctor.render.ops import ops_lines
from support.capped import eventually, finished, started
from support.cli import run_envdoctor
from support.environments import fake_environment

MODEL = """\
import torch
from layers import cpu_only

print("loading")


class Model(torch.nn.Module):
    def forward(self, x):
        print("calling")
        return torch.ops.mine.cpu_only(x.relu()).relu()


def build():
    return Model(), (torch.ones(2),)
"""
LAYERS = """\
import torch

cpu_only = torch.library.Library("mine", "DEF")
cpu_only.define("cpu_only(Tensor x) -> Tensor")
cpu_only.impl("cpu_only", torch.neg, "CPU")
"""


@pytest.mark.slow
def test_the_gate_the_json_and_the_picture_and_nothing_left_behind(tmp_path, witness):
    for folder in ("project", "tmp"):
        (tmp_path / folder).mkdir()
    (tmp_path / "project/model.py").write_text(MODEL)
    (tmp_path / "project/layers.py").write_text(LAYERS)
    options = "--backend cuda --compiler none --fail-on fallback --format json --graph ops.dot"
    env = {"TMPDIR": tmp_path / "tmp", "CUDA_VISIBLE_DEVICES": ""}
    env |= {"LD_PRELOAD": witness, "NETWORK_WITNESS": tmp_path / "sockets"}
    result = run_envdoctor("ops", "project/model.py:build", *options.split(), cwd=tmp_path, env=env)
    assert (result.returncode, result.stderr) == (1, "")
    assert [(op["name"], op["placement"], op["count"], op["source"], op["basis"]) for op in result.json["ops"]] == [
        ("mine::cpu_only", "unsupported", 1, "project/model.py:10", "inspected"),
        ("aten::relu", "device", 2, "project/model.py:10", "inspected"),
    ]
    assert [segment["placement"] for segment in result.json["segments"]] == ["device", "unsupported", "device"]
    assert "2. UNSUPPORTED" in (tmp_path / "ops.dot").read_text()
    assert {path.name for path in tmp_path.rglob("*")} == {"project", "model.py", "layers.py", "tmp", "ops.dot"}


def test_a_crash_is_reported_with_its_line(tmp_path):
    (tmp_path / "model.py").write_text("import os\nos.abort()\n")
    result = run_envdoctor("ops", "model.py:build", "--backend", "cpu", "--format", "json", cwd=tmp_path)
    assert (result.returncode, result.json["status"]) == (3, "incomplete")
    assert result.json["problems"] == ["Python was killed by SIGABRT while building the model, at model.py:2"]


@pytest.mark.parametrize(
    ("torch", "words"),
    [("import time; time.sleep(600)", "gave no answer in 3 s"), ("import absent", "`envdoctor check` finds the cause")],
)
def test_a_torch_that_hangs_or_fails_leaves_the_study_incomplete(tmp_path, models, torch, words):
    python = fake_environment(tmp_path, init=torch).python
    timeout = 3 if "sleep" in torch else 200
    result = run_envdoctor("ops", f"{models}:mnist", "--backend", "cpu", "--python", python, "--timeout", timeout)
    assert (result.returncode, words in " ".join(result.stdout.split())) == (3, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_command(tmp_path, models, number):
    scratch, flag = tmp_path / "tmp", tmp_path / "running"
    scratch.mkdir()
    hang = f"import os, time; os.fork(); open({str(flag)!r}, 'w'); time.sleep(600)"
    python = fake_environment(tmp_path, init=hang).python
    process, mark = started("ops", f"{models}:mnist", "--backend", "cpu", "--python", python, env={"TMPDIR": scratch})
    assert eventually(flag.exists)
    process.send_signal(number)
    assert finished(process, mark).returncode in (130, -signal.SIGKILL)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("model.py", "give a file and a function"),
        ("absent.py:build", "absent.py: no such file"),
        ("model.py:build --graph ops.pdf", "must end in .dot, .gv or .svg"),
        ("model.py:build --graph ops.svg", "needs Graphviz"),
        ("model.py:build --tolerance nan", "not a number"),
    ],
)
def test_bad_usage(tmp_path, arguments, words):
    result = run_envdoctor("ops", *arguments.split(), "--backend", "cpu", cwd=tmp_path, env={"PATH": tmp_path})
    assert (result.returncode, result.stdout, words in result.stderr) == (2, "", True)


def report_naming(name):
    op = Op(name, "fallback", 1, (CallSite(name, 1, name),), name)
    return OpsReport(name, "xla", "python", ops=(op,), segments=(Segment("fallback", (op,)),))


def test_names_cannot_steer_a_terminal():
    assert "\x1b" not in plain(ops_lines(report_naming("a\x1b[2J"), 80))


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_names_stay_text_in_the_picture():
    name = '"];a->b;<b>&lt;\\N'
    svg = ElementTree.fromstring(picture(Host(), "ops.svg", ops_dot(report_naming(f"{name}\x1b\udc80\\"))))
    assert len(svg.findall(".//*[@class='node']")) == 3
    assert f"{name}\\x1b\\udc80\\:1" in "".join(svg.itertext())
