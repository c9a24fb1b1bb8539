"""Fixes for a lock or requirements file: its manager's commands, or else the lines that a person has to change."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace

from envdoctor.fixes.commands import CommandWriter
from envdoctor.fixes.installers import name_in
from envdoctor.fixes.projects import ProjectChange
from envdoctor.fixes.steps import VariableStep
from envdoctor.frozen import frozen
from envdoctor.locks.lock import Lock, Setting
from envdoctor.model.fix import Install, Manual, Step, Uninstall
from envdoctor.model.lock import FileLine
from envdoctor.model.project import Manager, Project
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.variants import names_a_build
from envdoctor.probes.host import Host
from envdoctor.probes.project import read_project

_MANAGERS: tuple[Manager, ...] = ("poetry", "uv", "pixi")


@frozen
class LockWriter(CommandWriter):
    lock: Lock = field(kw_only=True)
    # Where the file names each package, for the platform and Python in question.
    places: Mapping[str, FileLine] = field(kw_only=True)

    def project_change(self, steps: Sequence[Step]) -> ProjectChange | None:
        change = super().project_change([*_installs(steps), *(step for step in steps if isinstance(step, Uninstall))])
        return change if change and change.has_commands else None

    def write(self, steps: Sequence[Step]) -> tuple[str, ...]:
        """Nothing is installed yet, so no installer has anything to do."""
        change = self.project_change(steps)
        elsewhere = [step for step in steps if isinstance(step, VariableStep | Manual)]
        return (*(self.manager_commands(change) if change else ()), *self._directly(elsewhere))

    def edits(self, steps: Sequence[Step]) -> tuple[str, ...]:
        installs = _installs(steps)
        if not installs or self.project_change(steps):
            return ()
        if self.lock.is_resolved:
            origin = self.project.manifest if self.project else f"the file that {self.lock.path} is made from"
            wanted = (", ".join(self._pins(step)) + (f" from {step.index}" if step.index else "") for step in installs)
            return (*(f"{origin}: ask for {pins}" for pins in wanted), "then lock again")
        lines = [edit for step in installs for edit in self._changed_lines(step)]
        if torch := next((step for step in installs if "torch" in step.versions), None):
            lines += self._after_torch(torch)
        return tuple(lines)

    def _pins(self, step: Install) -> list[str]:
        conda = self.installer.conda
        wheels = [f"{name}=={version}" for name, version in step.versions.items() if not conda.installs(name, step)]
        return [*conda.specs(step), *wheels]

    def _changed_lines(self, step: Install) -> Iterator[str]:
        for pin in self._pins(step):
            name = name_in(pin)
            place = self.places.get("torch" if name == "pytorch" else name)
            if "==" in pin and name in self.installer.conda.distributions:
                yield f"{place}: remove this line, and add {pin} under pip"
            else:
                yield f"{place}: change to {pin}" if place else f"{self.lock.path}: ask for {pin}"

    def _after_torch(self, step: Install) -> Iterator[str]:
        if self.installer.conda.installs("torch", step):
            return
        for source in self.lock.sources:
            if names_a_build(source.url) and source.url.rstrip("/") != step.index:
                yield f"{source.place}: remove this index"
        if step.index and step.index not in (source.url.rstrip("/") for source in self.lock.sources):
            is_pips = self.lock.format != "pyproject.toml"
            yield f"{self.lock.path}: " + (f"add --extra-index-url {step.index}" if is_pips else f"use {step.index}")
        if any(entry.hashes for entry in self.lock.entries) or any(name.startswith("nvidia-") for name in self.places):
            yield "it pins what torch depends on too, so make the change where it is compiled from, and compile again"


def _installs(steps: Sequence[Step]) -> list[Install]:
    return [step for step in steps if isinstance(step, Install) and not step.reinstall]


def lock_writer(lock: Lock, setting: Setting, snapshot: Snapshot) -> LockWriter:
    plain = CommandWriter.of(snapshot)
    # Of several entries for one package, the one that sets its version counts.
    entries = sorted(lock.select(setting), key=lambda entry: bool(entry.specifier))
    places = {entry.name: entry.place for entry in entries if entry.name}
    return LockWriter(plain.shell, plain.installer, project=_project(lock, setting, Host()), lock=lock, places=places)


def _project(lock: Lock, setting: Setting, host: Host) -> Project | None:
    """Its manager need not be installed where the file is judged."""
    if not (owner := _owner(lock.path, host)):
        return None
    unread = Project(*owner, environment=min(setting.options, default="default"))
    project = read_project(host, unread, setting.platform)
    # A lock file beside a manifest that is judged may be out of date.
    locked = project.locked if lock.is_resolved else {}
    return replace(project, can_add=project is not unread, locked=locked, locks_only=True)


def _owner(path: str, host: Host) -> tuple[Manager, str] | None:
    """The manager that this file is the lock or the manifest of, and its manifest."""
    folder, name = os.path.dirname(path) or os.curdir, os.path.basename(path)
    pixi, pyproject = os.path.join(folder, "pixi.toml"), os.path.join(folder, "pyproject.toml")
    if name == "pixi.lock" and host.is_file(pixi):
        return "pixi", pixi
    if not (text := host.read_text(pyproject)):
        return None
    for manager in _MANAGERS:
        has_lock = manager != "pixi" and host.is_file(os.path.join(folder, f"{manager}.lock"))
        has_table = re.search(rf"\[tool\.{manager}[].]", text)
        if name in (f"{manager}.lock", "pyproject.toml") and (has_lock or has_table):
            return manager, pyproject
    return None
