"""Compares the stack's files with their records: what is damaged or corrupt, what overlaps, and what is hidden."""

import os
import re
import string
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from envdoctor.binaries.elf import read_headers
from envdoctor.binaries.reading import BinaryError, open_file
from envdoctor.catalogue import in_stack
from envdoctor.model.capability import Capability
from envdoctor.model.integrity import BadMetadata, Damage, DamagedFile, Harm, Integrity, Overlap
from envdoctor.model.python import Interpreter
from envdoctor.model.versions import canonical_name
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.import_statements import loaded_by, module_name
from envdoctor.probes.integrity.overlaps import find_overlaps
from envdoctor.probes.integrity.shadows import find_shadows
from envdoctor.probes.records import Record, Records, probe_records

_ALWAYS_PACKAGED = ("torch", "torchvision", "torchaudio", "triton", "numpy")
# pip sets a folder aside by overwriting the start of its name: `~orch`, then `~-rch` and so on.
_SET_ASIDE = re.compile(r"(~[-~.=%\d]?)([a-zA-Z]\w*)(?:-([^-]+)\.dist-info)?")

# What torch and torchvision import from outside the stack. The large ones wait for a thorough look.
_IMPORTED = {"typing-extensions", "filelock", "jinja2", "markupsafe", "pillow"}
_IMPORTED_AND_LARGE = {"sympy", "mpmath", "networkx", "fsspec", "setuptools"}
_CODE_ENDING = re.compile(r"(\.(?:py|so(?:\.\d+){0,6}|pyd|dll|dylib)),[^,\n]{0,200},(\d{0,19})(?=\n)")
_TOOLS = re.compile(r"/bin/(?:ptxas[\w-]*|torch_shm_manager),")
_PTXAS = re.compile(r"triton/.*/bin/ptxas[\w-]*")
_PRUNABLE = re.compile(r"/(?:(?:tests?|testing/_internal|include|examples?|benchmarks?|docs?)/|lib\w*_test\.|conftest)")
# Files that are loaded in ways that import statements do not show.
_LOADED_INDIRECTLY: dict[Capability, re.Pattern[str]] = {
    "import": re.compile(
        r"""\w+/_C(_stable)?\.[\w.-]*(so|pyd) | torch/bin/torch_shm_manager | torch/version\.py
        | torch/lib/(lib)?(torch|torch_cpu|torch_python|torch_global_deps|c10|shm)\.(so|dll|dylib)
        | torchaudio/lib/libtorchaudio\.[\w.]*so | numpy\.libs/.* | numpy/_?core/(_multiarray_umath|multiarray)\..*
        | triton/_C/libtriton\..* | triton/backends/\w+/(compiler|driver)\.py
        | onnxruntime/capi/onnxruntime_pybind11_state\..*""",
        re.VERBOSE,
    ),
    "compile": _PTXAS,
    "device": re.compile(r".*/lib(cudnn_(graph|ops|cnn|heuristic|engines)\w*|torch_cuda_linalg)\.so[.\d]*"),
}
_COMPILER = ("torch._dynamo", "torch._inductor.compile_fx")
_KEPT = 12
_ELF64_LITTLE = b"\x7fELF\x02\x01"
_SOURCE_LIMIT = 4 * 1024 * 1024
_NOT_ELF = re.compile(r"\.(?:pyd|dll|dylib)$")
_OTHER_FORMATS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"#!", b"INPUT", b"GROUP", b"/*")


@probe("integrity")
def probe_integrity(examination: Examination) -> Integrity:
    host, python, records = examination.host, examination.python, examination.need(probe_records)
    overlaps = tuple(find_overlaps(host, records))
    return Integrity(
        overlaps,
        tuple(_find_damage(host, records, overlaps, thorough=examination.depth != "quick")),
        tuple(_bad_metadata(host, python, records)),
        tuple(find_shadows(host, python, records)),
    )


def _bad_metadata(host: Host, python: Interpreter, records: Records) -> Iterator[BadMetadata]:
    for record in records.stack:
        files = (os.path.join(record.metadata, file) for file in ("METADATA", "RECORD"))
        if not record.metadata.endswith(".dist-info") or any(map(host.is_denied, files)):
            continue
        if not record.about.header("version"):
            yield BadMetadata("no-metadata", record.name, record.version, (record.metadata,))
        # System package managers remove RECORD on purpose, so that pip leaves their files alone.
        elif record.distribution.installer in ("pip", "uv") and ".dist-info/" not in record.text:
            yield BadMetadata("no-record", record.name, record.version, (record.metadata,))
    for module in _ALWAYS_PACKAGED:
        path = python.modules.get(module, "")
        if os.path.dirname(path) == python.site_packages and host.is_dir(path) and not _is_packaged(records, module):
            yield BadMetadata("absent", module, None, (path,))
    for folder in filter(None, dict.fromkeys((python.site_packages, python.user_site))):
        yield from _leftovers(host, folder)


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


