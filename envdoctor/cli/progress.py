"""What goes to stderr: messages, and on a terminal a passing display of what is still running."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

from envdoctor.render.lines import printable

_LABELS = {
    "imports": "importing the other packages",
    "smoke-torch": "importing torch and running its smoke tests",
    "smoke-triton": "compiling a Triton kernel",
    "smoke-compile": "running torch.compile",
    "smoke-all-reduce": "running an all-reduce",
    "smoke-extension": "building an extension",
}


@contextlib.contextmanager
def progress_display(wanted: bool = True) -> Iterator[Callable[[str, bool], None]]:
    """Also keeps whatever a plugin prints out of stdout, which is for the result alone."""
    started: dict[str, float] = {}

    def note(name: str, done: bool) -> None:
        if done:
            started.pop(name, None)
        else:
            started[name] = time.monotonic()

    drawn = wanted and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as display:
        if drawn:
            # Its thread may be one too many for a limit on this process.
            with contextlib.suppress(RuntimeError):
                display.enter_context(_live(started))
        yield note


def say(message: str) -> None:
    """A line that stays, in a build's log too. It is one write, so that threads do not mix theirs."""
    with contextlib.suppress(OSError):
        sys.stderr.write(f"envdoctor: {printable(message)}\n")
        sys.stderr.flush()


def announce_wait(what: str, timeout: float) -> None:
    say(f"still waiting for {what}; it has {timeout:g} s (--timeout)")


def _label(name: str) -> str:
    """A probe goes by its name, and a step of one says what it does."""
    return _LABELS.get(name) or (printable(name) if " " in name else f"reading {name}")


def _live(started: dict[str, float]) -> contextlib.AbstractContextManager[object]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True)
    frames = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏" if console.encoding.startswith("utf") else "|/-\\"

    def picture() -> Group:
        now = time.monotonic()
        frame = frames[int(now * 8) % len(frames)]
        rows = (
            Text.assemble((frame, "green"), " ", _label(name), (f" {now - since:.0f} s", "dim"))
            for name, since in started.copy().items()
        )
        return Group(*rows)

    return Live(get_renderable=picture, console=console, transient=True, refresh_per_second=8, redirect_stdout=False)
