"""Imports what the user asked for. They share one child, and a failure counts only once it has happened alone."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from envdoctor.attribution import is_standard
from envdoctor.distributions import provider_of
from envdoctor.errors import UsageError
from envdoctor.model.fact import known
from envdoctor.model.imports import Blame, ImportFailure, Imports, LeftOut
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.imports.child import Attempt, ImportRunner
from envdoctor.probes.imports.failures import FailureReader
from envdoctor.probes.imports.providers import Providers
from envdoctor.probes.imports.wanted import Wanted, wanted_packages
from envdoctor.probes.packs import probe_nvidia, smoke_torch
from envdoctor.probes.records import probe_records
from envdoctor.probes.smoke import turn_on_the_gpu

# A `Wanted` is one that was imported.
Outcome = Wanted | ImportFailure | LeftOut
_MOST_UNREAD = 10
# What is missing from torch itself is for the checks of its companions to explain.
_BETWEEN_PACKAGES = re.compile(
    r"(?:ModuleNotFoundError|AttributeError|TypeError|ImportError: cannot import name)(?!.*(?:module|from) 'torch[.'])"
)


@probe("imports")
def probe_imports(examination: Examination) -> Imports:
    providers = Providers(examination.need(probe_records))
    outcomes = list(_outcomes(examination, providers))
    left_out: dict[str, LeftOut] = {}
    for each in outcomes:
        if isinstance(each, LeftOut) and (each.needed or each.name not in left_out):
            left_out[each.name] = each
    failures = tuple(each for each in outcomes if isinstance(each, ImportFailure))
    failed = {failure.package or failure.module for failure in failures}
    names = dict.fromkeys(each.name for each in outcomes if isinstance(each, Wanted))
    imported = tuple(name for name in names if name not in failed and not is_standard(name))
    others = providers.by_name.keys() - {*imported, *failed, *left_out}
    return Imports(imported, failures, tuple(left_out.values()), len(others))


def _outcomes(examination: Examination, providers: Providers) -> Iterator[Outcome]:
    wanted: list[Wanted] = []
    if examination.program.modules or examination.program.sources:
        from envdoctor.probes.imports.program import ProgramImports

        program = ProgramImports(examination.host, providers)
        program.add(examination.program)
        wanted += program.wanted.values()
        yield from program.shadowed.values()
        if program.unread:
            yield LeftOut("source", "; ".join(program.unread[:_MOST_UNREAD]), needed=True)
    if examination.depth == "quick":
        yield from _without_running(examination, wanted)
        return
    wanted += wanted_packages(examination, providers)
    # Dependencies come last, so that they are the ones to lose if time runs out.
    wanted.sort(key=lambda each: (each.reason == "dependency", each.only_if == "loaded"))
    nvidia = known(examination.result(probe_nvidia))
    if nvidia and nvidia.hung:
        reason = "importing it could start the GPU driver, which hangs"
        yield from (LeftOut(each.name, reason, needed=each.reason == "import") for each in wanted)
        return
    has_gpu = bool(nvidia and any(gpu.visible for gpu in nvidia.gpus)) and not examination.target
    reader = FailureReader(examination.host, providers, examination.markers, has_gpu)
    session = _Session(ImportRunner(examination), reader)
    try:
        with turn_on_the_gpu(examination):
            yield from session.import_all(wanted)
        # The smoke tests have shown that these fail, but not the exception's data.
        for each in () if examination.program.only_these else _failed_smoke_tests(examination, providers):
            with turn_on_the_gpu(examination):
                yield from session.failures_in(session.runner.alone(each))
    except UsageError as error:
        yield from (LeftOut(each.name, str(error), needed=each.reason != "asked") for each in wanted)


@dataclass
class _Session:
    runner: ImportRunner
    reader: FailureReader
    # The places that are known to fail in a fresh process too.
    _confirmed: set[Blame] = field(default_factory=set)

    def import_all(self, wanted: Sequence[Wanted]) -> Iterator[Outcome]:
        shared = [each for each in wanted if each.folder is None]
        is_alone = len(shared) == 1 or self.runner.examination.program.only_these
        for each, attempt in zip_longest(shared, self.runner.together(shared)):
            if attempt and self._is_unconfirmed(attempt) and (not is_alone or attempt.wrote_settings):
                due = replace(each, only_if=None)
                yield from self._settled(due, self.runner.alone(due, attempt))
            else:
                yield from self._settled(each, attempt)
        for each in wanted:
            if each.folder:
                yield from self._settled(each, self.runner.alone(each))

    def failures_in(self, attempt: Attempt | None) -> list[ImportFailure]:
        outcomes = self.reader.outcomes(attempt) if attempt and attempt.answer else ()
        return [each for each in outcomes if isinstance(each, ImportFailure)]

    def _is_unconfirmed(self, attempt: Attempt) -> bool:
        return not attempt.answer or any(each.blame not in self._confirmed for each in self.failures_in(attempt))

    def _settled(self, wanted: Wanted, attempt: Attempt | None) -> Iterator[Outcome]:
        """`attempt` is None if time ran out before it."""
        if attempt is None:
            if wanted.only_if != "loaded":
                reason = f"the imports timed out after {self.runner.examination.timeout:g} s (see --timeout)"
                yield LeftOut(wanted.name, reason, needed=wanted.reason != "dependency")
            return
        if earlier := self.runner.fatal.get(attempt.answer.get("fatal", "")):
            attempt = replace(earlier, wanted=wanted)
        if attempt.stack:
            self.runner.fatal[attempt.stack[-1]] = attempt
        if attempt.hung:
            place = f" in {attempt.stack[-1]}" if attempt.stack else ""
            stall = self.runner.stall_seconds
            reason = f"`{wanted.statement}` timed out: it made no progress{place} for {stall:g} s (see --timeout)"
            yield LeftOut(wanted.name, reason, needed=wanted.reason != "dependency" and not attempt.used_network)
        elif not attempt.answer.get("skipped"):
            outcomes = list(self.reader.outcomes(attempt))
            self._confirmed |= {each.blame for each in outcomes if isinstance(each, ImportFailure)}
            yield from outcomes
            if attempt.answer and all("statement" in failure for failure in attempt.answer.get("failures", ())):
                yield wanted


def _failed_smoke_tests(examination: Examination, providers: Providers) -> Iterator[Wanted]:
    for result in known(examination.result(smoke_torch)) or ():
        if result.test == "import" and result.subject in providers.by_name and _BETWEEN_PACKAGES.match(result.detail):
            module = result.subject.replace("-", "_")
            yield Wanted(module, f"import {module}", "import", result.subject, test=result.key)


def _without_running(examination: Examination, wanted: Sequence[Wanted]) -> Iterator[Outcome]:
    """The files show only whether a top-level module is there at all."""
    host = examination.host
    listed = {name.partition(".")[0] for folder in examination.python.sys_path for name in host.list_dir(folder)}
    for each in wanted:
        top = each.module.partition(".")[0]
        if each.package or each.folder or top in listed or is_standard(top):
            yield LeftOut(each.name, "it is installed, but --quick imports nothing")
        else:
            blame = Blame("absent", "", None, provider_of(each.module), top, path=each.path, line=each.line)
            yield ImportFailure(top, each.statement, None, each.reason, blame, doubt=each.doubt)
