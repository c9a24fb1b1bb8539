"""How this envdoctor is started again: as an installed command, as a module, or as the zipapp."""

import sys

from envdoctor.probes.host import Host


def zipapp() -> str | None:
    """The archive that this process was started from, as its `__main__` states it."""
    return getattr(sys.modules.get("__main__"), "ENVDOCTOR_ARCHIVE", None)


def for_the_user(host: Host) -> tuple[str, ...]:
    if archive := zipapp():
        return sys.executable, archive
    return ("envdoctor",) if host.which("envdoctor") else (sys.executable, "-m", "envdoctor")
