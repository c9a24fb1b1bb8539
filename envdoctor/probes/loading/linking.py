"""What is asked of a system's loader, and which of its faults show that a library was built for another torch."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from envdoctor.binaries.search import LoaderFault
from envdoctor.frozen import frozen
from envdoctor.model.extensions import AbiDifference, Unlinkable
from envdoctor.model.loading import LoadFault, Loading
from envdoctor.model.runtime import Torch
from envdoctor.model.variants import BACKENDS, GPU_BACKENDS, Backend
from envdoctor.model.versions import major

# Gives the path of a library that the package can be expected to load beforehand.
Provider = Callable[[str], str | None]

_TORCH_PARTS = "|".join(names.library for names in BACKENDS.values())
TORCH_LIBRARY = re.compile(rf"(?:lib)?(?:torch|c10)(?:_(?:{_TORCH_PARTS}|cuda\w+|python))?\.(?:so|dll)")
# As GCC writes them, and as Visual C++ does.
TORCH_CXX_SYMBOL = re.compile(
    r"_Z(?:T[VIS]|GV|T[HW])?Z?N?K?[RO]?(?:3c10|4c10d|2at|5torch|6caffe2)|_ZN8pybind11.*N2at"
    r"|\?.*@(?:c10d?|at|torch|caffe2)@@"
)
_CUDA_RUNTIME = re.compile(r"(?:lib)?(?:cudart|cublas|cublasLt|nvrtc)(?:\.so\.|64_)(\d\d)")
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
    # Gives the facts of those faults, for the package of this name. That takes time, so it is not done for all.
    explain: Callable[[str], tuple[LoadFault, ...]]
    unlinkable: Unlinkable | None = None

    @property
    def loads(self) -> bool:
        return not (self.unlinkable or self.faults)


class Binary(Protocol):
    needed: tuple[str, ...]

    def undefined_names(self) -> list[str]: ...


class Loader(Protocol):
    """It has followed `import torch`. Without torch, neither of these two is true."""

    torch_imports: bool
    torch_fails: bool

    def loading(self) -> Loading: ...

    def read(self, path: str) -> Binary | None: ...

    def judge(self, path: str, provider: Provider, torch: Torch | None = None) -> LinkVerdict:
        """`torch` is given for a library that links to it."""


def backend_of(needed: Sequence[str]) -> tuple[Backend, str | None]:
    """The backend and the CUDA major that these needed libraries show."""
    backends = (kind for kind, starts in _BACKEND_LIBRARIES.items() if any(name.startswith(starts) for name in needed))
    majors = (found[1] for found in map(_CUDA_RUNTIME.match, needed) if found)
    return next(backends, "cpu"), next(majors, None)


def unlinkable(path: str, faults: Iterable[LoaderFault], symbols: Sequence[str], torch: Torch) -> Unlinkable | None:
    """`symbols` are those that it needs of torch, and does not get."""
    absent = [fault.name for fault in faults if fault.kind == "not-found"]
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


def _is_of_another_variant(name: str, torch: Torch) -> bool:
    backend, cuda = backend_of((name,))
    return cuda != major(torch.cuda) if cuda else backend not in ("cpu", torch.backend)


def _is_of_the_other_abi(symbol: str, torch: Torch) -> bool:
    """std::string is `Ss` in the old ABI's names, and lies in `__cxx11` in the new."""
    if "cxx11" in symbol:
        return torch.cxx11_abi is False
    return torch.cxx11_abi is True and "Ss" in symbol
