"""Modules that something earlier on the import path hides: those of the stack, and those that torch imports."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache

from envdoctor.model.integrity import Copy, Shadow
from envdoctor.model.python import Interpreter
from envdoctor.model.versions import release
from envdoctor.probes.host import Host
from envdoctor.probes.import_statements import lacked_by, loaded_by
from envdoctor.probes.packages import import_folders
from envdoctor.probes.records import Records

# Namespaces that many distributions share, and build tools of which any copy will do.
_UNWATCHED = {"nvidia", "cuda", "setuptools", "ninja"}
_PYTHON_TAG = re.compile(r"\.cpython-3(\d{1,2}t?)m?-[\w-]+\.so,")
# Frozen or loaded before any script starts, and `test`, which many projects have and nothing imports.
_NEVER_HIDDEN = {"abc", "codecs", "encodings", "genericpath", "io", "os", "posixpath", "site", "stat", "test"}
_REQUIRED = ("typing_extensions", "filelock", "sympy", "mpmath", "networkx", "jinja2", "fsspec")


def find_shadows(host: Host, python: Interpreter, records: Records) -> Iterator[Shadow]:
    modules = {module for record in records.stack for module in record.own_modules or [record.name]} - _UNWATCHED
    folders = import_folders(host, python)
    on_path = set(map(host.real_path, folders))
    safe_path = host.environ.get("PYTHONSAFEPATH") and release(python.version) >= (3, 11)
    working = [] if safe_path else [folder for folder in host.working_folders()[:1] if folder not in on_path]
    listings = {folder: set(host.list_dir(folder)) for folder in (*working, *folders)}

    def routed(shadow: Shadow) -> Shadow:
        if shadow.first.folder in working:
            return replace(shadow, inside_package="__init__.py" in listings[shadow.first.folder])
        return _with_route(host, python, shadow)

    for module in sorted(modules):
        copies = [copy for folder in listings if (copy := _copy_in(host, records, folder, listings[folder], module))]
        installed = [copy for copy in copies[1:] if copy.name]
        hidden = next((copy for copy in installed if copy.folder == python.site_packages), next(iter(installed), None))
        if hidden is None:
            continue
        for first in copies[: copies.index(hidden)]:
            if host.real_path(first.path) == host.real_path(hidden.path):
                break
            yield routed(Shadow(module, replace(first, pythons=_pythons(records, first)), hidden, "working-folder"))
    if torch := records.of("torch"):
        yield from map(routed, _hidden_from_torch(host, records, torch.root, listings))


def _copy_in(host: Host, records: Records, folder: str, names: set[str], module: str) -> Copy | None:
    """A folder without `__init__.py` is a namespace, which yields to any real module later on the path."""
    if module in names and host.is_file(os.path.join(folder, module, "__init__.py")):
        entry = module
    elif f"{module}.py" in names and host.is_file(os.path.join(folder, f"{module}.py")):
        entry = f"{module}.py"
    else:
        return None
    path = os.path.join(folder, entry)
    owners = records.claims.get((folder, entry)) or [
        record for record in records.all if record.root == folder and record.name == module == entry
    ]
    if owners:
        return Copy(path, folder, owners[0].name, owners[0].version)
    return Copy(path, folder, module) if entry == module and _is_built(host, path) else Copy(path, folder)


def _pythons(records: Records, copy: Copy) -> tuple[str, ...]:
    owners = records.claims.get((copy.folder, os.path.basename(copy.path)), [])
    return tuple(sorted({f"3.{minor}" for record in owners for minor in _PYTHON_TAG.findall(record.text)}))


def _is_built(host: Host, package: str) -> bool:
    """A copy or a build of the real thing, though without metadata."""
    return any(host.list_dir(os.path.join(package, folder), "*.so") for folder in ("", "_C", "_core", "core"))


def _with_route(host: Host, python: Interpreter, shadow: Shadow) -> Shadow:
    folder = host.real_path(shadow.first.folder)
    entries = host.environ["PYTHONPATH"].split(os.pathsep) if host.environ.get("PYTHONPATH") else []
    others = tuple(entry for entry in entries if host.real_path(entry) != folder)
    if len(others) < len(entries):
        return replace(shadow, route="pythonpath", other_entries=others)
    if python.user_site and folder == host.real_path(python.user_site):
        return replace(shadow, route="user-site")
    if shadow.first.folder != python.site_packages and (pth := _pth_naming(host, python, shadow.first.folder)):
        return replace(shadow, route="pth", pth_file=pth)
    return replace(shadow, route="environment")


def _pth_naming(host: Host, python: Interpreter, folder: str) -> str | None:
    for site in python.sys_path:
        for name in host.list_dir(site, "*.pth"):
            text = host.read_text(os.path.join(site, name), 65536) or ""
            if folder in text or folder in (os.path.normpath(os.path.join(site, line)) for line in text.splitlines()):
                return os.path.join(site, name)
    return None


def _hidden_from_torch(host: Host, records: Records, root: str, listings: Mapping[str, set[str]]) -> Iterator[Shadow]:
    """`listings` are in the order of the import path, and `root` holds torch. Imports are followed only on a clash."""
    stdlib = next((folder for folder, names in listings.items() if {"os.py", "runpy.py"} <= names), None)
    if stdlib is None:
        return
    homes = dict.fromkeys(_modules(listings.get(root, set())).intersection(_REQUIRED), root)
    homes |= dict.fromkeys(_modules(listings[stdlib]) - _NEVER_HIDDEN, stdlib)
    imported = cache(lambda: loaded_by(host, ["torch"], root, stdlib))
    for folder, names in listings.items():
        if folder == stdlib:
            return
        for module in sorted(_modules(names).intersection(homes)):
            stray, real = (_copy_in(host, records, each, listings[each], module) for each in (folder, homes[module]))
            if stray and real and stray.name is None and module in imported():
                lacking = lacked_by(host, os.path.join(folder, module), imported())
                if lacking is not None:
                    yield Shadow(module, stray, real, "working-folder", may_suffice=not lacking)


def _modules(names: set[str]) -> set[str]:
    return {name.removesuffix(".py") for name in names}
