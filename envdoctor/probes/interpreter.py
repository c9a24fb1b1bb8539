"""Which interpreter to examine, and what it says of itself. Every other probe starts from that."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.machinery import PathFinder

from envdoctor import catalogue
from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.model.fact import Json
from envdoctor.model.python import Interpreter
from envdoctor.model.versions import release
from envdoctor.probes import process
from envdoctor.probes.host import Answer, Host, closed_part

_KNOWN_CHANNEL = re.compile(r'"channel":\s*"(?:[^"]*/)?(conda-forge|pytorch)[/"]')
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
    for command, environ in process.ancestors():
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
        _refuse_if_broken_link(host, os.path.join(path, "bin", "python"))
        raise UsageError(f"--python {asked}: this folder holds no bin/python, Scripts/python.exe or python.exe")
    if host.is_file(path):
        # Not resolved: a virtual environment's python is a link, and following it would leave the environment.
        return os.path.abspath(path)
    if on_path := host.which(path) or host.which(f"python{path}"):
        return os.path.abspath(on_path)
    _refuse_if_denied(host, path)
    _refuse_if_broken_link(host, path)
    raise UsageError(f"--python {asked}: " + ("not a regular file" if host.exists(path) else "no such file or folder"))


def _refuse_if_broken_link(host: Host, path: str) -> None:
    if os.path.islink(path):
        raise UsageError(
            f"--python: {path} is a link to {host.real_path(path)}, which is gone; "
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


def describe_interpreter(
    host: Host, choice: ChosenPython, timeout: float, meanwhile: Callable[[], None] = lambda: None
) -> tuple[Interpreter, dict[str, str]]:
    """The interpreter and its environment markers."""
    host = replace(host, timeout=timeout)
    modules = ["pip", *(package.module for package in catalogue.packages().values() if package.module)]
    waiting = host.announcer(f"{choice.executable} to start")
    answer = host.run_payload(
        choice.executable, "interpreter", modules, timeout=timeout, meanwhile=meanwhile, keep_waiting=waiting
    )
    if answer.last is None or "markers" not in answer.last:
        raise _why_silent(host, choice.executable, answer)
    python = _interpreter(host, choice, answer.last)
    _refuse_if_too_old(choice.executable, python.version)
    return python, answer.last["markers"]


def _interpreter(host: Host, choice: ChosenPython, said: dict[str, Json]) -> Interpreter:
    prefix = said["prefix"]
    is_venv, is_conda = prefix != said["base_prefix"], host.is_dir(os.path.join(prefix, "conda-meta"))
    settings = host.read_text(os.path.join(prefix, "pyvenv.cfg")) or ""
    header = os.path.join(said["include"], "Python.h")
    embedded = said["markers"]["sys_platform"] == "win32" and bool(host.list_dir(prefix, "python*._pth"))
    return Interpreter(
        version=said["markers"]["python_full_version"],
        executable=choice.executable,
        chosen_by=choice.reason,
        kind="venv" if is_venv else "conda" if is_conda else "system",
        implementation=said["markers"]["implementation_name"],
        free_threaded=said["free_threaded"],
        prefix=prefix,
        base_prefix=said["base_prefix"],
        base_executable=host.real_path(choice.executable),
        site_packages=said["site_packages"],
        user_site=said["user_site"],
        sys_path=tuple(dict.fromkeys(filter(host.is_dir, said["sys_path"]))),
        include_dir=said["include"],
        has_headers=None if host.is_denied(header) else host.is_file(header),
        externally_managed=not is_venv and host.is_file(os.path.join(said["stdlib"], "EXTERNALLY-MANAGED")),
        made_by_uv=any(line.partition("=")[0].strip() == "uv" for line in settings.splitlines()),
        installers=tuple(filter(host.which, ("uv", "conda", "mamba", "micromamba"))),
        conda_channel=_conda_channel(host, os.path.join(prefix, "conda-meta")),
        uv_project=_uv_project(host, prefix),
        embedded=embedded,
        pip_lender=_pip_lender() if embedded and not said["modules"].get("pip") else None,
        modules={name: path for name, path in said["modules"].items() if path},
    )


def _pip_lender() -> str | None:
    """envdoctor's own Python, if its pip has `--python`."""
    from importlib import metadata

    try:
        return sys.executable if release(metadata.version("pip")) >= (22, 3) else None
    except metadata.PackageNotFoundError:
        return None


def _conda_channel(host: Host, records: str) -> str | None:
    for name in host.list_dir(records, "pytorch-[0-9]*.json") or host.list_dir(records, "python-[0-9]*.json"):
        if found := _KNOWN_CHANNEL.search(host.read_text(os.path.join(records, name), 8192) or ""):
            return found[1]
    return None


def _uv_project(host: Host, prefix: str) -> str | None:
    folders = [os.path.dirname(prefix)] if os.path.basename(prefix) == ".venv" else []
    if named := host.environ.get("UV_PROJECT_ENVIRONMENT"):
        folders += [each for each in host.working_folders() if os.path.normpath(os.path.join(each, named)) == prefix]
    locked = (folder for folder in folders if host.is_file(os.path.join(folder, "uv.lock")))
    return next((os.path.join(folder, "pyproject.toml") for folder in locked), None)


def _why_silent(host: Host, executable: str, answer: Answer) -> UsageError:
    failure = answer.process.failure or "ran, but gave no answer"
    if answer.process.returncode is None and "Permission denied" in failure:
        return UsageError(f"this user may not run {executable}")
    asked = host.ask([executable, "--version"])
    name, _, version = asked.output.partition(" ")
    if asked.timed_out and not asked.output:
        return UsageError(f"{executable} {failure}, even to --version: it is not Python, or needs a longer --timeout")
    if name != "Python" or not release(version):
        return UsageError(f"{executable} is not a working Python interpreter: it {failure}")
    _refuse_if_too_old(executable, version)
    if answer.process.timed_out:
        advice = "give it a longer --timeout, or look for a sitecustomize.py or a .pth file that hangs"
        return UsageError(f"{executable} {failure} while starting; {advice}")
    lines = answer.process.output.splitlines()
    causes = [line for start in ("PermissionError", "Fatal Python error") for line in lines if line.startswith(start)]
    telling = causes[0] if causes else "".join(lines[-1:])
    blame = " (PYTHONHOME is set: try unsetting it)" if host.environ.get("PYTHONHOME") else ""
    return UsageError(f"{executable} cannot start{blame}: it {failure}" + (f": {telling[:300]}" if telling else ""))


def _refuse_if_too_old(executable: str, version: str) -> None:
    if release(version) < (3, 8):
        raise UsageError(f"{executable} is Python {version[:20]}; envdoctor examines Python 3.8 and later")
