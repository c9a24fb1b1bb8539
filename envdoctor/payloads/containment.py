"""Keeps what a child imports from the network and from the user's files, as far as a process can hold itself.

It is no sandbox: native code is bound only by the namespace, where the system gives one.
"""

from __future__ import annotations

import errno
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "WANDB_MODE": "offline",
    "DO_NOT_TRACK": "1",
    # Some packages run an installer for what they miss.
    "PIP_NO_INDEX": "1",
    "UV_OFFLINE": "1",
}
# These would lead back to the user's own folders. Unset, they follow the home folder.
OWN_FOLDERS = (
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "MPLCONFIGDIR", "KERAS_HOME", "TORCH_HOME"),
    *("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE", "TRANSFORMERS_CACHE"),
)
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Audit events, each with the positions of the path that it changes and of the folder that this is relative to.
CHANGES_A_PATH = {
    "os.mkdir": (0, 2),
    "os.remove": (0, 1),
    "os.rmdir": (0, 1),
    "os.rename": (1, 3),
    "os.link": (1, 3),
    "os.symlink": (1, 2),
    "os.chmod": (0, 2),
}
SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
RESOLVES = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
REFUSAL = "refused by envdoctor"


def leave_the_network() -> None:
    """Only a process with one thread can do this."""
    if sys.platform != "linux":
        return
    try:
        import ctypes
        import fcntl
        import socket
        import struct

        unshare, user, group = ctypes.CDLL(None).unshare, os.geteuid(), os.getegid()
        if unshare(CLONE_NEWNET) != 0:
            # In a namespace of its own, root could no longer read other users' files.
            if user == 0 or unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
                return
            maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
            for name, content in maps.items():
                with open(f"/proc/self/{name}", "w") as file:
                    file.write(content)
        with socket.socket(socket.AF_UNIX) as handle:
            fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    except (ImportError, OSError, AttributeError):
        return


def enter(scratch: str | None) -> None:
    """Without a `scratch` folder, only the network is closed."""
    os.environ.update(OFFLINE)
    sys.addaudithook(refuse_the_network)
    if scratch is None:
        return
    home = os.path.join(scratch, "home")
    os.makedirs(home, exist_ok=True)
    if user_base := getattr(sys.modules.get("site"), "USER_BASE", None):
        os.environ.setdefault("PYTHONUSERBASE", user_base)
    for name in OWN_FOLDERS:
        os.environ.pop(name, None)
    os.environ.update(dict.fromkeys(("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"), home))
    os.environ["NUMBA_CACHE_DIR"] = scratch
    os.chdir(scratch)
    # In a scratch copy of an environment, bytecode is worth keeping for the next trial.
    is_copy = os.environ.get("ENVDOCTOR_SCRATCH_COPY") == sys.prefix
    sys.dont_write_bytecode = not is_copy
    own = as_prefixes(scratch, *([sys.prefix] if is_copy else []))
    writable = as_prefixes(os.path.dirname(scratch), "/tmp", "/dev", "/proc")
    environment = as_prefixes(sys.prefix, *(folder for folder in sys.path if folder.endswith("-packages")))

    def refuse_writing(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & WRITING:
            path = arguments[0]
        elif event in CHANGES_A_PATH and arguments[CHANGES_A_PATH[event][1]] in (None, -1):
            path = arguments[CHANGES_A_PATH[event][0]]
        else:
            return
        if isinstance(path, int) or os.fsdecode(path) == os.devnull or (event == "os.mkdir" and os.path.exists(path)):
            return
        [place] = as_prefixes(os.fsdecode(path))
        is_protected = place.startswith(environment) or not place.startswith(writable) or "__pycache__" in place
        if is_protected and not place.startswith(own):
            raise PermissionError(errno.EACCES, f"writing was {REFUSAL}", path)

    sys.addaudithook(refuse_writing)


def as_prefixes(*paths: str) -> tuple[str, ...]:
    return tuple(os.path.realpath(path) + os.sep for path in paths)


def on_refusal() -> None:
    """For a payload to replace."""


def refuse_the_network(event: str, arguments: tuple[Any, ...]) -> None:
    if event in SENDS:
        is_remote = isinstance(arguments[1], tuple) and not is_socket_pair()
    else:
        is_remote = event in RESOLVES and arguments[0] not in (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0")
    if is_remote:
        on_refusal()
        import socket

        # What a machine without a network raises, which callers are ready for.
        if event in RESOLVES:
            raise socket.gaierror(socket.EAI_AGAIN, f"the network was {REFUSAL}")
        raise OSError(errno.ENETUNREACH, f"the network was {REFUSAL}")


def is_socket_pair() -> bool:
    """Windows makes one by connecting to itself, and asyncio cannot start without."""
    return sys._getframe(2).f_code.co_name.endswith("socketpair")
