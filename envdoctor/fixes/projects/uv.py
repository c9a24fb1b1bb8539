"""A change of a uv project, as commands and as lines for its pyproject.toml."""

import os
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.catalogue import own_index
from envdoctor.fixes.projects.change import Action, Append, ProjectChange, Wheel, grouped
from envdoctor.model.project import ProjectIndex
from envdoctor.model.variants import names_a_build
from envdoctor.model.versions import public

_PYPI = ProjectIndex("pypi", "https://pypi.org/simple", explicit=True)


def actions(change: ProjectChange) -> Iterator[Action]:
    project, wheels = change.project, _with_indexes(change)
    folder = ["--project", os.path.dirname(project.manifest)]
    # Only a removal takes a package's old source away.
    for name in (*change.removed, *(wheel.name for wheel in wheels if wheel.name in project.sources)):
        for place in project.declared(name):
            yield ["uv", "remove", *folder, "--frozen", *place.section, name]
    # `uv add` alone would put the index ahead of PyPI for every package.
    for index in _new_indexes(change, wheels):
        if index.explicit:
            yield Append(project.manifest, _table(index))
    groups = grouped(wheels)
    last = ["--no-sync"] if project.locks_only else []
    for group in groups:
        own = group[0].index
        source = ["--index", f"{own.name}={own.url}"] if own else []
        not_yet = last if group is groups[-1] else ["--frozen"]
        yield ["uv", "add", *folder, *not_yet, *group[0].section, *(wheel.requirement for wheel in group), *source]
    if not groups:
        yield ["uv", "lock", *folder]


def pyproject_lines(change: ProjectChange) -> str:
    wheels = _with_indexes(change)
    sources = {wheel.name: wheel.index for wheel in wheels if wheel.index}
    lines = [f"# nothing may depend on {', '.join(change.removed)} any more"] if change.removed else []
    if wheels:
        lines += ["[project]", "dependencies = [", *(f'    "{public(wheel.requirement)}",' for wheel in wheels), "]"]
    if stale := [wheel.name for wheel in wheels if wheel.name in change.project.sources and not wheel.index]:
        lines += ["", f"# remove {', '.join(stale)} from [tool.uv.sources]"]
    if any(map(own_index, sources)):
        lines += ["", "[tool.uv]", 'index-strategy = "unsafe-best-match"']
    if sources:
        lines += ["", "[tool.uv.sources]"]
        lines += [f'{name} = {{ index = "{index.name}" }}' for name, index in sources.items()]
    for index in _new_indexes(change, wheels):
        lines += _table(index)
    return "\n".join(lines) + "\n"


def _with_indexes(change: ProjectChange) -> list[Wheel]:
    """PyPI, or what stands in for it, has to be named where an index of another build would be asked first."""
    indexes = change.project.indexes
    if not any(names_a_build(index.url) and not index.explicit for index in indexes):
        return change.wheels
    general = (index for index in indexes if index.name and not names_a_build(index.url))
    pypi = next((index for index in general if index.default or index.name == _PYPI.name), _PYPI)
    return [wheel if wheel.index else replace(wheel, index=pypi) for wheel in change.wheels]


def _new_indexes(change: ProjectChange, wheels: list[Wheel]) -> list[ProjectIndex]:
    return list(dict.fromkeys(w.index for w in wheels if w.index and w.index not in change.project.indexes))


def _table(index: ProjectIndex) -> tuple[str, ...]:
    explicit = ["explicit = true"] if index.explicit else []
    return "", "[[tool.uv.index]]", f'name = "{index.name}"', f'url = "{index.url}"', *explicit
