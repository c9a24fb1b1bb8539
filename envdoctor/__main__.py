"""Starts the command, on an import path where no file of the user's, such as `random.py`, can stand in its way."""

import contextlib
import os
import sys


def start() -> None:
    sys.path.insert(0, os.path.dirname(os.__file__))
    import signal

    # Until the command takes it over, Ctrl-C has nothing to clean up and needs no traceback.
    if signal.getsignal(signal.SIGINT) == signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from envdoctor.cli.main import run_and_exit

    run_and_exit()


if __name__ == "__main__":
    with contextlib.suppress(OSError):
        if sys.path[0] == os.getcwd():
            del sys.path[0]
    start()
