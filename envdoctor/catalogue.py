"""What the packs' manifests say of vendors, packages and libraries, merged. Names of distributions are canonical.

Nothing here may be called while a module of the core is imported, since a plugin that is being loaded imports them.
"""

import importlib
import re
from collections.abc import Iterator, Mapping
from functools import cache
from types import ModuleType

from envdoctor.entry_points import BUILT_IN, guarded, installed_plugins
from envdoctor.pack import Library, Pack, Package, ReleaseTraits, Vendor


@cache
def packs() -> Mapping[str, Pack]:
    """The built-in ones first."""
    found = {pack.name: pack for pack in importlib.import_module(BUILT_IN).PACKS}
    for entry, plugin in installed_plugins().items():
        if isinstance(plugin, Pack):
            with guarded(entry.name):
                if plugin.name in found:
                    raise ValueError(f"there is already a pack named {plugin.name}")
                if not (plugin.has("checks") or plugin.files("signatures*.toml")):
                    raise ValueError(f"{plugin.module} has neither checks.py nor signatures.toml")
                found[plugin.name] = plugin
    return found


def is_built_in(pack: Pack) -> bool:
    return pack.module.startswith(f"{BUILT_IN}.")


def parts(name: str) -> Iterator[ModuleType]:
    """That part of each pack that has it."""
    return (pack.part(name) for pack in packs().values() if pack.has(name))


def matches(field: str, text: str) -> bool:
    """Whether any pack has a pattern for the text in this field of its manifest."""
    return _merged(field).fullmatch(text) is not None


@cache
def _merged(field: str) -> re.Pattern[str]:
    return re.compile("|".join(filter(None, (getattr(pack, field) for pack in packs().values()))), re.VERBOSE)


@cache
def vendors() -> Mapping[str, Vendor]:
    return {pack.vendor.name: pack.vendor for pack in packs().values() if pack.vendor}


def vendor_of_arch(arch: str) -> Vendor | None:
    return next((vendor for vendor in vendors().values() if re.fullmatch(vendor.archs, arch)), None)


@cache
def packages() -> Mapping[str, Package]:
    return {package.name: package for pack in packs().values() for package in pack.packages}


@cache
def in_stack(name: str) -> bool:
    """Whether a distribution belongs to the accelerator stack, and so matters to a diagnosis."""
    return name in packages() or matches("stack", name) or files_shared_by(name) is not None


def files_shared_by(name: str) -> str | None:
    """What this distribution provides, if others install the same files."""
    found = (re.fullmatch(package.rivals, name) for package in packages().values() if package.rivals)
    return next((match[1] for match in found if match), None)


@cache
def released_packages() -> Mapping[str, ReleaseTraits]:
    """Those that have a table of their releases."""
    return {name: package.releases for name, package in packages().items() if package.releases}


def own_index(requirement: str) -> str | None:
    """The maker's index that a package comes from, given its name or a pin. No step or report carries such a URL."""
    package = packages().get(requirement.partition("==")[0].partition("[")[0])
    return package.index_url if package else None


def mismatch_of(name: str | None) -> str | None:
    """The id of the finding that this package is made for another torch, if it has one of its own."""
    package = packages().get(name or "")
    return package.mismatch if package else None


def family_of(name: str) -> str | None:
    """The id of the finding that this package and those released with it do not fit."""
    families = (pack for pack in packs().values() if pack.family)
    return next((pack.mismatch for pack in families if re.fullmatch(pack.family, name, re.VERBOSE)), None)


def mismatches() -> set[str | None]:
    return {pack.mismatch for pack in packs().values()} | {package.mismatch for package in packages().values()}


def owner_of_binary(name: str) -> str | None:
    """The distribution that a compiled module or a library belongs to."""
    return next((each.name for each in packages().values() if each.binaries and re.match(each.binaries, name)), None)


@cache
def libraries() -> tuple[Library, ...]:
    return tuple(library for pack in packs().values() for library in pack.libraries)


def library_of_file(name: str) -> Library | None:
    return next((each for each in libraries() if re.match(f"(?:lib)?(?:{each.files})", name, re.IGNORECASE)), None)


def ships_a_library(distribution: str) -> bool:
    return any(re.match(each.wheels, distribution) for each in libraries() if each.wheels)


def library_of_symbol(symbol: str) -> Library | None:
    return next((each for each in libraries() if each.symbols and re.match(each.symbols, symbol)), None)
