"""Broken machines and their healthy look-alikes, through the real command."""

import shutil
import subprocess

import pytest

from envdoctor.fixes.installers import Conda
from envdoctor.fixes.projects import ProjectChange, pyproject_lines
from envdoctor.model.fix import Install
from envdoctor.model.project import Project
from envdoctor.repair.changes import Installed
from envdoctor.toml import parse_toml
from support.cli import check_quickly, run_envdoctor
from support.neuron_hosts import INF1, NATIVE, XLA, environment, host
from support.real_environments import private_environment

INDEX = "--extra-index-url https://pip.repos.neuron.amazonaws.com"
DOCKER = {".dockerenv": ""}
MISMATCH = "neuron-version-mismatch"


def faults(result):
    """Without those of the stand-in torch, which has no Triton and no libraries."""
    ours = ("neuron", "gpu", "xla", "torch", "driver", "glibc", "package", "requirement", "smoke")
    found = result.json["findings"]
    return [(each["id"], each["severity"]) for each in found if each["id"].startswith(ours)]


def commands(result):
    return "\n".join(
        command for each in result.json["findings"] for fix in each["fixes"] for command in fix["commands"]
    )


@pytest.mark.parametrize(
    ("versions", "machine"),
    [
        (XLA, {"chip": "inf2", "files": DOCKER}),
        (NATIVE, {"chip": "trn3"}),
        (INF1, {"chip": "inf1", "driver": "2.24.13.0", "runtime": None}),
        (XLA, {"chip": None, "runtime": None}),
    ],
    ids=["cuda-tagged torch in a container", "native", "inf1", "compiling with no chip"],
)
def test_healthy(tmp_path, versions, machine):
    result = check_quickly(environment(tmp_path, versions), env=host(tmp_path, **machine))
    assert (faults(result), result.ids("error")) == ([], [])
    assert {gpu["arch"] for gpu in result.json["summary"]["gpus"]} == {machine["chip"]} - {None}
    assert ("no-accelerator" in result.ids()) == (machine["chip"] is None)


@pytest.mark.parametrize(
    ("versions", "machine", "id", "severity", "fix"),
    [
        (XLA | {"torch": "2.12.0+cpu"}, {}, MISMATCH, "error", "torch==2.8.0"),
        (XLA | {"torch-xla": "2.6.1"}, {}, MISMATCH, "error", f"torch-neuronx=={XLA['torch-neuronx']} {INDEX}"),
        (XLA | {"libneuronxla": None}, {}, MISMATCH, "error", "libneuronxla==2.2.15515.0"),
        (XLA | {"libneuronxla": "2.1.714.0"}, {}, MISMATCH, "warning", f"libneuronxla==2.2.15515.0 {INDEX}"),
        (XLA, {"runtime": "2.22.19.0", "collectives": "2.22.33.0"}, MISMATCH, "warning", "runtime-lib=2.30.*"),
        (XLA, {"collectives": "2.22.33.0"}, MISMATCH, "warning", "collectives=2.35.*"),
        (XLA, {"driver": None}, "neuron-driver", "error", "aws-neuronx-dkms"),
        (XLA, {"driver": "2.19.64.0"}, "neuron-driver", "info", "aws-neuronx-dkms"),
        (XLA, {"runtime": None}, "neuron-driver", "error", "aws-neuronx-runtime-lib"),
        (INF1, {"chip": "inf1"}, "neuron-driver", "error", "aws-neuronx-dkms=2.24.*"),
        (XLA, {"nodes": 0, "files": DOCKER}, "gpu-not-exposed", "error", "--device /dev/neuron0"),
        (NATIVE, {"chip": "inf2"}, "neuron-wrong-chip", "error", "libneuronxla==2.2."),
        (XLA, {"chip": "inf1", "driver": "2.24.13.0"}, "neuron-wrong-chip", "error", "torch-neuron==1.13.1"),
        ({"torch": "2.8.0+cpu"}, {}, "neuron-wrong-chip", "error", "torch-neuronx=="),
    ],
)
def test_broken(tmp_path, versions, machine, id, severity, fix):
    result = check_quickly(environment(tmp_path, versions), env=host(tmp_path, **machine))
    assert faults(result) == [(id, severity)]
    assert fix in commands(result)


