"""What happened when packages were imported: exceptions as data, and whose fault they are."""

from collections.abc import Sequence
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import FilePath, Identifier, PackageName
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.versions import canonical_name


@frozen
class Frame:
    path: FilePath
    line: int = 0
    # `<module>` while its file is being imported.
    function: str = ""
    code: str = ""
    # The distribution that installed it. None for the user's own code.
    package: PackageName | None = None


@frozen
class Raised:
    """One exception. The standard library's frames are left out."""

    type: str
    message: str
    frames: tuple[Frame, ...] = ()
    # The module that the exception's own data names: the one that lacks a name, or that defines what was called.
    module: str = ""
    # It was raised `from` the next in its chain, and not merely while that was being handled.
    has_cause: bool = False

    def __str__(self) -> str:
        return " ".join(f"{self.type}: {self.message}".split()).removesuffix(":")


Fault = Literal[
    # The provider lacks a name or a module, does not take a call, or is refused by the asker for its version.
    "name",
    "module",
    "call",
    "version",
    # No installed distribution has the module.
    "absent",
    # This Python lacks the name or the module, or does not take the syntax.
    "python",
    # A shared library was not found, or did not load.
    "library",
    "link",
    "numpy-abi",
    "damaged",
    "shadowed",
    "crash",
    # It imports, but has switched its use of torch off.
    "disabled",
    # It wants something of the machine that no package gives.
    "needs-gpu",
    "needs-display",
    "needs-setup",
    "unknown",
]


@frozen
class Unmet:
    """A declared requirement that is violated."""

    holder: PackageName
    name: PackageName
    specifier: str = ""


@frozen
class Blame:
    fault: Fault
    # The exception that says most, in one line.
    error: str
    # The distribution whose line failed. None for the user's program.
    asker: PackageName | None = None
    # The distribution that was asked, installed or not. None if there is none, or it is not known.
    provider: PackageName | None = None
    # What was asked for: a module and perhaps a name in it, or a shared library as `name`.
    module: str = ""
    name: str = ""
    # The asker's line.
    path: FilePath = ""
    line: int = 0
    # The file that is damaged, or that hides the provider's.
    file: FilePath = ""
    unmet: Unmet | None = None
    # The versions of the provider that the asker's error asks for: `>=0.26.0`.
    specifier: str = ""


# Why something is imported. `asked`: nothing else requires it, or the project names it. `dependency`: only `--deep`.
# `log`: a pasted traceback shows that something did.
Reason = Literal["asked", "import", "source", "dependency", "log"]


@frozen
class Program:
    """What the user says that their own code needs."""

    modules: tuple[str, ...] = ()
    # Scripts, notebooks and folders.
    sources: tuple[str, ...] = ()
    # Those of `modules` that may come from the working folder. A configuration's may not: it runs only installed code.
    local_modules: tuple[str, ...] = ()
    # Distributions that count as asked for, and whether they are the only ones.
    packages: tuple[str, ...] = ()
    only_these: bool = False


@frozen
class ImportFailure:
    # The top-level module, and what was tried in words: `import trl`, `from trl import SFTTrainer`.
    module: PackageName
    statement: str
    # The distribution that has the module, if one has.
    package: PackageName | None
    reason: Reason
    blame: Blame
    # The distributions whose code was running, outermost first.
    through: tuple[PackageName, ...] = ()
    # Why it may not matter to the user, if there is room for doubt.
    doubt: str = ""
    # The package itself imports, and this is a name that it offers lazily.
    is_partial: bool = False
    # The key of the smoke test that failed in the same way, if there is one.
    test: Identifier = ""
    # The end of the traceback and of what was printed.
    output: str = ""
    # For a pasted traceback: the known messages in it, which may name a more specific cause.
    signatures: tuple[Identifier, ...] = ()

    @property
    def packages(self) -> tuple[str, ...]:
        """In a log, an absent module that no table knows is taken to bear its distribution's name."""
        blame = self.blame
        is_guessed = (self.reason, blame.fault) == ("log", "absent")
        provider = blame.provider or (canonical_name(blame.module.partition(".")[0]) if is_guessed else None)
        return tuple(dict.fromkeys(filter(None, (self.package, blame.asker, provider))))

    def follows(self, smoke: Sequence[SmokeResult]) -> SmokeResult | None:
        """The smoke test that could not import a package which this one went through."""
        failed = (result for result in smoke if result.test == "import" and result.outcome == "failed")
        return next((result for result in failed if result.subject in self.through and not self.test), None)


@frozen
class LeftOut:
    name: PackageName
    reason: str
    # It had to be imported, so without it the answer is incomplete.
    needed: bool = False


@frozen
class Imports:
    # Distributions, and modules that none of them owns.
    imported: tuple[PackageName, ...] = ()
    failures: tuple[ImportFailure, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    # How many further distributions were imported only as far as those above use them.
    dependencies: int = 0
