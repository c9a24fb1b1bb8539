"""The one file, run by environments that have none of envdoctor's dependencies, or broken ones."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from envdoctor.repair import installing
from support.cli import clean_environment
from support.environments import fake_environment
from support.nvidia_stand_in import simulated_machine
from support.real_environments import python_of

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("zipapp") / "envdoctor.pyz"
    subprocess.run([sys.executable, ROOT / "scripts/build_zipapp", path], check=True, cwd="/")
    return path


def run(python, archive, *arguments, env=None):
    command = list(map(str, (python, archive, *arguments)))
    env = clean_environment({"PATH": os.defpath, **(env or {})})
    return subprocess.run(command, env=env, cwd=archive.parent, capture_output=True, text=True)


def files_in(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def test_it_is_pure_python_with_its_licences(archive):
    names = zipfile.ZipFile(archive).namelist()
    assert not [name for name in names if name.endswith((".so", ".pyd", ".pyc"))]
    assert all(any(name.startswith(owner) and "LICENSE" in name for name in names) for owner in ("envdoctor", "rich"))


@pytest.mark.slow
def test_it_imports_nothing_of_a_broken_environment_and_leaves_nothing(archive, tmp_path):
    environment = fake_environment(tmp_path / "patient", "2.13.0+cpu")
    for name in ("packaging", "rich", "psutil", "envdoctor"):
        environment.add(name, "0.1", files={f"{name}/__init__.py": "raise SystemExit(99)"})
    (tmp_path / "patient/zipfile.py").write_text("raise SystemExit(99)")
    (tmp_path / "patient/temporary").mkdir()
    env = {
        "TMPDIR": tmp_path / "patient/temporary",
        "PYTHONPATH": tmp_path / "patient",
        "PYTHONDONTWRITEBYTECODE": None,
    }
    env |= simulated_machine(tmp_path)
    before = files_in(tmp_path / "patient")
    report = json.loads(run(environment.python, archive, "report", "--quick", "--format", "json", env=env).stdout)
    assert (report["crashes"], report["findings"][0]["id"]) == ([], "torch-cpu-build")
    assert report["snapshot"]["nvidia"]["gpus_source"] == "nvml"
    assert report["snapshot"]["resources"]["memory"] > 0
    assert files_in(tmp_path / "patient").keys() == before.keys()
    coloured = run(environment.python, archive, "check", "--quick", env=env | {"FORCE_COLOR": 1, "TERM": "xterm"})
    assert "\x1b[" in coloured.stdout


@pytest.mark.parametrize("version", ["3.10", "3.13"])
@pytest.mark.slow
def test_its_payloads_and_tables_work_with_each_python(archive, tmp_path, version):
    environment = fake_environment(tmp_path, init="import absent_module")
    done = run(python_of(version), archive, "report", "--short", "--python", environment.python)
    assert (done.returncode, done.stderr) == (1, "")
    assert "ModuleNotFoundError" in done.stdout


def test_an_older_python_is_told_the_command(archive):
    done = run(python_of("3.8"), archive, "report")
    assert (done.returncode, f"{archive} report --python " in done.stderr) == (2, True)


def test_the_commands_that_it_prints_start_it_again(archive, tmp_path):
    environment = fake_environment(tmp_path, "2.13.0+cpu")
    (tmp_path / "torch.py").touch()
    options = {"cwd": tmp_path, "env": clean_environment(), "capture_output": True, "text": True}
    command = [environment.python, os.path.relpath(archive, tmp_path), "fix", "--quick", "--apply", "--yes"]
    undo = json.loads(subprocess.run([*command, "--format", "json"], **options).stdout)["undo"]
    assert (str(archive) in undo, (tmp_path / "torch.py").exists()) == (True, False)
    subprocess.run(f"{undo} --yes", shell=True, **options)
    assert (tmp_path / "torch.py").exists()


def test_without_psutil_an_installer_is_stopped_with_what_it_started(monkeypatch):
    script = "trap '' TERM; sleep 600 & echo $!; wait"
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as installer:
        installer.stdout.readline()
        monkeypatch.setitem(sys.modules, "psutil", None)
        monkeypatch.setattr(installing, "_GRACE_SECONDS", 0.01)
        installing._stop(installer)
        # The pipe ends only when every process that holds it has.
        assert installer.stdout.read() == b""
    assert installer.returncode == -signal.SIGKILL


def test_a_signal_leaves_no_folder(archive, tmp_path):
    environment = fake_environment(tmp_path, init="import time; time.sleep(600)")
    (temporary := tmp_path / "temporary").mkdir()
    command = [environment.python, archive, "check"]
    with subprocess.Popen(command, env=clean_environment({"TMPDIR": temporary})) as process:
        while not any(temporary.iterdir()) and process.poll() is None:
            time.sleep(0.01)
        process.terminate()
    assert (process.returncode, list(temporary.iterdir())) == (128 + signal.SIGTERM, [])
