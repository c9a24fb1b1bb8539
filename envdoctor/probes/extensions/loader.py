"""What is asked of a system's loader about the packages beside torch, and glibc's answers."""

from collections.abc import Mapping
from typing import Protocol

from envdoctor.binaries.elf import ElfFile
from envdoctor.binaries.faults import LoaderFault
from envdoctor.binaries.process import LoadOutcome
from envdoctor.model.fact import Unknown
from envdoctor.model.loading import LoadFault
from envdoctor.model.runtime import Torch
from envdoctor.probes.examination import Examination
from envdoctor.probes.extensions.discovery import Binary
from envdoctor.probes.extensions.linking import (
    LinkVerdict,
    Provider,
    load_with_provided,
    undefined_in_torch,
    unlinkable,
    without_driver,
)
from envdoctor.probes.loading import TorchProcess, explain_faults, probe_process
from envdoctor.probes.packs import probe_pack_loader


class Loader(Protocol):
    """It has followed `import torch`. Without torch, neither of these two is true."""

    torch_imports: bool
    torch_fails: bool

    def read(self, path: str) -> Binary | None: ...

    def judge(self, path: str, torch: Torch, provider: Provider) -> LinkVerdict:
        """For a library that links to torch."""

    def judge_standalone(self, path: str, provider: Provider) -> LinkVerdict: ...

    def explain(self, package: str, verdict: LinkVerdict) -> tuple[LoadFault, ...]: ...


def loader_of(examination: Examination) -> Loader | Unknown:
    loaded = examination.result(probe_process)
    if isinstance(loaded, Unknown):
        return examination.result(probe_pack_loader) or loaded
    return _Glibc(examination, loaded)


class _Glibc:
    def __init__(self, examination: Examination, loaded: TorchProcess) -> None:
        self._examination, self._loaded = examination, loaded
        self.torch_imports, self.torch_fails = loaded.imported, bool(loaded.faults)
        self._outcomes: dict[str, LoadOutcome] = {}

    def read(self, path: str) -> Binary | None:
        file = self._loaded.process.read(path)
        return file if isinstance(file, ElfFile) else None

    def judge(self, path: str, torch: Torch, provider: Provider) -> LinkVerdict:
        outcome = load_with_provided(path, self._loaded.process, provider, set())
        self._outcomes[path] = without_driver(outcome)
        refused = unlinkable(path, outcome.faults, undefined_in_torch(outcome), torch)
        return LinkVerdict(path, self._outcomes[path].faults, refused)

    def judge_standalone(self, path: str, provider: Provider) -> LinkVerdict:
        # Their symbols are many, and come from libraries of their own, to which their RPATH leads.
        self._outcomes[path] = without_driver(self._loaded.process.load(path, check_symbols=False))
        return LinkVerdict(path, self._outcomes[path].faults)

    def explain(self, package: str, verdict: LinkVerdict) -> tuple[LoadFault, ...]:
        def retry(changes: Mapping[str, str | None]) -> tuple[LoaderFault, ...]:
            again = self._loaded.emulator.import_torch(changes)
            return again.faults or without_driver(again.process.load(verdict.library)).faults

        return explain_faults(self._examination, self._outcomes[verdict.library], package, retry)
