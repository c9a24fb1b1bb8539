import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envdoctor.fixes.commands import CommandWriter
from envdoctor.fixes.installers import Installer
from envdoctor.fixes.shells import Dockerfile, Fish, Posix, PowerShell
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Rename, SetVariable, UnsetVariable
from envdoctor.model.plan import Plan, Repair
from envdoctor.model.python import Interpreter
from envdoctor.render.plan import powershell_script, sh_script

AWKWARD = st.text("ab '\"$`\\;&|()<>*~#!%-1\n\r\té\udce9", max_size=12)
NOT_UTF_8 = "/data/caf\udce9 100%"


def source(tmp_path, script, then, shell="sh"):
    (tmp_path / "fix.sh").write_text(script)
    command = [shell, "-c", f". ./fix.sh; {then}"]
    return os.fsdecode(subprocess.run(command, cwd=tmp_path, capture_output=True, env={"PATH": os.defpath}).stdout)


def run_steps(name, folder, *steps, then=""):
    """Run the steps as that shell would get them. A Dockerfile's RUN lines go to sh, as they do in a build."""
    shell = {"pwsh": PowerShell(), "fish": Fish(), "docker": Dockerfile()}.get(name, Posix())
    commands = CommandWriter(shell, Installer(Interpreter("3.11")), unattended=True).write(steps)
    if name == "pwsh":
        script = powershell_script(Plan(), commands)
    elif name in ("fish", "docker"):
        script = " && ".join(command.removeprefix("RUN ") for command in commands) + "\n"
    else:
        script = sh_script(Plan(), commands)
    program = shutil.which("sh" if name == "docker" else name) or pytest.skip(f"needs {name}")
    (folder / "script.ps1").write_text(script + then)
    offline = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off", "HOME": str(folder)}
    return subprocess.run([program, folder / "script.ps1"], capture_output=True, env={**os.environ, **offline})


@settings(max_examples=40)
@given(AWKWARD)
def test_any_value_and_any_summary_stay_text(tmp_path_factory, text):
    repair = Repair(Finding("id", "error", "observed", text), f"{text}\necho ran")
    script = sh_script(Plan((repair,), left=(repair.finding,)), [Posix().set("A", text)])
    assert source(tmp_path_factory.getbasetemp(), script, 'printf %s "$A"') == text


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_failed_step_stops_the_script_but_not_the_shell(tmp_path, shell):
    script = sh_script(Plan(), ["false", "echo went on"])
    assert source(tmp_path, script, "echo alive $?", shell) == "alive 1\n"


def test_an_empty_plan_succeeds(tmp_path):
    assert source(tmp_path, sh_script(Plan(), []), "echo $?") == "0\n"


@pytest.mark.parametrize(
    ("shell", "expected"),
    [
        (Fish(), r"set -gx A 'it\'s $x\\'"),
        (PowerShell(), "$env:A = 'it''s $x\\'"),
        (Dockerfile(), r'''ENV A="it's \$x\\"'''),
    ],
)
def test_other_shells_quote_values(shell, expected):
    assert shell.set("A", "it's $x\\") == expected


def test_powershell_calls_a_quoted_program():
    assert PowerShell().command([r"C:\My Env\python.exe", "-m", "pip"]) == r"& 'C:\My Env\python.exe' -m pip"


def test_a_dockerfile_cannot_be_given_a_second_instruction():
    assert "\n" not in Dockerfile().set("A", "x\nRUN evil") + Dockerfile().command(["/x\nRUN evil"])


SHELLS = ["sh", "bash", "zsh", "fish", "docker", pytest.param("pwsh", marks=pytest.mark.heavy)]


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("obstacle", [None, "file", "folder", "dangling link"])
def test_a_rename_succeeds_only_if_it_was_made(tmp_path, shell, obstacle):
    path, to = tmp_path / "tor[c]h é.py", tmp_path / "tor[c]h é_local.py"
    path.write_text("mine")
    if obstacle == "file":
        to.write_text("older")
    elif obstacle == "folder":
        to.mkdir()
    elif obstacle:
        to.symlink_to("nowhere")
    done = run_steps(shell, tmp_path, Rename(str(path), str(to)))
    assert (done.returncode == 0, (path if obstacle else to).read_text()) == (obstacle is None, "mine")


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish"])
def test_a_path_that_is_not_utf_8_survives(tmp_path, shell):
    done = run_steps(shell, tmp_path, SetVariable("A", NOT_UTF_8), then="printenv A")
    assert done.stdout == b"/data/caf\xe9 100%\n"


@pytest.mark.parametrize("shell", SHELLS[-2:])
def test_a_value_that_cannot_be_written_is_a_failure(tmp_path, shell):
    done = run_steps(shell, tmp_path, SetVariable("A", NOT_UTF_8))
    assert (done.returncode, b"cannot" in done.stderr) == (1, True)


def test_a_build_fails_until_a_variable_that_cannot_be_emptied_is_gone(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert run_steps("docker", tmp_path, UnsetVariable("CUDA_VISIBLE_DEVICES")).returncode == 1
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert run_steps("docker", tmp_path, UnsetVariable("CUDA_VISIBLE_DEVICES")).returncode == 0
