"""Compares the stack's files with their records, finds corrupt metadata, and looks for what hides them."""

import os
import re
import string
from collections.abc import Iterator

from envdoctor.catalogue import in_stack
from envdoctor.model.integrity import BadMetadata, Integrity
from envdoctor.model.python import Interpreter
from envdoctor.model.versions import canonical_name
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.integrity.damage import find_damage
from envdoctor.probes.integrity.overlaps import find_overlaps
from envdoctor.probes.integrity.shadows import find_shadows
from envdoctor.probes.records import Record, Records, probe_records

_ALWAYS_PACKAGED = ("torch", "torchvision", "torchaudio", "triton", "numpy")
# pip sets a folder aside by overwriting the start of its name: `~orch`, then `~-rch` and so on.
_SET_ASIDE = re.compile(r"(~[-~.=%\d]?)([a-zA-Z]\w*)(?:-([^-]+)\.dist-info)?")


@probe("integrity")
def probe_integrity(examination: Examination) -> Integrity:
    host, python, records = examination.host, examination.python, examination.need(probe_records)
    overlaps = tuple(find_overlaps(host, records))
    return Integrity(
        overlaps,
        tuple(find_damage(host, records, overlaps, thorough=examination.depth != "quick")),
        tuple(_bad_metadata(host, python, records)),
        tuple(find_shadows(host, python, records)),
    )


def _bad_metadata(host: Host, python: Interpreter, records: Records) -> Iterator[BadMetadata]:
    for record in records.stack:
        if record.metadata.endswith(".dist-info"):
            yield from _corrupt(host, record)
    for module in _ALWAYS_PACKAGED:
        path = python.modules.get(module, "")
        if os.path.dirname(path) == python.site_packages and host.is_dir(path) and not _is_packaged(records, module):
            yield BadMetadata("absent", module, None, (path,))
    for folder in filter(None, dict.fromkeys((python.site_packages, python.user_site))):
        yield from _leftovers(host, folder)


def _corrupt(host: Host, record: Record) -> Iterator[BadMetadata]:
    if any(host.is_denied(os.path.join(record.metadata, file)) for file in ("METADATA", "RECORD")):
        return
    if not record.about.header("version"):
        yield BadMetadata("no-metadata", record.name, record.version, (record.metadata,))
    # System package managers remove RECORD on purpose, so that pip leaves their files alone.
    elif record.distribution.installer in ("pip", "uv") and ".dist-info/" not in record.text:
        yield BadMetadata("no-record", record.name, record.version, (record.metadata,))


def _is_packaged(records: Records, module: str) -> bool:
    is_named = any(module in record.name.split("-") for record in records.stack)
    return is_named or any(top == module for _, top in records.claims)


def _leftovers(host: Host, folder: str) -> Iterator[BadMetadata]:
    paths: dict[str, list[str]] = {}
    versions: dict[str, str] = {}
    for entry in host.list_dir(folder, "~*"):
        if (parts := _SET_ASIDE.fullmatch(entry)) and (name := _original_name(len(parts[1]), parts[2])):
            paths.setdefault(name, []).append(os.path.join(folder, entry))
            if parts[3]:
                versions[name] = parts[3]
    return (BadMetadata("leftover", name, versions.get(name), tuple(found)) for name, found in paths.items())


def _original_name(lost: int, rest: str) -> str | None:
    letters = string.ascii_lowercase
    starts = letters if lost == 1 else [first + second for first in letters for second in letters]
    return next(filter(in_stack, (canonical_name(start + rest) for start in starts)), None)
