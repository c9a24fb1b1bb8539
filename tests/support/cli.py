"""Runs the real command."""

import atexit
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from envdoctor.probes.system import is_allowed
from support.fork_server import ForkServer
from support.hidden_gpus import without_real_gpus

COMMAND = [sys.executable, "-m", "envdoctor"]
_ALSO_DROPPED = {"COLUMNS", "FORCE_COLOR", "NO_COLOR", "GITHUB_STEP_SUMMARY", "SHELL"}
_READ_AT_START_UP = ("PYTHON", "LD_PRELOAD", "LANG", "LC_")
_PLAIN_SCRIPTS = {"main", "train"}
may_fork = sys.platform == "linux"


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str

    @cached_property
    def json(self):
        assert self.stdout.startswith("{"), self.stderr
        return json.loads(self.stdout)

    def ids(self, severity=None):
        return [finding["id"] for finding in self.json["findings"] if severity in (None, finding["severity"])]

    def finding(self, finding_id):
        assert finding_id in self.ids(), self.json["findings"]
        return self.json["findings"][self.ids().index(finding_id)]


def clean_environment(env=None):
    """This process's variables without those that envdoctor reads, then `env`, in which None unsets."""
    kept = {k: v for k, v in os.environ.items() if k == "PATH" or not (is_allowed(k) or k in _ALSO_DROPPED)}
    merged = {**kept, "ENVDOCTOR_TRACEBACK": "1", **(env or {})}
    return without_real_gpus({name: str(value) for name, value in merged.items() if value is not None})


@cache
def _fork_server():
    server = ForkServer(clean_environment())
    atexit.register(server.close)
    return server


def _may_bear_on_start_up(env, cwd):
    """Whether the interpreter would read one of these variables, or could take a file of that folder for a module."""
    scripts = Path(cwd).glob("*.py") if cwd else ()
    hides_a_module = any(script.stem not in _PLAIN_SCRIPTS for script in scripts)
    return hides_a_module or any(name.startswith(_READ_AT_START_UP) for name in env)


def run_envdoctor(*args, env=None, cwd=None, stdin="", timeout=280, fork=None):
    """It runs in a fork, unless the test may be about start-up. `fork` settles that."""
    arguments, environ = [str(each) for each in args], clean_environment(env)
    data = stdin.encode() if isinstance(stdin, str) else stdin
    if fork is None:
        fork = not _may_bear_on_start_up(env or {}, cwd)
    if fork and may_fork:
        done = _fork_server().run(arguments, environ, cwd, data, timeout)
    else:
        command = [*COMMAND, *arguments]
        done = subprocess.run(command, env=environ, cwd=cwd, input=data, capture_output=True, timeout=timeout)
    return Result(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))


def check_quickly(environment, *args, **options):
    """`check --quick` of an environment, as JSON."""
    return run_envdoctor("check", "--quick", "--python", environment.python, "--format", "json", *args, **options)
