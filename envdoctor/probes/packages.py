"""Installed distributions, read from their metadata. Needs no pip."""

import os
from collections.abc import Mapping

from envdoctor.catalogue import in_stack
from envdoctor.model.python import Distribution, Interpreter, Packages, Requirement
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.metadata import Declared, Metadata


@probe("packages")
def probe_packages(examination: Examination) -> Packages:
    host = examination.host
    # Python leaves it off its path if a folder above it is closed, and that must be noted.
    host.is_denied(examination.python.site_packages or "")
    found = [
        Metadata(host, os.path.join(folder, name))
        for folder in import_folders(host, examination.python)
        for name in host.list_dir(folder)
        if name.endswith((".dist-info", ".egg-info")) or (name == "EGG-INFO" and folder.endswith(".egg"))
    ]
    by_name = {metadata.name: metadata for metadata in reversed(found)}
    return Packages(tuple(_distribution(each, _on_the_stack(each, by_name, examination.markers)) for each in found))


def import_folders(host: Host, python: Interpreter) -> list[str]:
    """Its path, without the folders that it has reached already under another name, as lib64 leads to lib."""
    folders: dict[str, str] = {}
    for folder in python.sys_path:
        folders.setdefault(host.real_path(folder), folder)
    return list(folders.values())


def _distribution(metadata: Metadata, requires: tuple[Requirement, ...]) -> Distribution:
    if not requires and not in_stack(metadata.name):
        return Distribution(metadata.name, metadata.version, metadata.path)
    return Distribution(
        metadata.name,
        metadata.version,
        metadata.path,
        installer=metadata.installer,
        editable=metadata.is_editable,
        requires=requires,
        requires_python=metadata.header("requires-python"),
    )


def _on_the_stack(
    metadata: Metadata, installed: Mapping[str, Metadata], markers: Mapping[str, str]
) -> tuple[Requirement, ...]:
    def asked_by(asker: Metadata, extra: str) -> list[Declared]:
        return [each for each in asker.declared if in_stack(each.name) and each.applies(markers, extra)]

    specifiers: dict[str, list[str]] = {}
    for direct in asked_by(metadata, ""):
        # torch 2.11 and later ask for their CUDA libraries as extras of `cuda-toolkit`.
        extras = direct.extras if direct.name in installed else ()
        for each in (direct, *(inner for extra in extras for inner in asked_by(installed[direct.name], extra))):
            specifiers.setdefault(each.name, []).append(each.specifier)
    return tuple(
        Requirement(name, ",".join(dict.fromkeys(filter(None, clauses))))
        for name, clauses in specifiers.items()
        if name != metadata.name
    )
