import json
import os
import subprocess
import sys
from pathlib import Path

import packaging
import pytest
import tomli

from envdoctor.probes.host import Host
from envdoctor.probes.interpreter import choose_interpreter
from support.cli import check_quickly, clean_environment, run_envdoctor
from support.environments import fake_environment

ROOT = Path(__file__).parents[2]
BUILT_IN = "[envdoctor.checks]\nbuiltin = envdoctor_checks:PLUGIN\n"


@pytest.fixture(params=["pipx_metadata.json", "uv-receipt.toml", "../CACHEDIR.TAG"])
def tool(request, tmp_path):
    prefix = fake_environment(tmp_path / "tools", torch=None).prefix
    (prefix / request.param).touch()
    return prefix


def chosen(prefix, **environ):
    return choose_interpreter(Host({k: str(v) for k, v in environ.items()}), None, str(prefix)).executable


def test_an_ordinary_install_examines_its_own_interpreter(tmp_path):
    own, active = (fake_environment(tmp_path, None, name) for name in ("own", "active"))
    assert chosen(own.prefix, VIRTUAL_ENV=active.prefix) == sys.executable


def test_a_tool_install_examines_the_users_environment(tool, tmp_path, monkeypatch):
    active, conda, on_path = (fake_environment(tmp_path, None, name) for name in ("active", "conda", "other"))
    project = fake_environment(tmp_path / "project", None, ".venv")
    path = os.pathsep.join([str(tool / "bin"), str(on_path.python.parent)])
    monkeypatch.chdir(project.prefix / "lib")

    assert chosen(tool, VIRTUAL_ENV=active.prefix, CONDA_PREFIX=conda.prefix) == str(active.python)
    assert chosen(tool, CONDA_PREFIX=conda.prefix, PATH=path) == str(conda.python)
    assert chosen(tool, CONDA_PREFIX=conda.prefix, CONDA_DEFAULT_ENV="base") == str(project.python)
    assert chosen(tool, VIRTUAL_ENV=tool, PATH=path) == str(project.python)
    monkeypatch.chdir(tmp_path)
    assert chosen(tool, PATH=path) == str(on_path.python)


@pytest.fixture
def bare(tmp_path):
    """Runs envdoctor from an environment that has no torch."""
    own = fake_environment(tmp_path, None, "bare")
    (own.site / "envdoctor.pth").write_text(f"{ROOT}\n{ROOT / 'checks'}\n")
    own.add("envdoctor", "0", files={"envdoctor-0.dist-info/entry_points.txt": BUILT_IN})
    (own.site / "packaging").symlink_to(Path(packaging.__file__).parent)
    (own.site / "tomli").symlink_to(Path(tomli.__file__).parent)
    command = own.prefix / "bin/envdoctor"
    command.write_text("from envdoctor.__main__ import start\nstart()\n")

    def examined(*start, **variables):
        arguments = [own.python, *(start or [command]), "check", "--quick", "--format", "json"]
        env = clean_environment({"PATH": os.defpath, **variables})
        report = json.loads(subprocess.run(arguments, env=env, capture_output=True, check=False).stdout)
        return Path(report["snapshot"]["python"]["prefix"]).name

    return examined


def test_without_torch_of_its_own_it_examines_the_active_environment(bare, tmp_path):
    full, empty = fake_environment(tmp_path, name="full"), fake_environment(tmp_path, None, "empty")
    assert bare(VIRTUAL_ENV=full.prefix) == bare(CONDA_PREFIX=full.prefix, CONDA_DEFAULT_ENV="base") == "full"
    assert bare(PATH=full.python.parent) == "full"
    assert bare(VIRTUAL_ENV=empty.prefix) == "empty"


def test_without_torch_it_still_examines_an_environment_that_was_meant(bare, tmp_path):
    full, empty = fake_environment(tmp_path, name="full"), fake_environment(tmp_path, None, "empty")
    assert bare(CONDA_PREFIX=empty.prefix, CONDA_DEFAULT_ENV="base") == "bare"
    assert bare(VIRTUAL_ENV=tmp_path / "bare", CONDA_PREFIX=full.prefix) == "bare"
    assert bare("-m", "envdoctor", PATH=full.python.parent) == "bare"


def test_python_takes_a_folder_and_the_report_says_which(tmp_path):
    environment = fake_environment(tmp_path, "2.13.0+cpu")
    result = run_envdoctor("check", "--quick", "--python", "venv", cwd=tmp_path)
    assert str(environment.python) in result.stdout
    assert "torch 2.13.0+cpu" in result.stdout


@pytest.mark.parametrize(
    ("asked", "cause"),
    [("/no/such/python", "no such file"), ("/etc", "holds no bin/python"), ("/bin/true", "not a working Python")],
)
def test_what_is_not_a_python_is_bad_usage(asked, cause):
    result = run_envdoctor("check", "--python", asked)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_an_environment_whose_python_is_gone_says_so(tmp_path):
    environment = fake_environment(tmp_path, None)
    for link in environment.python.parent.glob("python*"):
        link.unlink()
    environment.python.symlink_to(tmp_path / "removed")
    assert "has been moved or removed" in check_quickly(environment).stderr
