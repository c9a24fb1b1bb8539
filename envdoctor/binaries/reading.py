"""Bounded reads of a binary file. Nothing is mapped, so a file that shrinks meanwhile cannot raise SIGBUS."""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterator

# The largest real tables, libtorch_cpu's strings, are under a tenth of this.
LARGEST_READ = 128 * 1024 * 1024
_BLOCK = 32768
_MOST_BLOCKS = 64


class BinaryError(Exception):
    """The file cannot be used. The message completes "the file ..."."""


class Unopenable(BinaryError):
    """Absent or forbidden: the loader goes on searching."""


class ForeignBinary(BinaryError):
    """For another kind of machine: the loader goes on searching."""


class Malformed(BinaryError):
    """Truncated, or of another format: the loader gives up."""


class OpenFile:
    def __init__(self, descriptor: int, status: os.stat_result) -> None:
        self._descriptor = descriptor
        self.size = status.st_size
        self.identity = (status.st_dev, status.st_ino)
        # Small reads cluster, and every system call hands the interpreter to another thread.
        self._blocks: dict[int, bytes] = {}

    def read(self, offset: int, size: int) -> bytes:
        if not 0 <= size <= LARGEST_READ:
            raise Malformed("has a table of impossible size")
        data = self._read(offset, size) if 0 <= offset <= self.size - size else b""
        if len(data) != size:
            raise Malformed("is truncated")
        return data

    def _read(self, offset: int, size: int) -> bytes:
        block, start = divmod(offset, _BLOCK)
        if start + size > _BLOCK or len(self._blocks) > _MOST_BLOCKS:
            return self._read_at(offset, size)
        if block not in self._blocks:
            self._blocks[block] = self._read_at(block * _BLOCK, _BLOCK)
        return self._blocks[block][start : start + size]

    def _read_at(self, offset: int, size: int) -> bytes:
        if sys.platform == "win32":
            os.lseek(self._descriptor, offset, os.SEEK_SET)
            return os.read(self._descriptor, size)
        return os.pread(self._descriptor, size, offset)

    def read_up_to(self, offset: int, size: int) -> bytes:
        return self.read(offset, max(0, min(size, self.size - offset)))


@contextlib.contextmanager
def open_file(path: str) -> Iterator[OpenFile]:
    try:
        status = os.stat(path)
        # Opening a FIFO would block, and opening a device can have effects.
        if not stat.S_ISREG(status.st_mode):
            raise Malformed("is not a regular file")
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            raise
        raise Unopenable("cannot be opened") from error
    try:
        yield OpenFile(descriptor, status)
    except OSError as error:
        raise Malformed(f"cannot be read ({error.strerror})") from error
    finally:
        os.close(descriptor)