def _find_damage(host: Host, records: Records, overlaps: Sequence[Overlap], thorough: bool) -> Iterator[Damage]:
    """Recorded code that is gone or cut short, and was not edited, stripped or relocated on purpose."""
    # A stale record beside a newer one of the same name lists files that are rightly gone.
    stale = {
        (overlap.folder, claimant.name, claimant.version)
        for overlap in overlaps
        for claimant in overlap.claimants
        if any(other.name == claimant.name and other.lost < claimant.lost for other in overlap.claimants)
    }
    imported = cache(lambda root, start: loaded_by(host, start, root))
    for record in records.all:
        name = record.name
        matters = thorough if name in _IMPORTED_AND_LARGE else name in _IMPORTED or in_stack(name)
        if not matters or records.by_name[name].root != record.root or (record.root, name, record.version) in stale:
            continue
        if harmed := list(_harmed(host, records, record)):
            # A library outside the stack matters as far as the stack imports it.
            starts: dict[Capability, tuple[str, ...]] = {
                "import": record.own_modules[:1] if in_stack(name) else ("torch", "torchvision"),
                "compile": _COMPILER if name == "torch" else (),
            }
            loaded = {capability: imported(record.root, start) for capability, start in starts.items()}
            yield _damage(record, [replace(file, needed_for=_use(file.path, loaded)) for file in harmed])


def _harmed(host: Host, records: Records, record: Record) -> Iterator[DamagedFile]:
    root, modules = record.root + os.sep, record.own_modules
    for path, recorded_size in _code_files(record):
        if not path.startswith(modules) or _PRUNABLE.search(path):
            continue
        status = host.stat(root + path)
        size = status.st_size if status else None
        open_to_all = status is not None and status.st_mode & 0o444 == 0o444
        if not open_to_all and host.is_denied(root + path):
            continue
        if status and _PTXAS.fullmatch(path) and os.name == "posix" and not status.st_mode & 0o111:
            yield DamagedFile(path, "unreadable", size, recorded_size)
            continue
        if (status and size == recorded_size) or (size and _claimed_with(records, record, path, size)):
            continue
        if harm := harm_to(host, root + path, recorded_size):
            yield DamagedFile(path, harm, size, recorded_size)


def _code_files(record: Record) -> Iterator[tuple[str, int | None]]:
    """Paths and sizes, without the cost of an `Entry` for each of thousands."""
    text = record.text
    for found in _CODE_ENDING.finditer(text):
        end = found.end(1)
        yield text[text.rfind("\n", 0, end) + 1 : end], int(found[2]) if found[2] else None
    yield from ((entry.path, entry.size) for entry in record.matching(_TOOLS))


def _claimed_with(records: Records, record: Record, path: str, size: int) -> bool:
    """Whether the file is another distribution's, which is an overlap and no damage."""
    others = (other for other in records.claims.get((record.root, path.partition("/")[0]), []) if other is not record)
    return any(entry and entry.size == size for entry in (other.entry(path) for other in others))


def _use(path: str, loaded: dict[Capability, set[str]]) -> Capability | None:
    uses = [capability for capability, pattern in _LOADED_INDIRECTLY.items() if pattern.fullmatch(path)]
    uses += [capability for capability, modules in loaded.items() if module_name(path) in modules]
    return uses[0] if uses else None


def _damage(record: Record, files: list[DamagedFile]) -> Damage:
    files.sort(key=lambda file: (file.harm == "shortened", file.needed_for != "import", not file.needed_for))
    libraries = [file for file in files[_KEPT:] if not file.path.endswith(".py")][: 2 * _KEPT]
    kept = (*files[:_KEPT], *libraries)
    return Damage(record.name, record.version, kept, len(files), record.own_modules, record.about.installer)


def harm_to(host: Host, path: str, recorded_size: int | None) -> Harm | None:
    """What is wrong with a file that is not there with its recorded size."""
    status, is_source = host.stat(path), path.endswith(".py")
    if status is None:
        # Slim images keep only the bytecode, and a package can do without an empty `__init__.py`.
        is_spared = is_source and (host.exists(path + "c") or (recorded_size == 0 and path.endswith("__init__.py")))
        return None if is_spared else "missing"
    if not host.is_file(path):
        return "corrupt"
    if not recorded_size:
        return None
    if status.st_size == 0:
        return "empty"
    content = host.read_bytes(path, _SOURCE_LIMIT if is_source else len(_ELF64_LITTLE))
    if content is None:
        return "unreadable"
    if is_source:
        return _source_harm(content, recorded_size) if status.st_size < _SOURCE_LIMIT else None
    if _NOT_ELF.search(path):
        return "shortened" if status.st_size < recorded_size // 2 else None
    if content.startswith(_ELF64_LITTLE):
        return _elf_harm(path)
    return None if content.startswith(_OTHER_FORMATS) else "corrupt"


def _source_harm(source: bytes, recorded_size: int) -> Harm | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return "truncated" if len(source) < recorded_size else "corrupt"
    # An editor ends a file with a newline; a cut falls anywhere.
    if len(source) < recorded_size * 0.9 and not source.endswith(b"\n"):
        return "truncated"
    return "shortened" if len(source) < recorded_size // 2 else None


def _elf_harm(path: str) -> Harm | None:
    """strip and patchelf change a file's size, but leave headers that agree with it."""
    try:
        with open_file(path) as file:
            read_headers(file)
            sections_at = int.from_bytes(file.read(40, 8), "little")
    except BinaryError:
        return "truncated"
    return "shortened" if sections_at > file.size else None
