"""Which installed distribution has which module."""

import os
import re
from collections.abc import Iterator
from functools import cached_property

from envdoctor.attribution import PackageOwners, is_standard
from envdoctor.distributions import provider_of
from envdoctor.model.versions import canonical_name
from envdoctor.probes.records import Record, Records

_MODULE_FILE = re.compile(r"([A-Za-z_]\w*)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))")
# Names that wheels install by mistake, or that do something when they are imported.
_STRAY = re.compile(
    r"_.*|(.*_)?(tests?|testing|docs?|examples?|samples?|demos?|scripts?|benchmarks?|tools|tutorials?)|test_.*"
    r"|setup|conftest|build|dist|src|bin|utils?|main|app|configs?|data|third_party|(site|user)customize"
)
_DEEPEST_NAMESPACE = 3
_MOST_GUESSED = 3


class Providers:
    def __init__(self, records: Records) -> None:
        self.records = records
        # The first on the path of each name.
        self.by_name = {record.name: record for record in reversed(records.all)}
        self.installed = PackageOwners(self.by_name, self.owner_of)

    @cached_property
    def modules(self) -> dict[str, list[str]]:
        """By distribution: its top-level modules, or its packages within a namespace such as `google`."""
        return {name: sorted(_modules_of(record)) for name, record in self.by_name.items()}

    @cached_property
    def _owners(self) -> dict[str, str]:
        """Where several have a module, the one that is named after it; else the first on the path."""
        owners = {module: name for name, modules in self.modules.items() for module in modules}
        return owners | {module: name for name in self.modules for module in self._named_after(name)}

    def owner_of(self, module: str) -> str | None:
        while module and module not in self._owners:
            module = module.rpartition(".")[0]
        return self._owners.get(module)

    def is_elsewhere(self, module: str, path: str) -> bool:
        """Whether this file stands in for a module that a distribution installed in another place."""
        record = self.by_name.get(self.owner_of(module) or "")
        # An old backport, such as `dataclasses`, rightly loses to the standard library.
        if record is None or is_standard(module) or not os.path.isabs(path) or not lists_its_files(record):
            return False
        return not self.records.owners(path) and not path.startswith(record.root + os.sep)

    def main_modules(self, name: str) -> tuple[list[str], bool]:
        """Those that the distribution exists to provide, and whether that is certain."""
        if named := self._named_after(name):
            return named, True
        candidates = [
            module for module in self.modules[name] if not _STRAY.fullmatch(module.rpartition(".")[2].lower())
        ]
        if known := [module for module in candidates if provider_of(module) == name]:
            return known[:_MOST_GUESSED], len(known) == 1
        # Beside a package, a lone file is likely a script.
        packages = [module for module in candidates if f"{module}.py" not in self.by_name[name].top_level]
        chosen = packages or (candidates if len(candidates) == 1 else [])
        return chosen[:_MOST_GUESSED], len(chosen) == 1

    def _named_after(self, name: str) -> list[str]:
        return [module for module in self.modules[name] if canonical_name(module) == name]


def lists_its_files(record: Record) -> bool:
    return bool(record.text) and not record.about.is_editable


def _modules_of(record: Record) -> set[str]:
    if not lists_its_files(record):
        listed = record.about.file("top_level.txt").split() or record.packages_on_its_paths()
        return set(filter(str.isidentifier, listed or [record.name.replace("-", "_")]))
    return set(_modules_under(record, "", record.top_level))


def _modules_under(record: Record, folder: str, names: frozenset[str]) -> Iterator[str]:
    package = folder.replace("/", ".")
    for name in names:
        if file := _MODULE_FILE.fullmatch(name):
            # In a namespace, a `.so` without Python's own tag is a plain library.
            if not folder or not re.fullmatch(r"\w+\.so", name):
                yield package + file[1]
        elif name.isidentifier() and name != "__pycache__":
            inside = f"{folder}{name}/"
            if record.entry(f"{inside}__init__.py") or record.entry(f"{inside}__init__.pyc"):
                yield package + name
            elif inside.count("/") < _DEEPEST_NAMESPACE:
                below = frozenset(re.findall(rf"\n{inside}([^/,\n]+)", record.text))
                yield from _modules_under(record, inside, below)
