"""An install that took a vendor's build of torch away, to meet some other package's pin."""

import re
from collections.abc import Iterator

from envdoctor.model.paste import InstallFailure, Tool
from envdoctor.pasted.notes import VERSION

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


def read(text: str) -> Iterator[InstallFailure]:
    for tool, (removed, added) in _CHANGES.items():
        old = removed.search(text)
        if old and "+" in old[1] and (new := added.findall(text, old.end())):
            yield InstallFailure("replaced", tool, ("torch",), wanted=old[1], offered=new[-1])
