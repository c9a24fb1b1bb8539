import pytest

from envdoctor.errors import UsageError
from envdoctor.fixes.commands import CommandWriter
from envdoctor.fixes.installers import Installer
from envdoctor.fixes.shells import Cmd, PowerShell, users_shell
from envdoctor.model.fix import Install, Rename, SetVariable, UnsetVariable
from envdoctor.model.python import Interpreter
from envdoctor.probes import process
from envdoctor.probes.system import probe_system
from support.probing import run_probe

EMBEDDED = r"C:\Comfy UI\python_embeded\python.exe"
TORCH = Install(("torch==2.4.1",))


def written(step, shell=None, **python):
    return CommandWriter(shell or Cmd(), Installer(Interpreter("3.11.9", EMBEDDED, **python))).write([step])


@pytest.mark.parametrize(
    ("step", "line"),
    [
        (TORCH, rf'"{EMBEDDED}" -m pip install torch==2.4.1'),
        (SetVariable("A", "x & y"), 'set "A=x & y"'),
        (SetVariable("A", '%B% "&'), 'set A=^%B^% ^"^&'),
        (UnsetVariable("A"), 'set "A="'),
        (Rename(r"C:\a=b\c.dll", r"C:\a=b\c.old"), r'ren "C:\a=b\c.dll" "c.old"'),
    ],
)
def test_steps_for_cmd(step, line):
    assert written(step, modules={"pip": "pip"}) == (line,)


def test_cmd_appends_lines():
    assert Cmd().append("a b.toml", ["", 'c = "d"']) == '>>"a b.toml" echo.& >>"a b.toml" echo.c = ^"d^"'


def test_cmd_sets_a_variable_before_a_command():
    assert Cmd().command(["env", "A=1", "C:/conda.exe", "x>=1"]) == 'set "A=1" && "C:/conda.exe" "x>=1"'


@pytest.mark.parametrize("word", ['a"&calc', "a\ncalc"])
def test_what_cmd_cannot_quote_is_left_out(word):
    assert "calc" not in Cmd().command(["python", word]) + Cmd().rename(word, "b") + Cmd().set("A", "\n" + word)


@pytest.mark.parametrize(
    ("parents", "variables", "shell"),
    [
        ([["envdoctor.exe"], [r"C:\Windows\system32\CMD.EXE"], ["powershell.exe"]], {}, Cmd),
        ([["cmd.exe", "/c", "python.bat"], ["powershell.exe"]], {"PROMPT": "$P$G"}, PowerShell),
        ([["cmd.exe", "/c", "run.bat"], ["explorer.exe"]], {}, Cmd),
        ([], {"PROMPT": "$P$G"}, Cmd),
        ([], {}, PowerShell),
        ([["cmd.exe"]], {"SHELL": r"C:\Program Files\PowerShell\7\pwsh.exe"}, PowerShell),
    ],
)
def test_the_shell_is_the_one_that_started_envdoctor(monkeypatch, parents, variables, shell):
    monkeypatch.setattr(process, "ancestors", lambda: [(each, {}) for each in parents])
    assert type(users_shell(run_probe(probe_system, variables, markers={"sys_platform": "win32"}))) is shell


def test_an_embedded_python_borrows_a_pip():
    assert written(TORCH, PowerShell(), embedded=True, pip_lender=r"C:\py\python.exe") == (
        rf"C:\py\python.exe -m pip --python '{EMBEDDED}' install torch==2.4.1",
    )


def test_with_no_pip_to_borrow_the_user_fetches_one():
    assert written(TORCH, embedded=True)[:2] == (
        "curl.exe -fsSLO https://bootstrap.pypa.io/get-pip.py",
        f'"{EMBEDDED}" get-pip.py',
    )
    with pytest.raises(UsageError, match="embedded Python without pip"):
        Installer(Interpreter("3.11.9", EMBEDDED, embedded=True)).require_pip_at_hand()
