"""Plans, applied and undone by real installers."""

import os
import pty
import signal
import subprocess

import pytest

from envdoctor.errors import UsageError
from envdoctor.model.python import Interpreter
from envdoctor.probes.host import Host
from envdoctor.repair.environment import Environment, StepFailed
from envdoctor.repair.installing import startable
from support.cli import COMMAND, clean_environment
from support.repairs import AT_SECOND_LOOK, UPGRADE, build_wheel


def test_undo_restores_what_the_installer_moved_added_and_removed(shop):
    shop.install("delta")
    shop.dictate(f"Uninstall(('delta',)), {UPGRADE}")
    before = shop.state()
    applied = shop.fix("--apply", "--yes")
    assert applied.json["done"] == [
        "replaced alpha 1 with 2",
        "replaced beta 1 with 2",
        "installed gamma 1",
        "removed delta 1",
    ]
    assert applied.returncode == 0
    assert (shop.fix("--undo").returncode, shop.state()) == (0, before)
    assert not shop.journal.parent.exists()


@pytest.mark.heavy
def test_pip_is_bootstrapped_and_taken_away_again(shop):
    before, no_uv = shop.state(), {"PATH": "/usr/bin:/bin"}
    assert "installed gamma 1" in shop.fix("--apply", "--yes", env=no_uv).json["done"]
    assert (shop.fix("--undo", env=no_uv).returncode, shop.state()) == (0, before)


def test_nothing_changes_without_a_terminal_or_a_yes(shop):
    before = shop.state()
    refused = shop.fix("--apply")
    assert (refused.returncode, "--yes" in refused.stderr) == (2, True)
    for answer, changed in ((b"\n", False), (b"y\n", True)):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        command = [*COMMAND, *shop.arguments("--apply")]
        subprocess.run(command, stdin=terminal, env=clean_environment(shop.env), capture_output=True)
        os.close(keyboard)
        os.close(terminal)
        assert (shop.state() != before) == changed


def test_a_failed_dry_run_comes_before_any_change(shop):
    shop.dictate("Uninstall(('beta',)), Install(('alpha==3',))", AT_SECOND_LOOK)
    before = shop.state()
    result = shop.fix("--apply", "--yes")
    assert (result.returncode, shop.state(), result.json["undo"]) == (1, before, None)
    assert "dry run" in result.json["problems"][0]


def test_a_failed_step_stops_the_rest_and_can_be_undone(shop):
    shop.dictate(f"Uninstall(('beta',)), {UPGRADE}")
    script = """case "$*" in *--dry-run) echo "unexpected argument '--dry-run'"; exit 2;; *alpha==2) exit 7;; esac"""
    before = shop.state()
    result = shop.fix("--apply", "--yes", env=shop.wrap_uv(script))
    assert "too old for --dry-run" in result.stderr
    assert (result.returncode, result.json["done"]) == (1, ["removed beta 1"])
    assert "fix --undo" in result.json["undo"]
    assert (shop.fix("--undo").returncode, shop.state()) == (0, before)


def test_variables_are_left_to_the_user_and_the_exit_code_fails_closed(shop):
    shop.dictate("UnsetVariable('TRITON_PTXAS_PATH')", cured="not context.snapshot.variable('TRITON_PTXAS_PATH')")
    result = shop.fix("--apply", "--yes", env={"TRITON_PTXAS_PATH": "/nowhere"})
    assert result.json["for_you"] == ["unset TRITON_PTXAS_PATH"]
    assert (result.returncode, result.json["passes_with_variables"]) == (1, True)


def test_a_rename_never_overwrites(shop):
    path, to = shop.folder / "torch.py", shop.folder / "torch_local.py"
    shop.dictate(f"Rename({str(path)!r}, {str(to)!r})", AT_SECOND_LOOK)
    path.write_text("first")
    shop.fix("--apply", "--yes")
    path.write_text("second")
    assert "exists" in shop.fix("--apply", "--yes").json["problems"][0]
    assert "keeps that name" in shop.fix("--undo").json["problems"][0]
    assert (path.read_text(), to.read_text()) == ("second", "first")


def test_undo_names_a_url_install_and_leaves_later_installs_alone(shop):
    shop.install("--reinstall", shop.wheels / "alpha-1-py3-none-any.whl")
    assert "could not bring it back" in shop.fix("--apply", "--yes").stderr
    shop.install("delta")
    result = shop.fix("--undo")
    assert result.returncode == 1
    assert "alpha-1-py3-none-any.whl" in result.json["problems"][0]
    assert "delta.py" in shop.state()


