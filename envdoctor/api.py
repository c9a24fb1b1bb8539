"""The functions of the public API. `envdoctor.__all__` names them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, get_args

from envdoctor.configuration import Configuration, TargetSpec
from envdoctor.diagnosis import Doctor, Request, probe_only, program_of
from envdoctor.engine.discovery import discover
from envdoctor.errors import UsageError
from envdoctor.gate import gate_report
from envdoctor.matrix import load_matrix
from envdoctor.model.capability import CAPABILITIES, Capability
from envdoctor.model.codec import DecodeError, decode
from envdoctor.model.fact import Json
from envdoctor.model.finding import Finding
from envdoctor.model.report import Policy, Report, Status
from envdoctor.model.snapshot import Depth, Snapshot
from envdoctor.plugin import Check, Context, Probe
from envdoctor.probes.host import DEFAULT_TIMEOUT
from envdoctor.render.json_form import gate_document
from envdoctor.render.lines import as_html, plain
from envdoctor.render.reply import reply_lines
from envdoctor.targets import chosen_targets, combined

T = TypeVar("T", bound=str)
_CELL_WIDTH = 100


class Diagnosis:
    """What `diagnose` and `read_report` return."""

    def __init__(self, report: Report) -> None:
        self._report = report

    @property
    def status(self) -> Status:
        return self._report.status

    @property
    def exit_code(self) -> int:
        """What the command would exit with."""
        return self._report.exit_code

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Most important first."""
        return self._report.findings

    def to_json(self) -> dict[str, Json]:
        """What `--format json` prints. It is not redacted."""
        return gate_document(self._report)

    def __repr__(self) -> str:
        return f"<Diagnosis {self.status}: {', '.join(finding.id for finding in self.findings) or 'no findings'}>"

    def _repr_pretty_(self, printer: Any, _is_a_cycle: bool) -> None:
        """For IPython's terminal."""
        printer.text(plain(reply_lines(self._report, _CELL_WIDTH)).rstrip())

    def _repr_html_(self) -> str:
        """For a notebook."""
        return as_html(reply_lines(self._report, _CELL_WIDTH))


def diagnose(
    python: str | os.PathLike[str] | None = None,
    *,
    depth: Depth = "default",
    target_gpus: Sequence[str] = (),
    target_driver: str | Sequence[str] | None = None,
    require: Sequence[Capability] = (),
    timeout: float = DEFAULT_TIMEOUT,
    imports: Sequence[str] = (),
    sources: Sequence[str] = (),
) -> Diagnosis:
    """Do what `envdoctor check --no-config` does. Raises UsageError where that would exit with 2."""
    _among("depth", [depth], get_args(Depth))
    doctor = Doctor(discover(), load_matrix(), Policy(_among("require", require, CAPABILITIES)))
    drivers = () if target_driver is None else _listed(target_driver)
    targets = chosen_targets(Configuration(), (), TargetSpec(_listed(target_gpus), drivers), doctor.matrix)
    program = program_of(_listed(imports), _listed(sources))
    named = None if python is None else os.fspath(python)
    request = Request(named, depth, timeout, combined(targets), program=program, as_a_library=True)
    return Diagnosis(gate_report(doctor, doctor.examine(request), targets, request))


def read_report(path: str | os.PathLike[str]) -> Diagnosis:
    """Do what `envdoctor explain --no-config` does: judge a saved report, or pasted text, by today's checks."""
    from envdoctor.pasted import read_source

    matrix = load_matrix()
    snapshot, policy = read_source(os.path.abspath(path), matrix)
    return Diagnosis(gate_report(Doctor(discover(), matrix, policy or Policy()), snapshot, []))


def run_check(
    check: Check,
    snapshot: Mapping[str, Json] | None = None,
    *,
    probes: Sequence[Probe[Json]] = (),
    require: Sequence[Capability] = (),
) -> list[Finding]:
    """For a plugin's tests: the findings of one check. What it raises, `NotChecked` included, is not caught.

    `snapshot` has the shape of a report's `snapshot`, and what it leaves out is unknown. `probes` really run, on this
    interpreter, and add their facts to it.
    """
    matrix = load_matrix()
    try:
        facts = decode(Snapshot, dict(snapshot or {}))
    except DecodeError as error:
        raise UsageError(str(error)) from error
    if probes:
        facts = replace(facts, plugins={**facts.plugins, **probe_only(probes, Request(as_a_library=True), matrix)})
    return list(check.findings(Context(facts, matrix, _among("require", require, CAPABILITIES))))


def _listed(words: Sequence[str]) -> tuple[str, ...]:
    """A lone string is one word, and not its letters."""
    return (words,) if isinstance(words, str) else tuple(words)


def _among(argument: str, given: Sequence[str], choices: Sequence[T]) -> tuple[T, ...]:
    """The choices that were given."""
    for word in _listed(given):
        if word not in choices:
            raise UsageError(f"{argument}: {word!r} is none of {', '.join(choices)}")
    return tuple(choice for choice in choices if choice in _listed(given))
