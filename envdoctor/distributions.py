"""Which distributions are well known, and which provides a module. The table's header names its sources."""

from functools import cache
from pathlib import Path

from envdoctor.model.versions import canonical_name

TABLE = Path(__file__).with_name("distributions.txt")
SAME_NAME = "="


def provider_of(module: str) -> str | None:
    """None where no source shows one, and for a name such as `utils`, which is likely the project's own."""
    while module and module not in _providers():
        module = module.rpartition(".")[0]
    return _providers().get(module)


def is_public(distribution: str) -> bool:
    return canonical_name(distribution) in _modules()


@cache
def _modules() -> dict[str, list[str]]:
    rows = (line.split() for line in TABLE.read_text("utf-8").splitlines() if not line.startswith("#"))
    return {name: modules for name, *modules in rows}


@cache
def _providers() -> dict[str, str]:
    return {
        name.replace("-", "_") if module == SAME_NAME else module: name
        for name, modules in _modules().items()
        for module in modules
    }
