"""A traceback shows which packages do not fit. Only their environment shows that one had said so, and what it needs."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from envdoctor.model.imports import ImportFailure
from envdoctor.model.python import Distribution, Requirement
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.tracebacks import Unmet
from envdoctor.model.versions import satisfies
from envdoctor.probes.host import Host
from envdoctor.probes.metadata import Metadata

RequirementsOf = Callable[[Distribution], Iterable[Requirement]]


def in_the_snapshot(distribution: Distribution) -> Iterable[Requirement]:
    return distribution.requires


def on_this_machine(distribution: Distribution) -> Iterable[Requirement]:
    """A snapshot keeps only the requirements on the accelerator stack."""
    declared = Metadata(Host(), distribution.metadata).declared if distribution.metadata else ()
    return (*distribution.requires, *(Requirement(each.name, each.specifier) for each in declared if not each.marker))


def with_unmet(snapshot: Snapshot, requirements_of: RequirementsOf) -> Snapshot:
    if snapshot.paste is None:
        return snapshot
    failures = tuple(_with_unmet(each, snapshot, requirements_of) for each in snapshot.paste.failures)
    return replace(snapshot, paste=replace(snapshot.paste, failures=failures))


def _with_unmet(failure: ImportFailure, snapshot: Snapshot, requirements_of: RequirementsOf) -> ImportFailure:
    blame = failure.blame
    provider = snapshot.distribution(blame.provider or "")
    if provider is None or blame.unmet or blame.fault not in ("name", "module", "call", "version"):
        return failure
    for holder in filter(None, map(snapshot.distribution, (blame.asker or "", *reversed(failure.through)))):
        for requirement in requirements_of(holder):
            without_builds = re.sub(r"\+[^,]*", "", requirement.specifier)
            if requirement.name == provider.name and satisfies(provider.version, without_builds) is False:
                unmet = Unmet(holder.name, provider.name, requirement.specifier)
                return replace(failure, blame=replace(blame, unmet=unmet))
    return failure
