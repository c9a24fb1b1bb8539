"""Which distributions and modules keep their names.

Many are named like a person or a plain word. So a name is public only where it stands for the package, and never as a
user, a host or a folder. The words that are public anywhere are in `vocabulary`.
"""

import re
from collections.abc import Iterable, Iterator

from envdoctor.distributions import is_public, provider_of
from envdoctor.model.extensions import Extensions
from envdoctor.model.fact import known
from envdoctor.model.imports import ImportFailure
from envdoctor.model.integrity import Integrity
from envdoctor.model.loading import Loading
from envdoctor.model.python import STANDARD_MODULES
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.versions import canonical_name
from envdoctor.redaction.vocabulary import is_public_package, local_labels

_INSTALLED_MODULE = re.compile(r"(?:site|dist)-packages[/\\](\w+)")

_SONAME = re.compile(r"[\w+-]+\.so(?:\.\d+)*")


class PublicPackages:
    def __init__(self, included: Iterable[str] = ()) -> None:
        self.included = frozenset(map(canonical_name, included))
        self.installed: set[str] = set()
        # Those, and the distributions that an import asked for.
        self._present: set[str] = set()
        # What the snapshot shows of a top-level module's owner counts over what the table says of its name.
        self._is_public_module: dict[str, bool] = {}
        # Of public distributions, as their RECORD lists them.
        self.files: set[str] = set()
        # The shared libraries that their published builds ask for.
        self.libraries: set[str] = set()

    def learn(self, snapshot: Snapshot) -> None:
        imports = snapshot.known_imports
        self.installed = {each.name for each in snapshot.distributions}
        self._present |= self.installed | {each.blame.provider for each in imports.failures if each.blame.provider}
        owners = [pair for failure in imports.failures for pair in _owners(failure)]
        owners += [(name, None) for name in imports.imported if self.installed and name not in self.installed]
        for module, owner in owners:
            top = module.partition(".")[0]
            if top and not _is_everyones(top):
                is_known = self._is_listed(top if owner is None and canonical_name(top) in self.included else owner)
                self._is_public_module[top] = is_known and self._is_public_module.get(top, True)
        self.files |= {path for owner, path in _recorded_files(snapshot) if self._is_listed(owner)}
        self.libraries |= {name for owner, name in _wanted_libraries(snapshot) if self._is_listed(owner)}

    def has_distribution(self, name: str) -> bool:
        is_a_namesake = self._is_public_module.get(name) is False and name not in self._present
        return self._is_listed(name) and not is_a_namesake

    def has_module(self, module: str) -> bool:
        """It may be dotted, since only its second part tells whose `google.protobuf` is."""
        top = module.partition(".")[0]
        if top in self._is_public_module:
            return self._is_public_module[top]
        is_named_after_one = self._is_listed(top) and canonical_name(top) in self._present | self.included
        return _is_everyones(top) or is_named_after_one or bool(provider_of(module))

    def is_here(self, name: str) -> bool:
        """A public distribution or module that plays a part in this environment, so that a text may well mean it."""
        top = name.partition(".")[0]
        if canonical_name(top) in self._present and self.has_distribution(top):
            return True
        return self.has_module(name) and (top in self._is_public_module or provider_of(name) in self._present)

    def _is_listed(self, name: str | None) -> bool:
        return name is not None and (
            canonical_name(name) in self.included or is_public_package(name) or is_public(name)
        )


def _is_everyones(top: str) -> bool:
    return top in STANDARD_MODULES or top == "nvidia" or is_public_package(top)


def _owners(failure: ImportFailure) -> Iterator[tuple[str, str | None]]:
    """Modules, each with its distribution, or None for the user's own."""
    blame = failure.blame
    is_absent = blame.fault == "absent" and blame.module.partition(".")[0] == failure.module
    if failure.package or not is_absent:
        yield failure.module, failure.package
    if blame.provider and blame.fault not in ("library", "link", "numpy-abi", "unknown", "crash") and not blame.unmet:
        yield blame.module, blame.provider
    if blame.asker and (found := _INSTALLED_MODULE.search(blame.path)):
        yield found[1], blame.asker


def _recorded_files(snapshot: Snapshot) -> Iterator[tuple[str | None, str]]:
    integrity = known(snapshot.integrity) or Integrity()
    yield from ((damage.name, file.path) for damage in integrity.damage for file in damage.files)
    claimants = (claimant for overlap in integrity.overlaps for claimant in overlap.claimants)
    yield from ((claimant.name, path) for claimant in claimants for path in claimant.examples)
    extensions = (known(snapshot.extensions) or Extensions()).packages
    yield from ((each.name, each.unlinkable.library) for each in extensions if each.unlinkable)
    blames = (failure.blame for failure in snapshot.known_imports.failures)
    yield from ((blame.provider, blame.file) for blame in blames if blame.fault == "damaged")


def _wanted_libraries(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Not those of someone's own build, which may link to their own libraries."""
    loading, extensions = known(snapshot.loading) or Loading(), known(snapshot.extensions) or Extensions()
    for fault in (*loading.faults, *extensions.faults):
        package, needer = snapshot.distribution(fault.package), fault.needed_by
        if not (package and needer and package.name in needer.owners) or package.editable:
            continue
        if not any(hit.label for hit in local_labels(package.version)):
            yield from (
                (package.name, name) for name in (fault.library, needer.name) if name and _SONAME.fullmatch(name)
            )
