"""A change of a Poetry project, as commands."""

import os
from collections.abc import Iterator

from envdoctor.fixes.installers import Command
from envdoctor.fixes.projects.change import ProjectChange, grouped
from envdoctor.model.variants import names_a_build


def actions(change: ProjectChange) -> Iterator[Command]:
    project, groups = change.project, grouped(change.wheels)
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
