"""Runs the command in forks of one process that has imported envdoctor, which saves most of a short run's time.

Each run still has a process, variables, a working folder and pipes of its own. `scripts/test --no-fork` starts a new
interpreter for every run, as users do.
"""

import contextlib
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

_LONGEST_REQUEST = 1 << 20


class ForkServer:
    def __init__(self, environ):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen([sys.executable, "-I", __file__], stdin=theirs, env=environ)

    def run(self, arguments, environ, cwd, stdin, timeout):
        """As `subprocess.run` with `input` and `capture_output`."""
        stdin_read, stdin_write = os.pipe()
        stdout_read, stdout_write = os.pipe()
        stderr_read, stderr_write = os.pipe()
        theirs = [stdin_read, stdout_write, stderr_write]
        request = json.dumps([arguments, environ, os.path.abspath(cwd or ".")])
        socket.send_fds(self._socket, [request.encode()], theirs)
        for descriptor in theirs:
            os.close(descriptor)
        pid = self._receive_number()
        with ThreadPoolExecutor(3) as pool:
            pool.submit(_write, stdin_write, stdin)
            stdout, stderr = pool.submit(_read, stdout_read), pool.submit(_read, stderr_read)
            has_ended, _, _ = select.select([self._socket], [], [], timeout)
            if not has_ended:
                os.kill(pid, signal.SIGKILL)
            code = self._receive_number()
        if not has_ended:
            raise subprocess.TimeoutExpired(arguments, timeout)
        return subprocess.CompletedProcess(arguments, code, stdout.result(), stderr.result())

    def close(self):
        self._socket.close()
        self._process.wait()

    def _receive_number(self):
        return int(self._socket.recv(32))


def _write(descriptor, data):
    with contextlib.suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        pipe.write(data)


def _read(descriptor):
    with open(descriptor, "rb") as pipe:
        return pipe.read()


def _import_everything():
    for name in ("envdoctor", "envdoctor_checks"):
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if "payload" not in module.name:
                importlib.import_module(module.name)


def _serve():
    """Returns only in a fork, which has become the requested process."""
    with socket.socket(fileno=os.dup(0)) as client:
        while True:
            request, pipes, _, _ = socket.recv_fds(client, _LONGEST_REQUEST, 3)
            if not request:
                sys.exit()
            pid = os.fork()
            if pid == 0:
                return _become(pipes, *json.loads(request))
            for descriptor in pipes:
                os.close(descriptor)
            client.send(b"%d" % pid)
            client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _become(pipes, arguments, environ, cwd):
    for stream, descriptor in enumerate(pipes):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    # The old ones remember what kind of file they were opened on.
    sys.stdin, sys.stdout, sys.stderr = (open(stream, mode, closefd=False) for stream, mode in enumerate("rww"))  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environ)
    sys.path[:0] = filter(None, environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.modules["envdoctor.entry_points"].installed_plugins.cache_clear()
    sys.argv = ["__main__.py", *arguments]


if __name__ == "__main__":
    _import_everything()
    _serve()
    sys.modules["envdoctor.__main__"].start()
