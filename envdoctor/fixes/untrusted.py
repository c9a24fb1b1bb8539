"""Commands for a snapshot that someone else made. Only validated names and versions get from it into them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from envdoctor.fixes.commands import CommandWriter
from envdoctor.fixes.steps import VariableStep, is_valid
from envdoctor.frozen import frozen
from envdoctor.model.codec import rewrite_texts
from envdoctor.model.fact import TextKind
from envdoctor.model.fix import Fix, Manual, Rename, Run, SetVariable, Step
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
class UntrustedWriter(CommandWriter):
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
