"""The libraries that a CUDA build of torch loads only at first use, when `import torch` has long succeeded."""

import os
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.faults import LibraryNotFound
from envdoctor.binaries.process import LoadOutcome, Process
from envdoctor.binaries.search import FoundLibrary
from envdoctor.model.loading import Stage
from envdoctor.probes.loading.torch_import import TorchProcess, load_part_of_torch

_CUDNN_PARTS = {
    "libcudnn.so.8": ("ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"),
    "libcudnn.so.9": ("graph", "ops", "cnn", "adv", "engines_precompiled", "engines_runtime_compiled", "heuristic"),
}
# Some distributions of cuDNN leave these out.
_OPTIONAL_PARTS = ("engines_precompiled", "engines_runtime_compiled", "heuristic")


def later_loads(torch: TorchProcess) -> Iterator[tuple[Stage, LoadOutcome]]:
    """An absent driver is none of their faults."""
    for stage, outcome in _attempts(torch) if torch.imported else ():
        yield stage, replace(outcome, faults=tuple(fault for fault in outcome.faults if fault.name != "libcuda.so.1"))


def _attempts(torch: TorchProcess) -> Iterator[tuple[Stage, LoadOutcome]]:
    process, folder = torch.process, f"{torch.emulator.folder}/lib"
    if cudnn := cudnn_of(process):
        yield from (("cudnn", outcome) for outcome in _cudnn_parts(process, cudnn))
    bridge, caller = process.read(f"{folder}/libcaffe2_nvrtc.so"), process.by_name.get("libtorch_cpu.so")
    for name in bridge.needed if isinstance(bridge, ElfFile) else ():
        if name.startswith("libnvrtc"):
            outcome = process.load(name, caller=caller, check_symbols=False)
            # Failing that, torch tries its bridge, which has a search path of its own.
            yield (
                "nvrtc",
                process.load(f"{folder}/libcaffe2_nvrtc.so", check_symbols=False) if outcome.faults else outcome,
            )
    if isinstance(process.read(linalg := f"{folder}/libtorch_cuda_linalg.so"), ElfFile):
        yield "linalg", load_part_of_torch(process, linalg)


def cudnn_of(process: Process) -> FoundLibrary | None:
    return next((process.by_name[name] for name in _CUDNN_PARTS if name in process.by_name), None)


def _cudnn_parts(process: Process, cudnn: FoundLibrary) -> Iterator[LoadOutcome]:
    soname = next(name for name in _CUDNN_PARTS if process.by_name.get(name) is cudnn)
    # cuDNN asks for its exact release first.
    suffixes = dict.fromkeys(
        name.partition(".so")[2] for name in (os.path.basename(os.path.realpath(cudnn.path)), soname)
    )
    home = os.path.dirname(cudnn.path)
    for part in _CUDNN_PARTS[soname]:
        for name in (f"libcudnn_{part}.so{suffix}" for suffix in suffixes):
            outcome = process.load(name, caller=cudnn, check_symbols=False)
            if outcome.scope:
                break
        parts = (library for library in outcome.scope if library.name.startswith("libcudnn"))
        if any(os.path.dirname(library.path) != home for library in parts):
            outcome = process.load(name, caller=cudnn)
        if outcome.scope or part not in _OPTIONAL_PARTS or not isinstance(outcome.faults[0], LibraryNotFound):
            yield outcome
        process = outcome.process
