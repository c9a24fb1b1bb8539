"""What a framework is built for. The checks of drivers and GPU code ask this, and never for a framework by name."""

from envdoctor.frozen import frozen
from envdoctor.model.fact import NOT_PROBED, FilePath, Unknown
from envdoctor.model.variants import Backend


@frozen
class Runtime:
    # That of its pack, and the one by which findings call it.
    name: str
    version: str
    backend: Backend | Unknown = NOT_PROBED
    # The name of its wheel index: `cu124`.
    variant: str | None = None
    cuda: str | None = None
    # `sm_86` for machine code, `compute_90` for PTX, `gfx942`.
    archs: tuple[str, ...] | Unknown = NOT_PROBED
    folder: FilePath | None = None
    # Patterns of its smoke tests on a CUDA device, beside torch's.
    gpu_tests: tuple[str, ...] = ()
    # For the head of a report: its language, and what it is.
    headline: tuple[str, str] | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"
