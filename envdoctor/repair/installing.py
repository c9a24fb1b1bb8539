"""Runs installers, never through a shell, and so that the journal stays true if envdoctor is interrupted or killed."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

from envdoctor.fixes.installers import Command, Installer, split_variables
from envdoctor.frozen import frozen
from envdoctor.probes.host import Host
from envdoctor.probes.process import descendants
from envdoctor.repair.environment import Environment, StepFailed

# pip before 22.2, and uv's uninstall before it had one.
_NO_DRY_RUN = re.compile(r"(no such option: |unexpected argument ')--dry-run")
_OUTPUT_KEPT = 3000
_GRACE_SECONDS = 3.0
_SPECIAL_TO_CMD = re.compile(r'[&|<>^%!"\r\n]')
# SIGALRM repeats an interruption that was swallowed.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK", "SIGALRM")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


@frozen
class Runner:
    environment: Environment
    installer: Installer
    say: Callable[[str], None]
    # Writes a command for the user's shell.
    for_shell: Callable[[Command], str] = shlex.join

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
        host = self.environment.host
        # Windows has no `env` program.
        variables, command = split_variables(command)
        options = {"env": {**host.environ, **variables}, "pass_fds": (*self.environment.held, *descriptors), **streams}
        child = None
        try:
            with uninterrupted():
                child = subprocess.Popen(startable(command, host), stdin=subprocess.DEVNULL, **options)
            output, _ = child.communicate()
        except OSError as error:
            raise StepFailed(f"{command[0]} could not be started: {error.strerror}") from error
        finally:
            if child and child.poll() is None:
                with uninterrupted():
                    _stop(child)
        return child.returncode, (output or b"").decode(errors="replace")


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
    started = descendants(child.pid)
    # Ctrl-C reaches the installer too, and a second signal would cut its own clean-up short.
    for end in (child.terminate, child.kill):
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
        end()
    for pid in started:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)
    child.wait()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds signals back, so that a short change and its record are made together."""
    received: list[int] = []
    # One that is ignored, as under nohup, stays so for the children that start meanwhile.
    heeded = [number for number in _SIGNALS if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in heeded}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in received:
            signal.raise_signal(number)


@contextlib.contextmanager
def if_killed(action: Callable[[], object]) -> Iterator[tuple[int, ...]]:
    """If this process is killed within the block, a forked copy of it runs the action.

    The copy first waits for every child that was given the yielded descriptors. Windows cannot fork, and has no copy.
    """
    if sys.platform == "win32":
        yield ()
        return
    read_end, write_end = os.pipe()
    copy = os.fork()
    if copy == 0:
        try:
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            os.close(write_end)
            os.read(read_end, 1)
            action()
        finally:
            os._exit(0)
    try:
        # Out of reach of a kill that is sent to the whole job.
        os.setpgid(copy, copy)
        yield (write_end,)
    finally:
        os.kill(copy, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(copy, 0)
        os.close(read_end)
        os.close(write_end)
