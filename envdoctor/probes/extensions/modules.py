"""Python modules that an import of the stack is sure to ask for, and that are absent or lack a name.

Imports are followed only where a declared requirement is violated, so a sound environment pays nothing for it.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from envdoctor.model.loading import LibraryCopy, LoadFault
from envdoctor.model.versions import satisfies
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.import_statements import lacked_by, loaded_by
from envdoctor.probes.records import Record, Records, module_of

# Each brings in torch, and so needs what torch requires too.
_IMPORTERS = ("torch", "torchvision", "torchaudio", "torchcodec", "xformers", "bitsandbytes")
# They hold libraries and no modules, or have checks of their own.
_JUDGED_ELSEWHERE = re.compile(r"torch|(pytorch-)?triton.*|nvidia-.*|cuda-.*|rocm.*")


def unmet_imports(examination: Examination, records: Records) -> Iterator[LoadFault]:
    """`library` is the module and `missing` the names that it lacks. One fault for each distribution at fault."""
    host = examination.host
    imported = cache(lambda record: loaded_by(host, [record.name], record.root))
    violated: dict[str, None] = {}
    blamed = set()
    for record in filter(None, map(records.of, _IMPORTERS)):
        violated |= dict.fromkeys(_violated(examination, records, record))
        for name in violated:
            if name not in blamed and (fault := _fault(examination, record, imported(record), name, records.of(name))):
                blamed.add(name)
                yield fault
    if not blamed and (torch := records.of("torch")):
        yield from _absent_for_dynamo(examination, records, torch, violated)


def _absent_for_dynamo(
    examination: Examination, records: Records, torch: Record, violated: Iterable[str]
) -> Iterator[LoadFault]:
    """`import torch` does without sympy and its like, but `torch._dynamo` does not."""
    sympy = records.of("sympy")
    unmet = (*violated, *(_violated(examination, records, sympy) if sympy else ()))
    if absent := [name for name in unmet if not records.of(name)]:
        imported = loaded_by(examination.host, ["torch._dynamo"], torch.root)
        if fault := next(filter(None, (_fault(examination, torch, imported, name, None) for name in absent)), None):
            yield replace(fault, stage="dynamo")


def absent_triton_ops(host: Host, records: Records) -> LoadFault | None:
    """Up to 0.45.0, bitsandbytes imports `triton.ops` whenever there is a Triton, and Triton 3.2 dropped that."""
    record, triton = records.of("bitsandbytes"), records.of("triton") or records.of("pytorch-triton")
    if record is None or triton is None:
        return None
    folder = os.path.join(triton.root, "triton")
    source = host.read_text(os.path.join(record.root, "bitsandbytes", "triton", "int8_matmul_mixed_dequantize.py"))
    if "from triton.ops" not in (source or "") or not host.is_dir(folder) or host.is_dir(os.path.join(folder, "ops")):
        return None
    copy = LibraryCopy("triton", folder, triton.version, ("triton",))
    return LoadFault("symbols", "bitsandbytes", "triton", missing=("ops",), winner=copy)


def _violated(examination: Examination, records: Records, record: Record) -> Iterator[str]:
    for declared in record.about.requirements(examination.markers):
        found = records.of(declared.name)
        unmet = not found or satisfies(found.version, declared.specifier) is False
        if unmet and not _JUDGED_ELSEWHERE.fullmatch(declared.name):
            yield declared.name


def _fault(
    examination: Examination, importer: Record, imported: set[str], name: str, provider: Record | None
) -> LoadFault | None:
    host, package, module = examination.host, importer.name, module_of(name)
    if module not in imported:
        return None
    if provider is None:
        # Another distribution may provide it, as pillow-simd does.
        entries = (entry for folder in examination.python.sys_path for entry in host.list_dir(folder, f"{module}*"))
        present = any(entry.partition(".")[0] == module for entry in entries)
        return None if present else LoadFault("not-found", package, module, recorded_by=(name,))
    base = os.path.join(provider.root, module)
    if not (missing := lacked_by(host, base, imported)):
        return None
    copy = LibraryCopy(module, base, provider.version, (name,))
    return LoadFault("symbols", package, module, missing=missing[:3], missing_count=len(missing), winner=copy)
