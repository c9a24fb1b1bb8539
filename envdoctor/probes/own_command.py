"""How this envdoctor is started again: as an installed command, as a module, or as the zipapp."""

import os
import sys

from envdoctor.probes.host import PAYLOADS, Host

_FROM_A_FOLDER = (
    "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); runpy.run_module(sys.argv.pop(1), None, '__main__')"
)


def zipapp() -> str | None:
    """The archive that this process was started from, as its `__main__` states it."""
    return getattr(sys.modules.get("__main__"), "ENVDOCTOR_ARCHIVE", None)


def for_the_user(host: Host) -> tuple[str, ...]:
    if archive := zipapp():
        return sys.executable, archive
    return ("envdoctor",) if host.which("envdoctor") else (sys.executable, "-m", "envdoctor")


def for_module(module: str) -> list[str]:
    """The zipapp's modules are there only for as long as this process lives."""
    if zipapp():
        return [
            sys.executable,
            "-I",
            "-S",
            "-B",
            "-c",
            _FROM_A_FOLDER,
            os.path.dirname(os.path.dirname(PAYLOADS)),
            module,
        ]
    return [sys.executable, "-m", module]
