"""How each framework finds NVIDIA's libraries, which of them it needs, and where the loader will find them."""

import re
from collections.abc import Mapping
from dataclasses import field
from typing import Literal, NamedTuple

from envdoctor.sdk.facts import INCIDENTAL, FilePath, frozen

# `after-torch`: only because `import torch` has loaded it. `off-path`: there is a copy where the loader does not look.
Reach = Literal["found", "after-torch", "off-path"]


class Kind(NamedTuple):
    # Its top-level module, and its name in the table of releases.
    name: str
    # Patterns for its distributions with GPU code, and for the file in them that asks for NVIDIA's libraries.
    distributions: str
    library: str
    # Those that it opens while it runs, which the file does not list.
    opens: tuple[str, ...] = ()
    # The distribution that has no GPU code, and stands in its place.
    cpu_build: str | None = None
    # Its one wheel is also that of whoever has no GPU.
    serves_cpu: bool = False
    # Without a library it goes on, and uses the CPU.
    falls_back: bool = False
    # It looks in NVIDIA's wheels by itself.
    searches_wheels: bool = False
    # It refuses a cuDNN older than the one that it asks for, even within the major release.
    has_cudnn_floor: bool = False


KINDS = (
    Kind(
        "onnxruntime",
        r"onnxruntime-gpu",
        r"/libonnxruntime_providers_cuda\.so$",
        cpu_build="onnxruntime",
        falls_back=True,
    ),
    Kind("ctranslate2", r"ctranslate2", r"/libctranslate2[^/]*$", ("cublas",), serves_cpu=True),
    Kind("cupy", r"cupy(-cuda\d+x)?", r"/cuda/libs/cublas\.[^/]*$", ("nvrtc",)),
    Kind(
        "jax",
        r"jax-cuda\d+-plugin",
        r"/_versions\.so$",
        ("cudart", "cublas"),
        cpu_build="jaxlib",
        falls_back=True,
        searches_wheels=True,
        has_cudnn_floor=True,
    ),
    Kind(
        "tensorflow",
        r"tensorflow",
        r"/libtensorflow_framework\.so\.\d$",
        ("cudart", "cublas"),
        serves_cpu=True,
        falls_back=True,
        has_cudnn_floor=True,
    ),
)


def kind_of(distribution: str) -> Kind | None:
    return next((k for k in KINDS if re.fullmatch(k.distributions, distribution) or k.cpu_build == distribution), None)


@frozen
class CudaLibrary:
    reach: Reach
    folder: FilePath
    version: str | None = None


@frozen
class Framework:
    # Its distribution's.
    name: str
    version: str
    # Sonames. A build for the CPU has none.
    needs: tuple[str, ...] = ()
    # The oldest cuDNN that it takes: `9.3`.
    cudnn_floor: str | None = None
    # By soname, the first symbol that it needs and that library lacks.
    missing_symbols: Mapping[str, str] = field(default_factory=dict)
    # By soname, those that exist of the libraries that it or its other releases need.
    libraries: Mapping[str, CudaLibrary] = field(default_factory=dict)


@frozen
class Frameworks:
    installed: tuple[Framework, ...] = field(default=(), metadata=INCIDENTAL)
