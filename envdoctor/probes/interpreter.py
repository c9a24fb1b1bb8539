"""The examined interpreter. Every other probe starts from what it says."""

import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace

from envdoctor import catalogue
from envdoctor.errors import UsageError
from envdoctor.model.fact import Json
from envdoctor.model.python import Interpreter
from envdoctor.model.versions import release
from envdoctor.probes.environment_choice import ChosenPython
from envdoctor.probes.host import Answer, Host

OLDEST_PYTHON = (3, 8)
_KNOWN_CHANNEL = re.compile(r'"channel":\s*"(?:[^"]*/)?(conda-forge|pytorch)[/"]')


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
    if release(python.version) < OLDEST_PYTHON:
        raise UsageError(_too_old(choice.executable, python.version))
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
    if release(version) < OLDEST_PYTHON:
        return UsageError(_too_old(executable, version))
    if answer.process.timed_out:
        advice = "give it a longer --timeout, or look for a sitecustomize.py or a .pth file that hangs"
        return UsageError(f"{executable} {failure} while starting; {advice}")
    lines = answer.process.output.splitlines()
    causes = [line for start in ("PermissionError", "Fatal Python error") for line in lines if line.startswith(start)]
    telling = causes[0] if causes else "".join(lines[-1:])
    blame = " (PYTHONHOME is set: try unsetting it)" if host.environ.get("PYTHONHOME") else ""
    return UsageError(f"{executable} cannot start{blame}: it {failure}" + (f": {telling[:300]}" if telling else ""))


def _too_old(executable: str, version: str) -> str:
    return f"{executable} is Python {version[:20]}; envdoctor examines Python 3.8 and later"
