"""Temporary folders. Each is noted before it is made, so that one which a signal strands is still removed."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator

from envdoctor.errors import UsageError

_folders: set[str] = set()


def create() -> str:
    try:
        path = os.path.join(tempfile.gettempdir(), f"envdoctor-{os.urandom(5).hex()}")
        _folders.add(path)
        os.mkdir(path, 0o700)
    except OSError as error:
        raise UsageError(f"there is no writable temporary folder ({error.strerror}); set TMPDIR to one") from error
    return path


def remove(path: str) -> None:
    shutil.rmtree(path, ignore_errors=True)
    if not os.path.lexists(path):
        _folders.discard(path)


def remove_all() -> None:
    for path in list(_folders):
        remove(path)


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    path = create()
    try:
        yield path
    finally:
        remove(path)
