"""nvidia-smi as a table, a list, a query or CSV; `nvcc -V`; the kernel module's version."""

import re
from dataclasses import replace

from envdoctor.sdk.facts import Gpu
from envdoctor.sdk.text import DRIVER, MINOR, MOST_GPUS, Authority, Notes, gpu_named

SOURCE = "nvidia-smi"
_MOST_TABLES = 8
# The number after NVIDIA-SMI is the tool's own, and differs from the driver's under WSL.
_HEADER = re.compile(
    rf"NVIDIA-SMI\s{{1,9}}[\d.]{{3,12}}\s{{1,80}}(?:Driver|KMD)\s+Version:\s{{0,9}}({DRIVER})"
    rf"(?:\s{{1,80}}CUDA\s+(?:UMD\s+)?Version:\s{{0,9}}({MINOR}))?"
)
_ROW = re.compile(
    r"(?<![\w.%/:-])(\d\d?)\s{1,4}([A-Za-z][^|\n]{1,60}?)\s{1,40}(On|Off|WDDM|TCC|MCDM|N/A)\s{0,9}\|"
    r"\s{0,9}(?:[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:|N/A)"
)
_LISTED = re.compile(r"GPU (\d\d?): ([^()\n]{1,80})\(UUID")
# `nvidia-smi -q`, or the table's header copied without its start.
_QUERY = re.compile(
    rf"\b(?:Driver|KMD) Version {{0,40}}: ({DRIVER})\s{{1,40}}CUDA (?:UMD )?Version {{0,40}}: ({MINOR})"
)
_PRODUCT = re.compile(r"^Product Name {2,40}: (.{1,80})", re.MULTILINE)
_CSV = re.compile(r"^((?:[\w.]{1,40}(?: \[\w{1,3}\])?, ){1,20}[\w.]{1,40}(?: \[\w{1,3}\])?)\n", re.MULTILINE)
# Without its header, a row shows by a memory size or a driver's version after the name.
_BARE_ROW = re.compile(
    r"^(?:- Accelerator: |\d\d?, )?((?:NVIDIA|Tesla|Quadro) [\w -]{2,60})"
    rf"((?:, (?:\d{{3,6}} MiB|{DRIVER}|\d\d?\.\d)){{1,5}})$",
    re.MULTILINE,
)
# MMCV keeps only the last line of `nvcc -V`.
_NVCC = re.compile(rf"(?:Cuda\s+compilation\s+tools,\s+release\s+|\bBuild cuda_)({MINOR})")
_MODULE = re.compile(rf"NVRM version: NVIDIA UNIX [\w ]{{1,60}}?({DRIVER})")


def read(text: str, notes: Notes) -> None:
    for driver, cuda in _HEADER.findall(text) + _QUERY.findall(text):
        notes.say("the driver", driver, SOURCE, Authority.REPORT)
        if cuda:
            # The newest CUDA that the driver implements, not one that is installed.
            notes.say("the driver's CUDA", cuda, SOURCE, Authority.REPORT)
    for table in text.split("NVIDIA-SMI", _MOST_TABLES):
        rows = _ROW.findall(table)
        _note([(index, name) for index, name, _ in rows], notes)
        if any(mode in ("WDDM", "TCC", "MCDM") for *_, mode in rows):
            notes.say("the system", "windows", SOURCE, Authority.HINT)
    _note(_LISTED.findall(text), notes)
    if "NVSMI LOG" in text:
        _note([(str(index), name) for index, name in enumerate(_PRODUCT.findall(text))], notes)
    _read_csv(text, notes)
    for version in _NVCC.findall(text):
        notes.say("nvcc", version, "nvcc", Authority.REPORT)
    for version in _MODULE.findall(text):
        notes.say("the kernel module", version, "/proc/driver/nvidia", Authority.REPORT)


def _note(rows: list[tuple[str, str]], notes: Notes) -> None:
    gpus: dict[str, Gpu] = {}
    for index, name in rows[:MOST_GPUS]:
        if gpu := gpu_named(" ".join(name.split()), int(index)):
            gpus.setdefault(index, replace(gpu, vendor="nvidia"))
    if gpus:
        notes.gpus(list(gpus.values()), SOURCE, Authority.REPORT)


def _read_csv(text: str, notes: Notes) -> None:
    header = next(
        (found for found in _CSV.finditer(text) if re.search(r"driver_version|compute_cap|memory\.", found[1])), None
    )
    if header is None:
        _read_bare_rows(text, notes)
        return
    columns, rows = header[1].split(", "), []
    for index, line in enumerate(text[header.end() :].split("\n", MOST_GPUS)[:MOST_GPUS]):
        cells = line.split(", ")
        if len(cells) != len(columns):
            break
        row = dict(zip(columns, cells, strict=True))
        if re.fullmatch(DRIVER, row.get("driver_version", "")):
            notes.say("the driver", row["driver_version"], SOURCE, Authority.REPORT)
        if "name" in row:
            rows.append((str(index), f"{row['name']} (cc {row.get('compute_cap')})"))
    _note(rows, notes)


def _read_bare_rows(text: str, notes: Notes) -> None:
    rows = _BARE_ROW.findall(text)[:MOST_GPUS]
    for driver in re.findall(DRIVER, "".join(cells for _, cells in rows)):
        notes.say("the driver", driver, SOURCE, Authority.MENTION)
    if gpus := [gpu for name, _ in rows if (gpu := gpu_named(name))]:
        # The same query may have been run twice, so any other list knows better how many there are.
        notes.gpus(gpus, SOURCE, Authority.HINT)
