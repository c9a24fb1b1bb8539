"""Runs one payload: `python runner.py PAYLOAD.py ARGUMENTS_JSON`.

Answers are JSON lines on an inherited pipe, since sitecustomize and the packages themselves write to stdout.
A payload defines one of:

- `main(send, arguments)`, and calls `send(dict)` as often as it likes;
- `tests(arguments)`, which yields `(test, subject, capability, function)`. A function passes by returning a line that
  says what it did, fails by raising, and is skipped by raising `unittest.SkipTest`. If the first fails, no more run.

A folder that the argument `scratch` names is removed if the doctor is killed. With the argument `contain`, the payload
runs under `containment`: "hook" refuses what Python's audit events show, and "namespace" also leaves the network.
"""

from __future__ import annotations

import os
import sys

# Before any other import: this folder must shadow nothing.
if sys.path and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

import _thread
import importlib.util
import json
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Iterable, Tuple

    Send = Callable[[Dict[str, Any]], None]
    Test = Tuple[str, str, str, Callable[[], str]]


def open_channel() -> Send:
    descriptor = int(os.environ.pop("ENVDOCTOR_CHANNEL"))
    if sys.platform == "win32":
        import msvcrt

        descriptor = msvcrt.open_osfhandle(descriptor, 0)
    os.set_inheritable(descriptor, False)
    channel = os.fdopen(descriptor, "wb")

    def send(message: dict[str, Any]) -> None:
        channel.write(json.dumps(message).encode() + b"\n")
        channel.flush()

    return send


def limit_this_process() -> None:
    """It leaves no core file, and ends soon after its deadline even if it hangs where no thread can run."""
    deadline = float(os.environ.pop("ENVDOCTOR_DEADLINE"))
    if sys.platform != "win32":
        import resource
        import signal

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.alarm(int(deadline) + 3)


def watch_the_doctor(scratch: str | None) -> None:
    """Where a thread cannot be spared, the alarm ends this process instead."""
    if sys.platform == "win32":
        return
    import resource

    # A thread takes 72 MiB of address space, which might be just what the import under test would lack.
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        try:
            _thread.start_new_thread(end_with, (os.getppid(), scratch))
        except RuntimeError:
            return


def end_with(parent: int, scratch: str | None) -> None:
    """A doctor that was killed outright can neither end its children nor remove their folder."""
    while os.getppid() == parent:
        time.sleep(0.2)
    import shutil
    import signal

    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    os.kill(0 if os.getpgrp() == os.getpid() else os.getpid(), signal.SIGKILL)


def attempt(function: Callable[[], str]) -> dict[str, str]:
    try:
        return {"outcome": "passed", "detail": function() or ""}
    except BaseException as error:
        import traceback

        if type(error).__name__ == "SkipTest":
            return {"outcome": "skipped", "detail": str(error)}
        detail = " ".join(f"{type(error).__name__}: {error}"[:2000].split())
        return {"outcome": "failed", "detail": detail, "output": traceback.format_exc()[-4000:]}


def run_tests(send: Send, tests: Iterable[Test], done: dict[str, str]) -> None:
    for position, (test, subject, capability, function) in enumerate(tests):
        if f"{test}:{subject}" not in done:
            name = {"test": test, "subject": subject, "capability": capability}
            send(name)
            result = attempt(function)
            flush_output()
            send({**name, **result})
            # Later tests may depend on it, whether it ran in this process or in one that crashed.
            done[f"{test}:{subject}"] = result["outcome"]
            if position == 0 and result["outcome"] != "passed":
                break
    send({"finished": True})


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 (importing contextlib would slow every child)
            stream.flush()
        except Exception:
            pass


def load(name: str, path: str) -> Any:
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def main() -> None:
    send = open_channel()
    limit_this_process()
    script, arguments = sys.argv[1], json.loads(sys.argv[2])
    del sys.argv[1:]
    options = arguments if isinstance(arguments, dict) else {}
    if options.get("contain"):
        containment = load("envdoctor_containment", os.path.join(os.path.dirname(__file__), "containment.py"))
        if options["contain"] == "namespace":
            containment.leave_the_network()
        containment.enter(options.get("scratch"))
    watch_the_doctor(options.get("scratch"))
    payload = load("envdoctor_payload", script)
    if hasattr(payload, "tests"):
        run_tests(send, payload.tests(arguments), arguments["done"])
    else:
        payload.main(send, arguments)
    flush_output()
    # Tearing torch down takes half a second, and can hang or crash after the answer is complete.
    os._exit(0)


if __name__ == "__main__":
    main()
