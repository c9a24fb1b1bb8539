"""Which distributions, and which of their files, matter to a diagnosis."""

import re

from envdoctor.catalogue import in_stack
from envdoctor.model.versions import canonical_name
from envdoctor.probes.records import Record

_BINARY = re.compile(r"\.(?:so(?:\.\d+)*|pyd|dll|dylib)$|/bin/(?:ptxas[\w-]*|torch_shm_manager)$")
_MODULE_OF = {"pillow": "PIL"}


def module_of(name: str) -> str:
    """The module that a distribution of this name provides, by custom."""
    return _MODULE_OF.get(name, name.replace("-", "_"))


def is_binary(path: str) -> bool:
    return _BINARY.search(path) is not None


def own_modules(record: Record) -> list[str]:
    """The top-level modules that it exists to provide, as opposed to a stray `tests` or `examples`."""
    name = record.distribution.name
    stem = module_of(name).partition("_")[0].lower()
    modules = {entry.removesuffix(".py") for entry in record.top_level}
    return sorted(
        module
        for module in modules
        if module.isidentifier() and (module.lower().startswith(stem) or in_stack(canonical_name(module)))
    )