def test_undo_reinstalls_a_package_whose_files_an_added_one_overwrote(shop):
    build_wheel(shop.wheels, "gamma-2", files={"beta.py": "theirs\n"})
    shop.dictate("Install(('gamma==2',))", AT_SECOND_LOOK)
    before = shop.state()
    shop.fix("--apply", "--yes")
    assert shop.state()["beta.py"] == b"theirs\n"
    assert (shop.fix("--undo").returncode, shop.state()) == (0, before)


def test_undo_asks_the_index_of_a_local_tag_and_moves_nothing_until_it_has_all(shop):
    wheel = build_wheel(shop.wheels, "alpha-1+cpu")
    shop.install("alpha==1+cpu")
    before = shop.state()
    shop.fix("--apply", "--yes")
    applied, hidden = shop.state(), wheel.rename(shop.folder / "hidden")
    # The wheels stand in for the index, which is not contacted.
    env = shop.wrap_uv('for a; do shift; case $a in --index-url|https:*) ;; *) set -- "$@" "$a";; esac; done')
    failed = shop.fix("--undo", env=env)
    assert (failed.returncode, shop.state()) == (1, applied)
    assert "alpha==1+cpu --index-url https://download.pytorch.org/whl/cpu" in failed.json["problems"][0]
    hidden.rename(wheel)
    assert (shop.fix("--undo", env=env).returncode, shop.state()) == (0, before)


@pytest.mark.parametrize("output", ["uv.toml/out.json", "wheels", "/dev/fd/77"])
def test_output_that_cannot_be_written_is_refused_before_any_change(shop, output):
    before = shop.state()
    result = shop.fix("--apply", "--yes", "-o", shop.folder / output)
    assert (result.returncode, "cannot write" in result.stderr, shop.state()) == (2, True, before)


def test_output_that_fails_after_a_change_is_not_exit_2(shop):
    for action in (("--apply", "--yes"), ("--undo",)):
        result = shop.fix(*action, "-o", "/dev/full")
        assert (result.returncode, "the environment was changed" in result.stderr) == (3, True)


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.heavy)])
def test_an_interruption_says_what_it_left_and_how_to_go_on(shop, number):
    shop.dictate(f"Uninstall(('beta',)), {UPGRADE}")
    before = shop.state()
    env = shop.wrap_uv(f'case "$*" in *--dry-run) ;; *" install "*) kill -{int(number)} $PPID; exit 1;; esac')
    applying = shop.fix("--apply", "--yes", env=env)
    assert (applying.returncode, applying.json["result"]) == (128 + number, "interrupted")
    assert ("done: removed beta 1" in applying.stderr, "fix --undo" in applying.stderr) == (True, True)
    undoing = shop.fix("--undo", env=env)
    assert ("with nothing changed" in undoing.stderr, "fix --undo" in undoing.stderr) == (True, True)
    assert (shop.fix("--undo").returncode, shop.state()) == (0, before)


@pytest.mark.parametrize("executable", ["Scripts/conda.exe", "elsewhere/conda.exe", None])
def test_a_conda_that_is_a_batch_file_can_be_started(tmp_path, monkeypatch, executable):
    batch = str(tmp_path / "condabin/conda.bat")
    monkeypatch.setattr(Host, "which", lambda *_: batch)
    host = Host({"CONDA_EXE": str(tmp_path / "elsewhere/conda.exe")})
    if executable:
        (tmp_path / executable).parent.mkdir()
        (tmp_path / executable).touch()
        assert startable(["conda", "R&D"], host) == [str(tmp_path / executable), "R&D"]
    else:
        assert startable(["conda", "install"], host) == [batch, "install"]
        with pytest.raises(StepFailed, match="misread"):
            startable(["conda", "R&D"], host)


def test_a_managed_or_unwritable_environment_is_refused(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="externally managed"):
        Environment(Interpreter("3.12", prefix=str(tmp_path), externally_managed=True), Host()).require_changeable()
    # Root can write anywhere, whatever the mode.
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(UsageError, match="not writable"):
        Environment(Interpreter("3.12", prefix=str(tmp_path)), Host()).require_changeable()
