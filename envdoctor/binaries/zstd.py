"""The start of a zstd stream, through the system's libzstd, since Python has none before 3.14."""

import ctypes
from functools import cache


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


@cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libzstd.so.1")
    except OSError:
        return None
    library.ZSTD_createDStream.restype = ctypes.c_void_p
    return library


def start_of(packed: bytes, size: int) -> bytes | None:
    """Fewer bytes if the stream is short or damaged, and None if there is no libzstd."""
    library = _library()
    if library is None:
        return None
    source, result = ctypes.create_string_buffer(packed), ctypes.create_string_buffer(size)
    taken, given = _Buffer(ctypes.addressof(source), len(packed)), _Buffer(ctypes.addressof(result), size)
    stream = ctypes.c_void_p(library.ZSTD_createDStream())
    if stream:
        library.ZSTD_decompressStream(stream, ctypes.byref(given), ctypes.byref(taken))
        library.ZSTD_freeDStream(stream)
    return result.raw[: given.position]
