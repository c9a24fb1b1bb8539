"""The output of pip, uv, Poetry and conda. The wordings are those that the tools themselves printed."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.model.paste import InstallFailure, Tool
from envdoctor.model.versions import canonical_name
from envdoctor.pasted.installers import builds, solvers, wheels
from envdoctor.pasted.notes import VERSION

# In lower case: words of the lines that are read here.
KEYWORDS = (
    *("satisfies the requirement", "not a supported wheel", "requires a different python", "can't be installed"),
    *("installation candidates", "from current channels", "conflicting dependencies", "no solution found"),
    *("version solving failed", "could not solve", "failed building", "failed to build", "did not run successfully"),
    *("fatal error", "build backend returned", "existing installation: torch"),
)
_MOST_FAILURES = 6
_PIP_INSTALLED = re.compile(r"Successfully\s+installed((?:\s[\w.-]{1,80}-\d[\w.+!]{0,80}){1,1000})")
_UV_INSTALLED = re.compile(r"^\+ ([\w.-]{1,80})==([\w.+!]{1,120})", re.MULTILINE)
# How each tool says that it removed a torch, and that it added one.
_CHANGES: dict[Tool, tuple[re.Pattern[str], re.Pattern[str]]] = {
    "pip": (
        re.compile(rf"(?:Found existing installation: torch |[Uu]ninstall(?:ing|ed) torch-)({VERSION})"),
        re.compile(rf"^Successfully installed (?:\S{{1,200}} ){{0,1000}}?torch-({VERSION})", re.MULTILINE),
    ),
    "uv": (re.compile(rf"^- torch==({VERSION})", re.MULTILINE), re.compile(rf"^\+ torch==({VERSION})", re.MULTILINE)),
    "poetry": (
        re.compile(rf"(?:Updating|Downgrading)(?= torch \(({VERSION}))"),
        re.compile(rf" torch \(\S{{1,80}} -> ({VERSION})"),
    ),
}


def read_installs(text: str) -> tuple[InstallFailure, ...]:
    """A package that was installed further down is no failure any more."""
    installed_at = {canonical_name(name): position for position, name, _ in sorted(installed_in(text))}
    standing: dict[tuple[str, ...], InstallFailure] = {}
    for read in (wheels.read, solvers.read, builds.read):
        for position, failure in read(text):
            failure = replace(failure, packages=tuple(dict.fromkeys(map(canonical_name, failure.packages))))
            if not any(installed_at.get(name, -1) > position for name in failure.packages[:1]):
                standing.setdefault((failure.kind, *failure.packages[:1]), failure)
    return (*list(standing.values())[:_MOST_FAILURES], *_replacements(text))


def installed_in(text: str) -> Iterator[tuple[int, str, str]]:
    """The position, name and version of each package that pip or uv says it has installed."""
    for found in _PIP_INSTALLED.finditer(text):
        for word in found[1].split():
            name, _, version = word.rpartition("-")
            yield found.start(), name, version
    for found in _UV_INSTALLED.finditer(text):
        yield found.start(), found[1], found[2]


def _replacements(text: str) -> Iterator[InstallFailure]:
    """An install that took a vendor's build of torch away, to meet some other package's pin."""
    for tool, (removed, added) in _CHANGES.items():
        old = removed.search(text)
        if old and "+" in old[1] and (new := added.findall(text, old.end())):
            yield InstallFailure("replaced", tool, ("torch",), wanted=old[1], offered=new[-1])
