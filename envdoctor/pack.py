"""A pack is one folder with all that is known of one subject. Its `__init__.py` holds the manifest, in literals.

The other files are its parts. They are found by their names, and loaded only when the pack is awake. See
docs/plugins.md.
"""

import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import field
from fnmatch import filter as matching
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from envdoctor.frozen import frozen

if TYPE_CHECKING:
    from envdoctor.model.variants import Backend


@frozen
class When:
    """What wakes a pack: any one of these, or a device or a build of torch that is its vendor's."""

    # The names of distributions, with `*` for any letters.
    packages: tuple[str, ...] = ()
    # Files such as `/dev/acme*`.
    paths: tuple[str, ...] = ()
    pci_vendors: tuple[int, ...] = ()
    # `linux`, `windows` or `macos`.
    systems: tuple[str, ...] = ()
    # An option of the command, by its name on the `Examination`.
    option: str | None = None


class Vendor(NamedTuple):
    """A maker of accelerators, and what torch needs to drive them."""

    name: str
    title: str
    # A pattern for the names of its architectures.
    archs: str
    # The build of torch that drives them; None where any build will do.
    backend: "Backend | None" = None
    # The package that drives them, where torch itself does not.
    package: str | None = None
    # One build serves all its architectures.
    any_arch: bool = False
    # The only platform that has them.
    platform: str | None = None
    # Its id on the PCI bus, if the bus does not tell its cards from a processor's graphics.
    card_pci_id: int | None = None
    # Its id on the PCI bus, if its chips have no telling class there and share that id with disks and network cards.
    shared_pci_id: int | None = None
    # A pattern for the architectures that are part of a processor, and the one of them that is bought for computing.
    integrated: str = ""
    integrated_for_compute: str = ""
    # The variable that tells a build of torch from source which architectures to compile for.
    arch_variable: str | None = None


class ReleaseTraits(NamedTuple):
    """What holds for every release of a package that has a table of its own."""

    # The backends that PyTorch's index has a build of this package for.
    indexed: tuple[str, ...] = ()
    # Its Linux wheel on PyPI is built for the CUDA of PyPI's torch of its day.
    follows_pypi_cuda: bool = False
    # The builds of torch that its wheels work with; empty for all.
    backends: tuple[str, ...] = ()
    # It is what people came for: a newer release of it counts for more than a newer torch.
    application: bool = False
    oldest_arch: str | None = None
    # The extras with which it drives its vendor's chips.
    chip_extras: tuple[str, ...] = ()
    name_on_windows: str | None = None
    note: str | None = None


class Package(NamedTuple):
    """A distribution of the accelerator stack. Unless `source` says otherwise, this is what its wheels on PyPI show."""

    name: str
    # A pattern for the distributions that install the same files. Its first group is what they all provide.
    rivals: str = ""
    # The top-level module that the interpreter is asked to locate.
    module: str | None = None
    # A pattern for how the names of its compiled modules and libraries begin.
    binaries: str = ""
    # The id of the finding that it is made for another torch.
    mismatch: str | None = None
    # Its maker's own index, where PyPI has only a placeholder.
    index_url: str | None = None
    releases: ReleaseTraits | None = None
    source: str = ""
    # The variable that picks one of the builds that it ships, with `{}` for CUDA or ROCM.
    build_variable: str | None = None


class Library(NamedTuple):
    """A shared library, or several that are released together."""

    title: str
    # Patterns for how the names of its files begin, and those of its symbols and their versions.
    files: str
    symbols: str = ""
    # The id of the finding that another release of it was loaded.
    mismatch: str | None = None
    # A pattern for the distributions that ship it, and its folder in site-packages.
    wheels: str = ""
    folder: str | None = None
    # As Debian names it.
    system_package: str | None = None


@frozen
class Pack:
    """What an entry point of the group `envdoctor.checks` names, for a whole platform or framework."""

    name: str
    # The `__name__` of its package.
    module: str
    # None for a pack that is always awake.
    when: When | None = None
    vendor: Vendor | None = None
    packages: tuple[Package, ...] = ()
    libraries: tuple[Library, ...] = ()
    # The rest are verbose patterns. Further distributions of the accelerator stack:
    stack: str = ""
    # Those that `check` does not import, since they hold only libraries or have a smoke test of their own:
    not_imported: str = ""
    # Those whose import starts a runtime, which takes a device or asks the cloud where it is:
    starts_a_runtime: str = ""
    # How logs name its parts, which are released together, and the id of the finding that they do not fit:
    family: str = ""
    mismatch: str | None = None
    # The variables that a snapshot may hold, so that no secret ever enters one:
    variables: str = ""
    # The words, in file names and version labels, the hosts and the owners of repositories that a report may name:
    public_words: str = ""
    public_hosts: str = ""
    public_owners: str = ""
    # The words after which four numbers are a version, and no address:
    long_versions: str = ""
    # What each of its smoke tests tries, to stand before "failed" or "passed".
    actions: Mapping[str, str] = field(default_factory=dict)
    # The id of the patch that its `patch.py` makes.
    patch: str | None = None
    # A verbose pattern for the distributions that ship GPU code to all, though many use them on the CPU alone.
    gpu_is_optional: str = ""
    # Its probe follows the loader, and so runs beside the core's probes that do, whose work it shares.
    reads_binaries: bool = False

    def is_woken_by(
        self, *, packages: Sequence[str], backend: str | None, system: str | None, vendors: Sequence[str] = ()
    ) -> bool:
        """By what a snapshot holds. A look at the machine also has its files and its PCI bus."""
        if self.when is None or system in self.when.systems:
            return True
        if self.vendor and (self.vendor.name in vendors or (backend and backend == self.vendor.backend)):
            return True
        return any(matching(packages, pattern) for pattern in self.when.packages)

    def path(self, *names: str) -> str:
        return os.path.join(sys.modules[self.module].__path__[0], *names)

    def files(self, pattern: str) -> list[str]:
        return [self.path(name) for name in matching(self._names, pattern)]

    def has(self, part: str) -> bool:
        return f"{part}.py" in self._names or (part in self._names and os.path.isfile(self.path(part, "__init__.py")))

    def part(self, name: str) -> ModuleType:
        return importlib.import_module(f"{self.module}.{name}")

    @cached_property
    def _names(self) -> list[str]:
        return sorted(os.listdir(self.path()))
