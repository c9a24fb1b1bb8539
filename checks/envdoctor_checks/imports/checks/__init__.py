"""Packages that were imported, and failed. Their findings are folded into those that the files foretold."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Finding, by_hand, check

_IMPORT_SYSTEM = "https://docs.python.org/3/reference/import.html"


def _findings(context: Context) -> list[Finding]:
    failures = (*context.snapshot.known_imports.failures, *context.snapshot.known_paste.failures)
    if not failures:
        return []
    from envdoctor_checks.imports.checks.findings import findings

    return findings(context, failures)


@check(
    "package-mismatch",
    what="Two installed packages, or a program and a package, do not work together, and no declared requirement "
    "says so. Where one does, the finding is `requirement-unmet`.",
    why="A release drops a name or a module, and its users had set no upper limit. Installers and `pip check` see "
    "nothing wrong, and the first import fails.",
    fix="Move the provider back to a release that has what is asked for, or its user forward.",
    advice=by_hand(
        "in that environment, search for the versions with which the failing COMMAND succeeds",
        'envdoctor fix --until "COMMAND"',
    ),
    sources=(_IMPORT_SYSTEM,),
)
def package_mismatch(context: Context) -> Iterator[Finding]:
    """A failed import may also turn out to have another check's cause, and then bears that id."""
    return (finding for finding in _findings(context) if finding.id != "package-missing")


@check(
    "package-missing",
    what="A package or the program imports a module that no installed distribution provides.",
    why="It was installed without its dependencies, or relied on one that it never declared and that no longer "
    "comes with the others.",
    fix="Install the distribution that provides the module. Its name may differ: `yaml` is PyYAML.",
    sources=(_IMPORT_SYSTEM,),
)
def package_missing(context: Context) -> Iterator[Finding]:
    return (finding for finding in _findings(context) if finding.id == "package-missing")


CHECKS = (package_mismatch, package_missing)
