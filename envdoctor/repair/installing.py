"""Runs installers: as argument lists, never through a shell, and with their output on stderr."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from envdoctor.fixes.installers import Command, Installer, split_variables
from envdoctor.frozen import frozen
from envdoctor.probes.host import Host
from envdoctor.probes.relatives import descendants
from envdoctor.repair.environment import Environment, StepFailed
from envdoctor.repair.interruptions import uninterrupted

# pip before 22.2, and uv's uninstall before it had one.
_NO_DRY_RUN = re.compile(r"(no such option: |unexpected argument ')--dry-run")
_OUTPUT_KEPT = 3000
_GRACE_SECONDS = 3.0
_SPECIAL_TO_CMD = re.compile(r'[&|<>^%!"\r\n]')


@frozen
class Runner:
    environment: Environment
    installer: Installer
    say: Callable[[str], None]
    # Writes a command for the user's shell.
    for_shell: Callable[[Command], str] = shlex.join

    @property
    def bootstrap(self) -> list[Command]:
        self.installer.require_pip_at_hand()
        return self.installer.bootstrap

    def rehearse(self, command: Command) -> None:
        if command[1:3] == ["-m", "pip"] and "uninstall" in command[3:6]:
            return
        self.say(f"dry run: {self.for_shell(command)}")
        status, output = self._complete([*command, "--dry-run"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if status and _NO_DRY_RUN.search(output):
            self.say("this installer is too old for --dry-run; going on without one")
        elif status:
            print(output[-_OUTPUT_KEPT:], file=sys.stderr)
            raise StepFailed(f"the dry run of `{self.for_shell(command)}` failed")

    def run(self, command: Command, descriptors: tuple[int, ...]) -> None:
        """The installer inherits the descriptors, and has ended when this returns or raises."""
        self.say(f"running: {self.for_shell(command)}")
        status, _ = self._complete(command, descriptors, stdout=sys.stderr)
        if status:
            raise StepFailed(f"`{self.for_shell(command)}` failed with status {status}")

    def _complete(self, command: Command, descriptors: tuple[int, ...] = (), **streams: Any) -> tuple[int, str]:
        child = None
        try:
            with uninterrupted():
                child = self._start(command, descriptors, streams)
            output, _ = child.communicate()
        except BaseException:
            if child is not None:
                with uninterrupted():
                    _stop(child)
            raise
        return child.returncode, (output or b"").decode(errors="replace")

    def _start(
        self, command: Command, descriptors: tuple[int, ...], streams: dict[str, Any]
    ) -> "subprocess.Popen[bytes]":
        host, inherited = self.environment.host, (*self.environment.held, *descriptors)
        # Windows has no `env` program.
        variables, command = split_variables(command)
        environ = {**host.environ, **variables}
        try:
            return subprocess.Popen(
                startable(command, host), stdin=subprocess.DEVNULL, env=environ, pass_fds=inherited, **streams
            )
        except OSError as error:
            raise StepFailed(f"{command[0]} could not be started: {error.strerror}") from error


def startable(command: Command, host: Host) -> Command:
    """Windows finds only an .exe by its bare name, and the conda on its PATH is a batch file."""
    program, *arguments = command
    found = host.which(program)
    if found is None or not found.lower().endswith((".bat", ".cmd")):
        return command
    # condabin\conda.bat starts the first of these, or else the second.
    named = host.environ.get(f"{program.upper()}_EXE", "")
    beside = os.path.join(os.path.dirname(os.path.dirname(found)), "Scripts", f"{program}.exe")
    for executable in (named, beside):
        if executable.lower().endswith(".exe") and host.is_file(executable):
            return [executable, *arguments]
    for argument in arguments:
        if _SPECIAL_TO_CMD.search(argument):
            raise StepFailed(f"{found} is a batch file, which would misread {argument}")
    return [found, *arguments]


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """End an installer and whatever it started, so that nothing changes after the journal is written."""
    try:
        import psutil
    except ImportError:
        _stop_by_signals(child)
        return
    family = []
    with contextlib.suppress(psutil.Error):
        if child.poll() is None:
            installer = psutil.Process(child.pid)
            family = [installer, *installer.children(recursive=True)]
    # Ctrl-C reaches the installer too, and a second signal would cut its own clean-up short.
    _, family = psutil.wait_procs(family, _GRACE_SECONDS)
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with contextlib.suppress(psutil.Error):
                end(process)
        _, family = psutil.wait_procs(family, _GRACE_SECONDS)
    child.poll()


def _stop_by_signals(child: "subprocess.Popen[bytes]") -> None:
    """The zipapp has no psutil."""
    started = descendants(child.pid) if child.poll() is None else set()
    for end in (child.terminate, child.kill):
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
        end()
    for pid in started:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    child.wait()
