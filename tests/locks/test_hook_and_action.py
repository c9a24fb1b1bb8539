"""The pre-commit hook and the GitHub Action."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.cli import clean_environment

ROOT = Path(__file__).parents[2]


def test_the_gate_needs_a_target_and_judges_every_file(desk):
    desk.copy("uv")
    old, broken = desk.write("old.txt", "torch==2.7.1\n"), desk.write("broken.txt", "torch=2\n")
    assert "there is no target" in desk.run("check-locks", old).stderr
    for files, code in [([old], 0), ([old, "uv.lock"], 1), ([broken, old], 2)]:
        result = desk.run("check-locks", "--target-gpu", "V100", "--target-driver", "580", *files)
        assert (result.returncode, f"lock    {files[-1]}" in result.stdout) == (code, True)


def test_the_files_that_wake_the_hook():
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    names = ["uv.lock", "a/pylock.gpu.toml", "environment.yml", "requirements.txt", "requirements-dev.txt", "a.yml"]
    assert [name for name in names if re.search(hook["files"], name)] == names[:4]


@pytest.mark.parametrize(("gpus", "code"), [("H100\nRTX 5090\n", 0), ("H100\nV100", 1), ("$(touch x)", 2)])
def test_the_script_of_the_action(desk, gpus, code):
    desk.copy("uv")
    (desk.folder / "envdoctor").symlink_to(sys.prefix)
    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    inputs = {"LOCK": "uv.lock", "GPU": gpus, "DRIVER": "580", "ARGUMENTS": "--require device"}
    env = clean_environment({**inputs, "RUNNER_TEMP": desk.folder})
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout.startswith("::error file=uv.lock,line=")) == (code, code == 1)
    assert not (desk.folder / "x").exists()


@pytest.mark.heavy
def test_the_hook_under_pre_commit(desk, tmp_path_factory):
    """pre-commit clones this repository's latest commit, and installs it."""
    tools = tmp_path_factory.mktemp("tools")
    desk.uv("venv", "--python", sys.executable, tools)
    desk.uv("pip", "install", "--python", tools, "pre-commit")
    desk.copy("uv")
    revision = subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True).stdout.strip()
    desk.shell(["git", "init", "--quiet"])
    env = clean_environment({"PRE_COMMIT_HOME": tools / "home"})
    for gpu, code, said in [("H100", 0, "Passed"), ("V100", 1, "error[gpu-arch-unsupported]")]:
        hook = {"id": "envdoctor", "args": ["--target-gpu", gpu, "--target-driver", "580"]}
        repository = {"repo": str(ROOT), "rev": revision, "hooks": [hook]}
        desk.write(".pre-commit-config.yaml", yaml.safe_dump({"repos": [repository]}))
        desk.shell(["git", "add", "."])
        done = subprocess.run([tools / "bin/pre-commit", "run"], env=env, capture_output=True, text=True)
        assert (done.returncode, said in done.stdout) == (code, True), done.stdout + done.stderr
