"""Bounded reads of a binary file. Nothing is mapped, so a file that shrinks meanwhile cannot raise SIGBUS."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from typing import BinaryIO

# The largest real tables, libtorch_cpu's strings, are under a tenth of this.
LARGEST_READ = 128 * 1024 * 1024
# Small reads jump about, and each jump fills the buffer again.
_BUFFER = 4096


class BinaryError(Exception):
    """The file cannot be used. The message completes "the file ..."."""


class Unopenable(BinaryError):
    """Absent or forbidden: the loader goes on searching."""


class ForeignBinary(BinaryError):
    """For another kind of machine: the loader goes on searching."""


class Malformed(BinaryError):
    """Truncated, or of another format: the loader gives up."""


class NotRegular(OSError):
    """Opening a FIFO would block, and opening a device can have effects, so neither is opened."""


class OpenFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file, status = file, os.fstat(file.fileno())
        self.size = status.st_size
        self.identity = (status.st_dev, status.st_ino)

    def read(self, offset: int, size: int) -> bytes:
        if not 0 <= size <= LARGEST_READ:
            raise Malformed("has a table of impossible size")
        if 0 <= offset <= self.size - size:
            self._file.seek(offset)
            if len(data := self._file.read(size)) == size:
                return data
        raise Malformed("is truncated")

    def read_up_to(self, offset: int, size: int) -> bytes:
        return self.read(offset, max(0, min(size, self.size - offset)))


def name_at(read_up_to: Callable[[int, int], bytes], start: int) -> str:
    for size in (256, 1024, 8192, 65536):
        name, end, _ = read_up_to(start, size).partition(b"\0")
        if end:
            return name.decode("utf-8", "surrogateescape")
    raise Malformed("has a name without an end")


def open_regular(path: str) -> BinaryIO:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise NotRegular(path)
    return open(path, "rb", _BUFFER, opener=lambda name, flags: os.open(name, flags | getattr(os, "O_NONBLOCK", 0)))


@contextlib.contextmanager
def open_file(path: str) -> Iterator[OpenFile]:
    try:
        file = open_regular(path)
    except NotRegular as error:
        raise Malformed("is not a regular file") from error
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            raise
        raise Unopenable("cannot be opened") from error
    try:
        with file:
            yield OpenFile(file)
    except OSError as error:
        raise Malformed(f"cannot be read ({error.strerror})") from error
