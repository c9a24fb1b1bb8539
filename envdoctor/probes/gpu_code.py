"""The GPU code of every installed distribution but torch, whose own probe says what it is built for."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

from envdoctor import catalogue
from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.gpu_code import Unit, UnreadableCode, gpu_code_of
from envdoctor.binaries.reading import BinaryError
from envdoctor.matrix import Matrix
from envdoctor.model.fact import known
from envdoctor.model.runtime import GpuCode, KernelGroup, Torch, Use, in_order
from envdoctor.model.variants import Backend
from envdoctor.model.versions import minor, release
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.extensions import probe_extensions
from envdoctor.probes.extensions.discovery import libraries_of, survives_a_failed_load
from envdoctor.probes.host import Host
from envdoctor.probes.loading.linking import TORCH_LIBRARY, backend_of
from envdoctor.probes.packs import probe_torch
from envdoctor.probes.records import Record, probe_records

# The vendors' own libraries keep most of their kernels in private forms, so what can be read of them would mislead.
_VENDORS_PACKAGE = re.compile(r"torch|(pytorch-)?triton.*|nvidia-(?!dali).*|cutensor.*|rocm-sdk-.*|amd-torch.*")
_VENDORS_LIBRARY = re.compile(
    r"(lib)?(cu(blas|dnn|fft|rand|solver|sparse|tensor|dart)|n(ccl|pp|vjpeg|vrtc|vinfer|vshmem)|rccl|MIOpen"
    r"|(roc|hip)(blas|fft|rand|solver|sparse)|torch_(cuda|hip))"
)
_BUILD = re.compile(r"(?<![a-z])(cuda|cu|rocm)[_-]?(\d{2,3})(?!\d)")
_MODULE = re.compile(r"\.(cpython-[^/]*|abi3)\.so$|\.pyd$|/_[^/]*$")
_SOURCE = re.compile(r"\.py,")
_HAS_CODE = re.compile(r"^\s*(def|class|import|from) ", re.MULTILINE)
_LOADER = re.compile(r"CDLL|cdll|[lL]oad_?[lL]ibrary|dlopen")
_MOST_SOURCES = 100
_MOST_LIBRARIES = 200
_MOST_GROUPS = 24
# A source file without kernels still leaves an image, of at most this size.
_EMPTY_IMAGE = 2304


@probe("gpu_code")
def probe_gpu_code(examination: Examination) -> tuple[GpuCode, ...]:
    records, found = examination.need(probe_records), []
    for name, record in records.by_name.items():
        if not _VENDORS_PACKAGE.fullmatch(name) and not catalogue.ships_a_library(name):
            root, shipped = libraries_of(examination.host, records, record)
            found.append(_describe(examination, record, root, shipped) if shipped else None)
    return tuple(filter(None, found))


def _describe(examination: Examination, record: Record, root: str, shipped: Sequence[str]) -> GpuCode | None:
    host, name, torch = examination.host, record.name, known(examination.result(probe_torch))
    own = [path for path in shipped if not _VENDORS_LIBRARY.match(os.path.basename(path))]
    package, variable = catalogue.packages().get(name), None
    if package and package.build_variable and torch:
        variable = package.build_variable.format("ROCM" if torch.hip else "CUDA")
    override = host.environ.get(variable) if variable else None
    units, unread = _read(_chosen_builds(record, own, root, torch, override))
    if not units:
        return GpuCode(name, record.version, unread=unread) if unread else None
    needs = {path: _needed_by(path) for path in units}
    follows_torch = bool(variable) or any(TORCH_LIBRARY.fullmatch(each) for names in needs.values() for each in names)
    backends = {path: _backend(units[path]) for path in units}
    backend = next((each for each in backends.values() if torch and each == torch.backend), min(backends.values()))
    if follows_torch and torch and torch.backend != backend:
        return None
    paths = [path for path in units if backends[path] == backend]
    loaded = paths if catalogue.in_stack(name) else _loaded_libraries(host, record, paths, own)
    kept = {path: units[path] for path in loaded or paths}
    versions = {image.ptx for each in kept.values() for unit in each for image in unit if image.ptx}
    ptx = max(versions, key=release, default=None)
    _, major = backend_of([needed for path in kept for needed in needs[path]])
    groups = _groups(kept)
    return GpuCode(
        name,
        record.version,
        backend,
        groups[:_MOST_GROUPS],
        _cuda(examination.matrix, major, ptx),
        ptx,
        _use(examination, record, root, paths[0]) if loaded else "unused",
        follows_torch,
        variable if override else None,
        from_index=_is_from_an_index(record),
        unread=unread or ("has too many kinds of GPU code to list" if groups[_MOST_GROUPS:] else None),
    )


def _chosen_builds(
    record: Record, paths: Sequence[str], root: str, torch: Torch | None, override: str | None
) -> list[str]:
    """Of libraries that are named for a release of CUDA or ROCm, only the one for torch's."""
    chosen, families = [], dict[tuple[str, str], dict[str, str]]()
    for path in paths:
        if build := _BUILD.search(path, len(root)):
            backend = "rocm" if build[1] == "rocm" else "cuda"
            families.setdefault((backend, path[: build.start()] + path[build.end() :]), {})[build[2]] = path
        else:
            chosen.append(path)
    for (backend, _), builds in families.items():
        if torch and torch.backend == backend and (len(builds) > 1 or override):
            number = override or _nearest(list(builds), minor(torch.cuda or torch.hip))
            chosen += [builds[number]] if number in builds else []
        elif len(builds) == 1 or not (torch and record.distribution.requirement_on("torch")):
            chosen += builds.values()
    return chosen


