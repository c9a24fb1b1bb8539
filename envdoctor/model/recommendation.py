"""A pinned set of packages for one machine, or the reasons why there is none."""

from envdoctor.frozen import frozen
from envdoctor.model.gpu import Gpu


@frozen
class Pinned:
    name: str
    version: str
    # With its extras, and the variant's tag where the wheel has one: `torch==2.5.1+cu121`.
    requirement: str
    # None for PyPI.
    index_url: str | None = None


@frozen
class PassedOver:
    # `2.16.0+cu132`, newest first.
    builds: tuple[str, ...]
    # Follows "torch 2.16.0+cu132".
    reason: str


@frozen
class Recommendation:
    python: str | None
    platform: str
    glibc: str | None
    gpus: tuple[Gpu, ...]
    driver: str | None
    # None when nothing works.
    variant: str | None = None
    packages: tuple[Pinned, ...] = ()
    commands: tuple[str, ...] = ()
    minimum_driver: str | None = None
    notes: tuple[str, ...] = ()
    passed_over: tuple[PassedOver, ...] = ()
    # Why nothing works.
    collision: str | None = None
    # For a whole project: the tool that resolved it, and the index options of its file.
    resolver: str | None = None
    sources: tuple[str, ...] = ()

    @property
    def indexes(self) -> list[str]:
        return list(dict.fromkeys(each.index_url for each in self.packages if each.index_url))