@pytest.mark.parametrize(("target", "errors"), [("ml.trn2.48xlarge", []), ("trn1.32xlarge", ["neuron-wrong-chip"])])
def test_under_a_target_this_hosts_chips_do_not_count(tmp_path, target, errors):
    env = host(tmp_path, "inf2", driver=None)
    assert check_quickly(environment(tmp_path, NATIVE), "--target-gpu", target, env=env).ids("error") == errors


@pytest.mark.parametrize(("glibc", "errors"), [("2.34", ["glibc-too-old"]), ("2.35", [])])
def test_glibc_in_a_pasted_report(glibc, errors):
    text = f"PyTorch version: 2.9.0+cu128\nLibc version: glibc-{glibc}\n[pip3] torch-neuronx==2.9.0.2.15.32035\n"
    assert run_envdoctor("explain", "-", "--format", "json", stdin=text).ids("error") == errors


def test_pypis_real_placeholders(tmp_path):
    made = private_environment(tmp_path, "torch-neuronx==1.0", "neuronx-cc==1.0.post1", "libneuronxla==1.0")
    made.add_torch("2.8.0+cpu")
    env = host(tmp_path)
    assert faults(check_quickly(made, env=env)) == [("neuron-placeholder", "error")]
    plan = run_envdoctor("fix", "--quick", "--python", made.python, "--format", "json", env=env).stdout
    assert f"torch-neuronx==2.8.0.2.12.22436 neuronx-cc==2.23.6484.0 libneuronxla==2.2.15515.0 {INDEX}" in plan
    if not shutil.which("unshare") or subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode:
        pytest.skip("the import needs a network namespace of its own")
    log = subprocess.run(["unshare", "-n", made.python, "-c", "import torch_neuronx"], capture_output=True).stderr
    assert run_envdoctor("explain", "-", "--format", "json", stdin=log).ids("error") == ["neuron-placeholder"]


@pytest.mark.parametrize(
    ("target", "pin"), [("Trainium2", "'torch-neuronx==2.14.3.0.*'"), ("ml.inf2.xlarge", "torch-neuronx==2.9.0.2.")]
)
def test_recommend_gives_the_chips_own_set(target, pin):
    options = ("--target-gpu", target, "--python-version", "3.12", "--target-glibc", "2.39", "--format", "json")
    command = run_envdoctor("recommend", *options).json["commands"][-1]
    assert pin in command
    assert command.endswith(INDEX)


@pytest.mark.parametrize(
    ("row", "warnings"),
    [
        ("aws-neuronx-runtime-lib/unknown,now 2.20.22.0-1b3ca6425 amd64 [installed]", [MISMATCH]),
        ("aws-neuronx-runtime-lib.x86_64   2.20.22.0_1b3ca6425-1   @neuron", [MISMATCH]),
        ("aws-neuronx-runtime-lib.x86_64   2.20.22.0_1b3ca6425-1   neuron", []),
    ],
)
def test_a_pasted_runtime_counts_only_if_it_is_installed(row, warnings):
    text = "".join(f"{name}=={version}\n" for name, version in XLA.items()) + row
    assert run_envdoctor("explain", "-", "--format", "json", stdin=text).ids("warning") == warnings


def test_a_uv_project_and_an_undo_know_the_index():
    step = Install(("neuronx-cc==2.23.6484.0", "numpy==2.0.0"))
    uv = parse_toml(pyproject_lines(ProjectChange.of(Project("uv", "pyproject.toml"), Conda(), [step])))["tool"]["uv"]
    assert list(uv["sources"]) == ["neuronx-cc"]
    assert uv["index"] == [{"name": uv["sources"]["neuronx-cc"]["index"], "url": INDEX.split()[1]}]
    assert Installed("neuronx-cc", XLA["neuronx-cc"]).is_installable
    assert not Installed("numpy", XLA["neuronx-cc"]).is_installable
