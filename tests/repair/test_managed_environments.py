"""`--apply` and `--undo` where conda, uv or pixi owns the environment."""

import os
import sys

import pytest

from envdoctor.fixes.installers import Conda, Installer, with_cuda_override
from envdoctor.model.fix import Install, Uninstall
from envdoctor.model.python import Interpreter
from envdoctor.probes.host import Host
from envdoctor.repair.apply import conda_packages_in
from envdoctor.repair.changes import Installed
from envdoctor.repair.environment import Environment
from envdoctor.repair.installing import Runner
from envdoctor.repair.restoration import Moves, commands_for
from support.environments import fake_environment
from support.repairs import workshop

PYTHON = Interpreter("3.12", prefix="/env", installers=("conda",))


def test_a_uv_project_is_changed_directly_and_told_how_to_keep_it(tmp_path):
    shop = workshop(tmp_path, fake_environment(tmp_path, torch=None, name=".venv"))
    manifest = tmp_path / "pyproject.toml"
    manifest.write_text(text := '[project]\nname = "app"\nversion = "1"\ndependencies = ["alpha"]\n')
    (tmp_path / "uv.lock").write_text('[[package]]\nname = "alpha"\nversion = "1"\n')
    result = shop.fix("--apply", "--yes")
    plan, _, rest = result.stderr.partition("warning: `uv sync` undoes this")
    assert ("uv pip install" in plan, "uv add" in plan, "uv add" in rest) == (True, False, True)
    assert result.json["notes"][0].startswith("`uv sync` undoes this")
    assert [command.startswith("uv add") and "alpha==2" in command for command in result.json["to_keep"]] == [True]
    assert (result.returncode, manifest.read_text()) == (0, text)


def test_conda_packages_are_those_that_conda_has_or_would_bring():
    steps = [Uninstall(("numpy", "six")), Install(("torchvision==0.20.1", "rich==13"))]
    assert conda_packages_in(steps, Conda(frozenset({"numpy", "torch"}))) == ["numpy", "torchvision"]


@pytest.mark.parametrize(
    ("step", "ending"), [("Run('touch marker')", "touch marker"), ("InstallWithConda(('ffmpeg=7',))", "ffmpeg=7")]
)
def test_a_command_that_has_no_undo_is_left_to_the_user(shop, step, ending):
    shop.dictate(step)
    result = shop.fix("--apply", "--yes")
    assert (result.returncode, result.json["changed"]) == (1, False)
    assert [command.endswith(ending) for command in result.json["for_you"]] == [True]


def test_a_commands_variable_is_set_without_an_env_program(capfd):
    runner = Runner(Environment(PYTHON, Host({**os.environ, "PATH": ""})), Installer(PYTHON), lambda _: None)
    script = "import os; assert os.environ['CONDA_OVERRIDE_CUDA'] == '12.6'; print('set')"
    command = with_cuda_override([sys.executable, "-c", script], "12.6")
    runner.rehearse(command)
    runner.run(command, ())
    assert capfd.readouterr().err.strip() == "set"


@pytest.mark.parametrize(("sees_driver", "start"), [(False, "env CONDA_OVERRIDE_CUDA=12.4 conda"), (True, "conda")])
def test_an_undo_brings_a_cuda_build_back_without_a_driver(sees_driver, start):
    conda = Conda(records={"cuda-version": ("12.9", "0")}, cuda="12.9", sees_driver=sees_driver)
    earlier = (Installed("cuda-version", "12.4", conda_build="0"), Installed("pytorch", "2.5.1", conda_build="cuda124"))
    [command] = commands_for(Moves(install=earlier), Installer(PYTHON, conda=conda))
    assert " ".join(command).startswith(f"{start} install")
