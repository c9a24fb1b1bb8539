"""Which libcuda this interpreter loads, and its version. Never calls cuInit, which as root creates device nodes."""

from __future__ import annotations

import ctypes
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


class DlInfo(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def main(send: Callable[[dict[str, Any]], None], _arguments: None) -> None:
    try:
        library = ctypes.CDLL(NAME)
    except OSError:
        send({"path": None})
        return
    # Some makeshift stubs lack even cuDriverGetVersion.
    get_version = getattr(library, "cuDriverGetVersion", None)
    path = file_of(get_version or library.cuInit)
    send({"path": path})
    if get_version:
        version = ctypes.c_int(0)
        status = get_version(ctypes.byref(version))
        send({"path": path, "status": status, "cuda": version.value})


def file_of(function: Any) -> str:
    if sys.platform == "win32":
        return NAME
    process = ctypes.CDLL(None)
    dladdr = getattr(process, "dladdr", None) or ctypes.CDLL("libdl.so.2").dladdr
    info = DlInfo()
    found = dladdr(ctypes.cast(function, ctypes.c_void_p), ctypes.byref(info))
    return os.path.abspath(os.fsdecode(info.file)) if found and info.file else NAME
