"""What is still wrong after a trial, in the terms that a search works with."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from envdoctor.attribution import attribute
from envdoctor.frozen import frozen
from envdoctor.model.finding import Finding
from envdoctor.model.imports import Blame, ImportFailure, Program
from envdoctor.model.report import Report
from envdoctor.model.smoke import SmokeResult
from envdoctor.pasted.failures import last_traceback
from envdoctor.phrases import start_of
from envdoctor.probes.host import Host
from envdoctor.probes.imports.program import ProgramImports
from envdoctor.probes.imports.providers import Providers
from envdoctor.probes.process import Completed

# The causes that another release of some package may cure.
_OF_VERSIONS = (
    *("package-mismatch", "package-missing", "requirement-unmet", "numpy-abi", "extension-abi", "library-missing"),
    "smoke-failed",
)
_ERROR_KEPT = 300
# Who asked, the kind of fault, and for what.
ProblemKey = tuple[str | None, str, str]


@frozen
class Problem:
    blame: Blame
    # The distribution that cannot be used because of it. None for the user's program or command.
    broken: str | None = None
    # Where the blame names no distribution: those that the failing script imports.
    suspects: tuple[str, ...] = ()

    @staticmethod
    def of_finding(finding: Finding) -> "Problem":
        """For one that no import of a package stands behind: the files foretold it, or torch's own tests met it."""
        asker = next((name for name in finding.packages if name != "torch"), None)
        blame = Blame(
            "library" if finding.id == "library-missing" else "unknown", f"{finding.id}: {finding.title}", asker
        )
        return Problem(blame, "torch" if "torch" in finding.packages else asker)

    @staticmethod
    def of_command(done: Completed, providers: Providers, host: Host) -> "Problem":
        def owner_of_path(path: str) -> str | None:
            return next(iter(providers.records.owners(path)), None)

        chain = () if done.timed_out else last_traceback(done.output, owner_of_path)
        if not chain:
            last_words = start_of(done.output.splitlines()[-1], _ERROR_KEPT) if done.output else ""
            return Problem(Blame("unknown", ": ".join(filter(None, (f"it {done.failure}", last_words)))))
        blame = attribute(chain, providers.installed)
        blame = replace(blame, error=start_of(blame.error, _ERROR_KEPT))
        if blame.provider or blame.asker:
            return Problem(blame)
        through = dict.fromkeys(frame.package for error in chain for frame in error.frames)
        program = ProgramImports(host, providers)
        if host.is_file(blame.path):
            program.add(Program(sources=(blame.path,)))
        suspects = (*reversed(through), *(wanted.package for wanted in program.wanted.values()))
        return Problem(blame, suspects=tuple(dict.fromkeys(filter(None, suspects))))

    @property
    def key(self) -> ProblemKey:
        """The same as long as the same thing fails, whatever the versions are."""
        blame = self.blame
        what = f"{blame.module}.{blame.name}" if blame.module or blame.name else blame.error.partition(":")[0]
        return blame.asker, blame.fault, what

    @property
    def is_of_the_machine(self) -> bool:
        """No other release of a package would change it."""
        return self.blame.fault in ("library", "needs-gpu", "needs-display", "needs-setup", "damaged", "shadowed")

    def __str__(self) -> str:
        return f"{self.broken or 'the program'} fails: {self.blame.error.partition(' (/')[0]}"


def is_of_versions(finding: Finding) -> bool:
    return finding.severity == "error" and "import" in finding.blocks and finding.id in _OF_VERSIONS


def failures_behind(finding: Finding, report: Report) -> list[ImportFailure]:
    smoke, behind = report.snapshot.smoke, []
    for failure in report.snapshot.known_imports.failures:
        names = {failure.package, failure.blame.asker, failure.blame.provider}
        if names <= {*finding.packages, None} and not (failure.doubt or failure.follows(smoke)):
            behind.append(failure)
    return behind


def problems_of(
    failures: Iterable[ImportFailure], must_import: Collection[str], smoke: Sequence[SmokeResult] = ()
) -> Iterator[Problem]:
    for failure in failures:
        if failure.follows(smoke) or (failure.doubt and failure.package not in must_import):
            continue
        broken = failure.package if failure.reason in ("asked", "dependency") or failure.test else None
        yield Problem(failure.blame, broken)
        # The packages of the stack whose import failed inside this one, as torch's does in a backend's plugin.
        own_file = re.compile(rf'File "[^"]*[/\\]{re.escape(failure.module)}[/\\.]')
        for result in smoke:
            if result.test == "import" and result.outcome == "failed" and own_file.search(result.output):
                yield Problem(failure.blame, result.subject)
