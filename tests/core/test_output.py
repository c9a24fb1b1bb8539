import json
import os
import pty
import runpy
import shlex
import subprocess
from pathlib import Path

import jsonschema
import pytest

from envdoctor.model.codec import DecodeError, decode, encode
from envdoctor.model.snapshot import Snapshot
from envdoctor_checks import PLUGIN
from support.cli import COMMAND, clean_environment, run_envdoctor
from support.environments import fake_environment

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def real_report():
    return run_envdoctor("check", "--format", "json", "--target-gpu", "V100").json


def test_generated_documents_are_current():
    for path, content in runpy.run_path(str(ROOT / "scripts/generate_docs.py"))["documents"]().items():
        assert path.read_text() == content, "run scripts/generate_docs.py"


def test_every_check_describes_itself():
    assert [c.id for c in PLUGIN.checks if not (c.what and c.why and c.fix and c.sources)] == []
    listed = [check["id"] for check in run_envdoctor("checks", "--format", "json").json["checks"]]
    assert sorted(listed) == sorted({check.id for check in PLUGIN.checks})


def test_a_report_follows_the_published_schema(real_report):
    schema = json.loads((ROOT / "docs/report.schema.json").read_text())
    jsonschema.validate(real_report, schema)
    assert list(real_report) == schema["required"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(real_report | {"snapshot": {"torch": {"version": 2}}}, schema)


def test_a_snapshot_survives_json(real_report):
    assert encode(decode(Snapshot, real_report["snapshot"])) == real_report["snapshot"]


def test_a_misshapen_snapshot_names_the_place():
    with pytest.raises(DecodeError, match=r"snapshot\.torch\.archs\[1\]"):
        decode(Snapshot, {"torch": {"version": "2", "archs": ["sm_80", 90]}})


def test_with_an_output_file_stdout_gets_the_text(tmp_path):
    result = run_envdoctor("check", "--quick", "--format", "json", "-o", tmp_path / "new/report.json")
    assert json.loads((tmp_path / "new/report.json").read_text())["schema_version"] == 1
    assert result.stdout.startswith("python ")


def in_shell(folder, script):
    """`ed` stands for a quick command with JSON output."""
    prelude = f'ed() {{ {shlex.join(COMMAND)} matrix drivers --format json "$@"; }}; '
    return subprocess.run(["sh", "-c", prelude + script], cwd=folder, env=clean_environment(), capture_output=True)


@pytest.mark.parametrize(
    "script",
    [
        "{ echo before; ed -o /dev/stdout; echo after; } > log",
        "{ echo before; ed -o log; echo after; } > log",
        "echo before > log; { ed -o /dev/stderr; echo after >&2; } 2>> log",
        "ln -s /dev/fd/3 a; ln -s a b; { echo before >&3; ed -o b; echo after >&3; } 3> log",
        "ln -s /proc/self/fd fds; { echo before >&7; ed -o fds/7; echo after >&7; } 7> log",
        "echo before > log; exec 4>> log; ed -o /proc/$$/fd/4; echo after >&4",
    ],
)
def test_output_to_a_stream_is_added_to_its_log(tmp_path, script):
    in_shell(tmp_path, script)
    first, *document, last = (tmp_path / "log").read_text().splitlines()
    assert (first, last) == ("before", "after")
    assert json.loads("".join(document))["rows"]


def test_output_to_a_descriptor_that_is_open_for_reading_leaves_its_file_alone(tmp_path):
    done = in_shell(tmp_path, "echo precious > input; ed -o /dev/stdin < input")
    assert (done.returncode, (tmp_path / "input").read_text()) == (2, "precious\n")


def test_prose_fits_80_columns_and_commands_stay_whole(tmp_path):
    environment = fake_environment(tmp_path, "2.13.0+cpu")
    arguments = ["check", "--quick", "--python", environment.python, "--target-gpu", "V100"]
    lines = run_envdoctor(*arguments, env={"COLUMNS": "80"}).stdout.splitlines()
    assert [line for line in lines if len(line) > 80 and str(tmp_path) not in line] == []
    assert any(
        line.endswith("torch==2.13.0+cu126 --index-url https://download.pytorch.org/whl/cu126") for line in lines
    )


def test_a_terminal_gets_colour_and_progress_and_text_stays_text(tmp_path):
    init = "import time; time.sleep(0.6); raise ImportError('[link=x]\\x1b]0;owned\\x07')"
    environment = fake_environment(tmp_path, "2.13.0+cpu", init=init)
    terminal, child_end = pty.openpty()
    command = [*COMMAND, "check", "--python", environment.python]
    with subprocess.Popen(command, stdout=child_end, stderr=child_end, env=clean_environment({"TERM": "xterm"})):
        os.close(child_end)
        screen = subprocess.run(["cat"], stdin=terminal, capture_output=True).stdout.decode()
    os.close(terminal)
    assert "importing torch" in screen
    assert "\x1b[1;31merror[smoke-failed]" in screen
    assert r"[link=x]\x1b]0;owned\x07" in screen


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["chekc"], "did you mean check"),
        (["check", "--ignore", "torch-mising"], "did you mean torch-missing"),
        (["check", "--timeout", "nan"], "not a number of seconds"),
        (["check", "--quick", "--deep"], "not allowed with"),
        (["matrix", "gpu"], "did you mean gpus"),
    ],
)
def test_bad_usage_is_exit_2(arguments, advice):
    result = run_envdoctor(*arguments)
    assert result.returncode == 2
    assert advice in result.stderr


def test_matrix_shows_rows_with_their_sources():
    assert "gpus" in run_envdoctor("matrix").stdout
    assert "[1]" in run_envdoctor("matrix", "drivers").stdout
    assert all(row["source"] for row in run_envdoctor("matrix", "torch", "--format", "json").json["rows"])
