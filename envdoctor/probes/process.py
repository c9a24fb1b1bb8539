"""Children with a deadline, capped output and a channel of their own. Whatever they do is a result, not an error.

Linux names a process's relatives in /proc. Elsewhere it takes psutil, which the zipapp lacks.
"""

import contextlib
import io
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from envdoctor.errors import limit_reached
from envdoctor.frozen import frozen

# What is kept of stdout, of stderr and of the channel.
_LIMITS = (256 * 1024, 256 * 1024, 8 * 1024 * 1024)
# A child that prints this much is printing for ever.
FLOOD_LIMIT = 1024**3
# With these, a package downloads something when it is imported.
_NEVER_INHERITED = ("USE_TRTLLM_PLUGINS",)
# A process stuck in a driver call ignores even SIGKILL, so every wait after the deadline is bounded too.
_GRACE_SECONDS = 3.0
# Every wait is cut into these, since Ctrl-C does not end one on Windows.
TICK_SECONDS = 0.05
_MOST_GENERATIONS = 20
# Neither needs a descriptor of its own, as epoll would. Some builds of Python for macOS lack poll.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

_running: set["subprocess.Popen[bytes]"] = set()
_closing = threading.Event()
_last_end = 0.0


@frozen
class Completed:
    # None when it never started or never ended.
    returncode: int | None
    stdout: str = ""
    stderr: str = ""
    channel: str = ""
    timed_out: bool = False
    # Why it did not succeed, to follow its name: "was killed by SIGSEGV". None on success.
    failure: str | None = None

    @property
    def output(self) -> str:
        return "\n".join(text for text in (self.stdout.strip(), self.stderr.strip()) if text)


class _Pipe:
    """Is drained, so that the child never blocks, and keeps the start and the end."""

    def __init__(self, descriptor: int, limit: int) -> None:
        self.file, self._half = io.FileIO(descriptor), limit // 2
        self._head, self._tail = bytearray(), bytearray()
        self.size = 0
        if sys.platform == "win32":
            # Windows cannot wait for several pipes at once.
            threading.Thread(target=self._read_to_the_end, daemon=True).start()

    def read(self) -> None:
        chunk = self.file.read(65536)
        self.size += len(chunk)
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]
        # Closing the pipe makes the writer fail.
        if not chunk or self.size > FLOOD_LIMIT:
            self.file.close()

    def _read_to_the_end(self) -> None:
        while not self.file.closed:
            self.read()

    def text(self) -> str:
        data = bytes(self._head + self._tail).replace(b"\r\n", b"\n")
        try:
            return data.decode("utf-8")
        except UnicodeDecodeError:
            # On Windows, Python writes to a pipe in the system's legacy code page.
            return data.decode("mbcs" if sys.platform == "win32" else "utf-8", "replace")


def run(
    command: Sequence[str],
    *,
    timeout: float,
    env: Mapping[str, str],
    channel: bool = False,
    meanwhile: Callable[[], None] = lambda: None,
    keep_waiting: Callable[[], bool] = lambda: True,
) -> Completed:
    """Run a command to its end or its deadline, and end whatever it started. `meanwhile` is called once it runs.

    It raises only if a limit on this process keeps the command from starting.
    """
    if _closing.is_set():
        return Completed(None, failure="was not started: envdoctor is stopping")
    inherited = {name: value for name, value in env.items() if name not in _NEVER_INHERITED}
    pipes: list[_Pipe] = []
    with contextlib.ExitStack() as reading_ends:
        with contextlib.ExitStack() as writing_ends:
            ends = []
            for limit in _LIMITS[: 3 if channel else 2]:
                reading, writing = os.pipe()
                writing_ends.callback(os.close, writing)
                ends.append(writing)
                pipes.append(_Pipe(reading, limit))
                if sys.platform != "win32":
                    reading_ends.callback(pipes[-1].file.close)
            try:
                child = _start(command, inherited, ends)
            except (OSError, ValueError) as error:
                if limit_reached(error):
                    raise
                return Completed(None, failure=f"could not be started: {getattr(error, 'strerror', None) or error}")
        with _ended_afterwards(child, pipes):
            meanwhile()
            deadline = time.monotonic() + timeout
            while child.poll() is None and time.monotonic() < deadline and not _closing.is_set() and keep_waiting():
                _wait_a_moment(child, pipes)
            timed_out = child.returncode is None
    stdout, stderr, *answer = (pipe.text() for pipe in pipes)
    failure = f"gave no answer in {timeout:g} s" if timed_out else _describe_exit(child.returncode)
    if failure and any(pipe.size > FLOOD_LIMIT for pipe in pipes):
        failure = "printed more than 1 GB, and was stopped"
    return Completed(None if timed_out else child.returncode, stdout, stderr, "".join(answer), timed_out, failure)


