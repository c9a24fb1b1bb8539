import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import COMMAND, Result, check_quickly, clean_environment, run_envdoctor
from support.environments import fake_environment

EXAMPLE = Path(__file__).parents[2] / "examples/plugin"
HEAD = "from envdoctor import *\n"
DESCRIBED = "@check('mine', what='w', why='y', fix='f')\n"


def plugin(folder, source):
    info = folder / "plugins/mine-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[envdoctor.checks]\nmine = mine:PLUGIN\n")
    (info.parent / "mine.py").write_text(HEAD + source)
    return {"PYTHONPATH": info.parent}


@pytest.mark.slow
def test_the_example_plugin_installs_and_adds_a_probe_and_a_check(tmp_path):
    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--no-build-isolation"]
    subprocess.run([*install, "--target", tmp_path / "site", source], check=True, capture_output=True)
    env = {"PYTHONPATH": tmp_path / "site"}

    def with_limit(limit):
        command = ["sh", "-c", f'ulimit -n {limit} && exec "$@"', "sh", *COMMAND, "check", "--quick", "--format=json"]
        done = subprocess.run(command, env=clean_environment(env), capture_output=True, text=True)
        return Result(done.returncode, done.stdout, done.stderr)

    assert with_limit(256).finding("open-files-limit")["fixes"][0]["commands"] == ["ulimit -n 1024"]
    assert with_limit(256).json["snapshot"]["plugins"] == {"open-files": 256}
    assert "open-files-limit" not in with_limit(1024).ids()
    assert "open-files-limit" in run_envdoctor("checks", env=env).stdout


@pytest.mark.parametrize(
    ("source", "part", "reason"),
    [
        ("import absent_module", "plugin mine", "absent_module"),
        ("raise SystemExit(0)", "plugin mine", "SystemExit"),
        ("print('noise')\nPLUGIN = 3", "plugin mine", "not a Plugin"),
        (DESCRIBED + "def c(_): print('noise'); 1 / 0\nPLUGIN = Plugin((c,))", "check mine", "ZeroDivisionError"),
        (DESCRIBED + "def c(_): yield 'text'\nPLUGIN = Plugin((c,))", "check mine", "not a Finding"),
        (
            DESCRIBED + "def c(_): yield Finding('mine', 'fatal', 'observed', 't')\nPLUGIN = Plugin((c,))",
            "check mine",
            "severity",
        ),
        ("@probe('p')\ndef p(_): raise OSError('no')\nPLUGIN = Plugin((), (p,))", "probe p", "OSError"),
        ("@probe('p')\ndef p(_): return object()\nPLUGIN = Plugin((), (p,))", "probe p", "not JSON"),
        ("import time\n@probe('p')\ndef p(_): time.sleep(99)\nPLUGIN = Plugin((), (p,))", "probe p", "no answer"),
    ],
)
def test_a_failing_plugin_is_reported_while_the_rest_run(tmp_path, source, part, reason):
    result = check_quickly(fake_environment(tmp_path, torch=None), "--timeout", "3", env=plugin(tmp_path, source))

    assert (result.returncode, result.json["status"]) == (3, "incomplete")
    [crash] = result.json["crashes"]
    assert crash["part"] == part
    assert reason in crash["reason"]
    assert "torch-missing" in result.ids()


def test_an_error_outweighs_a_crash(tmp_path):
    environment = fake_environment(tmp_path, torch=None)
    assert check_quickly(environment, "--require", "import", env=plugin(tmp_path, "1 / 0")).returncode == 1


def test_the_working_folder_brings_no_plugin_in(tmp_path):
    folder = plugin(tmp_path, "1 / 0")["PYTHONPATH"]
    assert run_envdoctor("checks", cwd=folder).returncode == 0
