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
_ERROR_KEPT = 300
_ONLY_WHEELS = ["--only-binary", ":all:"]
_UV_ADDS = re.compile(r"^ \+ ([\w.-]+)==(\S+)", re.MULTILINE)
_UPLOADED = re.compile(r"upload-time = (\d{4}-\d\d-\d\d)")
# uv's own colours and pip's notices would have to be parsed too.
_PLAIN = {"NO_COLOR": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTHONDONTWRITEBYTECODE": "1", "UV_HTTP_RETRIES": "1"}


def installer_error(done: Completed) -> str:
    """From the first error on, since uv gives the reason in the lines below it."""
    found = re.search(r"^error.*", done.stderr, re.IGNORECASE | re.MULTILINE | re.DOTALL)
    return _quotable(found[0]) if found else f"the installer {done.failure}"


def _quotable(text: str) -> str:
    """One short line, without the password that a URL can hold."""
    return " ".join(re.sub(r"(?<=//)[^/ ]*@", "", text).split())[:_ERROR_KEPT]


@dataclass
class Index:
    installer: Installer
    host: Host
    # A folder for the files that the installer is given.
    folder: str
    allow_builds: bool = False
    _answers: dict[tuple[str, ...], str] = field(default_factory=dict)

    def newest(self, name: str, specifier: str = "", day: str | None = None) -> str | None:
        """The newest release that suits this Python and the specifier; with a `day`, of those that were out by then."""
        if self.installer.uses_uv:
            options = ["--exclude-newer", f"{day}T23:59:59Z"] if day else []
            found = re.search(r"^[\w.-]+==(\S+)", self._compile(name + specifier, options), re.MULTILINE)
            return found[1] if found else None
        listed = re.search(r"Available versions: (.*)", self._remembered(["index", "versions", name]))
        versions = listed[1].split(", ") if listed else []
        return next((version for version in versions if satisfies(version, specifier)), None)

    def release_day(self, name: str, version: str) -> str | None:
        """Only uv tells, and only where the index does."""
        if not self.installer.uses_uv:
            return None
        days = _UPLOADED.findall(self._compile(f"{name}=={public(version)}", ["--format", "pylock.toml"]))
        return min(days, default=None)

    def resolve(self, requirements: Sequence[str], constraints: Iterable[str]) -> dict[str, str] | None:
        """What the installer would add or replace to meet them. None if it cannot."""
        arguments = ["install", "--dry-run", "-c", self.file("constraints.txt", constraints), *requirements]
        report = os.path.join(self.folder, "report.json")
        done = self.ask(arguments if self.installer.uses_uv else [*arguments, "--report", report])
        if done.failure:
            return None
        if self.installer.uses_uv:
            return {canonical_name(name): version for name, version in _UV_ADDS.findall(done.stderr)}
        with open(report, encoding="utf-8") as file:
            planned = (each["metadata"] for each in json.load(file)["install"])
            return {canonical_name(each["name"]): each["version"] for each in planned}

    def unpack(self, name: str, version: str) -> str | None:
        """The folder that holds this one release's files."""
        target = os.path.join(self.folder, f"{name}-{version}")
        return None if self.ask(["install", "--no-deps", "--target", target, f"{name}=={version}"]).failure else target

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
            raise UsageError(f"the package index cannot be reached: {_quotable(reason[0])}")
        return done

    def _compile(self, requirement: str, options: list[str]) -> str:
        file = self.file("requirements.in", [requirement])
        return self._remembered(["compile", "--no-deps", "--no-header", *options, file], requirement)

    def _remembered(self, arguments: list[str], *also_by: str) -> str:
        if (key := (*arguments, *also_by)) not in self._answers:
            self._answers[key] = self.ask(arguments).stdout
        return self._answers[key]

    def ask(self, arguments: list[str]) -> Completed:
        retries = [] if self.installer.uses_uv else ["--retries", "1"]
        return self.run([*self.installer.pip(arguments[0]), *arguments[1:], *retries])

    def file(self, name: str, lines: Iterable[str]) -> str:
        with open(path := os.path.join(self.folder, name), "w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        return path
