"""The zipapp's `__main__.py`. It unpacks the archive into a temporary folder, runs the command, and removes the folder.

Payloads must be files, since other interpreters run them. Old Pythons must be able to parse this, to be told so.
"""

import os
import sys

ENVDOCTOR_ARCHIVE = os.path.dirname(os.path.abspath(__file__))
BUNDLED = ("envdoctor", "envdoctor_checks", "packaging", "rich", "tomli", "yaml")
OLDEST = (3, 10)


def stop(message: str) -> None:
    sys.stderr.write("envdoctor: error: " + message + "\n")
    sys.exit(2)


def leave_the_environment() -> None:
    """It may be broken, and nothing of it may be imported: not by PYTHONPATH, and not by what a .pth file has done."""
    added = {os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    library = os.path.dirname(os.__file__)
    roots = (sys.base_prefix, sys.base_exec_prefix, library)
    standard = (path for path in sys.path[1:] if path.startswith(roots) and "-packages" not in path)
    sys.path[:] = [path for path in standard if path not in added or path.startswith(library)]
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder.__module__.startswith("_frozen_importlib")]
    for name in [name for name in sys.modules if name.partition(".")[0] in (*BUNDLED, "psutil")]:
        del sys.modules[name]


def unpack(folder: str) -> bool:
    import shutil
    import zipfile

    try:
        os.mkdir(folder, 0o700)
        with zipfile.ZipFile(ENVDOCTOR_ARCHIVE) as archive:
            archive.extractall(folder)
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        return False
    return True


def main() -> None:
    if sys.version_info[:2] < OLDEST:
        newer = " ".join(["python3.12", sys.argv[0], *(sys.argv[1:] or ["check"]), "--python", sys.executable])
        stop("it runs with Python 3.10 or later, and can examine this Python from there:\n  " + newer)
    sys.dont_write_bytecode = True
    leave_the_environment()
    import shutil
    import signal

    # Until the command takes them over.
    for number in (getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    # Not tempfile's choice, whose last resort is the working folder.
    places = [*filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp", "/var/tmp", "/dev/shm"]
    name = "envdoctor-" + os.urandom(8).hex()
    folders = [os.path.join(os.path.abspath(place), name) for place in places]
    try:
        for folder in filter(unpack, folders):
            # Not first: that place is the working folder's, where no plugin is looked for.
            sys.path.insert(1, folder)
            from envdoctor.__main__ import start

            start()
        stop("there is no writable temporary folder to unpack into; set TMPDIR to one")
    finally:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
