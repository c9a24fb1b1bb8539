"""Which interpreter to examine."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder

from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.probes.host import Host, closed_part

_INSIDE_A_FOLDER = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python3", "python")
_TOOL_RECEIPTS = ("pipx_metadata.json", "uv-receipt.toml")
_SET_IN_A_KERNEL = ("JPY_PARENT_PID", "MPLBACKEND", "COLAB_RELEASE_TAG")
# What follows the interpreter in the command of Jupyter's, Colab's, Spyder's and xeus's kernels.
_KERNEL = re.compile(
    r"(?:-\S+ (?:\w\S* )?){0,6}"
    r"(?:-m (?:ipykernel|spyder_kernels|xpython_launcher)\b|(?:-m )?\S*kernel_launcher\b|\S*ipython\d? kernel\b)"
)
_FIND_TORCH = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "import importlib.util; print(bool(importlib.util.find_spec('torch')))"
)


@frozen
class ChosenPython:
    executable: str
    reason: str


def choose_interpreter(
    host: Host, asked: str | None, own_prefix: str = sys.prefix, as_a_library: bool = False
) -> ChosenPython:
    if asked is not None:
        return ChosenPython(_named(host, asked), "--python")
    if not as_a_library and (kernel := _kernel(host)):
        return ChosenPython(kernel, "the notebook's kernel")
    if _is_tool_install(host, own_prefix):
        alone = ChosenPython(sys.executable, "envdoctor's own: no other Python was found")
        return next(_users_own(host, own_prefix), alone)
    own = ChosenPython(sys.executable, "envdoctor runs in it")
    return own if as_a_library else _in_place_of_a_bare_one(host, own_prefix) or own


def _kernel(host: Host) -> str | None:
    """A notebook's `!command` runs in a shell, whose PATH need not lead to the Python of the cells."""
    if not any(name in host.environ for name in _SET_IN_A_KERNEL):
        return None
    from envdoctor.probes.relatives import ancestors

    for command, environ in ancestors():
        if _KERNEL.match(" ".join(command[1:])):
            # What the cell itself has activated counts for more.
            if any(host.environ.get(name) != environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")):
                return None
            found = shutil.which(command[0], path=environ.get("PATH"))
            return os.path.abspath(found) if found else None
    return None


def _in_place_of_a_bare_one(host: Host, own_prefix: str) -> ChosenPython | None:
    """The active environment, where envdoctor's own has no torch and so is not what the user asks about."""
    if PathFinder.find_spec("torch"):
        return None
    variables = {"VIRTUAL_ENV": "the active virtual environment", "CONDA_PREFIX": "the active conda environment"}
    variable = next((name for name in variables if host.environ.get(name)), None)
    if variable:
        executable, reason = _inside(host, host.environ[variable]), variables[variable]
    else:
        # Whoever types `python -m envdoctor` has chosen among the Pythons on PATH.
        is_a_command = os.path.basename(sys.argv[0]) in ("envdoctor", "envdoctor.exe")
        on_path = host.which("python") or host.which("python3")
        executable, reason = on_path if is_a_command else None, "python on PATH"
    if executable is None or _is_in(host, executable, own_prefix) or _has_torch(host, sys.executable):
        return None
    is_deliberate = variable == "VIRTUAL_ENV" or (variable and not _is_conda_base(host))
    if is_deliberate or _has_torch(host, executable):
        return ChosenPython(os.path.abspath(executable), f"{reason}; envdoctor's own has no torch")
    return None


def _is_in(host: Host, executable: str, prefix: str) -> bool:
    folder = host.real_path(os.path.dirname(executable))
    return host.real_path(prefix) in (folder, os.path.dirname(folder))


def _has_torch(host: Host, executable: str) -> bool:
    """Only the interpreter knows, since it may be a shim or have torch as an editable install. Nothing is imported."""
    return host.ask([executable, "-B", "-c", _FIND_TORCH]).stdout.split()[-1:] == ["True"]


def _is_tool_install(host: Host, prefix: str) -> bool:
    """Whether this environment was made by pipx or uv for envdoctor alone."""
    if any(host.is_file(os.path.join(prefix, receipt)) for receipt in _TOOL_RECEIPTS):
        return True
    # `uvx` and `pipx run` leave no receipt: their environments lie in a cache.
    parent = os.path.dirname(host.real_path(prefix))
    return os.path.basename(parent).startswith("archive-v") or host.is_file(os.path.join(parent, "CACHEDIR.TAG"))


def _users_own(host: Host, own_prefix: str) -> Iterator[ChosenPython]:
    own = host.real_path(own_prefix)
    nearby = (os.path.join(folder, ".venv") for folder in host.working_folders())
    folders = [
        (host.environ.get("VIRTUAL_ENV"), "the active virtual environment"),
        (None if _is_conda_base(host) else host.environ.get("CONDA_PREFIX"), "the active conda environment"),
        *((folder, "the nearest .venv") for folder in nearby if host.is_dir(folder)),
        (host.environ.get("CONDA_PREFIX"), "the active conda environment"),
    ]
    for folder, reason in folders:
        if folder and host.real_path(folder) != own and (executable := _inside(host, folder)):
            yield ChosenPython(executable, reason)
    # uvx puts its own environment first on PATH.
    for folder in host.environ.get("PATH", "").split(os.pathsep):
        if folder and host.real_path(os.path.dirname(folder.rstrip(os.sep))) != own:
            for name in ("python", "python3", "python.exe"):
                if host.is_file(path := os.path.join(folder, name)):
                    yield ChosenPython(os.path.abspath(path), f"{name} on PATH")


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
