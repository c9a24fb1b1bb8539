"""The environment to be changed: where its files may be, whether it may be changed, and its lock."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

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
    def prefix(self) -> str:
        return os.path.realpath(self.python.prefix or "")

    @property
    def state_folder(self) -> str:
        return os.path.join(self.prefix, ".envdoctor")

    @property
    def package_folders(self) -> list[str]:
        """Those of its own, in import order. A base interpreter's, or PYTHONPATH's, belong to someone else."""
        own = (self.python.site_packages, self.python.user_site)
        found = []
        for path in self.python.sys_path:
            real = os.path.realpath(path)
            if path in own or ("-packages" in real and Path(real).is_relative_to(self.prefix)):
                found.append(real)
        return list(dict.fromkeys(found))

    def absolute(self, path: str) -> str:
        """The journal's paths are relative to the prefix, so that they survive a move of the environment."""
        return os.path.normpath(os.path.join(self.prefix, path))

    def owns(self, path: str) -> bool:
        """Whether replacing this path would change this environment's packages and nothing else."""
        folder = Path(os.path.realpath(os.path.dirname(path)))
        return any(map(folder.is_relative_to, self.package_folders))

    def require_changeable(self) -> None:
        if self.python.externally_managed:
            managed = f"{self.python.executable} is externally managed"
            raise UsageError(f"{managed}, so envdoctor will not change it; use a virtual environment")
        for folder in (self.prefix, self.python.site_packages, self.state_folder):
            if folder and os.path.exists(folder) and not os.access(folder, os.W_OK):
                raise UsageError(f"{folder} is not writable, and envdoctor never uses sudo; run it as the owner")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system holds the lock, so it ends with its process however that ends."""
        self.require_changeable()
        path = os.path.join(self.state_folder, "lock")
        busy = f"another envdoctor, or its installer, is changing {self.prefix}; try again when it ends"
        with contextlib.ExitStack() as closing:
            try:
                os.makedirs(self.state_folder, exist_ok=True)
                descriptor = closing.enter_context(open(path, "a+b")).fileno()
                # The previous holder removes the file, and its folder, as it leaves.
                if not (_lock(descriptor) and os.path.samestat(os.fstat(descriptor), os.stat(path))):
                    raise UsageError(busy)
            except FileNotFoundError as error:
                raise UsageError(busy) from error
            except OSError as error:
                raise UsageError(f"cannot lock {path}: {error.strerror}") from error
            self.held = () if sys.platform == "win32" else (descriptor,)
            try:
                yield
            finally:
                self.held = ()
                if sys.platform == "win32":
                    # Windows removes no file that is open, whether by this run or by the next holder.
                    closing.close()
                with contextlib.suppress(OSError):
                    os.unlink(path)
                    os.rmdir(self.state_folder)


def _lock(descriptor: int) -> bool:
    """Waits a little, since the journal of a run that has just been killed is still being written."""
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except (BlockingIOError, PermissionError):
            time.sleep(0.02)
    return False
