"""Asks the environment's own installer what there is to install, so that the user's index settings hold."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from envdoctor.errors import UsageError
from envdoctor.fixes.installers import Installer
from envdoctor.model.versions import canonical_name, public, satisfies
from envdoctor.probes import process
from envdoctor.probes.host import Host
from envdoctor.probes.process import Completed

_UNREACHABLE = re.compile(
    r"(?:Failed to fetch|error sending request|Network connectivity is disabled|network was disabled"
    r"|NewConnectionError|ConnectTimeoutError|ProxyError|SSLError|Could not fetch URL).*"
)
_TOO_OLD = re.compile(r"no such option: --(dry-run|report)|unknown command \"index\"")
_REFUSALS = (
    re.compile(r"No solution found[^\n]*(.*?)(?:\n\s*hint:|\Z)", re.DOTALL),
    re.compile(r"The conflict is caused by:(.*?)\n\s*\n", re.DOTALL),
    re.compile(r"(No matching distribution found.*)"),
)
_PASSWORD = re.compile(r"(?<=//)[^/ ]*@")
_ERROR_KEPT = 300
_LONGEST_REASON = 900
_ONLY_WHEELS = ["--only-binary", ":all:"]
_UV_ADDS = re.compile(r"^ \+ ([\w.-]+)==(\S+)", re.MULTILINE)
_UV_PINS = re.compile(r"^([\w.-]+)==(\S+)", re.MULTILINE)
_UPLOADED = re.compile(r"upload-time = (\d{4}-\d\d-\d\d)")
# uv's own colours and pip's notices would have to be parsed too.
_PLAIN = {"NO_COLOR": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTHONDONTWRITEBYTECODE": "1", "UV_HTTP_RETRIES": "1"}


class NoSolution(Exception):
    """The message names the demands that exclude each other."""


@dataclass
class Index:
    installer: Installer
    host: Host
    # A folder for the files that the installer is given.
    folder: str
    allow_builds: bool = False
    # What tells uv of the machine that `pin_all` is for, if that is another.
    machine_options: Sequence[str] = ()
    _answers: dict[tuple[str, ...], str] = field(default_factory=dict)

    @property
    def program(self) -> str:
        return "uv" if self.installer.uses_uv else "pip"

    def newest(self, name: str, specifier: str = "", day: str | None = None) -> str | None:
        """The newest release that suits this Python and the specifier; with a `day`, of those that were out by then."""
        if self.installer.uses_uv:
            options = ["--exclude-newer", f"{day}T23:59:59Z"] if day else []
            found = _UV_PINS.search(self._compile_alone(name + specifier, options))
            return found[2] if found else None
        listed = re.search(r"Available versions: (.*)", self._remembered(["index", "versions", name]))
        versions = listed[1].split(", ") if listed else []
        return next((version for version in versions if satisfies(version, specifier)), None)

    def release_day(self, name: str, version: str) -> str | None:
        """Only uv tells, and only where the index does."""
        if not self.installer.uses_uv:
            return None
        days = _UPLOADED.findall(self._compile_alone(f"{name}=={public(version)}", ["--format", "pylock.toml"]))
        return min(days, default=None)

    def resolve(self, requirements: Sequence[str], constraints: Iterable[str]) -> dict[str, str] | None:
        """What the installer would add or replace to meet them. None if it cannot."""
        done, versions = self._plan(["install", "--dry-run", *requirements], constraints)
        return None if done.failure else versions

    def pin_all(self, requirements: Sequence[str], constraints: Iterable[str]) -> dict[str, str]:
        """All that these lines of a requirements file bring to an empty environment. Raises NoSolution."""
        file = self._file("requirements.in", requirements)
        if self.installer.uses_uv:
            options = [*self.machine_options, *self.installer.index_strategy(requirements)]
            arguments = ["compile", "--no-header", "--no-annotate", *options, file]
        else:
            arguments = ["install", "--dry-run", "--ignore-installed", "-r", file]
        done, versions = self._plan(arguments, constraints)
        if not done.failure:
            return versions
        for pattern in _REFUSALS:
            if found := pattern.search(done.stdout + done.stderr):
                raise NoSolution(_refusal(found[1]))
        raise UsageError(f"{self.program} could not resolve it: {installer_error(done)}")

    def unpack(self, name: str, version: str) -> str | None:
        """The folder that holds this one release's files."""
        target = os.path.join(self.folder, f"{name}-{version}")
        return None if self._ask(["install", "--no-deps", "--target", target, f"{name}=={version}"]).failure else target

    def run(self, command: Sequence[str]) -> Completed:
        """One of the installer's commands."""
        could_build = "pip" in command[:3] and "uninstall" not in command[:6]
        if could_build and not self.allow_builds:
            command = [*command, *_ONLY_WHEELS]
        done = process.run(command, timeout=self.host.timeout, env={**self.host.environ, **_PLAIN})
        if done.returncode is None and not done.timed_out:
            raise UsageError(f"{command[0]} {done.failure}")
        if _TOO_OLD.search(done.stderr):
            raise UsageError("trials need pip 22.2 or later, or uv")
        if done.failure and (reason := _UNREACHABLE.search(done.stderr)):
            raise UsageError(f"the package index cannot be reached: {_one_line(reason[0])[:_ERROR_KEPT]}")
        return done

    def _plan(self, arguments: list[str], constraints: Iterable[str]) -> tuple[Completed, dict[str, str]]:
        """The installer's answer, and the versions that it chose."""
        arguments = [*arguments, "-c", self._file("constraints.txt", constraints)]
        report = os.path.join(self.folder, "report.json")
        done = self._ask(arguments if self.installer.uses_uv else [*arguments, "--report", report])
        if done.failure:
            return done, {}
        if self.installer.uses_uv:
            pins = _UV_PINS.findall(done.stdout) if arguments[0] == "compile" else _UV_ADDS.findall(done.stderr)
        else:
            with open(report, encoding="utf-8") as file:
                pins = [(each["metadata"]["name"], each["metadata"]["version"]) for each in json.load(file)["install"]]
        return done, {canonical_name(name): version for name, version in pins}

    def _compile_alone(self, requirement: str, options: list[str]) -> str:
        file = self._file("requirements.in", [requirement])
        return self._remembered(["compile", "--no-deps", "--no-header", *options, file], requirement)

    def _remembered(self, arguments: list[str], *also_by: str) -> str:
        if (key := (*arguments, *also_by)) not in self._answers:
            self._answers[key] = self._ask(arguments).stdout
        return self._answers[key]

    def _ask(self, arguments: list[str]) -> Completed:
        retries = [] if self.installer.uses_uv else ["--retries", "1"]
        return self.run([*self.installer.pip(arguments[0]), *arguments[1:], *retries])

    def _file(self, name: str, lines: Iterable[str]) -> str:
        with open(path := os.path.join(self.folder, name), "w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        return path


def installer_error(done: Completed) -> str:
    """From the first error on, since uv gives the reason in the lines below it."""
    found = re.search(r"^error.*", done.stderr, re.IGNORECASE | re.MULTILINE | re.DOTALL)
    return _one_line(found[0])[:_ERROR_KEPT] if found else f"the installer {done.failure}"


def _refusal(text: str) -> str:
    """uv's is one sentence, with a drawing beside it. pip's is a list. Both end with their conclusion."""
    plain = re.sub(r"[\u2500-\u25ff]|^\s*cause:", "", text).strip()
    whole = _one_line(plain) if plain.startswith("Because") else "; ".join(map(_one_line, plain.splitlines()))
    return whole if len(whole) <= _LONGEST_REASON else f"... {whole[-_LONGEST_REASON:]}"


def _one_line(text: str) -> str:
    return " ".join(_PASSWORD.sub("", text).split())
