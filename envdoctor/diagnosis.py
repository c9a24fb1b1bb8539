"""The whole flow: environment to snapshot, snapshot to report, findings to fixes."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import field, replace
from keyword import iskeyword
from typing import TYPE_CHECKING

from envdoctor.configuration import Configuration
from envdoctor.engine.discovery import Registry
from envdoctor.engine.judge import judge
from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix
from envdoctor.model.fact import Json
from envdoctor.model.gpu import Target
from envdoctor.model.imports import Program
from envdoctor.model.report import Policy, Report
from envdoctor.model.snapshot import Depth, Snapshot
from envdoctor.plugin import Probe
from envdoctor.probes.collect import collect, collect_survey, import_probes
from envdoctor.probes.examination import Examination, Progress
from envdoctor.probes.host import DEFAULT_TIMEOUT, Host
from envdoctor.probes.interpreter import choose_interpreter, describe_interpreter
from envdoctor.probes.process import zipapp

if TYPE_CHECKING:
    from envdoctor.fixes.advice import Advisor
    from envdoctor.fixes.commands import CommandWriter


@frozen
class Request:
    """What to examine, and how thoroughly."""

    python: str | None = None
    depth: Depth = "default"
    timeout: float = DEFAULT_TIMEOUT
    target: Target | None = None
    libtorch: str | None = None
    host: Host = field(default_factory=Host)
    program: Program = field(default_factory=Program)
    # A program that asks without naming an interpreter asks about its own.
    as_a_library: bool = False

    def with_variables(self, changes: Mapping[str, str | None]) -> "Request":
        """None unsets."""
        merged = {**self.host.environ, **changes}
        environ = {name: value for name, value in merged.items() if value is not None}
        return replace(self, host=replace(self.host, environ=environ))


@frozen
class Doctor:
    registry: Registry
    matrix: Matrix
    policy: Policy = field(default_factory=Policy)
    # For a snapshot whose fixes go into a file, and not into an environment.
    writer: "CommandWriter | None" = None

    def examine(self, request: Request, progress: Progress = lambda _name, _done: None) -> Snapshot:
        examination = replace(examination_of(request, self.matrix, progress), required=self.policy.require)
        return collect(examination, self.registry.probes)

    def judge(self, snapshot: Snapshot) -> Report:
        """The findings, with their fixes still as the checks gave them."""
        return judge(snapshot, self.registry, self.matrix, self.policy)

    def report(self, snapshot: Snapshot, request: Request | None = None) -> Report:
        """With the `request` that the snapshot answers, a changed variable is tried before it is advised."""
        report = self.judge(snapshot)
        has_steps = any(fix.steps or fix.commands for finding in report.findings for fix in finding.fixes)
        return self.advisor(report, request).report() if has_steps else report

    def advisor(self, report: Report, request: Request | None = None, keep: Sequence[str] = ()) -> "Advisor":
        from envdoctor.fixes.advice import Advisor
        from envdoctor.fixes.planner import Planner

        def probe_again(changes: Mapping[str, str | None]) -> Snapshot:
            assert request is not None
            return self.examine(replace(request.with_variables(changes), depth="quick"))

        planner = Planner(report, self.matrix, self.judge, probe_again if request else None, keep)
        return Advisor(planner, self.writer or self._writer_for(report.snapshot, request))

    def _writer_for(self, snapshot: Snapshot, request: Request | None) -> "CommandWriter":
        """A stored snapshot, which comes without its request, may not put its paths into commands."""
        from envdoctor.fixes.commands import untrusted_writer

        return _writer_here(snapshot, request) if request else untrusted_writer(snapshot, self.judge)


def program_of(modules: Sequence[str], sources: Sequence[str], configured: Configuration | None = None) -> Program:
    """What was given, and what the configuration adds. Raises UsageError for what is no module or cannot be read."""
    configured = configured or Configuration()
    for module in (*modules, *configured.modules):
        if not all(part.isidentifier() and not iskeyword(part) for part in module.split(".")):
            raise UsageError(f"import {module!r}: that is not a module's name, such as torchvision or jax.scipy")
    if all_sources := tuple(dict.fromkeys((*sources, *configured.sources))):
        from envdoctor.source_files.walk import find_paths

        for source in all_sources:
            if not find_paths([source], lambda _folder, name: name.lower().endswith((".py", ".pyw", ".ipynb"))):
                raise UsageError(f"source {source}: it holds no script or notebook")
    return Program(tuple(dict.fromkeys((*modules, *configured.modules))), all_sources, tuple(modules))


def survey(request: Request, matrix: Matrix) -> Snapshot:
    """Only what choosing packages needs: the interpreter, what it has installed, the system and the GPUs."""
    return collect_survey(examination_of(request, matrix))


def probe_only(probes: Sequence[Probe[Json]], request: Request, matrix: Matrix) -> dict[str, Json]:
    """Just these probes' facts. One that crashes raises here."""
    with closing(examination_of(request, matrix)) as examination:
        return {probe.name: probe.collect(examination) for probe in probes}


def markers_of(request: Request) -> dict[str, str]:
    """The values of packaging's environment markers in the requested interpreter."""
    return describe_interpreter(request.host, choose_interpreter(request.host, request.python), request.timeout)[1]


def examination_of(request: Request, matrix: Matrix, progress: Progress = lambda _name, _done: None) -> Examination:
    choice = choose_interpreter(request.host, request.python, as_a_library=request.as_a_library)
    python, markers = describe_interpreter(request.host, choice, request.timeout, meanwhile=import_probes)
    return Examination(
        host=request.host,
        executable=choice.executable,
        python=python,
        matrix=matrix,
        markers=markers,
        target=request.target,
        depth=request.depth,
        libtorch=request.libtorch,
        program=request.program,
        timeout=request.timeout,
        progress=progress,
    )


def _writer_here(snapshot: Snapshot, request: Request) -> "CommandWriter":
    """For an environment that is at hand, with the manager that owns it."""
    from envdoctor.fixes.commands import CommandWriter
    from envdoctor.fixes.installers import Installer
    from envdoctor.probes.packages import conda_packages
    from envdoctor.probes.project import find_project

    writer, host = CommandWriter.of(snapshot), request.host
    records = {each.name: (each.version, each.build) for each in conda_packages(host, writer.installer.python.prefix)}
    installed = ("envdoctor",) if host.which("envdoctor") else (sys.executable, "-m", "envdoctor")
    archive = zipapp()
    imports = [word for name in request.program.local_modules for word in ("--import", name)]
    sources = [word for path in request.program.sources for word in ("--source", path)]
    return replace(
        writer,
        installer=Installer.of(snapshot, records),
        program=(sys.executable, archive) if archive else installed,
        project=find_project(host, snapshot),
        flags=(*imports, *sources),
    )