def idle_since() -> float:
    """When a child last ran."""
    return time.monotonic() if _running else _last_end


def kill_running() -> None:
    for child in list(_running):
        _kill_tree(child)


@contextlib.contextmanager
def stopped() -> Iterator[None]:
    """End every running child, and start no other meanwhile."""
    _closing.set()
    try:
        kill_running()
        yield
    finally:
        _closing.clear()


def _start(command: Sequence[str], env: dict[str, str], ends: list[int]) -> "subprocess.Popen[bytes]":
    output, errors, *channel = ends
    options: dict[str, Any] = {"start_new_session": True, "pass_fds": channel}
    if sys.platform == "win32":
        import msvcrt

        channel = [msvcrt.get_osfhandle(descriptor) for descriptor in channel]
        for handle in channel:
            os.set_handle_inheritable(handle, True)
        inheritance = subprocess.STARTUPINFO(lpAttributeList={"handle_list": channel})
        options = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP, "startupinfo": inheritance}
    if channel:
        env["ENVDOCTOR_CHANNEL"] = str(channel[0])
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=env, **options)


@contextlib.contextmanager
def _ended_afterwards(child: "subprocess.Popen[bytes]", pipes: list[_Pipe]) -> Iterator[None]:
    global _last_end
    _running.add(child)
    try:
        yield
    finally:
        _kill_tree(child)
        # The pipes close with the child, unless something that it started has escaped with them.
        deadline = time.monotonic() + _GRACE_SECONDS
        while (child.poll() is None or not all(pipe.file.closed for pipe in pipes)) and time.monotonic() < deadline:
            _wait_a_moment(child, pipes)
        _last_end = time.monotonic()
        _running.discard(child)


def _wait_a_moment(child: "subprocess.Popen[bytes]", pipes: list[_Pipe]) -> None:
    open_pipes = [pipe for pipe in pipes if not pipe.file.closed]
    if not open_pipes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(TICK_SECONDS)
    elif sys.platform == "win32":
        time.sleep(0.005)
    else:
        with _Selector() as selector:
            for pipe in open_pipes:
                selector.register(pipe.file, selectors.EVENT_READ, pipe)
            for key, _ in selector.select(TICK_SECONDS):
                key.data.read()


def _kill_tree(child: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.killpg(child.pid, signal.SIGKILL)
        elif child.returncode is None:
            _kill_descendants(child.pid)
            child.kill()


def _kill_descendants(pid: int) -> None:
    """On Windows, which has no process groups to signal."""
    try:
        import psutil
    except ImportError:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, timeout=10)
        return
    with contextlib.suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            descendant.kill()


def _describe_exit(code: int | None) -> str | None:
    if not code:
        return None
    if code > 0:
        return f"exited with status {code:#x}" if code > 255 else f"exited with status {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


def zipapp() -> str | None:
    """The archive that this process was started from, as its `__main__` states it."""
    return getattr(sys.modules.get("__main__"), "ENVDOCTOR_ARCHIVE", None)


def children(pid: int) -> set[int]:
    """On Linux only."""
    with contextlib.suppress(OSError):
        return {int(name) for name in os.listdir("/proc") if name.isdigit() and _parent(int(name)) == pid}
    return set()


def descendants(pid: int) -> set[int]:
    if sys.platform != "linux":
        with contextlib.suppress(ImportError):
            import psutil

            with contextlib.suppress(psutil.Error):
                return {each.pid for each in psutil.Process(pid).children(recursive=True)}
    return {each for child in children(pid) for each in (child, *descendants(child))}


def ancestors() -> Iterator[tuple[list[str], Mapping[str, str]]]:
    """The command and the variables of each of this process's, nearest first, as far as they may be read."""
    if sys.platform != "linux":
        with contextlib.suppress(ImportError):
            import psutil

            with contextlib.suppress(psutil.Error, OSError):
                yield from ((parent.cmdline(), parent.environ()) for parent in psutil.Process().parents())
        return
    pid = os.getppid()
    with contextlib.suppress(OSError):
        for _ in range(_MOST_GENERATIONS):
            pairs = (entry.partition("=") for entry in _words(pid, "environ"))
            yield _words(pid, "cmdline"), {name: value for name, _, value in pairs}
            pid = _parent(pid)


def _parent(pid: int) -> int:
    """0 if there is none, or the process is gone."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        # Its name, in brackets, may hold anything.
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return 0


def _words(pid: int, file: str) -> list[str]:
    return os.fsdecode(Path(f"/proc/{pid}/{file}").read_bytes()).split("\0")
