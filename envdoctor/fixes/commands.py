"""Steps, written as commands that are ready to paste."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from envdoctor.fixes.installers import Installer
from envdoctor.fixes.projects import Append, ProjectChange
from envdoctor.fixes.shells import Posix, users_shell
from envdoctor.fixes.steps import PackageStep, VariableStep, is_valid
from envdoctor.frozen import frozen
from envdoctor.model.codec import rewrite_texts
from envdoctor.model.fact import TextKind, known
from envdoctor.model.fix import Fix, Manual, Patch, Rename, Run, Search, SetVariable, Step, UnsetVariable
from envdoctor.model.project import Project
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.probes.system import is_allowed

_PLACEHOLDER = "<the right value on that machine>"
_INSTALLERS = ("uv", "conda", "mamba", "micromamba")
# Numbers, and the few words that checks choose by themselves.
_PLAIN_VALUE = re.compile(
    r"\d[\d.,]{0,40}|PCI_BUS_ID|(gcc|g\+\+|clang|clang\+\+)-\d{1,3}|glibc\.rtld\.execstack=2", re.ASCII
)
_UNSAFE = re.compile(r"[^\w.,:+-]|^-", re.ASCII)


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
        shell, manifest = self.shell, change.project.manifest
        return tuple(
            shell.append(manifest, action.lines) if isinstance(action, Append) else shell.command(action)
            for action in (change.actions() if change.has_commands else ())
        )

    def _directly(self, steps: Sequence[Step]) -> tuple[str, ...]:
        lines = [line for step in steps for line in self._lines(step)]
        commands = (each for step in steps if isinstance(step, PackageStep) for each in self.installer.commands(step))
        needs_pip = any(command[0] == self.installer.executable for command in commands)
        bootstrap = self.installer.bootstrap if needs_pip else []
        return (*map(self.shell.command, bootstrap), *lines)

    def fix_command(self, *options: str, last: Sequence[str] = ()) -> str:
        """`envdoctor fix`, for this environment."""
        python = self.installer.python.executable
        return self.shell.command([*self.program, "fix", *options, *(["--python", python] if python else []), *last])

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
                yield self.fix_command("--apply", *yes, "--patch", patch)
            case Search():
                yield self.fix_command("--trial", last=self.flags)
            case _:
                yield from map(self.shell.command, self.installer.commands(step))


@frozen
class UntrustedWriter(CommandWriter):
    """For a snapshot that someone else made. Only validated names and versions get from it into commands."""

    # The commands that checks write out themselves and that owe nothing to the snapshot's free text.
    own_commands: Callable[[], frozenset[str]] = frozenset

    def accepts(self, fix: Fix) -> bool:
        written = _written(fix)
        return all(map(_is_harmless, fix.steps)) and (not written or self.own_commands().issuperset(written))

    def _lines(self, step: Step) -> Iterator[str]:
        if isinstance(step, SetVariable) and not _PLAIN_VALUE.fullmatch(step.value):
            step = replace(step, value=_PLACEHOLDER)
        if _is_harmless(step):
            yield from super()._lines(step)


def untrusted_writer(snapshot: Snapshot, judge: Callable[[Snapshot], Report]) -> UntrustedWriter:
    """A written command is the check's own if it comes out the same when the snapshot's text is disfigured."""

    @cache
    def own_commands() -> frozenset[str]:
        findings = judge(rewrite_texts(snapshot, _disfigured)).findings
        return frozenset(command for finding in findings for fix in finding.fixes for command in _written(fix))

    plain = CommandWriter.of(snapshot)
    python = plain.installer.python
    installers = tuple(name for name in python.installers if name in _INSTALLERS)
    anonymous = replace(python, executable=None, prefix=None, uv_project=None, installers=installers)
    return UntrustedWriter(plain.shell, replace(plain.installer, python=anonymous), own_commands=own_commands)


def _written(fix: Fix) -> list[str]:
    return [*fix.commands, *(step.command for step in fix.steps if isinstance(step, Manual | Run))]


def _is_harmless(step: Step) -> bool:
    if isinstance(step, VariableStep):
        return is_allowed(step.name)
    return is_valid(step) and not isinstance(step, Rename)


def _disfigured(text: str, kind: TextKind | None, _key: str) -> str:
    return _UNSAFE.sub("_", text) + ("_" if kind in (TextKind.PATH, TextKind.HOST, TextKind.USER) else "")
