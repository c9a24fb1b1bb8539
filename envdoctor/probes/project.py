"""What a project's files ask for, and which uv, Poetry or pixi project owns an environment."""

import base64
import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from envdoctor.errors import UsageError
from envdoctor.model.fact import known
from envdoctor.model.lock import CONDA_PLATFORMS
from envdoctor.model.project import Dependency, Project, ProjectIndex
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.versions import canonical_name
from envdoctor.probes.host import Host
from envdoctor.toml import parse_toml

_Table = Mapping[str, Any]
_LOCKED = re.compile(r'^\[\[package\]\]\r?\nname = "(.+)"\r?\nversion = "(.+)"', re.MULTILINE)


class Stated(NamedTuple):
    name: str
    specifier: str
    file: str
    # False where it may be listed only as another's dependency: in a constraint, or in a file that pins everything.
    is_used: bool = True


def stated_requirements(host: Host) -> list[Stated]:
    """From the nearest folder that has a pyproject.toml or a requirements.txt. What is not valid states nothing."""
    for folder in host.working_folders():
        pyproject, requirements = (os.path.join(folder, name) for name in ("pyproject.toml", "requirements.txt"))
        if host.is_file(pyproject) or host.is_file(requirements):
            return [*_in_pyproject(host, pyproject), *_in_requirements(host, requirements)]
    return []


def _in_pyproject(host: Host, path: str) -> Iterator[Stated]:
    if not (text := host.read_text(path)):
        return
    from envdoctor.locks import pyproject
    from envdoctor.locks.documents import TomlFile
    from envdoctor.locks.lock import PYTHON

    with contextlib.suppress(UsageError, ValueError, TypeError, AttributeError, LookupError, RecursionError):
        for entry in pyproject.read(TomlFile(path, text)).entries:
            if entry.name and entry.name != PYTHON:
                yield Stated(entry.name, entry.specifier, path, not entry.constraint)


def _in_requirements(host: Host, path: str) -> Iterator[Stated]:
    if (data := host.read_bytes(path)) is None:
        return
    from envdoctor.requirements import read_requirements

    entries = read_requirements(data, path, host.environ).entries
    is_frozen = all(entry.specifier.startswith("==") or entry.location for entry in entries)
    for entry in entries:
        if entry.name:
            yield Stated(entry.name, entry.specifier, entry.place.file, not (is_frozen or entry.constraint))


def find_project(host: Host, snapshot: Snapshot) -> Project | None:
    """A file that its own manager would reject gives a project to which nothing can be added."""
    python, packages = known(snapshot.python), known(snapshot.packages)
    if python is None or python.prefix is None:
        return None
    installers = {each.installer or "" for each in packages.distributions} if packages else set()
    installed_by_poetry = any(installer.lower().startswith("poetry") for installer in installers)
    if python.uv_project:
        project = Project("uv", python.uv_project)
    elif found := _pixi_environment(host, python.prefix):
        project = Project("pixi", found[0], environment=found[1])
    elif folder := _poetry_folder(host, python.prefix, installed_by_poetry):
        project = Project("poetry", os.path.join(folder, "pyproject.toml"))
    else:
        return None
    return read_project(host, project, snapshot.known_system.platform)


def read_project(host: Host, project: Project, platform: str) -> Project:
    """What its manifest says. If that cannot be read, the project as it was given."""
    try:
        document = parse_toml(host.read_text(project.manifest) or "")
        if project.manager == "pixi":
            return _pixi(host, project, document, CONDA_PLATFORMS.get(platform, platform))
        return (_uv if project.manager == "uv" else _poetry)(host, project.manifest, document)
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
        return project


def _pixi_environment(host: Host, prefix: str) -> tuple[str, str] | None:
    try:
        note = json.loads(host.read_text(os.path.join(prefix, "conda-meta", "pixi")) or "")
        manifests, name = [str(note["manifest_path"])], str(note["environment_name"])
    except (ValueError, TypeError, KeyError):
        manifests, name = [], os.path.basename(prefix)
    # The folder may have been moved since pixi wrote that note.
    workspace, inside, _ = prefix.rpartition(os.path.join(os.sep + ".pixi", "envs", ""))
    if inside:
        manifests = [os.path.join(workspace, file) for file in ("pixi.toml", "pyproject.toml")] + manifests
    return next(((manifest, name) for manifest in manifests if host.is_file(manifest)), None)


def _poetry_folder(host: Host, prefix: str, installed_by_poetry: bool) -> str | None:
    """Poetry's environment is the project's `.venv`, is named after the project's path, or is the active one."""
    beside = [os.path.dirname(prefix)] if os.path.basename(prefix) == ".venv" else []
    is_from_its_cache = re.search(r"-[\w-]{8}-py3\.\d+t?$", prefix)
    for folder in (*beside, *host.working_folders()):
        if host.is_file(os.path.join(folder, "poetry.lock")):
            digest = hashlib.sha256(os.fsencode(os.path.normcase(host.real_path(folder)))).digest()
            is_named_after_it = f"-{base64.urlsafe_b64encode(digest).decode()[:8]}-py" in os.path.basename(prefix)
            if folder in beside or is_named_after_it or (installed_by_poetry and not is_from_its_cache):
                return folder
    return None


def _locked(host: Host, manifest: str, lock: str) -> dict[str, frozenset[str]]:
    """Both managers write each name and version at the head of its table. Parsing megabytes would take seconds."""
    versions: dict[str, frozenset[str]] = {}
    for name, version in _LOCKED.findall(host.read_text(os.path.join(os.path.dirname(manifest), lock)) or ""):
        versions[canonical_name(name)] = versions.get(canonical_name(name), frozenset()) | {version}
    return versions


