"""Steps, spelled as commands that are ready to paste."""

import re
from collections.abc import Iterator, Sequence

from envdoctor.fixes.installers import Installer, PackageStep
from envdoctor.fixes.shells import Posix, users_shell
from envdoctor.frozen import frozen
from envdoctor.model.fact import known
from envdoctor.model.fix import (
    Fix,
    Install,
    Manual,
    Patch,
    Rebuild,
    Rename,
    SetVariable,
    Step,
    Uninstall,
    UnsetVariable,
)
from envdoctor.model.snapshot import Snapshot

_NAME = r"[A-Za-z0-9][\w.-]{0,99}"
_PIN = rf"{_NAME}==\d[\w.+!]{{0,99}}(\.\*)?"
_VARIABLE = r"[A-Za-z_]\w{0,99}"


def is_valid(step: Step) -> bool:
    """Names and versions come from metadata, which can say anything: an option, a URL, a path."""

    def all_match(pattern: str, *words: str) -> bool:
        return all(re.fullmatch(pattern, word, re.ASCII) for word in words)

    match step:
        case Install(pins, variant):
            return all_match(_PIN, *pins) and all_match(r"(nightly/)?(cpu|xpu|cu\d+|rocm[\d.]+)", variant or "cpu")
        case Uninstall(names):
            return all_match(_NAME, *names)
        case Rebuild(name, version):
            return all_match(_PIN, f"{name}=={version}")
        case SetVariable(name) | UnsetVariable(name):
            return all_match(_VARIABLE, name)
    return True


@frozen
class Speller:
    shell: Posix
    installer: Installer
    # How this user starts envdoctor.
    program: tuple[str, ...] = ("envdoctor",)
    # For a script: its commands ask no questions.
    unattended: bool = False

    @classmethod
    def of(cls, snapshot: Snapshot, program: tuple[str, ...] = ("envdoctor",)) -> "Speller":
        return cls(users_shell(known(snapshot.system)), Installer.of(snapshot), program)

    def accepts(self, fix: Fix) -> bool:
        return all(map(is_valid, fix.steps))

    def spell(self, steps: Sequence[Step]) -> tuple[str, ...]:
        needs_pip = self.installer.lacks_pip and any(isinstance(step, PackageStep) for step in steps)
        bootstrap = [self.shell.command([self.installer.executable, "-m", "ensurepip"])] * needs_pip
        return (*bootstrap, *(line for step in steps for line in self._lines(step)))

    def _lines(self, step: Step) -> Iterator[str]:
        match step:
            case SetVariable(name, value):
                yield self.shell.set(name, value)
            case UnsetVariable(name):
                yield self.shell.unset(name)
            case Manual(command):
                yield command
            case Rename(path, to):
                if self.unattended:
                    yield from self.shell.require_free(to)
                yield self.shell.rename(path, to)
            case Patch(patch):
                python = self.installer.python.executable
                options = [*["--yes"] * self.unattended, "--patch", patch, *(["--python", python] if python else [])]
                yield self.shell.command([*self.program, "fix", "--apply", *options])
            case Install() | Uninstall() | Rebuild():
                yield from map(self.shell.command, self.installer.commands(step))
            case _:
                raise ValueError(f"{step} has to be resolved first")
