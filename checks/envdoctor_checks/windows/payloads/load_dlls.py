"""Loads DLLs as torch does, by name or by path, and sends Windows' error code for each: 0 if it loads."""

from __future__ import annotations

import ctypes
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_NO_DIALOGS = 0x8003
_DEFAULT_FOLDERS, _OWN_FOLDER = 0x1000, 0x100
_NOT_FOUND = 126


def main(send: Callable[[dict[str, Any]], None], arguments: dict[str, Any]) -> None:
    if sys.platform != "win32":
        return
    kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel32.LoadLibraryExW.restype = ctypes.c_void_p
    kernel32.SetErrorMode(_NO_DIALOGS)
    for folder in arguments["folders"]:
        os.add_dll_directory(folder)

    def load(dll: str, flags: int) -> int:
        return 0 if kernel32.LoadLibraryExW(dll, None, flags) else ctypes.get_last_error()

    for dll in arguments["dlls"]:
        send({"dll": dll})
        error = load(dll, _DEFAULT_FOLDERS | _OWN_FOLDER if os.path.isabs(dll) else _DEFAULT_FOLDERS)
        # Without flags, PATH is searched too.
        send({"dll": dll, "error": load(dll, 0) if error == _NOT_FOUND else error})
