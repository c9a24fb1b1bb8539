"""What pasted text was made of, and the failures in it: an installer's, and error messages that were recognised."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.capability import Capability
from envdoctor.model.fact import Identifier, PackageName
from envdoctor.model.imports import ImportFailure
from envdoctor.model.lock import LockFacts

Tool = Literal["pip", "uv", "poetry", "conda", "compiler"]
InstallFailureKind = Literal["no-wheel", "conflict", "build", "replaced"]
InstallReason = Literal[
    "other",
    # No release suits this Python, system or glibc; `detail` has what would. Also a build that fails on this Python.
    "python",
    "platform",
    "glibc",
    # The index lacks the pin's local tag, has only empty releases, lacks that version, or did not answer.
    "tag",
    "placeholder",
    "version",
    "unreachable",
    # The build lacked this; `detail` names the header, library, program or module.
    "compiler",
    "python-headers",
    "header",
    "program",
    "module",
    "isolation",
    "sources",
    "memory",
    # The text has the installer's verdict on a build, and none of the build's own errors.
    "unshown",
]


@frozen
class InstallFailure:
    kind: InstallFailureKind
    tool: Tool
    # The one that failed comes first.
    packages: tuple[PackageName, ...] = ()
    reason: InstallReason = "other"
    detail: str = ""
    # The first package's specifier. For `replaced`, the version that was there before.
    wanted: str = ""
    # The nearest release that the index offered. For `replaced`, the version that was installed.
    offered: str = ""
    # The installer's or the compiler's own words.
    quotes: tuple[str, ...] = ()
    # The known messages in its output, which may name a more specific cause.
    signatures: tuple[Identifier, ...] = ()
    # Whether the package that failed to build is known to have been asked for by its name.
    is_from_an_index: bool = False


# failure: something failed because of the environment. follow-on: so did this, but any other failure says more.
# risk: a warning that matters. harmless: a warning that healthy runs print. unrelated: a failure of the program itself.
Weight = Literal["failure", "follow-on", "risk", "harmless", "unrelated"]
# The source that is a file of pins: what will be installed, not what is.
REQUIREMENTS = "requirements"
# The source that is only the folders in a path.
PATHS = "paths"
# The source that is a saved report, with other text beside it.
REPORT = "a report of envdoctor"
# The source that is the environment which `--python` names.
LIVE = "the environment"


@frozen
class Symptom:
    signature: Identifier
    # The words that matched, without links.
    text: str
    # What they mean, in one line.
    meaning: str = ""
    weight: Weight = "failure"
    # The finding ids that it can stand for, likeliest first.
    causes: tuple[Identifier, ...] = ()
    breaks: Capability = "import"
    # What would decide between the causes.
    decide: str = ""
    # What the message names (`sm`, `symbol`, `file`). `frame` is the package of the traceback's last frame, and
    # `importer` the last other than torch.
    values: Mapping[str, str] = field(default_factory=dict)
    # It was printed as part of a warning, so the program went on.
    warned: bool = False
    # The key of the smoke test that printed it, if one did.
    test: str = ""


@frozen
class Statement:
    value: str
    # The kind of text that says so: `collect_env`, `pip list`.
    source: str


@frozen
class Contradiction:
    subject: str
    statements: tuple[Statement, ...]
    # The value of the source that knows best. None when none does, and the fact was left unknown.
    taken: str | None = None


@frozen
class Paste:
    # The kinds of text that gave facts: `collect_env`, `nvidia-smi`, `requirements`.
    sources: tuple[str, ...] = ()
    contradictions: tuple[Contradiction, ...] = ()
    # What `torch.cuda.is_available()` answered.
    cuda_available: bool | None = None
    # The kinds of error that it shows, whatever their cause: `ValueError`, `out of memory`.
    errors: tuple[str, ...] = ()
    # A long log had more notable lines than are read, so some in its middle were passed over.
    abridged: bool = False
    # What was not understood or is left open, each with its file and line where it has one.
    unsettled: tuple[str, ...] = ()
    # The tracebacks that point to the environment, and what an installer could not do.
    failures: tuple[ImportFailure, ...] = ()
    installs: tuple[InstallFailure, ...] = ()
    # The error that the text ends with: `slip` if it is known to be the program's own, and `failure` otherwise.
    slip: str = ""
    failure: str = ""
    # Set by `--lock`.
    lock: LockFacts | None = None

    @property
    def all_failures(self) -> tuple[ImportFailure | InstallFailure, ...]:
        return (*self.failures, *self.installs)

    @property
    def packages(self) -> tuple[str, ...]:
        """The distributions that its failures are about."""
        return tuple(dict.fromkeys(name for each in self.all_failures for name in each.packages))
