"""One finding for each thing that an installer failed at, unless a known message in its output says more."""

from collections.abc import Iterator, Sequence

from envdoctor.sdk.checking import Context, Finding
from envdoctor.sdk.facts import InstallFailure
from envdoctor_checks.installs.checks import builds, replacements, wheels
from envdoctor_checks.installs.checks.account import Account, conflict
from envdoctor_checks.messages.checks.findings import is_told


def findings(context: Context, failures: Sequence[InstallFailure]) -> Iterator[Finding]:
    for failure in failures:
        if not is_told(context, failure) and (account := _account(context, failure)):
            yield Finding(
                account.id,
                "warning" if account.is_doubtful else "error",
                "observed",
                account.title,
                (*filter(None, account.reasons), *(f'observed: "{quote}"' for quote in failure.quotes)),
                account.fixes,
                blocks=() if account.is_doubtful else ("import",),
                subjects=failure.packages,
                packages=failure.packages,
            )


def _account(context: Context, failure: InstallFailure) -> Account | None:
    match failure.kind:
        case "no-wheel":
            return wheels.account(context, failure)
        case "build":
            return builds.account(context.snapshot, failure)
        case "replaced":
            return replacements.account(context.snapshot, failure)
    return conflict(failure)
