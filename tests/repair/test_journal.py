"""The journal as data, and under real kills."""

import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.cli import COMMAND, clean_environment
from support.repairs import UPGRADE, build_wheel

SAMPLE = Path(__file__).with_name("journal_format_1.json").read_text()
# Signals envdoctor just before its Nth change to the environment.
SABOTEUR = """
import os, sys
left = int(os.environ.pop("SIGNAL_AT", 0))

def hook(event, arguments):
    global left
    changes_a_file = event in ("os.rename", "os.remove", "os.rmdir") and os.path.lexists(arguments[0])
    installs = event == "subprocess.Popen" and arguments[1][1] == "pip" and "--dry-run" not in arguments[1]
    if installs or (changes_a_file and "/venv/" in str(arguments[0])):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))

if left:
    sys.addaudithook(hook)
"""


def write_journal(shop, text):
    site = shop.environment.site.relative_to(shop.environment.prefix)
    shop.journal.parent.mkdir()
    shop.journal.write_text(text.replace("SITE", str(site)).replace("FOLDER", str(shop.folder)))


def sabotaged(shop, step, number=signal.SIGKILL):
    (shop.folder / "plugins/sitecustomize.py").write_text(SABOTEUR)
    return {"SIGNAL_AT": step, "SIGNAL": int(number)}


def test_format_1_is_undone(shop):
    shop.install("--no-deps", "alpha==2", "delta")
    record = shop.environment.add("edited", "1", files={"edited.py": "new\n"}) / "RECORD"
    record.write_text("edited.py,new,4\n")
    (shop.folder / "torch_local.py").touch()
    write_journal(shop, SAMPLE)
    assert shop.fix("--undo").json["problems"] == []
    state = shop.state()
    assert (state["edited.py"], state["alpha.py"], "delta.py" in state) == (b"old\n", b"version = '1'\n", False)
    assert (record.read_text(), (shop.folder / "torch.py").exists()) == ("edited.py,old,4\n", True)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"format": 1', '"format": 2', "upgrade envdoctor"),
        ('"repairs"', "", "not a usable journal"),
        ("SITE/edited.py", "../outside.py", "not a file of this environment"),
        ("FOLDER/torch.py", "FOLDER/elsewhere/torch.py", "within one folder"),
        ('"delta"', '"--help"', "not a package"),
    ],
)
def test_an_unusable_journal_changes_nothing(shop, old, new, complaint):
    write_journal(shop, SAMPLE.replace(old, new))
    before = shop.state()
    result = shop.fix("--undo")
    assert (result.returncode, complaint in result.stderr, shop.state()) == (2, True, before)


@pytest.mark.parametrize("killed", [("--apply", "--yes"), ("--undo",)], ids=["apply", "undo"])
@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.heavy)])
@pytest.mark.slow
def test_killed_at_any_step_it_can_be_undone(shop, killed, stride):
    shop.add_triton()
    stray, prefix, saved = shop.environment.site / "stray.py", shop.environment.prefix, shop.folder / "saved"
    stray.touch()
    shop.dictate(f"Rename({str(stray)!r}, {f'{stray}.off'!r}), {UPGRADE}, Patch('triton-ptx-version')")
    before = shop.state()
    if "--undo" in killed:
        assert shop.fix("--apply", "--yes").json["result"] == "applied"
    shutil.copytree(prefix, saved, symlinks=True)
    for step in itertools.count(stride, stride):
        if shop.fix(*killed, env=sabotaged(shop, step)).returncode != -signal.SIGKILL:
            break
        assert (shop.fix("--undo").returncode, shop.state()) == (0, before), step
        assert not shop.journal.parent.exists()
        shutil.rmtree(prefix)
        shutil.copytree(saved, prefix, symlinks=True)
    assert step > 9


@pytest.mark.slow
def test_a_second_run_is_refused_until_the_first_is_dead(shop):
    before, env = shop.state(), clean_environment({**shop.env, **sabotaged(shop, 3, signal.SIGSTOP)})
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*COMMAND, *shop.arguments("--apply", "--yes")], env=env, **quiet) as first:
        try:
            assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
            second = shop.fix("--undo")
        finally:
            first.kill()
    assert (second.returncode, "another envdoctor" in second.stderr) == (2, True)
    assert (shop.fix("--undo").returncode, shop.state()) == (0, before)


@pytest.mark.heavy
@pytest.mark.parametrize("installer", ["uv", "pip"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("moment", ["removing", "writing"])
def test_an_installer_that_is_stopped_among_its_files_is_undone(shop, installer, number, moment):
    for version in "12":
        files = {f"alpha/v{version}/m{index}.py": f"x = {index}\n" for index in range(2000)}
        build_wheel(shop.wheels, f"alpha-{version}", files=files)
    shop.install("--reinstall", "--no-cache", "alpha==1")
    shop.env |= {"UV_LINK_MODE": "copy", "PIP_NO_COMPILE": "0"}
    if installer == "pip":
        subprocess.run([shop.environment.python, "-m", "ensurepip"], check=True, capture_output=True)
        shop.env["PATH"] = "/usr/bin:/bin"

    def listing():
        paths = shop.environment.site.rglob("*")
        return {path for path in paths if "__pycache__" not in path.parts and path.parent.suffix != ".dist-info"}

    def has_come():
        if moment == "removing":
            return not (shop.environment.site / "alpha/v1/m50.py").exists()
        return (shop.environment.site / "alpha/v2/m50.py").exists()

    before, command = listing(), [*COMMAND, *shop.arguments("--apply", "--yes")]
    with subprocess.Popen(command, env=clean_environment(shop.env), start_new_session=True) as applying:
        while applying.poll() is None and not has_come():
            pass
        os.killpg(applying.pid, number)
    result = shop.fix("--undo")
    assert (result.returncode, listing() ^ before) == (0, set()), result.stdout
