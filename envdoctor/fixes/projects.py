"""Changes of packages in the terms of uv, Poetry or pixi, whose next sync would undo what an installer did."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from envdoctor.catalogue import own_index
from envdoctor.fixes.installers import Command, Conda, name_in, with_cuda_override
from envdoctor.fixes.steps import installed_by, removed_by
from envdoctor.frozen import frozen
from envdoctor.model.fix import CONDA_FORGE, Install, InstallWithConda, Step, Uninstall
from envdoctor.model.project import Dependency, Project, ProjectIndex, uv_sources
from envdoctor.model.variants import names_a_build, release_of_variant
from envdoctor.model.versions import public, release

_SYNC = {"uv": "uv sync", "poetry": "poetry sync", "pixi": "pixi install"}
_PYPI = ProjectIndex("pypi", "https://pypi.org/simple", explicit=True)
_PIXI_TABLES = {"--feature": "feature", "--platform": "target"}


@frozen
class Append:
    """Lines for the end of the project's file, where the manager has no command that writes them."""

    lines: tuple[str, ...]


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

    def actions(self) -> Iterator[Command | Append]:
        return {"uv": _uv_actions, "poetry": _poetry_actions, "pixi": _pixi_actions}[self.project.manager](self)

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
        new = ProjectIndex.at(url, step.variant if url == step.index else None)
        label = re.sub(r"\W", "-", new.name)
        while any(index.name == label for index in self.project.indexes):
            label += "-2"
        return replace(new, name=label)


def _grouped(wheels: Sequence[Wheel]) -> list[list[Wheel]]:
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


def _uv_actions(change: ProjectChange) -> Iterator[Command | Append]:
    project, wheels = change.project, _with_indexes(change)
    folder = ["--project", os.path.dirname(project.manifest)]
    # Only a removal takes a package's old source away.
    for name in (*change.removed, *(wheel.name for wheel in wheels if wheel.name in project.sources)):
        for place in project.declared(name):
            yield ["uv", "remove", *folder, "--frozen", *place.section, name]
    # `uv add` alone would put the index ahead of PyPI for every package.
    for index in dict.fromkeys(wheel.index for wheel in wheels):
        if index and index.explicit and index not in project.indexes:
            yield Append(index.uv_table)
    groups = _grouped(wheels)
    last = ["--no-sync"] if project.locks_only else []
    for group in groups:
        own = group[0].index
        source = ["--index", f"{own.name}={own.url}"] if own else []
        not_yet = last if group is groups[-1] else ["--frozen"]
        yield ["uv", "add", *folder, *not_yet, *group[0].section, *(wheel.requirement for wheel in group), *source]
    if not groups:
        yield ["uv", "lock", *folder]


def pyproject_lines(change: ProjectChange) -> str:
    """What uv's commands would write."""
    wheels = _with_indexes(change)
    sources = {wheel.name: wheel.index for wheel in wheels if wheel.index}
    lines = [f"# nothing may depend on {', '.join(change.removed)} any more"] if change.removed else []
    if wheels:
        lines += ["[project]", "dependencies = [", *(f'    "{public(wheel.requirement)}",' for wheel in wheels), "]"]
    if stale := [wheel.name for wheel in wheels if wheel.name in change.project.sources and not wheel.index]:
        lines += ["", f"# remove {', '.join(stale)} from [tool.uv.sources]"]
    if any(map(own_index, sources)):
        lines += ["", "[tool.uv]", 'index-strategy = "unsafe-best-match"']
    return "\n".join([*lines, *uv_sources(sources, change.project.indexes)]) + "\n"


def _with_indexes(change: ProjectChange) -> list[Wheel]:
    """PyPI, or what stands in for it, has to be named where an index of another build would be asked first."""
    indexes = change.project.indexes
    if not any(names_a_build(index.url) and not index.explicit for index in indexes):
        return change.wheels
    general = (index for index in indexes if index.name and not names_a_build(index.url))
    pypi = next((index for index in general if index.default or index.name == _PYPI.name), _PYPI)
    return [wheel if wheel.index else replace(wheel, index=pypi) for wheel in change.wheels]


