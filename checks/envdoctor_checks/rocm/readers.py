"""rocminfo."""

import re

from envdoctor.sdk.facts import Gpu
from envdoctor.sdk.text import MOST_GPUS, Authority, Notes, gpu_named

# An ISA's name begins with `amdgcn`, so this finds each agent once.
_AGENT = re.compile(
    r"(?<!Marketing )\bName:\s{1,40}(gfx[0-9a-f]{3,4})\b"
    r"(?:\s{1,40}Uuid:\s{1,40}\S{1,40})?(?:\s{1,40}Marketing\s+Name: {0,40}(?!\s|Vendor)(.{1,80}))?"
)


def read(text: str, notes: Notes) -> None:
    gpus = []
    for index, (arch, marketing) in enumerate(_AGENT.findall(text)[:MOST_GPUS]):
        named = gpu_named(marketing.split("Vendor Name")[0])
        gpus.append(Gpu(named.name if named else arch, "amd", arch, index))
    whole = re.search(r"HSA\s+Agents", text) and re.search(r"\sDone\s?\*", text)
    if gpus or whole:
        notes.gpus(gpus, "rocminfo", Authority.REPORT)
