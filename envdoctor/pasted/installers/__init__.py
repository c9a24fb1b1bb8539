"""The output of pip, uv, Poetry and conda. The wordings are those that the tools themselves printed."""

import re
from dataclasses import replace

from envdoctor.model.paste import InstallFailure
from envdoctor.model.versions import canonical_name
from envdoctor.pasted.installers import builds, replacements, solvers, wheels

# In lower case: words of the lines that are read here.
KEYWORDS = (
    *("satisfies the requirement", "not a supported wheel", "requires a different python", "can't be installed"),
    *("installation candidates", "from current channels", "conflicting dependencies", "no solution found"),
    *("version solving failed", "could not solve", "failed building", "failed to build", "did not run successfully"),
    *("fatal error", "build backend returned", "existing installation: torch"),
)
_MOST_FAILURES = 6
_INSTALLED = re.compile(r"^Successfully installed (.*)|^\+ ([\w.-]{1,80})==", re.MULTILINE)


def read_installs(text: str) -> tuple[InstallFailure, ...]:
    """A package that was installed further down is no failure any more."""
    installed_at = {
        canonical_name(word.rpartition("-")[0] if found[1] else word): found.start()
        for found in _INSTALLED.finditer(text)
        for word in (found[1] or found[2]).split()
    }
    standing: dict[tuple[str, ...], InstallFailure] = {}
    for read in (wheels.read, solvers.read, builds.read):
        for position, failure in read(text):
            failure = replace(failure, packages=tuple(dict.fromkeys(map(canonical_name, failure.packages))))
            if not any(installed_at.get(name, -1) > position for name in failure.packages[:1]):
                standing.setdefault((failure.kind, *failure.packages[:1]), failure)
    return (*list(standing.values())[:_MOST_FAILURES], *replacements.read(text))
