"""The builds in which torch comes, and the one parser for their names: `cpu`, `cu124`, `rocm6.4`, `xpu`."""

import re
from typing import Literal, NamedTuple

Backend = Literal["cpu", "cuda", "rocm", "xpu"]


class BackendNames(NamedTuple):
    title: str
    # How the names of its variants begin.
    prefix: str
    # How the names of its own libraries end: `libtorch_hip.so`.
    library: str
    # The distributions under which PyTorch's index has a Triton for it.
    tritons: tuple[str, ...] = ()
    # How the name of its maker's runtime library begins, where extensions link to that.
    runtime: str | None = None


# https://download.pytorch.org/whl/
BACKENDS: dict[Backend, BackendNames] = {
    "rocm": BackendNames("ROCm", "rocm", "hip", ("triton-rocm", "pytorch-triton-rocm"), "libamdhip"),
    "xpu": BackendNames("XPU", "xpu", "xpu", ("triton-xpu", "pytorch-triton-xpu")),
    "cuda": BackendNames("CUDA", "cu", "cuda", ("pytorch-triton",), "libcudart."),
    "cpu": BackendNames("CPU", "cpu", "cpu"),
}
GPU_BACKENDS = tuple(backend for backend in BACKENDS if backend != "cpu")
VENDOR_TRITONS = tuple(name for names in BACKENDS.values() for name in names.tritons)
# For larger patterns. It has no capturing group, and admits nothing that a shell would act on.
VARIANT = r"(?:cpu|xpu|cu[0-9]{2,3}|rocm[0-9]{1,9}(?:\.[0-9]{1,9}){0,3})"
_VARIANT = re.compile(VARIANT)
_ONE_BUILD = re.compile(rf"\b{VARIANT}(/simple|/torch_stable\.html)?/?$")
_OFFICIAL = re.compile(rf"[0-9.]+(\.post[0-9]+)?(\+{VARIANT})?")


class Variant(NamedTuple):
    name: str
    backend: Backend
    # Of CUDA or ROCm: `12.4`.
    release: str | None


def parse_variant(name: str | None) -> Variant | None:
    if name is None or not _VARIANT.fullmatch(name):
        return None
    backend = next(backend for backend, names in BACKENDS.items() if name.startswith(names.prefix))
    number = name.removeprefix(BACKENDS[backend].prefix)
    return Variant(name, backend, f"{number[:-1]}.{number[-1]}" if backend == "cuda" else number or None)


def variant_of(version: str) -> Variant | None:
    """The one with which the local version begins: `2.6.0+rocm6.4.1.git1ded221d` is of `rocm6.4.1`."""
    found = _VARIANT.match(version.partition("+")[2])
    return parse_variant(found[0]) if found else None


def release_of_variant(name: str | None, backend: Backend) -> str | None:
    """`cu126` is 12.6 of CUDA, and no release of anything else."""
    variant = parse_variant(name)
    return variant.release if variant and variant.backend == backend else None


def names_a_build(index_url: str) -> bool:
    """Such an index has its own torch, which meets a pin that was meant for PyPI's."""
    return _ONE_BUILD.search(index_url) is not None


def is_official(version: str) -> bool:
    """A final release, from PyPI or PyTorch's index. Nightlies and anyone's own builds need not match their number."""
    return _OFFICIAL.fullmatch(version) is not None


def is_other_vendors(backend: object) -> bool:
    """Whether it is a build for GPUs that are not NVIDIA's."""
    return backend in GPU_BACKENDS and backend != "cuda"
