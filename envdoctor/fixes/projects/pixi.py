"""A change of a pixi workspace, as commands."""

import os
from collections.abc import Iterator

from envdoctor.fixes.conda import name_in
from envdoctor.fixes.installers import Command, with_cuda_override
from envdoctor.fixes.projects.change import Action, Append, ProjectChange, Wheel
from envdoctor.fixes.steps import removed_by
from envdoctor.model.fix import CONDA_FORGE
from envdoctor.model.project import Dependency, Project
from envdoctor.model.variants import release_of_variant
from envdoctor.model.versions import release

_TABLES = {"--feature": "feature", "--platform": "target"}


def actions(change: ProjectChange) -> Iterator[Action]:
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
        yield from (_removal(place, edit) for place in old if place.section == section)
        if wheel.index or old:
            yield Append(project.manifest, _table(wheel, section, project))
        else:
            yield ["pixi", "add", *edit, *section, "--pypi", wheel.requirement]
    # Last, since pixi cannot read a file in which a feature has lost its only package.
    yield from (_removal(place, edit) for place in _unwanted(change))
    if project.locks_only:
        yield ["pixi", "lock", *manifest]
        return
    override = None if change.conda.sees_driver else cuda or project.cuda
    yield with_cuda_override(["pixi", "install", *manifest, "--environment", project.environment], override)


def _removal(place: Dependency, edit: list[str]) -> Command:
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


def _table(wheel: Wheel, section: tuple[str, ...], project: Project) -> tuple[str, ...]:
    keys = ["tool", "pixi"] if os.path.basename(project.manifest) == "pyproject.toml" else []
    keys += [*(_TABLES.get(word, word) for word in section), "pypi-dependencies", wheel.name]
    index = [f'index = "{wheel.index.url}"'] if wheel.index else []
    extras = [f"extras = {list(wheel.extras)}"] if wheel.extras else []
    return "", f"[{'.'.join(keys)}]", f'version = "=={wheel.version}"', *index, *extras
