"""Parts of another torch or another cuDNN that load without complaint, under the front of the installed one."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.search import FoundLibrary
from envdoctor.model.fact import known
from envdoctor.model.loading import LibraryCopy, LoadFault, VariableChange
from envdoctor.model.versions import release
from envdoctor.probes.examination import Examination
from envdoctor.probes.loading.copies import Copies
from envdoctor.probes.loading.later import cudnn_of, later_loads
from envdoctor.probes.loading.remedies import candidate_changes
from envdoctor.probes.loading.torch_import import TorchProcess, is_part_of_torch
from envdoctor.probes.metadata import read_version_file
from envdoctor.probes.packs import probe_torch

# A library that a variable brought in, and the path of the copy that it displaces.
Stray = tuple[FoundLibrary, str]


def mixed_torch(examination: Examination, torch: TorchProcess) -> Iterator[LoadFault]:
    installed, stray = known(examination.result(probe_torch)), _stray_of_torch(torch)
    if installed is None or stray is None:
        return
    # A wheel states its version in one file, and a LibTorch archive in another.
    host, root = examination.host, os.path.dirname(os.path.dirname(os.path.abspath(stray[0].path)))
    version = read_version_file(host, f"{root}/version.py").get("__version__")
    version = version or (host.read_text(f"{root}/build-version", 100) or "").strip() or None
    if release(version) != release(installed.version):
        front = LibraryCopy("torch", installed.folder or "", installed.version)
        winner = replace(Copies(examination).loaded(stray[0]), version=version)
        yield _fault(examination, torch, front, winner, stray[1], _stray_of_torch)


def mixed_cudnn(examination: Examination, torch: TorchProcess) -> Iterator[LoadFault]:
    cudnn = cudnn_of(torch.process)
    if cudnn and (stray := _stray_of_cudnn(torch)):
        front, winner = map(Copies(examination).loaded, (cudnn, stray[0]))
        if not front.version or release(front.version)[:3] != release(winner.version)[:3]:
            yield replace(_fault(examination, torch, front, winner, stray[1], _stray_of_cudnn), stage="cudnn")


def _stray_of_torch(torch: TorchProcess) -> Stray | None:
    return _displacing(torch, filter(is_part_of_torch, torch.libraries), f"{torch.emulator.folder}/lib")


def _stray_of_cudnn(torch: TorchProcess) -> Stray | None:
    cudnn = cudnn_of(torch.process)
    if cudnn is None or not torch.process.search.library_path:
        return None
    parts = (load.scope[0] for stage, load in later_loads(torch) if stage == "cudnn" and load.scope)
    return _displacing(torch, parts, os.path.dirname(cudnn.path))


def _displacing(torch: TorchProcess, libraries: Iterator[FoundLibrary], home: str) -> Stray | None:
    for library in libraries:
        if library.route in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
            path = f"{home}/{os.path.basename(library.path)}"
            if isinstance(own := torch.process.read(path), ElfFile) and own is not library.file:
                return library, path
    return None


def _fault(
    examination: Examination,
    torch: TorchProcess,
    front: LibraryCopy,
    winner: LibraryCopy,
    displaced: str,
    find_stray: Callable[[TorchProcess], Stray | None],
) -> LoadFault:
    def cures(change: VariableChange) -> bool:
        again = torch.emulator.import_torch({change.name: change.value})
        return again.imported and find_stray(again) is None

    good = Copies(examination).at(displaced)
    changes = tuple(filter(cures, candidate_changes(examination.host, winner, good)))
    return LoadFault("mixed", "torch", winner.name, front, winner=winner, good_copy=good, changes=changes)
