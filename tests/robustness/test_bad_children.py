import signal

import pytest

from support.capped import eventually, finished, run_capped, started, survivors
from support.environments import fake_environment
from support.nvidia_stand_in import simulated_machine

HANG = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(999)"
DAEMON = "import subprocess; subprocess.Popen('sleep 999 & sleep 999', shell=True, start_new_session={})\n"


def check(environment, *args, **options):
    return run_capped("check", "--python", environment.python, "--format", "json", *args, **options)


@pytest.mark.parametrize(
    ("init", "said"),
    [
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("import os; os.abort()", "SIGABRT"),
        ("import os; os.kill(os.getpid(), 9)", "SIGKILL"),
        ("import os; os._exit(0)", "exited early"),
        ("raise SystemExit(0)", "SystemExit"),
        ("input()", "EOFError"),
        ("import os; os.closerange(0, 999); 1 / 0", "exited with status"),
        ("import os\nwhile True: os.write(1, b'\\xff' * 2**20)", "BrokenPipeError"),
        ("raise ImportError('x' * 10**8)", "ImportError: xxx"),
        (DAEMON.format(False) + "1 / 0", "ZeroDivisionError"),
        (DAEMON.format(True) + "1 / 0", "ZeroDivisionError"),
    ],
)
def test_whatever_import_torch_does_is_reported(tmp_path, init, said):
    result = check(fake_environment(tmp_path, "2.13.0+cpu", init=init), cwd=tmp_path)
    assert (result.ids("error"), result.returncode) == (["smoke-failed"], 1)
    assert said in result.finding("smoke-failed")["evidence"][0]
    assert len(result.stdout) < 50_000
    assert [path.name for path in tmp_path.iterdir()] == ["venv"]


def test_an_import_that_hangs_is_a_time_out_and_not_a_fault(tmp_path):
    result = check(fake_environment(tmp_path, "2.13.0+cpu", init=HANG), "--timeout", "2")
    assert (result.ids("error"), result.json["status"], result.returncode) == ([], "incomplete", 3)
    assert any("timed out" in gap["reason"] for gap in result.json["not_checked"])


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129)])
def test_an_interrupt_leaves_nothing_behind(tmp_path, number, code):
    init = DAEMON.format(True) + f"open({str(tmp_path / 'importing')!r}, 'w')\n" + HANG
    (tmp_path / "temp").mkdir()
    python = fake_environment(tmp_path, "2.13.0+cpu", init=init).python
    # A shell starts background jobs with SIGINT ignored, and their children inherit that.
    process, mark = started(
        "check", "--python", python, env={"TMPDIR": tmp_path / "temp"}, wrapper=["env", "--default-signal"]
    )
    assert eventually((tmp_path / "importing").exists)
    process.send_signal(number)
    assert finished(process, mark).returncode == code
    assert list((tmp_path / "temp").iterdir()) == []


def test_a_child_ends_by_itself_when_the_doctor_is_killed(tmp_path):
    python = fake_environment(tmp_path, "2.13.0+cpu", init=f"open('{tmp_path}/hanging', 'w')\n{HANG}").python
    process, mark = started("check", "--python", python, env={"TMPDIR": tmp_path})
    assert eventually((tmp_path / "hanging").exists)
    process.kill()
    assert eventually(lambda: not survivors(mark))
    assert finished(process, mark).returncode == -signal.SIGKILL


def test_the_users_own_background_job_is_left_alone(tmp_path):
    job = f"setsid sh -c 'while kill -0 $0; do sleep 0.1; done; touch {tmp_path}/alive' $$ >&- 2>&- & exec \"$@\""
    check(fake_environment(tmp_path, None), wrapper=["sh", "-c", job, "sh"])
    assert (tmp_path / "alive").exists()


def test_a_noisy_sitecustomize_changes_nothing(tmp_path):
    environment = fake_environment(tmp_path)
    quiet = check(environment, "--quick")
    noise = """import os; os.write(1, b'{"markers": 1}\\n\\xff' * 99999); os.write(2, b'hello'); os.chdir('/')"""
    (environment.site / "sitecustomize.py").write_text(noise)
    assert check(environment, "--quick").json["findings"] == quiet.json["findings"]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("#!/bin/sh\necho hello", "not a working Python"),
        ("#!/bin/sh\nexec yes", "not a working Python"),
        ("#!/bin/sh\nsleep 999", "no answer"),
        ("\x7fELF garbage", "could not be started"),
    ],
)
def test_a_python_that_is_not_python(tmp_path, script, said):
    (tmp_path / "python").write_text(script)
    (tmp_path / "python").chmod(0o755)
    result = run_capped("check", "--python", tmp_path / "python", "--timeout", "1")
    assert result.returncode == 2
    assert said in result.stderr


def test_a_python_that_cannot_start_names_the_cause(tmp_path):
    environment = fake_environment(tmp_path)
    (environment.site / "sitecustomize.py").write_text("import os; os.abort()")
    assert "SIGABRT" in check(environment).stderr


@pytest.mark.parametrize(
    "nvidia_smi", ["sleep 999", "head -c 99999 /dev/urandom", "exec yes 1, 2, 3", "kill -SEGV $$"], ids=range(4)
)
def test_a_broken_nvidia_smi_still_gives_a_report(tmp_path, nvidia_smi):
    machine = simulated_machine(tmp_path, nvml=None, files={"bin/nvidia-smi": f"#!/bin/sh\n{nvidia_smi}\n"})
    timeout = "4" if nvidia_smi.startswith("sleep") else "60"
    result = check(fake_environment(tmp_path), "--quick", "--timeout", timeout, env=machine)
    assert "driver-unresponsive" in result.ids()
    assert result.json["summary"]["driver"] == "560.35.03"
