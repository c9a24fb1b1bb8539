"""Installs envdoctor the ways that people do, outside the checkout, and runs what was installed."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from envdoctor import __version__
from support.cli import clean_environment
from support.environments import fake_environment
from support.nvidia_stand_in import simulated_machine
from support.real_environments import UV, private_environment, python_of

ROOT = Path(__file__).parents[2]


def run(*command, env=None, cwd="/"):
    done = subprocess.run(list(map(str, command)), env=clean_environment(env), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in ("envdoctor", "checks"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "all"]):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def built(source):
    """The wheel is built from the sdist, so it proves that too."""
    run(UV, "build", "--python", sys.executable, cwd=source)
    return {kind: next(source.glob(f"dist/*.{kind}")) for kind in ("whl", "gz")}


def installed(folder, version, *arguments):
    run(UV, "venv", "--python", python_of(version), folder / "doctor")
    run(UV, "pip", "install", "--python", folder / "doctor", *arguments)
    return folder / "doctor/bin/envdoctor"


def assert_works(command, tmp_path):
    """It finds the user's environment, asks the driver, loads the checks and reads the matrix."""
    patient = fake_environment(tmp_path / "patient", "2.13.0+cpu")
    env = simulated_machine(tmp_path) | {"VIRTUAL_ENV": patient.prefix}
    report = json.loads(run(*command, "--quick", "--format=json", "--ignore=torch-cpu-build", env=env))
    assert report["summary"]["torch"] == "2.13.0+cpu"
    assert report["snapshot"]["nvidia"]["gpus_source"] == "nvml"
    assert [finding["id"] for finding in report["ignored"]] == ["torch-cpu-build"]


@pytest.mark.slow
def test_the_wheel_holds_two_packages_their_data_and_the_licence(built):
    names = zipfile.ZipFile(built["whl"]).namelist()
    tables = {path.relative_to(ROOT).as_posix() for path in (ROOT / "envdoctor").rglob("*.toml")}
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"envdoctor", "envdoctor_checks"}
    assert tables | {"envdoctor/py.typed", f"envdoctor-{__version__}.dist-info/licenses/LICENSE"} <= set(names)


def test_uvx(built, tmp_path):
    assert_works(
        [UV, "tool", "run", "--python", sys.executable, "--from", built["whl"], "envdoctor", "check"], tmp_path
    )


@pytest.mark.slow
def test_the_lowest_dependencies_on_the_oldest_python_beside_an_old_pynvml(built, tmp_path):
    floors = ["nvidia-ml-py==11.450.51", "packaging==22.0", "psutil==5.9.0", "rich==12.0.0", "tomli==1.1.0"]
    command = installed(tmp_path, "3.10", built["whl"], *floors, "pyyaml==5.1", "pynvml==11.4.1")
    assert_works([command, "check", "--python", tmp_path / "patient/venv"], tmp_path)
    assert "\x1b[" in run(command, "checks", env={"FORCE_COLOR": "1"})


@pytest.mark.slow
def test_the_newest_python_examines_the_oldest(built, tmp_path):
    command = installed(tmp_path, "3.13", built["whl"])
    run(UV, "venv", "--python", python_of("3.8"), tmp_path / "old")
    report = json.loads(run(command, "check", "--python", tmp_path / "old", "--format", "json"))
    assert report["summary"]["python"].startswith("3.8.")
    assert run(command.with_name("python"), "-m", "envdoctor", "--version") == f"envdoctor {__version__}\n"


LOAD_PAYLOADS = """
import importlib, pathlib, runpy, sys
from unittest import mock

# The parts of `ops` import torch at once, and only Python's own rules are on trial here.
for name in ("", "._dynamo", ".utils", ".utils._pytree", ".utils._python_dispatch"):
    sys.modules["torch" + name] = mock.MagicMock(TorchDispatchMode=object)
for path in map(pathlib.Path, sys.argv[1:]):
    if path.parent.name == "ops":
        sys.path.append(str(path.parents[1]))
        importlib.import_module("ops." + path.stem)
    else:
        runpy.run_path(str(path))
    print(path)
"""


def test_payloads_load_on_the_oldest_python():
    files = [*ROOT.glob("envdoctor/**/*.py"), *ROOT.glob("checks/**/*.py")]
    payloads = [str(file) for file in files if file.stem == "payload" or "payloads" in file.parts]
    assert run(python_of("3.8"), "-B", "-c", LOAD_PAYLOADS, *payloads).splitlines() == payloads


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["whl", "gz", "git"])
@pytest.mark.parametrize("tool", ["pip", "pipx", "uvx"])
def test_every_source_with_every_tool(source, built, tmp_path, kind, tool):
    package = built.get(kind, f"git+{source.as_uri()}")
    run(sys.executable, "-m", "venv", tmp_path / "tools")
    tools = tmp_path / "tools/bin"
    if tool == "pip":
        run(tools / "pip", "install", package)
        command = [tools / "envdoctor", "check", "--python", tmp_path / "patient/venv"]
    elif tool == "pipx":
        run(tools / "pip", "install", "pipx")
        places = {"PIPX_HOME": tmp_path / "pipx", "PIPX_BIN_DIR": tmp_path / "bin", "PIPX_MAN_DIR": tmp_path / "man"}
        run(tools / "pipx", "install", package, env=places)
        command = [tmp_path / "bin/envdoctor", "check"]
    else:
        command = [UV, "tool", "run", "--python", sys.executable, "--from", package, "envdoctor", "check"]
    assert_works(command, tmp_path)


@pytest.mark.heavy
def test_installing_beside_torch_moves_no_package(built, tmp_path):
    pins = "torch==2.5.1", "torchvision==0.20.1", "numpy==2.4.6", "setuptools==84.2.1", "pip"
    environment = private_environment(tmp_path, *pins, dependencies=True)
    before = set(run(environment.python, "-m", "pip", "freeze", "--all").splitlines())
    run(environment.python, "-m", "pip", "install", built["whl"])
    assert before < set(run(environment.python, "-m", "pip", "freeze", "--all").splitlines())
    assert "No problems found" in run(environment.prefix / "bin/envdoctor", "check")
