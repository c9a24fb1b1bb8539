"""The seam between probes and the machine: files, variables and processes.

Nothing here blocks for ever, or raises unless a limit on this process is reached.
"""

import contextlib
import errno
import fnmatch
import json
import mmap
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envdoctor.binaries.reading import open_regular
from envdoctor.frozen import frozen
from envdoctor.model.fact import Json
from envdoctor.probes import process
from envdoctor.probes.process import Completed

PAYLOADS = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "payloads")
TEXT_LIMIT = 16 * 1024 * 1024
TOOL_SECONDS = 10.0
# A cold `import torch` from a network file system can take minutes.
DEFAULT_TIMEOUT = 300.0
# Longer than this, and the user is told what is being waited for.
PATIENCE_SECONDS = 10.0


@frozen
class Answer:
    """What a payload sent, in order, and how its process ended."""

    messages: tuple[dict[str, Json], ...]
    process: Completed

    @property
    def last(self) -> dict[str, Json] | None:
        return self.messages[-1] if self.messages else None


@dataclass
class Hindrances:
    """What kept a host from answering."""

    # "nvcc gave no answer in 300 s"
    unanswered: list[str] = field(default_factory=list)
    # The paths that this user may not read.
    denied: set[str] = field(default_factory=set)


@frozen
class Host:
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    # The deadline of whatever is asked.
    timeout: float = DEFAULT_TIMEOUT
    # Told what has been waited for so long that the user will wonder, and the deadline.
    on_slow: Callable[[str, float], None] = field(default=lambda _what, _timeout: None)
    hindrances: Hindrances = field(default_factory=Hindrances)

    def system_path(self, path: str) -> str:
        """A fixed path such as `/proc/driver`, moved under ENVDOCTOR_SYSROOT when that names a simulated machine."""
        return self.environ.get("ENVDOCTOR_SYSROOT", "").rstrip("/") + path

    def working_folders(self) -> list[str]:
        """The working folder and those above it, nearest first; none if it has been deleted."""
        try:
            folder = Path.cwd()
        except OSError:
            return []
        return [str(each) for each in (folder, *folder.parents)]

    def stat(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(path)
        except (OSError, ValueError) as error:
            self._note(path, error)
            return None

    def is_denied(self, path: str) -> bool:
        """Whether this user may not read it, or may not even see if it is there."""
        if not os.access(path, os.R_OK) and self.exists(path):
            self.hindrances.denied.add(path)
        return path in self.hindrances.denied

    def exists(self, path: str) -> bool:
        return self.stat(path) is not None

    def is_file(self, path: str) -> bool:
        status = self.stat(path)
        return status is not None and stat.S_ISREG(status.st_mode)

    def is_dir(self, path: str) -> bool:
        status = self.stat(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def real_path(self, path: str) -> str:
        try:
            return os.path.realpath(path)
        except (OSError, ValueError):
            return path

    def list_dir(self, path: str, pattern: str = "*") -> list[str]:
        """The sorted names in a folder that match the pattern; none if it cannot be read."""
        try:
            names = os.listdir(path)
        except (OSError, ValueError) as error:
            self._note(path, error)
            return []
        return sorted(names if pattern == "*" else fnmatch.filter(names, pattern))

    def read_bytes(self, path: str, limit: int = TEXT_LIMIT) -> bytes | None:
        """The first `limit` bytes of a regular file; None for anything else."""
        chunks = []
        try:
            with open_regular(path) as file:
                while limit > 0 and (chunk := file.read(min(limit, 1 << 16))):
                    chunks.append(chunk)
                    limit -= len(chunk)
        except (OSError, ValueError) as error:
            self._note(path, error)
            return None
        return b"".join(chunks)

    def read_text(self, path: str, limit: int = TEXT_LIMIT) -> str | None:
        data = self.read_bytes(path, limit)
        return None if data is None else data.decode("utf-8", "replace").removeprefix("\ufeff")

    @contextlib.contextmanager
    def mapped(self, path: str) -> Iterator[mmap.mmap | None]:
        """A large file, mapped read-only; None if it is empty or not a readable regular file."""
        view = None
        try:
            with open_regular(path) as file:
                view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError) as error:
            self._note(path, error)
        with contextlib.nullcontext() if view is None else view:
            yield view

    def which(self, program: str) -> str | None:
        return shutil.which(program, path=self.environ.get("PATH", os.defpath))

    def ask(self, command: Sequence[str], *, env: Mapping[str, str] | None = None) -> Completed:
        """Run a tool that should answer at once. It has until `timeout`, and its silence is noted."""
        name = os.path.basename(command[0])
        done = self.run(command, timeout=self.timeout, env=env, keep_waiting=self.announcer(name))
        self._note_silence(name, done)
        return done

    def ask_payload(self, name: str, python: str, payload: str, arguments: Json, flags: Sequence[str]) -> Answer:
        """The same for a payload, which the user knows by this name."""
        waiting = self.announcer(name)
        answer = self.run_payload(python, payload, arguments, timeout=self.timeout, flags=flags, keep_waiting=waiting)
        self._note_silence(name, answer.process)
        return answer

    def announcer(self, what: str, after: float = PATIENCE_SECONDS) -> Callable[[], bool]:
        """A `keep_waiting` that always does, and says once what for."""
        due = time.monotonic() + after

        def keep_waiting() -> bool:
            nonlocal due
            if time.monotonic() >= due:
                due = float("inf")
                self.on_slow(what, self.timeout)
            return True

        return keep_waiting

    def run(
        self,
        command: Sequence[str],
        *,
        timeout: float = TOOL_SECONDS,
        env: Mapping[str, str] | None = None,
        keep_waiting: Callable[[], bool] = lambda: True,
    ) -> Completed:
        """Run a tool, in the C locale so that its words can be read. `env` adds to this host's variables."""
        variables = {**self.environ, "LC_ALL": "C", **(env or {})}
        return process.run(command, timeout=timeout, env=variables, keep_waiting=keep_waiting)

    def run_payload(
        self,
        python: str,
        payload: str,
        arguments: Json = None,
        *,
        timeout: float = TOOL_SECONDS,
        env: Mapping[str, str] | None = None,
        flags: Sequence[str] = (),
        meanwhile: Callable[[], None] = lambda: None,
        keep_waiting: Callable[[], bool] = lambda: True,
    ) -> Answer:
        """Run a script in `python`: a name in `envdoctor/payloads`, or a path. See `payloads/runner.py`."""
        script = payload if os.path.isabs(payload) else os.path.join(PAYLOADS, f"{payload}.py")
        command = [python, "-B", *flags, os.path.join(PAYLOADS, "runner.py"), script, json.dumps(arguments)]
        quiet = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONINSPECT": "", "ENVDOCTOR_DEADLINE": f"{timeout:f}"}
        variables = {**self.environ, **quiet, **(env or {})}
        done = process.run(
            command, timeout=timeout, env=variables, channel=True, meanwhile=meanwhile, keep_waiting=keep_waiting
        )
        return Answer(tuple(_messages(done.channel)), done)

    def _note_silence(self, name: str, done: Completed) -> None:
        if done.timed_out:
            self.hindrances.unanswered.append(f"{name} {done.failure}")

    def _note(self, path: str, error: Exception) -> None:
        if isinstance(error, PermissionError):
            self.hindrances.denied.add(path)
        elif isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            raise error


def closed_part(path: str) -> str:
    """Of a path that was denied: itself, or the folder above it that cannot be entered."""
    while not os.path.lexists(path) and os.path.dirname(path) != path:
        path = os.path.dirname(path)
    return path


def _messages(channel: str) -> Iterator[dict[str, Json]]:
    for line in channel.splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(message := json.loads(line), dict):
                yield message
