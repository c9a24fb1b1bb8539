"""Writing a file so that it is either whole or untouched."""

import contextlib
import os
import stat
import sys


def write_atomically(path: str, data: bytes) -> None:
    """Write a new file and rename it, which also leaves other hard links to the old one alone."""
    temporary = os.path.join(os.path.dirname(path), f".envdoctor-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            old = os.stat(path)
            if sys.platform != "win32":
                # Or a run as root would take the file from its owner. Nobody else may give a file away.
                with contextlib.suppress(OSError):
                    os.chown(temporary, old.st_uid, old.st_gid)
            os.chmod(temporary, stat.S_IMODE(old.st_mode))
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
