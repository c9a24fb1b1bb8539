"""Runs the real command under a cap on time and memory, and holds it to what it owes on any machine."""

import contextlib
import resource
import signal
import subprocess
import time
import uuid

import psutil

from support.cli import COMMAND, Result, clean_environment

# A cap that catches a hang, and no measure of speed.
SECONDS = 120
HEAP = 2 * 1024**3


def started(*args, env=None, wrapper=(), **options):
    """The process, and a mark that everything which it starts will carry."""
    mark = uuid.uuid4().hex
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(
        [*wrapper, *COMMAND, *map(str, args)],
        env=clean_environment({"ENVDOCTOR_TRACEBACK": None, "TEST_MARK": mark, **(env or {})}),
        preexec_fn=_prepare,
        **(streams | options),
    )
    return process, mark


def _prepare():
    resource.setrlimit(resource.RLIMIT_DATA, (HEAP, HEAP))
    # A shell starts its background jobs with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def finished(process, mark):
    try:
        stdout, stderr = ((stream or b"").decode(errors="replace") for stream in process.communicate(timeout=SECONDS))
        assert eventually(lambda: not survivors(mark), seconds=5), [each.cmdline() for each in survivors(mark)]
    finally:
        for survivor in survivors(mark):
            survivor.kill()
    assert "Traceback" not in stderr
    assert "internal error" not in stderr
    assert "envdoctor itself failed" not in stdout
    return Result(process.returncode, stdout, stderr)


def run_capped(*args, **options):
    result = finished(*started(*args, **options))
    if result.stdout.startswith("{"):
        assert not result.json.get("crashes")
    return result


def survivors(mark):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("TEST_MARK") == mark and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def eventually(condition, seconds=SECONDS):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()
