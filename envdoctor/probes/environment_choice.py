"""Which interpreter to examine."""

import os
import sys
from collections.abc import Iterator

from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.probes.host import Host, closed_part

_INSIDE_A_FOLDER = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python3", "python")
_TOOL_RECEIPTS = ("pipx_metadata.json", "uv-receipt.toml")


@frozen
class Choice:
    executable: str
    reason: str


def choose_interpreter(host: Host, asked: str | None, own_prefix: str = sys.prefix) -> Choice:
    if asked is not None:
        return Choice(_named(host, asked), "--python")
    if not is_tool_install(host, own_prefix):
        return Choice(sys.executable, "envdoctor runs in it")
    return next(_users_own(host, own_prefix), Choice(sys.executable, "envdoctor's own: no other Python was found"))


def is_tool_install(host: Host, prefix: str) -> bool:
    """Whether this environment was made by pipx or uv for envdoctor alone."""
    if any(host.is_file(os.path.join(prefix, receipt)) for receipt in _TOOL_RECEIPTS):
        return True
    # `uvx` and `pipx run` leave no receipt: their environments lie in a cache.
    parent = os.path.dirname(host.real_path(prefix))
    return os.path.basename(parent).startswith("archive-v") or host.is_file(os.path.join(parent, "CACHEDIR.TAG"))


def _users_own(host: Host, own_prefix: str) -> Iterator[Choice]:
    def is_own(folder: str) -> bool:
        return host.real_path(folder) == host.real_path(own_prefix)

    nearby = (os.path.join(folder, ".venv") for folder in host.working_folders())
    folders = [
        (host.environ.get("VIRTUAL_ENV"), "the active virtual environment"),
        (None if _is_conda_base(host) else host.environ.get("CONDA_PREFIX"), "the active conda environment"),
        *((folder, "the nearest .venv") for folder in nearby if host.is_dir(folder)),
        (host.environ.get("CONDA_PREFIX"), "the active conda environment"),
    ]
    for folder, reason in folders:
        if folder and not is_own(folder) and (executable := _inside(host, folder)):
            yield Choice(executable, reason)
    # uvx puts its own environment first on PATH.
    for folder in host.environ.get("PATH", "").split(os.pathsep):
        if folder and not is_own(os.path.dirname(folder.rstrip(os.sep))):
            for name in ("python", "python3", "python.exe"):
                if host.is_file(path := os.path.join(folder, name)):
                    yield Choice(os.path.abspath(path), f"{name} on PATH")


def _is_conda_base(host: Host) -> bool:
    """conda activates `base` in every shell, so that says less than a project's .venv does."""
    return host.environ.get("CONDA_DEFAULT_ENV") == "base"


def _named(host: Host, asked: str) -> str:
    if not asked:
        raise UsageError("--python is empty; give an interpreter or an environment's folder")
    path = os.path.expanduser(asked)
    if host.is_dir(path):
        if executable := _inside(host, path):
            return executable
        link = os.path.join(path, "bin", "python")
        if os.path.islink(link):
            raise _broken_link(host, link)
        raise UsageError(f"--python {asked}: this folder holds no bin/python, Scripts/python.exe or python.exe")
    if host.is_file(path):
        # Not resolved: a virtual environment's python is a link, and following it would leave the environment.
        return os.path.abspath(path)
    if on_path := host.which(path) or host.which(f"python{path}"):
        return os.path.abspath(on_path)
    _refuse_if_denied(host, path)
    if os.path.islink(path):
        raise _broken_link(host, path)
    raise UsageError(f"--python {asked}: " + ("not a regular file" if host.exists(path) else "no such file or folder"))


def _broken_link(host: Host, link: str) -> UsageError:
    return UsageError(
        f"--python: {link} is a link to {host.real_path(link)}, which is gone; "
        "the Python that this environment was made from has been moved or removed"
    )


def _inside(host: Host, folder: str) -> str | None:
    for name in _INSIDE_A_FOLDER:
        if host.is_file(path := os.path.abspath(os.path.join(folder, name))):
            return path
        _refuse_if_denied(host, path)
    return None


def _refuse_if_denied(host: Host, path: str) -> None:
    """It may well be there, so no other interpreter is examined in its place."""
    if host.is_denied(path):
        closed = closed_part(host.real_path(path))
        raise UsageError(f"{path} cannot be examined: this user may not read {closed}")
