"""The project whose manager keeps an environment in step with a lock file.

It may name private indexes and packages, so it is read when fixes are written and is no part of a snapshot.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from typing import Literal

from envdoctor.frozen import frozen

Manager = Literal["uv", "poetry", "pixi"]


@frozen
class Dependency:
    """One place where the project's file asks for a package."""

    name: str
    # The manager's options that select this place: `("--group", "dev")`. Empty for the main list.
    section: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    # A conda package, not a wheel.
    is_conda: bool = False
    # It has a marker, or stands where the manager's commands do not reach, so only a person can rewrite it.
    needs_editing: bool = False


@frozen
class ProjectIndex:
    name: str
    url: str
    # Only packages that name it come from it.
    explicit: bool = False
    # It stands in for PyPI.
    default: bool = False

    @classmethod
    def at(cls, url: str, variant: str | None) -> "ProjectIndex":
        """That of a variant of torch, or else a maker's own."""
        name = f"pytorch-{variant}" if variant else re.sub(r"\W", "-", url.split("/")[2])
        # ROCm's and Intel's builds need a Triton that only their index has, and a maker's index has dependencies.
        return cls(name, url, explicit=name.startswith(("pytorch-cpu", "pytorch-cu")))

    @property
    def uv_table(self) -> tuple[str, ...]:
        explicit = ["explicit = true"] if self.explicit else []
        return "", "[[tool.uv.index]]", f'name = "{self.name}"', f'url = "{self.url}"', *explicit


def uv_sources(sources: Mapping[str, ProjectIndex], declared: Sequence[ProjectIndex] = ()) -> Iterator[str]:
    """The lines of a pyproject.toml that tie each package to its index."""
    if sources:
        yield from ("", "[tool.uv.sources]")
    yield from (f'{name} = {{ index = "{index.name}" }}' for name, index in sources.items())
    yield from (line for index in dict.fromkeys(sources.values()) if index not in declared for line in index.uv_table)


@frozen
class Project:
    manager: Manager
    # Its pyproject.toml or pixi.toml.
    manifest: str
    dependencies: tuple[Dependency, ...] = ()
    # The packages that the file ties to an index, a URL or a path, and whether it does so only for some platforms.
    sources: Mapping[str, bool] = field(default_factory=dict)
    indexes: tuple[ProjectIndex, ...] = ()
    # The versions in the lock file, by name.
    locked: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # Whether the manager is on PATH and can add to the file.
    can_add: bool = False
    # pixi's name for the environment, the options for a package that is new to it, and its system requirement.
    environment: str = "default"
    new_section: tuple[str, ...] = ()
    cuda: str | None = None
    # Its lock file is to change, and nothing is to be installed.
    locks_only: bool = False

    def declared(self, name: str) -> list[Dependency]:
        return [dependency for dependency in self.dependencies if dependency.name == name]
