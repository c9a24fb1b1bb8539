"""Where only another torch would help: which one. No trial installs it, so only a companion's small wheel is read."""

import os
import re
from bisect import bisect_left

from envdoctor.matrix import Matrix
from envdoctor.model.imports import Blame
from envdoctor.model.versions import release, satisfies
from envdoctor.probes.host import Host
from envdoctor.search.constraints import Constraints
from envdoctor.search.index import Index


def torch_that_would_do(blame: Blame, constraints: Constraints, matrix: Matrix) -> str | None:
    """Advice in words, or None if the evidence gives none."""
    provider, asker, index = blame.provider or "", blame.asker or "", constraints.index
    if provider in matrix.package_names() and blame.module and blame.fault in ("name", "module"):
        version = _last_that_has_it(provider, constraints.version(provider), blame, index, matrix)
        if version and (torch := _torch_for(provider, version, matrix)):
            wanted = ".".join(filter(None, (blame.module, blame.name)))
            return f"{provider} {version} is the last that has {wanted}; it goes with torch {torch}"
    elif provider == "torch" and (version := constraints.version(asker)):
        day = index.release_day(asker, version)
        vision = index.newest("torchvision", day=day) if day else None
        if vision and (torch := _torch_for("torchvision", vision, matrix)):
            return f"torch {torch}, with torchvision {vision}, was current when {asker} {version} came out"
    return None


def _last_that_has_it(companion: str, installed: str | None, blame: Blame, index: Index, matrix: Matrix) -> str | None:
    older = (each.version for each in matrix.package_releases(companion) if release(each.version) < release(installed))
    offered = [version for version in older if index.newest(companion, f"=={version}")]
    found = bisect_left(offered, True, key=lambda version: _has_it(index.unpack(companion, version), blame))
    return offered[found] if found < len(offered) else None


def _torch_for(companion: str, version: str, matrix: Matrix) -> str | None:
    row = matrix.package_release(companion, version)
    versions = (each.version for each in matrix.torch_releases())
    return next((each for each in versions if satisfies(each, row.torch)), None) if row and row.torch else None


def _has_it(folder: str | None, blame: Blame) -> bool:
    if folder is None:
        return False
    base = os.path.join(folder, *blame.module.split("."))
    sources = (Host().read_text(path) for path in (f"{base}.py", os.path.join(base, "__init__.py")))
    name = rf"\b{re.escape(blame.name.rpartition('.')[2])}\b" if blame.name else ""
    return any(source is not None and re.search(name, source) for source in sources)
