"""Smoke tests that failed for no reason that another check knows."""

from collections.abc import Iterator

from envdoctor.sdk.checking import CAPABILITIES, ChangeTorch, Context, Finding, Fix, check
from envdoctor.sdk.facts import SmokeResult

_LOOK_CLOSER = Fix("read the test's whole output: run the same check with --verbose")


@check(
    "smoke-failed",
    what="Something really failed when it was run, and no other check knows why.",
    why="The user's own code will fail in the same way.",
    fix="Read the error in the evidence; `--verbose` has the rest.",
    sources=("https://docs.python.org/3/library/faulthandler.html",),
)
def smoke_failed(context: Context) -> Iterator[Finding]:
    by_error: dict[str, list[SmokeResult]] = {}
    for result in context.snapshot.smoke:
        if result.outcome == "failed":
            by_error.setdefault(result.detail, []).append(result)
    for error, results in by_error.items():
        torch_itself = results[0].key == "import:torch"
        reinstall = Fix("reinstall torch, in case its files are at fault", (ChangeTorch(reinstall=True),))
        yield Finding(
            "smoke-failed",
            "error",
            "observed",
            f"{results[0].action} failed" + (f", and {len(results) - 1} more with it" if results[1:] else ""),
            (error, *_last_frame(results[0].output), "none of the known causes accounts for it"),
            (_LOOK_CLOSER, *([reinstall] if torch_itself else [])),
            blocks=CAPABILITIES if torch_itself else tuple(dict.fromkeys(result.capability for result in results)),
            predicts=tuple(result.key for result in results),
        )


def _last_frame(traceback: str) -> list[str]:
    frames = [line.strip() for line in traceback.splitlines() if line.startswith('  File "') and "<frozen" not in line]
    return [f"raised in {frame.removeprefix('File ')}" for frame in frames[-1:]]
