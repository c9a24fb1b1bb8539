"""Asks uv or pip for every package that some requirements bring, on any machine. Nothing is built or installed."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from envdoctor.errors import UsageError
from envdoctor.fixes.installers import Installer
from envdoctor.model.fact import known
from envdoctor.model.recommendation import Recommendation
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.versions import canonical_name, release
from envdoctor.probes.host import Host
from envdoctor.search.index import Index, installer_error

_UV_PLATFORMS = {
    "windows-x86_64": "x86_64-pc-windows-msvc",
    "macos-arm64": "aarch64-apple-darwin",
    "macos-x86_64": "x86_64-apple-darwin",
}
# The minor releases of glibc that uv has a name for.
_UV_GLIBCS = (17, 28, *range(31, 41))
_REFUSALS = (
    re.compile(r"No solution found[^\n]*(.*?)(?:\n\s*hint:|\Z)", re.DOTALL),
    re.compile(r"The conflict is caused by:(.*?)\n\s*\n", re.DOTALL),
    re.compile(r"(No matching distribution found.*)"),
)
_LONGEST_REASON = 900


class NoSolution(Exception):
    """The message names the demands that exclude each other."""


@dataclass
class Resolver:
    index: Index
    # What tells uv of the machine.
    options: Sequence[str] = ()

    @property
    def name(self) -> str:
        return "uv" if self.index.installer.uses_uv else "pip"

    def resolve(self, requirements: Sequence[str], constraints: Sequence[str]) -> dict[str, str]:
        """The versions, by name. Both are lines of requirements files. Raises NoSolution."""
        wanted, limits = self.index.file("requirements.in", requirements), self.index.file("limits.in", constraints)
        report = os.path.join(self.index.folder, "report.json")
        if self.name == "uv":
            # As pip does, since PyTorch's index has old copies of other packages.
            has_two = any(line.startswith("--extra-index-url") for line in requirements)
            strategy = ["--index-strategy", "unsafe-best-match"] if has_two else []
            arguments = ["compile", "--no-header", "--no-annotate", *self.options, *strategy, wanted]
        else:
            arguments = ["install", "--dry-run", "--ignore-installed", "--report", report, "-r", wanted]
        done = self.index.ask([*arguments, "-c", limits])
        if done.failure:
            for found in filter(None, (pattern.search(done.stdout + done.stderr) for pattern in _REFUSALS)):
                raise NoSolution(_one_line(found[1]))
            raise UsageError(f"{self.name} could not resolve it: {installer_error(done)}")
        if self.name == "uv":
            pins = re.findall(r"^([\w.-]+)==(\S+)", done.stdout, re.MULTILINE)
            return {canonical_name(name): version for name, version in pins}
        with open(report, encoding="utf-8") as file:
            planned = (each["metadata"] for each in json.load(file)["install"])
            return {canonical_name(each["name"]): each["version"] for each in planned}


def resolver_for(snapshot: Snapshot, machine: Recommendation, host: Host, folder: str) -> Resolver:
    """uv, where there is one: pip may download every wheel, and resolves only for the Python that runs it."""
    installer, system = Installer.of(snapshot), known(snapshot.system)
    here = (installer.python.tag, system and system.platform, system and system.glibc)
    is_elsewhere = (machine.python, machine.platform, machine.glibc) != here
    has_uv = "uv" in installer.python.installers
    if not has_uv and (is_elsewhere or "pip" not in installer.python.modules):
        why = "pip resolves only for its own Python and platform" if is_elsewhere else "this Python has no pip"
        raise UsageError(f"{why}: put uv on PATH")
    # torch's wheels are for a later macOS than the one that uv assumes.
    host = replace(host, environ={"MACOSX_DEPLOYMENT_TARGET": "15.0", "UV_PYTHON_DOWNLOADS": "never", **host.environ})
    options = [f"--python-version={machine.python}", f"--python-platform={_uv_platform(machine)}"]
    return Resolver(Index(replace(installer, uses_uv=has_uv), host, folder), options if is_elsewhere else ())


def _uv_platform(machine: Recommendation) -> str:
    if machine.platform in _UV_PLATFORMS:
        return _UV_PLATFORMS[machine.platform]
    named = [minor for minor in _UV_GLIBCS if machine.glibc is None or (2, minor) <= release(machine.glibc)]
    return f"{machine.platform.removeprefix('linux-')}-manylinux_2_{max(named, default=_UV_GLIBCS[0])}"


def _one_line(text: str) -> str:
    """Without uv's drawing, or the password that a URL can hold."""
    plain = re.sub(r"(?<=//)[^/ ]*@|[\u2500-\u25ff]|^\s*cause:", "", text.strip())
    lines = [line.strip() for line in plain.splitlines()]
    whole = " ".join(" ".join(lines).split()) if plain.lstrip().startswith("Because") else "; ".join(lines)
    return whole if len(whole) <= _LONGEST_REASON else f"... {whole[-_LONGEST_REASON:]}"
