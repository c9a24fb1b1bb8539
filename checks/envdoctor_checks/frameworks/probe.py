"""Follows the loader from each framework to NVIDIA's libraries, in a process that has imported torch."""

import os
import re
from collections.abc import Iterator, Mapping

from envdoctor.sdk.facts import Unknown
from envdoctor.sdk.loading import Binder, Copies, FoundLibrary, Process, probe_gpu_code, probe_process
from envdoctor.sdk.probing import ElfFile, Examination, Record, probe_records
from envdoctor.sdk.tables import words
from envdoctor.sdk.versions import major
from envdoctor_checks.frameworks.facts import CudaLibrary, Framework, Frameworks, Kind, Reach, kind_of

_NVIDIAS = re.compile(r"lib(cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|nvrtc)\w*\.so\.[\d.]+")
_CUDA_11_NAMES = {"libcudart.so.11": "libcudart.so.11.0", "libnvrtc.so.11": "libnvrtc.so.11.2"}
# A wheel may bring cuDNN's entry point under a name of its own, and leave out the parts that do the work.
_BUNDLED_CUDNN = re.compile(r"libcudnn-\w+\.so\.(\d+)")
_CUDNN_PARTS = {"8": ("ops_infer", "cnn_infer"), "9": ("ops", "cnn")}
_LOWER_BOUND = re.compile(r"[>=~]= ?(\d+\.\d+)")


def describe(examination: Examination) -> Frameworks | Unknown:
    records = examination.need(probe_records)
    cudas = {code.name: code.cuda for code in examination.need(probe_gpu_code)}
    torch = examination.need(probe_process)
    if torch.torch_fails:
        return Unknown("torch does not load, so it is not known which libraries it brings")
    installed = []
    for record in records.all:
        name = record.distribution.name
        if records.of(name) is not record or not (kind := kind_of(name)):
            continue
        paths = (path for path in records.shared_objects(name) if re.search(kind.library, path))
        file = next((file for file in map(torch.process.read, paths) if isinstance(file, ElfFile)), None)
        if file and (cuda := cudas.get(name)):
            asker = FoundLibrary(file.path, file.path, file)
            asked = (each.specifier for each in record.about.declared if each.name.startswith("nvidia-cudnn"))
            cudnn = next((bound[1] for bound in map(_LOWER_BOUND.search, asked) if bound), None)
            needs = tuple(dict.fromkeys(_needs(kind, file, major(cuda), cudnn)))
            floor, symbols = cudnn if kind.has_cudnn_floor else None, _missing_symbols(torch.process, asker)
            libraries = _located(examination, torch.process, kind, record, asker, needs)
            installed.append(Framework(name, record.distribution.version, needs, floor, symbols, libraries))
        elif name == kind.cpu_build and name not in cudas:
            libraries = _located(examination, torch.process, kind, record, torch.process.search.program, ())
            installed.append(Framework(name, record.distribution.version, libraries=libraries))
    return Frameworks(tuple(installed))


def _needs(kind: Kind, file: ElfFile, cuda: str, cudnn: str | None) -> Iterator[str]:
    yield from filter(_NVIDIAS.fullmatch, file.needed)
    for name in (f"lib{stem}.so.{cuda}" for stem in kind.opens):
        yield _CUDA_11_NAMES.get(name, name)
    for bundled in filter(None, map(_BUNDLED_CUDNN.match, file.needed)):
        yield from (f"libcudnn_{part}.so.{bundled[1]}" for part in _CUDNN_PARTS.get(bundled[1], ()))
    if cudnn:
        yield f"libcudnn.so.{major(cudnn)}"


def _located(
    examination: Examination, process: Process, kind: Kind, record: Record, asker: FoundLibrary, needs: tuple[str, ...]
) -> Mapping[str, CudaLibrary]:
    rows = examination.matrix.rows("frameworks").values()
    of_others = (name for row in rows if row["framework"] == kind.name for name in words(row["needs"]))
    searches = kind.searches_wheels or any(each.name == "cuda-pathfinder" for each in record.about.declared)
    copies, located = Copies(examination), {}
    for name in dict.fromkeys((*needs, *of_others)):
        own, loaded = process.search.find(name, asker, None), process.by_name.get(name)
        reach: Reach = "found"
        if isinstance(own, FoundLibrary):
            path: str | None = (loaded or own).path
        elif loaded:
            path, reach = loaded.path, "after-torch"
        else:
            path, reach = next(copies.others(name, process, asker, None), None), "off-path"
        if path:
            copy = copies.at(path)
            located[name] = CudaLibrary("found" if searches else reach, os.path.dirname(copy.path), copy.version)
    return located


def _missing_symbols(process: Process, asker: FoundLibrary) -> dict[str, str]:
    """A later release of CUDA adds functions under the same soname. Their references name the library."""
    names = filter(_NVIDIAS.fullmatch, asker.file.needed)
    found = {name: process.by_name.get(name) or process.search.find(name, asker, None) for name in names}
    providers = {name: each for name, each in found.items() if isinstance(each, FoundLibrary)}
    faults = Binder((), providers, lazy=False).bind([asker], (b"_Z",))
    return {fault.name: fault.missing[0] for fault in faults if fault.name in providers}
