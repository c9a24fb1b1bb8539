"""A signal ends the command with 128 plus its number and leaves nothing, wherever it lands."""

import signal

import pytest

from support.capped import eventually, finished, run_capped, started
from support.environments import fake_environment
from support.probing import write_files

# A shell starts background jobs with SIGINT ignored, and their children inherit that.
DEFAULT_SIGNALS = ["env", "--default-signal"]
PLUGIN = """
import os, signal, time
from envdoctor import Plugin, check

def interrupt():
    os.kill(os.getpid(), signal.SIG{name})
    time.sleep(0.1)

class Finalizer:
    def __del__(self):
        interrupt()

@check("slow", what="Slow.", why="Slow.", fix="Wait.")
def slow(context):
    {on_run}
    time.sleep(999)

{on_load}
PLUGIN = Plugin(checks=(slow,))
"""
# Sends the doctor a signal each time that it begins to remove a folder.
WHILE_CLEANING = """
import os, signal, sys
if not sys.argv[0].endswith("runner.py"):
    sys.addaudithook(lambda event, _: event == "shutil.rmtree" and os.kill(os.getpid(), signal.SIGTERM))
"""


@pytest.mark.parametrize(
    ("name", "on_load", "on_run", "code"),
    [
        ("TERM", "interrupt()", "", 143),
        ("HUP", "", "interrupt()", 129),
        ("INT", "", "Finalizer()", 130),
    ],
)
def test_a_signal_inside_a_plugin_is_not_its_crash(tmp_path, name, on_load, on_run, code):
    files = {
        "slow.py": PLUGIN.format(name=name, on_load=on_load, on_run=on_run),
        "slow-1.0.dist-info/entry_points.txt": "[envdoctor.checks]\nslow = slow:PLUGIN\n",
    }
    write_files(tmp_path, files | {"requirements.txt": "torch==2.5.1\n"})
    process, _ = started(
        "explain", tmp_path / "requirements.txt", env={"PYTHONPATH": tmp_path}, wrapper=DEFAULT_SIGNALS
    )
    assert (process.communicate(timeout=60)[0], process.returncode) == (b"", code)


@pytest.mark.parametrize(
    ("command", "init", "code"),
    [
        (["check"], "", 143),
        (["check"], "import os, time; os.kill(os.getppid(), 1); time.sleep(999)", 129),
        (["ops", "model.py:make", "--backend", "cpu"], "", 143),
    ],
    ids=["first", "second", "ops"],
)
def test_a_signal_during_the_clean_up_leaves_no_folder(tmp_path, command, init, code):
    write_files(tmp_path, {"site/sitecustomize.py": WHILE_CLEANING, "model.py": ""})
    (tmp_path / "temp").mkdir()
    python = fake_environment(tmp_path, "2.13.0+cpu", init=init).python
    env = {"TMPDIR": tmp_path / "temp", "PYTHONPATH": tmp_path / "site"}
    assert run_capped(*command, "--python", python, env=env, wrapper=DEFAULT_SIGNALS, cwd=tmp_path).returncode == code
    assert list((tmp_path / "temp").iterdir()) == []


def test_under_nohup_a_hang_up_changes_nothing(tmp_path):
    init = f"import os, time; open({str(tmp_path / 'importing')!r}, 'w'); time.sleep(0.3); 1 / 0"
    process, mark = started("check", "--python", fake_environment(tmp_path, init=init).python, wrapper=["nohup"])
    assert eventually((tmp_path / "importing").exists)
    process.send_signal(signal.SIGHUP)
    assert finished(process, mark).returncode == 1
