"""Follows the loader through one library of a package, and tells torch's faults from the others."""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from envdoctor.binaries.binding import Binder
from envdoctor.binaries.faults import LibraryNotFound, LoaderFault, UndefinedSymbols
from envdoctor.binaries.process import LoadOutcome, Process
from envdoctor.binaries.reading import ElfError
from envdoctor.frozen import frozen
from envdoctor.model.extensions import AbiDifference, Unlinkable
from envdoctor.model.runtime import Torch
from envdoctor.model.variants import BACKENDS, GPU_BACKENDS, Backend
from envdoctor.probes.extensions.discovery import TORCH_LIBRARY

# Gives the path of a library that the package can be expected to load beforehand.
Provider = Callable[[str], str | None]

# As GCC writes them, and as Visual C++ does.
TORCH_CXX_SYMBOL = re.compile(
    r"_Z(?:T[VIS]|GV|T[HW])?Z?N?K?[RO]?(?:3c10|4c10d|2at|5torch|6caffe2)|_ZN8pybind11.*N2at"
    r"|\?.*@(?:c10d?|at|torch|caffe2)@@"
)
_TORCH_C_SYMBOL = re.compile(r"aoti_torch_|torch_|THP")
_CUDA_RUNTIME = re.compile(r"(?:lib)?(?:cudart|cublas|cublasLt|nvrtc)(?:\.so\.|64_)(\d\d)")
_DRIVER = re.compile(r"libcuda\.so|libnvidia-")
_BACKEND_LIBRARIES = {
    backend: (
        *(f"{part}_{names.library}" for part in ("libtorch", "libc10", "torch", "c10")),
        *filter(None, [names.runtime]),
    )
    for backend, names in BACKENDS.items()
    if backend in GPU_BACKENDS
}


@frozen
class LinkVerdict:
    library: str
    # An absent NVIDIA driver is not among its faults.
    faults: tuple[LoaderFault, ...]
    unlinkable: Unlinkable | None = None

    @property
    def loads(self) -> bool:
        return not (self.unlinkable or self.faults)


def backend_of(needed: tuple[str, ...]) -> tuple[Backend, str | None]:
    """The backend and the CUDA major that these needed libraries show."""
    backends = [kind for kind, starts in _BACKEND_LIBRARIES.items() if any(name.startswith(starts) for name in needed)]
    return backends[0] if backends else "cpu", next(
        (found[1] for found in map(_CUDA_RUNTIME.match, needed) if found), None
    )


def unlinkable(path: str, faults: Iterable[LoaderFault], symbols: Sequence[str], torch: Torch) -> Unlinkable | None:
    """`symbols` are those that it needs of torch, and does not get."""
    absent = [fault.name for fault in faults if isinstance(fault, LibraryNotFound)]
    if foreign := [name for name in dict.fromkeys(absent) if _is_of_another_variant(name, torch)]:
        return Unlinkable("variant", path, foreign[0], len(foreign) - 1)
    # Old releases split libtorch_cuda in two.
    if gone := [name for name in absent if TORCH_LIBRARY.fullmatch(name)]:
        return Unlinkable("version", path, gone[0])
    if not symbols:
        return None
    other_abi = [name for name in symbols if _is_of_the_other_abi(name, torch)]
    difference: AbiDifference = "cxx11-abi" if other_abi else "version"
    return Unlinkable(difference, path, (other_abi or symbols)[0][:300], len(symbols) - 1)


def without_driver(outcome: LoadOutcome) -> LoadOutcome:
    faults = [each for each in outcome.faults if not (isinstance(each, LibraryNotFound) and _DRIVER.match(each.name))]
    return replace(outcome, faults=tuple(faults))


def load_with_provided(path: str, process: Process, provider: Provider, tried: set[str]) -> LoadOutcome:
    tried.add(path)
    outcome = process.load(path)
    for fault in outcome.faults:
        if isinstance(fault, LibraryNotFound) and (earlier := provider(fault.name)) and earlier not in tried:
            first = load_with_provided(earlier, process, provider, tried)
            return first if first.faults else load_with_provided(path, first.process, provider, tried)
    return outcome


def _is_of_another_variant(name: str, torch: Torch) -> bool:
    backend, cuda = backend_of((name,))
    if cuda:
        return cuda != (torch.cuda or "").partition(".")[0]
    return backend not in ("cpu", torch.backend)


def undefined_in_torch(outcome: LoadOutcome) -> list[str]:
    faults = [fault for fault in outcome.faults if isinstance(fault, UndefinedSymbols)]
    absent = [fault.name for fault in outcome.faults if isinstance(fault, LibraryNotFound)]
    # The loader stops at an absent driver or FFmpeg, but what it would meet next can be known all the same.
    if absent and outcome.scope and not any(map(TORCH_LIBRARY.fullmatch, absent)):
        scope = (*outcome.process.global_scope, *outcome.scope)
        with contextlib.suppress(ElfError):
            faults = list(Binder(scope, outcome.process.by_name, lazy=False).undefined(outcome.scope[0], ()))
    names = (name for fault in faults for name in fault.symbols)
    return [name for name in names if TORCH_CXX_SYMBOL.match(name) or _TORCH_C_SYMBOL.match(name)]


def _is_of_the_other_abi(symbol: str, torch: Torch) -> bool:
    """std::string is `Ss` in the old ABI's names, and lies in `__cxx11` in the new."""
    if "cxx11" in symbol:
        return torch.cxx11_abi is False
    return torch.cxx11_abi is True and "Ss" in symbol