def _nearest(numbers: list[str], wanted: str) -> str | None:
    """Within the major release: the newest that is no newer, or else the oldest. `124` stands for 12.4."""
    same_major = sorted((each for each in numbers if each.startswith(wanted.partition(".")[0])), key=int)
    digits = wanted.replace(".", "")
    older = [each for each in same_major if digits.isdecimal() and int(each) <= int(digits)]
    return older[-1] if older else next(iter(same_major), None)


def _loaded_libraries(host: Host, record: Record, paths: Sequence[str], shipped: Sequence[str]) -> list[str]:
    """Modules, what another library needs, and what its Python may load. In doubt, a library counts as loaded."""
    if all(map(_MODULE.search, paths)):
        return list(paths)
    entries = list(islice(record.matching(_SOURCE), _MOST_SOURCES))
    source = "\n".join(host.read_text(record.absolute(entry.path), 1 << 18) or "" for entry in entries)
    # A package without code of its own is there for the sake of its libraries.
    if len(entries) == _MOST_SOURCES or not _HAS_CODE.search(source):
        return list(paths)
    words = " ".join([source, *(name for path in shipped for name in _needed_by(path))])
    named = [path for path in shipped if _is_named(path, words)]
    if _LOADER.search(source) and not any(_is_named(path, source) for path in named):
        return list(paths)
    return [path for path in paths if _MODULE.search(path) or path in named]


def _is_named(path: str, text: str) -> bool:
    stem = re.split(r"[.\d]", os.path.basename(path))[0].removeprefix("lib")
    return stem in text


def _needed_by(path: str) -> tuple[str, ...]:
    try:
        if path.endswith((".dll", ".pyd")):
            from envdoctor.binaries.pe import PeFile

            return PeFile(path).needed
        return ElfFile(path).needed
    except BinaryError:
        return ()


def _read(paths: Sequence[str]) -> tuple[dict[str, list[Unit]], str | None]:
    """The code of those that have any, and why some could not be read."""
    units: dict[str, list[Unit]] = {}
    unread = None
    for path in paths:
        if len(units) == _MOST_LIBRARIES:
            return units, f"was left out, since {_MOST_LIBRARIES} had been read"
        try:
            if found := gpu_code_of(path):
                units[path] = found
        except UnreadableCode as error:
            unread = str(error)
        except BinaryError:
            # It is absent or damaged, which other probes report, or it is a linker's script.
            continue
    return units, unread


def _backend(units: Sequence[Unit]) -> Backend:
    return "cuda" if units[0][0].arch.startswith(("sm_", "compute_")) else "rocm"


def _groups(units: Mapping[str, Sequence[Unit]]) -> tuple[KernelGroup, ...]:
    """The largest first. Libraries whose names differ only in digits are alternatives, such as one for each GPU."""
    families: dict[str, list[Sequence[Unit]]] = {}
    for path, each in units.items():
        with_kernels = [unit for unit in each if max(image.size for image in unit) > _EMPTY_IMAGE]
        families.setdefault(re.sub(r"\d+[af]?", "", path), []).append(with_kernels or each)
    counts: Counter[tuple[str, ...]] = Counter()
    for first, *others in families.values():
        if others:
            archs = {image.arch for each in (first, *others) for unit in each for image in unit}
            counts[in_order(archs)] += len(first)
        else:
            counts.update(in_order({image.arch for image in unit}) for unit in first)
    return tuple(KernelGroup(*item) for item in counts.most_common())


def _cuda(matrix: Matrix, major: str | None, ptx: str | None) -> str | None:
    """Each release of nvcc writes its own version of PTX. Where the runtime is another major, that counts."""
    rows = [row for row in matrix.cuda_releases() if ptx and row.ptx and release(row.ptx) <= release(ptx)]
    exact = [row.version for row in rows if row.ptx == ptx]
    by_ptx = exact[-1] if exact else next((row.version.partition(".")[0] for row in rows), None)
    return by_ptx if by_ptx and major in (None, by_ptx.partition(".")[0]) else major


def _use(examination: Examination, record: Record, root: str, library: str) -> Use:
    name, extensions = record.name, known(examination.result(probe_extensions))
    extension = extensions.get(name) if extensions else None
    if extension and extension.unlinkable:
        return "unused"
    if catalogue.matches("gpu_is_optional", name) or (extension and extension.optional):
        return "optional"
    top = os.path.relpath(library, root).partition(os.sep)[0]
    source = "" if catalogue.in_stack(name) else examination.host.read_text(f"{root}/{top}/__init__.py", 1 << 18)
    return "optional" if survives_a_failed_load(source or "") else "needed"


def _is_from_an_index(record: Record) -> bool:
    is_wheel = record.metadata.endswith(".dist-info") and record.about.installer != "conda"
    return is_wheel and not record.about.file("direct_url.json")
