"""Steps, written as commands that are ready to paste."""

import re
from collections.abc import Iterator, Sequence

from envdoctor.fixes.installers import Installer, PackageStep
from envdoctor.fixes.projects import manager_actions
from envdoctor.fixes.projects.change import Action, Append, ProjectChange
from envdoctor.fixes.shells import Posix, users_shell
from envdoctor.frozen import frozen
from envdoctor.model.fact import known
from envdoctor.model.fix import (
    Fix,
    Install,
    InstallWithConda,
    Manual,
    Patch,
    Rebuild,
    Rename,
    Run,
    Search,
    SetVariable,
    Step,
    Uninstall,
    UnsetVariable,
)
from envdoctor.model.project import Project
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.variants import VARIANT

_NAME = r"[A-Za-z0-9][\w.-]{0,99}"
_PIN = rf"{_NAME}==\d[\w.+!]{{0,99}}(\.\*)?"
_ARCH_LIST = r"(TORCH_CUDA_ARCH_LIST|PYTORCH_ROCM_ARCH)=[\w.;]{1,200}"
_VARIABLE = r"[A-Za-z_]\w{0,99}"


def is_valid(step: Step) -> bool:
    """Names and versions come from metadata, which can say anything: an option, a URL, a path."""

    def all_match(pattern: str, *words: str) -> bool:
        return all(re.fullmatch(pattern, word, re.ASCII) for word in words)

    match step:
        case Install(pins, variant):
            return all_match(_PIN, *pins) and all_match(f"(nightly/)?{VARIANT}", variant or "cpu")
        case InstallWithConda(specs):
            return all_match(rf"{_NAME}(=\d[\d.]{{0,40}})?", *specs)
        case Uninstall(names):
            return all_match(_NAME, *names)
        case Rebuild(name, version, archs):
            return all_match(_PIN, f"{name}=={version}") and (not archs or all_match(_ARCH_LIST, archs))
        case SetVariable(name) | UnsetVariable(name):
            return all_match(_VARIABLE, name)
    return True


@frozen
class CommandWriter:
    shell: Posix
    installer: Installer
    # How this user starts envdoctor.
    program: tuple[str, ...] = ("envdoctor",)
    # For a script: its commands ask no questions.
    unattended: bool = False
    # With one, its manager makes the changes that its next sync would otherwise undo.
    project: Project | None = None
    # The flags that made this examination what it is, for a command that repeats it.
    flags: tuple[str, ...] = ()

    @classmethod
    def of(cls, snapshot: Snapshot) -> "CommandWriter":
        return cls(users_shell(known(snapshot.system)), Installer.of(snapshot))

    def accepts(self, fix: Fix) -> bool:
        return all(map(is_valid, fix.steps))

    def project_change(self, steps: Sequence[Step]) -> ProjectChange | None:
        change = ProjectChange.of(self.project, self.installer.conda, steps) if self.project else None
        return change if change and change.steps else None

    def write(self, steps: Sequence[Step]) -> tuple[str, ...]:
        change = self.project_change(steps)
        if change is None or not change.has_commands:
            return self._directly(steps)
        # The manager's turn is that of the last step that it stands for.
        turn = max(place for place, step in enumerate(steps) if step in change.steps or change.replaces(step)) + 1
        before = [step for step in steps[:turn] if not change.replaces(step)]
        return (*self._directly(before), *self.manager_commands(change), *self._directly(steps[turn:]))

    def edits(self, steps: Sequence[Step]) -> tuple[str, ...]:
        """What no command does."""
        return ()

    def manager_commands(self, change: ProjectChange) -> tuple[str, ...]:
        return tuple(map(self._action, manager_actions(change))) if change.has_commands else ()

    def _action(self, action: Action) -> str:
        return (
            self.shell.append(action.path, action.lines) if isinstance(action, Append) else self.shell.command(action)
        )

    def _directly(self, steps: Sequence[Step]) -> tuple[str, ...]:
        lines = tuple(line for step in steps for line in self._lines(step))
        commands = (
            command for step in steps if isinstance(step, PackageStep) for command in self.installer.commands(step)
        )
        if self.installer.lacks_pip and any(command[0] == self.installer.executable for command in commands):
            return (*map(self.shell.command, self.installer.bootstrap), *lines)
        return lines

    @property
    def _python_option(self) -> list[str]:
        python = self.installer.python.executable
        return ["--python", python] if python else []

    def _lines(self, step: Step) -> Iterator[str]:
        match step:
            case SetVariable(name, value):
                yield self.shell.set(name, value)
            case UnsetVariable(name):
                yield self.shell.unset(name)
            case Manual(command) | Run(command):
                yield command
            case Rename(path, to):
                if self.unattended:
                    yield from self.shell.require_free(to)
                yield self.shell.rename(path, to)
            case Patch(patch):
                yes = ["--yes"] if self.unattended else []
                yield self.shell.command(
                    [*self.program, "fix", "--apply", *yes, "--patch", patch, *self._python_option]
                )
            case Search():
                yield self.shell.command([*self.program, "fix", "--trial", *self._python_option, *self.flags])
            case Install() | Uninstall() | Rebuild() | InstallWithConda():
                yield from map(self.shell.command, self.installer.commands(step))
            case _:
                raise ValueError(f"{step} has to be resolved first")
