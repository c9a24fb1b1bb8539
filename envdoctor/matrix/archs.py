"""Which compiled code runs on which GPU.

The rules are those of DEVICE_REQUIREMENT in torch/cuda/__init__.py (2.14.1 and 2.16.0).
"""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from envdoctor.model.versions import release

_NAME = re.compile(r"(?:(sm|compute)[_ -]?)?([1-9][0-9]?)\.?([0-9])([af]?)", re.IGNORECASE)
_JETSON = {(5, 3), (6, 2), (7, 2), (8, 7)}
_ORIN = (8, 7)
_ORIN_RUNS_AMPERE_FROM_CUDA = (13, 2)
_RENAMED = {(10, 1): (11, 0)}  # Thor, in CUDA 13
# https://llvm.org/docs/AMDGPUUsage.html, "AMDGPU Generic Processors". SPIR-V is compiled when it is loaded.
_GENERIC = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx9[45].",
    "gfx10-1-generic": "gfx101.",
    "gfx10-3-generic": "gfx103.",
    "gfx11-generic": "gfx11[05].",
    "gfx12-generic": "gfx120.",
    "amdgcnspirv": ".*",
}


class Sm(NamedTuple):
    """A compute capability. These sort from oldest to newest."""

    major: int
    minor: int
    suffix: str = ""
    ptx: bool = False

    @property
    def capability(self) -> tuple[int, int]:
        return self.major, self.minor

    @property
    def number(self) -> int:
        """90 for sm_90a, as Triton counts."""
        return self.major * 10 + self.minor

    @property
    def name(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.number}{self.suffix}"


def parse_sm(name: str) -> Sm | None:
    """Read 'sm_90a', 'SM90', 'compute_120' or '8.9'; None for anything else, such as 'gfx942' or a bare '89'."""
    match = _NAME.fullmatch(name.strip())
    if not match or not (match[1] or "." in name):
        return None
    return Sm(int(match[2]), int(match[3]), match[4].lower(), (match[1] or "").lower() == "compute")


def sm_number(arch: str | None) -> int | None:
    sm = parse_sm(arch or "")
    return sm.number if sm else None


def expand_archs(words: Iterable[str]) -> tuple[str, ...]:
    """Names for a list in TORCH_CUDA_ARCH_LIST's notation: '12.0+PTX' is sm_120 and compute_120."""
    names = []
    for word in words:
        sm = parse_sm(word.removesuffix("+PTX"))
        names.append(sm.name if sm else word)
        if sm and word.endswith("+PTX"):
            names.append(sm._replace(ptx=True).name)
    return tuple(names)


def how_it_runs(compiled: Iterable[str], gpu_arch: str, cuda: str | None = None) -> Literal["cubin", "ptx"] | None:
    """How a build with the `compiled` architectures, made with CUDA `cuda`, runs on a GPU; None if it does not.

    'ptx' also needs a driver as new as the build's CUDA. An AMD target runs, as 'cubin', on that target alone,
    unless it is a generic one.
    """
    gpu = parse_sm(gpu_arch)
    if gpu is None:
        target = _gfx_target(gpu_arch)
        runs = any(re.fullmatch(_GENERIC.get(code, re.escape(code)), target) for code in map(_gfx_target, compiled))
        return "cubin" if target.startswith("gfx") and runs else None
    device = _RENAMED.get(gpu.capability, gpu.capability)
    running = [code for code in map(parse_sm, compiled) if code and _runs(code, device, cuda)]
    if not running:
        return None
    return "ptx" if all(code.ptx for code in running) else "cubin"


def _gfx_target(name: str) -> str:
    return name.partition(":")[0].strip().lower()


def _runs(code: Sm, device: tuple[int, int], cuda: str | None) -> bool:
    built = _RENAMED.get(code.capability, code.capability)
    if built == device:
        return True
    if code.suffix == "a" or built > device:
        return False
    if code.ptx and not code.suffix:
        return True
    if built[0] != device[0] or built in _JETSON:
        return False
    return device not in _JETSON or (device == _ORIN and release(cuda or "") >= _ORIN_RUNS_AMPERE_FROM_CUDA)
