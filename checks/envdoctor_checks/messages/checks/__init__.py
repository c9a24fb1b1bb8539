"""From recognised error messages to their causes. The engine folds these findings into those made from facts."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Finding, check
from envdoctor_checks.messages.checks.pasted_text import cuda_unavailable, input_contradiction
from envdoctor_checks.messages.checks.smoke_failures import smoke_failed


@check(
    "error-messages",
    what="Error messages, in pasted text or from a failed smoke test, are traced to their cause.",
    why="A message often names only a symptom. Its finding bears the id of the cause, and never this one.",
    fix="Follow the finding's fix. Where two causes remain open, its evidence says what decides between them.",
    sources=("https://man7.org/linux/man-pages/man8/ld.so.8.html",),
)
def error_messages(context: Context) -> Iterator[Finding]:
    if context.snapshot.symptoms:
        from envdoctor_checks.messages.checks.findings import findings

        yield from findings(context)


CHECKS = (input_contradiction, cuda_unavailable, error_messages, smoke_failed)
