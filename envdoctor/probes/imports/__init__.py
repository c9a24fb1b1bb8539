"""Imports what the user asked for. They share one child, and a failure counts only once it has happened alone."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from envdoctor.attribution import is_standard
from envdoctor.distributions import provider_of
from envdoctor.errors import UsageError
from envdoctor.model.fact import Unknown, known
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

_MOST_UNREAD = 10
# What is missing from torch itself is for the checks of its companions to explain.
_BETWEEN_PACKAGES = re.compile(
    r"(?:ModuleNotFoundError|AttributeError|TypeError|ImportError: cannot import name)(?!.*(?:module|from) 'torch[.'])"
)


@probe("imports")
def probe_imports(examination: Examination) -> Imports | Unknown:
    records = examination.result(probe_records)
    if isinstance(records, Unknown):
        return records
    providers = Providers(records)
    tally = _Tally()
    own: list[Wanted] = []
    if examination.program.modules or examination.program.sources:
        from envdoctor.probes.imports.program import ProgramImports

        program = ProgramImports(examination.host, providers)
        program.add(examination.program)
        own = list(program.wanted.values())
        tally.add(program.shadowed.values())
        if program.unread:
            tally.add([LeftOut("source", "; ".join(program.unread[:_MOST_UNREAD]), needed=True)])
    if examination.depth == "quick":
        tally.add(_without_running(examination, providers, own))
        return tally.imports(providers)
    wanted = wanted_packages(examination, providers)
    # Dependencies come last, so that they are the ones to lose if time runs out.
    wanted = sorted((*own, *wanted), key=lambda each: (each.reason == "dependency", each.only_if == "loaded"))
    nvidia = known(examination.result(probe_nvidia))
    if nvidia and nvidia.hung:
        reason = "importing it could start the GPU driver, which hangs"
        tally.add(LeftOut(each.name, reason, needed=each.reason == "import") for each in wanted)
        return tally.imports(providers)
    has_gpu = bool(nvidia and any(gpu.visible for gpu in nvidia.gpus)) and not examination.target
    session = _Session(
        ImportRunner(examination, {"CUDA_VISIBLE_DEVICES": ""} if examination.target else {}),
        FailureReader(examination.host, providers, examination.markers, has_gpu),
        tally,
    )
    try:
        with turn_on_the_gpu(examination):
            session.import_all(wanted)
        if not examination.program.only_these and (failed := list(_failed_smoke_tests(examination, providers))):
            with turn_on_the_gpu(examination):
                session.find_blame(failed)
    except UsageError as error:
        tally.add(LeftOut(each.name, str(error), needed=each.reason != "asked") for each in wanted)
    return tally.imports(providers)


@dataclass
class _Tally:
    imported: dict[str, None] = field(default_factory=dict)
    failures: list[ImportFailure] = field(default_factory=list)
    left_out: dict[str, LeftOut] = field(default_factory=dict)

    def add(self, outcomes: Iterable[ImportFailure | LeftOut]) -> None:
        for outcome in outcomes:
            if isinstance(outcome, ImportFailure):
                self.failures.append(outcome)
            elif outcome.needed or outcome.name not in self.left_out:
                self.left_out[outcome.name] = outcome

    def imports(self, providers: Providers) -> Imports:
        failed = {failure.package or failure.module for failure in self.failures}
        imported = tuple(name for name in self.imported if name not in failed and not is_standard(name))
        others = providers.by_name.keys() - {*imported, *failed, *self.left_out}
        return Imports(imported, tuple(self.failures), tuple(self.left_out.values()), len(others))


@dataclass
class _Session:
    runner: ImportRunner
    reader: FailureReader
    tally: _Tally
    # The places that are known to fail in a fresh process too.
    _confirmed: set[Blame] = field(default_factory=set)

    def import_all(self, wanted: Sequence[Wanted]) -> None:
        shared = [each for each in wanted if each.folder is None]
        done = 0
        for attempt in self.runner.together(shared):
            done += 1
            self._settle(attempt, is_alone=len(shared) == 1 or self.runner.examination.program.only_these)
        for each in shared[done:]:
            self._ran_out(each)
        for each in (each for each in wanted if each.folder):
            self._settle_alone(each, None)

    def find_blame(self, failed: Sequence[Wanted]) -> None:
        """The smoke tests have shown that these fail, but not the exception's data."""
        for attempt in filter(None, map(self.runner.alone, failed)):
            outcomes = self.reader.outcomes(attempt) if attempt.answer else ()
            self.tally.add(outcome for outcome in outcomes if isinstance(outcome, ImportFailure))

    def _settle(self, attempt: Attempt, is_alone: bool) -> None:
        wanted, answer = attempt.wanted, attempt.answer or {}
        if answer.get("skipped"):
            return
        outcomes = self.reader.outcomes(attempt) if answer else ()
        blames = {outcome.blame for outcome in outcomes if isinstance(outcome, ImportFailure)}
        is_unconfirmed = attempt.answer is None or not blames <= self._confirmed
        if is_unconfirmed and (not is_alone or attempt.wrote_settings):
            self._settle_alone(replace(wanted, only_if=None), attempt)
        else:
            self._note(attempt)

    def _settle_alone(self, wanted: Wanted, earlier: Attempt | None) -> None:
        attempt = self.runner.alone(wanted, earlier)
        if attempt is None:
            self._ran_out(wanted)
        else:
            self._note(attempt)

    def _note(self, attempt: Attempt) -> None:
        wanted = attempt.wanted
        if earlier := self.runner.fatal.get((attempt.answer or {}).get("fatal", "")):
            attempt = replace(earlier, wanted=wanted)
        if attempt.answer is None and attempt.stack:
            self.runner.fatal[attempt.stack[-1]] = attempt
        if attempt.hung:
            place = f" in {attempt.stack[-1]}" if attempt.stack else ""
            stall = self.runner.stall_seconds
            reason = f"`{wanted.statement}` timed out: it made no progress{place} for {stall:g} s (see --timeout)"
            is_needed = wanted.reason != "dependency" and not attempt.used_network
            self.tally.add([LeftOut(wanted.name, reason, is_needed)])
            return
        outcomes = list(self.reader.outcomes(attempt))
        self._confirmed |= {outcome.blame for outcome in outcomes if isinstance(outcome, ImportFailure)}
        self.tally.add(outcomes)
        failures = (attempt.answer or {}).get("failures", ())
        if attempt.answer and all("statement" in failure for failure in failures):
            self.tally.imported[wanted.name] = None

    def _ran_out(self, wanted: Wanted) -> None:
        if wanted.only_if != "loaded":
            reason = f"the imports timed out after {self.runner.examination.timeout:g} s (see --timeout)"
            self.tally.add([LeftOut(wanted.name, reason, needed=wanted.reason != "dependency")])


def _failed_smoke_tests(examination: Examination, providers: Providers) -> Iterator[Wanted]:
    for result in known(examination.result(smoke_torch)) or ():
        if result.test == "import" and result.subject in providers.by_name and _BETWEEN_PACKAGES.match(result.detail):
            module = result.subject.replace("-", "_")
            yield Wanted(module, f"import {module}", "import", result.subject, test=result.key)


def _without_running(
    examination: Examination, providers: Providers, wanted: Sequence[Wanted]
) -> Iterator[ImportFailure | LeftOut]:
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
