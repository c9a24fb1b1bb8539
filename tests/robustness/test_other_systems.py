"""Windows and macOS, as far as Linux can play them."""

import io
import subprocess
import sys
import types

import pytest

from envdoctor.probes import process
from envdoctor.render.lines import Span, draw
from support.capped import run_capped
from support.environments import fake_environment

# The examined interpreter answers as that system's would, and the doctor loses functions that Windows lacks.
AS_ANOTHER_SYSTEM = """
import json, os, signal, sys
if sys.argv[0].endswith("runner.py"):
    dumps = json.dumps
    json.dumps = lambda said: dumps({{**said, "markers": said["markers"] | {patient}}} if "markers" in said else said)
else:
    del os.pread, os.confstr, signal.SIGHUP
"""
WINDOWS = {"sys_platform": "win32", "platform_system": "Windows", "platform_machine": "AMD64", "glibc": ""}
MACOS = {"sys_platform": "darwin", "platform_system": "Darwin", "platform_machine": "arm64", "glibc": ""}


def on(system, environment, tmp_path, *arguments):
    (tmp_path / "sitecustomize.py").write_text(AS_ANOTHER_SYSTEM.format(patient=system))
    env = {"PYTHONPATH": tmp_path, "ENVDOCTOR_SYSROOT": tmp_path}
    return run_capped(*arguments, "--quick", "--python", environment.python, "--format", "json", env=env)


@pytest.mark.parametrize(("system", "name"), [(WINDOWS, "windows"), (MACOS, "macos")])
def test_what_does_not_apply_is_listed_as_not_checked(tmp_path, system, name):
    result = on(system, fake_environment(tmp_path, "2.13.0+cpu"), tmp_path, "check", "--require", "import")
    assert (result.json["snapshot"]["system"]["os"], result.returncode) == (name, 0)
    assert ("library-missing" in [gap["check"] for gap in result.json["not_checked"]]) == (name == "macos")


def test_windows_gets_cuda_from_the_index_since_pypi_has_none(tmp_path):
    environment = fake_environment(tmp_path, "2.5.1+cpu")
    commands = on(WINDOWS, environment, tmp_path, "fix", "--target-gpu", "RTX 4090").json["commands"]
    assert "torch==2.5.1+cu124 --index-url" in commands[-1]


def test_on_windows_the_channel_is_an_inherited_handle(monkeypatch):
    started = {}
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setitem(sys.modules, "msvcrt", types.SimpleNamespace(get_osfhandle=lambda descriptor: descriptor + 400))
    monkeypatch.setattr(process.os, "set_handle_inheritable", lambda *_: None, raising=False)
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 512, raising=False)
    monkeypatch.setattr(subprocess, "STARTUPINFO", dict, raising=False)
    monkeypatch.setattr(subprocess, "Popen", lambda _, **options: started.update(options))

    process._start(["python"], {}, [5, 6, 7])

    assert started["env"] == {"ENVDOCTOR_CHANNEL": "407"}
    assert started["startupinfo"] == {"lpAttributeList": {"handle_list": [407]}}
    assert not {"pass_fds", "start_new_session"} & started.keys()


def test_on_windows_a_tree_is_ended_without_process_groups(monkeypatch):
    import psutil

    with subprocess.Popen(["sh", "-c", "sleep 999 & echo $!; wait"], stdout=subprocess.PIPE) as child:
        grandchild = psutil.Process(int(child.stdout.readline()))
        monkeypatch.setattr(sys, "platform", "win32")
        process._kill_tree(child)
        monkeypatch.undo()
        assert child.stdout.read() == b""
    assert not grandchild.is_running() or grandchild.status() == psutil.STATUS_ZOMBIE


def test_on_windows_threads_read_the_pipes(monkeypatch):
    start = process._start

    def start_as_here(*arguments):
        with monkeypatch.context() as here:
            here.setattr(sys, "platform", "linux")
            return start(*arguments)

    monkeypatch.setattr(process, "_start", start_as_here)
    monkeypatch.setattr(process, "_kill_tree", subprocess.Popen.kill)
    monkeypatch.setattr(sys, "platform", "win32")
    done = process.run(["/bin/sh", "-c", "echo out; echo err >&2; exit 7"], timeout=60, env={})
    assert (done.stdout, done.stderr, done.returncode) == ("out\n", "err\n", 7)


def test_a_legacy_console_is_coloured_through_its_api(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def fileno(self):
            return 1

    drawn = []
    renderer = types.SimpleNamespace(legacy_windows_render=lambda segments, _: drawn.extend(segments))
    monkeypatch.setitem(sys.modules, "rich._windows_renderer", renderer)
    monkeypatch.setitem(sys.modules, "rich._win32_console", types.SimpleNamespace(LegacyWindowsTerm=id))
    monkeypatch.setattr("rich.console.WINDOWS", True)
    monkeypatch.setattr("rich.console.detect_legacy_windows", lambda: True)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "")
    draw([[Span("import", "green")]], terminal := Terminal())
    assert (terminal.getvalue(), drawn[0].text, drawn[0].style.color.name) == ("", "import", "green")
