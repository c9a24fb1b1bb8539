"""What a project's file has to record of a fix, whichever manager owns it."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from envdoctor.catalogue import own_index
from envdoctor.fixes.conda import Conda
from envdoctor.fixes.installers import Command
from envdoctor.fixes.steps import installed_by, removed_by
from envdoctor.frozen import frozen
from envdoctor.model.fix import Install, InstallWithConda, Step, Uninstall
from envdoctor.model.project import Project, ProjectIndex

_SYNC = {"uv": "uv sync", "poetry": "poetry sync", "pixi": "pixi install"}


@frozen
class Append:
    """Lines for the end of the project's file, where the manager has no command that writes them."""

    path: str
    lines: tuple[str, ...]


Action = Command | Append


@frozen
class Wheel:
    name: str
    version: str
    # None for PyPI.
    index: ProjectIndex | None
    # Where the file has it, or is to have it.
    section: tuple[str, ...]
    extras: tuple[str, ...]

    @property
    def requirement(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"{self.name}{extras}=={self.version}"


@frozen
class ProjectChange:
    project: Project
    conda: Conda
    steps: tuple[Install | Uninstall | InstallWithConda, ...]

    @classmethod
    def of(cls, project: Project, conda: Conda, steps: Sequence[Step]) -> "ProjectChange":
        changes = (step for step in steps if isinstance(step, Install | Uninstall | InstallWithConda))
        return cls(project, conda, tuple(step for step in changes if _must_be_recorded(step, project, conda)))

    @cached_property
    def installs(self) -> list[Install]:
        return [step for step in self.steps if isinstance(step, Install)]

    @cached_property
    def wheels(self) -> list[Wheel]:
        wheels = {}
        for step in self.installs:
            for name, version in step.versions.items():
                if not self.conda.installs(name, step):
                    names = (name, *self.conda.packages_of([name]))
                    place = next((each for own in names for each in self.project.declared(own)), None)
                    section, extras = (place.section, place.extras) if place else (self.project.new_section, ())
                    wheels[name] = Wheel(name, version, self._index_for(name, step), section, extras)
        return list(wheels.values())

    @cached_property
    def conda_specs(self) -> list[str]:
        specs = [spec for step in self.installs for spec in self.conda.specs(step)]
        return specs + [spec for step in self.steps if isinstance(step, InstallWithConda) for spec in step.specs]

    @cached_property
    def removed(self) -> list[str]:
        """The packages that the file must no longer ask for."""
        staying = {wheel.name for wheel in self.wheels}
        return [name for name in removed_by(self.steps) if name not in staying and self.project.declared(name)]

    @property
    def has_commands(self) -> bool:
        """Whether the manager's commands can make it. If not, the file has to be edited by hand."""
        if not self.project.can_add or any(own_index(wheel.name) for wheel in self.wheels):
            return False
        for name in (*(wheel.name for wheel in self.wheels), *self.removed):
            places = self.project.declared(name)
            # Several of pixi's places are features that all apply. Several of uv's are often a choice of builds.
            is_ambiguous = len(places) > 1 and self.project.manager != "pixi"
            if is_ambiguous or any(place.needs_editing for place in places):
                return False
        return True

    def replaces(self, step: Step) -> bool:
        """Whether the manager does that step's work. uv and Poetry leave a removed package's files to the installer."""
        if isinstance(step, Uninstall):
            return self.project.manager == "pixi" and step in self.steps
        # A manager replaces another build of the same version by itself.
        moving = set(installed_by(self.steps))
        return step in self.steps or (isinstance(step, Install) and moving.issuperset(step.versions))

    @property
    def sync_warning(self) -> str:
        """For whoever makes the change with an installer."""
        edits = [
            f"ask for {wheel.requirement} from {wheel.index.url if wheel.index else 'PyPI'}" for wheel in self.wheels
        ]
        edits += [f"ask for {spec}" for spec in self.conda_specs]
        edits += [f"remove {name}" for name in self.removed]
        sync, file = _SYNC[self.project.manager], os.path.basename(self.project.manifest)
        return f"`{sync}` undoes this unless {file} is changed too: {'; '.join(edits)}"

    def notes(self) -> Iterator[str]:
        conditional = [wheel.name for wheel in self.wheels if self.project.sources.get(wheel.name)]
        if not self.has_commands:
            yield f"{self.sync_warning}."
        elif conditional:
            yield (
                f"The project's source for {' and '.join(conditional)} has a marker, which these commands drop. "
                "Put it back if the project is also used on other platforms."
            )

    def _index_for(self, name: str, step: Install) -> ProjectIndex | None:
        url = own_index(name) or step.index
        if url is None:
            return None
        for index in self.project.indexes:
            if index.name and index.url.rstrip("/") == url.rstrip("/"):
                return index
        label = f"pytorch-{step.variant}" if step.variant and url == step.index else url.split("/")[2]
        label = re.sub(r"[^\w-]", "-", label)
        while any(index.name == label for index in self.project.indexes):
            label += "-2"
        # ROCm's and Intel's builds need a Triton that only their index has, and a maker's index has dependencies.
        return ProjectIndex(label, url, explicit=label.startswith(("pytorch-cpu", "pytorch-cu")))


def grouped(wheels: Sequence[Wheel]) -> list[list[Wheel]]:
    """One command takes wheels of one index and one section."""
    groups: dict[object, list[Wheel]] = {}
    for wheel in wheels:
        groups.setdefault((wheel.index, wheel.section), []).append(wheel)
    return list(groups.values())


def _must_be_recorded(step: Install | Uninstall | InstallWithConda, project: Project, conda: Conda) -> bool:
    if isinstance(step, InstallWithConda):
        return project.manager == "pixi"
    if isinstance(step, Uninstall):
        return any(project.declared(name) for name in (*step.names, *conda.packages_of(step.names)))
    if project.manager == "pixi":
        return not step.reinstall or any(conda.installs(name, step) for name in step.versions)
    # What the lock file has already, a sync keeps.
    differing = [name for name, version in step.versions.items() if set(project.locked.get(name, ())) != {version}]
    return any(name in project.locked or not step.reinstall for name in differing)
