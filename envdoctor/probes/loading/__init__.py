"""What the dynamic loader will do with torch."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from envdoctor.binaries.faults import LoaderFault
from envdoctor.binaries.process import LoadOutcome
from envdoctor.model.fact import Unknown, known
from envdoctor.model.loading import LoadFault, Loading, Stage
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.loading.copies import Copies
from envdoctor.probes.loading.explanation import explain_faults
from envdoctor.probes.loading.later import later_loads
from envdoctor.probes.loading.mixtures import mixed_cudnn, mixed_torch
from envdoctor.probes.loading.torch_import import TorchProcess, probe_process
from envdoctor.probes.packs import probe_pack_loader

__all__ = ["TorchProcess", "explain_faults", "probe_loading", "probe_process"]

_NOTABLE = re.compile(
    r"lib(cu(?!rl|dnn_)|nv|nccl|amd|hip|hsa|roc|rccl|MIOpen|sycl|stdc\+\+|mkl_(core|rt)|openblas|[gi]?omp\d?[.-])"
)


@probe("loading")
def probe_loading(examination: Examination) -> Loading | Unknown:
    torch = examination.result(probe_process)
    if isinstance(torch, Unknown):
        other = known(examination.result(probe_pack_loader))
        return other.loading() if other else torch
    if not torch.imported and torch.failure is None:
        return Loading()
    later, copies = list(later_loads(torch)), Copies(examination)
    libraries = {each.file: each for each in (*torch.libraries, *(each for _, load in later for each in load.scope))}
    notable = (each for each in libraries.values() if _NOTABLE.match(os.path.basename(each.path)))
    if torch.failure:
        retry = partial(_faults_with, torch, "import")
        faults = list(explain_faults(examination, torch.failure, "torch", retry))
    else:
        faults = list(mixed_torch(examination, torch)) or list(_later_faults(examination, torch, later))
        if not any(fault.stage == "cudnn" for fault in faults):
            faults += mixed_cudnn(examination, torch)
    return Loading(tuple(map(copies.loaded, notable)), tuple(faults))


def _faults_with(torch: TorchProcess, stage: Stage, changes: Mapping[str, str | None]) -> Sequence[LoaderFault]:
    again = torch.emulator.import_torch(changes)
    later = later_loads(again) if stage != "import" else ()
    return (*again.faults, *(fault for when, load in later if when == stage for fault in load.faults))


def _later_faults(
    examination: Examination, torch: TorchProcess, later: list[tuple[Stage, LoadOutcome]]
) -> Iterator[LoadFault]:
    for stage in dict.fromkeys(stage for stage, load in later if load.faults):
        loads = [load for when, load in later if when == stage]
        together = LoadOutcome(
            loads[-1].process,
            tuple(fault for load in loads for fault in load.faults),
            tuple(library for load in loads for library in load.scope),
        )
        for fault in explain_faults(examination, together, "torch", partial(_faults_with, torch, stage)):
            yield replace(fault, stage=stage)
