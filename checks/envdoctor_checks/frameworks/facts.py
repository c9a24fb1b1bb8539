"""What each framework needs of NVIDIA's libraries, and where the loader will find them."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from envdoctor.sdk.facts import INCIDENTAL, FilePath, frozen

# `after-torch`: only because `import torch` has loaded it. `off-path`: there is a copy where the loader does not look.
Reach = Literal["found", "after-torch", "off-path"]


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


FACTS = Frameworks
