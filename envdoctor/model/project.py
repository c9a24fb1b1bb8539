"""The project whose manager keeps an environment in step with a lock file.

It may name private indexes and packages, so it is read when fixes are written and is no part of a snapshot.
"""

from collections.abc import Mapping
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
    specifier: str = ""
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
    can_add: bool = True
    # pixi's name for the environment, the options for a package that is new to it, and its system requirement.
    environment: str = "default"
    new_section: tuple[str, ...] = ()
    cuda: str | None = None
    # Its lock file is to change, and nothing is to be installed.
    locks_only: bool = False

    def declared(self, name: str) -> list[Dependency]:
        return [dependency for dependency in self.dependencies if dependency.name == name]
