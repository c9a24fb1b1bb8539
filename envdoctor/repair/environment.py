"""The environment to be changed: where its files may be, whether it may be changed, and its lock."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.errors import UsageError
from envdoctor.model.python import Interpreter
from envdoctor.probes.host import Host

_LOCK_WAIT_SECONDS = 2.0


class StepFailed(Exception):
    """A change could not be made, or taken back."""


@dataclass
class Environment:
    python: Interpreter
    host: Host
    # The lock, for installers to inherit: one that outlives us must still keep the next run out.
    held: tuple[int, ...] = ()

    @property
    def executable(self) -> str:
        return self.python.executable or "python"

    @property
    def prefix(self) -> str:
        return os.path.realpath(self.python.prefix or "")

    @property
    def state_folder(self) -> str:
        return os.path.join(self.prefix, ".envdoctor")

    @property
    def package_folders(self) -> list[str]:
        """Those of its own, in import order. A base interpreter's, or PYTHONPATH's, belong to someone else."""
        own = (self.python.site_packages, self.python.user_site)
        paths = ((path, os.path.realpath(path)) for path in self.python.sys_path)
        found = (real for path, real in paths if path in own or (_is_within(real, self.prefix) and "-packages" in real))
        return list(dict.fromkeys(found))

    def owns(self, path: str) -> bool:
        """Whether replacing this path would change this environment's packages and nothing else."""
        folder = os.path.realpath(os.path.dirname(path))
        return any(_is_within(folder, own) for own in self.package_folders)

    def require_changeable(self) -> None:
        if self.python.externally_managed:
            raise UsageError(
                f"{self.executable} is externally managed, so envdoctor will not change it; use a virtual environment"
            )
        for folder in (self.prefix, self.python.site_packages, self.state_folder):
            if folder and os.path.exists(folder) and not os.access(folder, os.W_OK):
                raise UsageError(f"{folder} is not writable, and envdoctor never uses sudo; run it as the owner")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system holds the lock, so it ends with its process however that ends."""
        self.require_changeable()
        path = os.path.join(self.state_folder, "lock")
        busy = UsageError(f"another envdoctor, or its installer, is changing {self.prefix}; try again when it ends")
        try:
            os.makedirs(self.state_folder, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError as error:
            raise busy from error
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from error
        try:
            if not _acquire(descriptor, path):
                raise busy
            self.held = () if sys.platform == "win32" else (descriptor,)
            try:
                yield
            finally:
                self._remove_lock(path)
        finally:
            self.held = ()
            os.close(descriptor)
            if sys.platform == "win32":
                # Windows removes no file that is open, whether by this run or by the next holder.
                self._remove_lock(path)

    def _remove_lock(self, path: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(path)
            os.rmdir(self.state_folder)


def _acquire(descriptor: int, path: str) -> bool:
    """Waits a little, since the journal of a run that has just been killed is still being written."""
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            _lock(descriptor)
            # The previous holder removes the file as it leaves.
            return os.path.samestat(os.fstat(descriptor), os.stat(path))
        except FileNotFoundError:
            return False
        except (BlockingIOError, PermissionError):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        except OSError as error:
            raise UsageError(f"cannot lock {path}: {error.strerror}") from error


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _is_within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)