def _poetry_actions(change: ProjectChange) -> Iterator[Command]:
    project, groups = change.project, _grouped(change.wheels)
    poetry = ["poetry", "--directory", os.path.dirname(project.manifest)]
    only_lock = ["--lock"] if project.locks_only else []
    # Every `add` resolves, and would stumble over the old versions of those that are still to come.
    for name in (*change.removed, *(wheel.name for group in groups[1:] for wheel in group)):
        for place in project.declared(name):
            in_group = place.section if "--group" in place.section else ()
            yield [*poetry, "remove", "--lock", *in_group, name]
    for group in groups:
        index, source = group[0].index, []
        if index:
            if index not in project.indexes:
                priority = "explicit" if index.explicit else "supplemental"
                yield [*poetry, "source", "add", f"--priority={priority}", index.name, index.url]
            source = ["--source", index.name]
        elif any(names_a_build(each.url) for each in project.indexes):
            # Unless a source is named, a package keeps its old one.
            asked = [each for each in project.indexes if not each.explicit]
            general = [each.name for each in asked if not names_a_build(each.url)]
            # Poetry leaves PyPI out once the project has a primary source.
            if asked and not general:
                yield [*poetry, "source", "add", "PyPI"]
            source = ["--source", general[0] if general else "PyPI"]
        yield [*poetry, "add", *only_lock, *group[0].section, *source, *(wheel.requirement for wheel in group)]


def _pixi_actions(change: ProjectChange) -> Iterator[Command | Append]:
    project = change.project
    manifest = ["--manifest-path", project.manifest]
    # Nothing is solved until the file is whole again.
    edit = [*manifest, "--frozen", "--no-install"]
    cuda = next(
        (release_of_variant(step.variant, "cuda") for step in change.installs if step.channel == CONDA_FORGE), None
    )
    if cuda and release(project.cuda)[:1] != release(cuda)[:1]:
        feature = project.new_section[:2] if "--feature" in project.new_section else ()
        yield ["pixi", "workspace", *manifest, "system-requirements", "add", *feature, "cuda", str(release(cuda)[0])]
    yield from _conda_additions(change, edit)
    for wheel in change.wheels:
        # The old entry may name another index, which `pixi add` can neither drop nor set.
        old = [place for place in project.declared(wheel.name) if not place.is_conda]
        section = _for_this_platform(wheel.section, project)
        yield from (_pixi_removal(place, edit) for place in old if place.section == section)
        if wheel.index or old:
            yield Append(_pixi_table(wheel, section, project))
        else:
            yield ["pixi", "add", *edit, *section, "--pypi", wheel.requirement]
    # Last, since pixi cannot read a file in which a feature has lost its only package.
    yield from (_pixi_removal(place, edit) for place in _unwanted(change))
    if project.locks_only:
        yield ["pixi", "lock", *manifest]
        return
    override = None if change.conda.sees_driver else cuda or project.cuda
    yield with_cuda_override(["pixi", "install", *manifest, "--environment", project.environment], override)


def _pixi_removal(place: Dependency, edit: list[str]) -> Command:
    kind = [] if place.is_conda else ["--pypi"]
    return ["pixi", "remove", *edit, *place.section, *kind, place.name]


def _unwanted(change: ProjectChange) -> list[Dependency]:
    names = [name for step in change.installs for name in change.conda.in_the_way_of(step)]
    for name in removed_by(change.steps):
        names += [name, *change.conda.packages_of([name])]
    wheels = {wheel.name for wheel in change.wheels}
    condas = {name_in(spec) for spec in change.conda_specs}
    places = (place for name in dict.fromkeys(names) for place in change.project.declared(name))
    return [place for place in places if place.name not in (condas if place.is_conda else wheels)]


def _conda_additions(change: ProjectChange, edit: list[str]) -> Iterator[Command]:
    project = change.project
    by_section: dict[tuple[str, ...], list[str]] = {}
    for spec in change.conda_specs:
        places = [place.section for place in project.declared(name_in(spec)) if place.is_conda]
        for section in dict.fromkeys(_for_this_platform(each, project) for each in places or [project.new_section]):
            by_section.setdefault(section, []).append(spec)
    for section, specs in by_section.items():
        yield ["pixi", "add", *edit, *section, *specs]


def _for_this_platform(section: tuple[str, ...], project: Project) -> tuple[str, ...]:
    platform = project.new_section[-2:] if "--platform" in project.new_section else ()
    return section if "--platform" in section else (*section, *platform)


def _pixi_table(wheel: Wheel, section: tuple[str, ...], project: Project) -> tuple[str, ...]:
    keys = ["tool", "pixi"] if os.path.basename(project.manifest) == "pyproject.toml" else []
    keys += [*(_PIXI_TABLES.get(word, word) for word in section), "pypi-dependencies", wheel.name]
    index = [f'index = "{wheel.index.url}"'] if wheel.index else []
    extras = [f"extras = {list(wheel.extras)}"] if wheel.extras else []
    return "", f"[{'.'.join(keys)}]", f'version = "=={wheel.version}"', *index, *extras