def _requirements(lines: list[Any], section: tuple[str, ...] = (), fixed: bool = False) -> Iterator[Dependency]:
    from packaging.requirements import Requirement

    # A dependency group may include another, as a table.
    for each in (Requirement(line) for line in lines if isinstance(line, str)):
        extras, needs_editing = tuple(sorted(each.extras)), fixed or each.marker is not None
        yield Dependency(canonical_name(each.name), section, extras, needs_editing=needs_editing)


def _standard_dependencies(document: _Table) -> Iterator[Dependency]:
    """Those of a pyproject.toml's `[project]` and `[dependency-groups]`."""
    project = document.get("project", {})
    yield from _requirements(project.get("dependencies", []))
    for extra, lines in project.get("optional-dependencies", {}).items():
        yield from _requirements(lines, ("--optional", extra))
    for group, lines in document.get("dependency-groups", {}).items():
        yield from _requirements(lines, ("--group", group))


def _uv(host: Host, manifest: str, document: _Table) -> Project:
    settings = document.get("tool", {}).get("uv", {})
    dependencies = [*_standard_dependencies(document), *_requirements(settings.get("dev-dependencies", []), ("--dev",))]
    for key in ("constraint-dependencies", "override-dependencies"):
        dependencies += _requirements(settings.get(key, []), fixed=True)
    indexes = [
        ProjectIndex(index.get("name", ""), index["url"], index.get("explicit", False), index.get("default", False))
        for index in settings.get("index", [])
    ]
    indexes += [
        ProjectIndex("", url) for url in (*settings.get("extra-index-url", []), *settings.get("find-links", []))
    ]
    indexes += [ProjectIndex("", settings["index-url"], default=True)] if "index-url" in settings else []
    sources = {
        canonical_name(name): isinstance(source, list) or "marker" in source
        for name, source in settings.get("sources", {}).items()
    }
    can_add = "project" in document and host.which("uv") is not None
    locked = _locked(host, manifest, "uv.lock")
    return Project("uv", manifest, tuple(dependencies), sources, tuple(indexes), locked, can_add)


def _poetry(host: Host, manifest: str, document: _Table) -> Project:
    settings = document.get("tool", {}).get("poetry", {})
    tables: dict[tuple[str, ...], _Table] = {(): settings.get("dependencies", {})}
    tables[("--group", "dev")] = settings.get("dev-dependencies", {})
    for group, table in settings.get("group", {}).items():
        tables["--group", group] = {**tables.get(("--group", group), {}), **table.get("dependencies", {})}
    dependencies = list(_standard_dependencies(document))
    standard = {dependency.name for dependency in dependencies}
    sources = {}
    for section, table in tables.items():
        for written, value in table.items():
            name, details = canonical_name(written), value if isinstance(value, dict) else {}
            conditions = {"markers", "platform", "python", "optional"}
            is_conditional = isinstance(value, list) or not conditions.isdisjoint(details)
            if "source" in details:
                sources[name] = is_conditional
            # Beside `[project]`, an entry here only adds a source to the one there.
            if name != "python" and (is_conditional or name not in standard):
                extras = tuple(details.get("extras", ()))
                dependencies.append(Dependency(name, section, extras, needs_editing=is_conditional))
    indexes = tuple(
        ProjectIndex(source["name"], source.get("url", ""), source.get("priority") == "explicit")
        for source in settings.get("source", [])
    )
    locked = _locked(host, manifest, "poetry.lock")
    return Project("poetry", manifest, tuple(dependencies), sources, indexes, locked, host.which("poetry") is not None)


def _pixi(host: Host, found: Project, document: _Table, platform: str) -> Project:
    is_pyproject = os.path.basename(found.manifest) == "pyproject.toml"
    settings = document.get("tool", {}).get("pixi", {}) if is_pyproject else document
    environment = settings.get("environments", {}).get(found.environment, [])
    if isinstance(environment, list):
        environment = {"features": environment}
    features: dict[tuple[str, ...], _Table] = {} if environment.get("no-default-feature") else {(): settings}
    features |= {("--feature", name): settings.get("feature", {}).get(name, {}) for name in environment["features"]}
    dependencies = list(_requirements(document.get("project", {}).get("dependencies", []))) if is_pyproject else []
    for section, feature in features.items():
        for_platform = feature.get("target", {}).get(platform, {})
        dependencies += _pixi_dependencies(feature, section)
        dependencies += _pixi_dependencies(for_platform, (*section, "--platform", platform))
    # A build for this platform may not exist for the workspace's others.
    platforms = settings.get("workspace", settings.get("project", {})).get("platforms", [])
    only_here = ("--platform", platform) if len(platforms) > 1 else ()
    required = [feature.get("system-requirements", {}).get("cuda") for feature in features.values()]
    return replace(
        found,
        dependencies=tuple(dependencies),
        can_add=host.which("pixi") is not None,
        new_section=(*next(iter(features), ()), *only_here),
        cuda=next((str(version) for version in required if version), None),
    )


def _pixi_dependencies(table: _Table, section: tuple[str, ...]) -> Iterator[Dependency]:
    for name in table.get("dependencies", {}):
        yield Dependency(name, section, is_conda=True)
    for name, value in table.get("pypi-dependencies", {}).items():
        extras = value.get("extras", ()) if isinstance(value, dict) else ()
        yield Dependency(canonical_name(name), section, extras=tuple(extras))
