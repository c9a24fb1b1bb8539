"""Which distributions and files matter to a diagnosis, and which modules an import is sure to load."""

import os
import re
from collections.abc import Iterable, Iterator

from envdoctor.catalogue import in_stack
from envdoctor.model.versions import canonical_name
from envdoctor.probes.host import Host
from envdoctor.probes.records import Record

_BINARY = re.compile(r"\.(?:so(?:\.\d+)*|pyd|dll|dylib)$|/bin/(?:ptxas[\w-]*|torch_shm_manager)$")
_MODULE_OF = {"pillow": "PIL"}
_IMPORT = re.compile(r"\n(?:import ([\w., ]+)|from (\.*)([\w.]*) import (\([^()]*\)|.*))")
_PROSE = re.compile(r'"""[^"]*(?:"(?!"")[^"]*)*"""|#.*')
_NAME = re.compile(r"(?:^|[(,])\s*([\w.]+)")
_DEFINES_UNSEEN = re.compile(r"import \*|^def __getattr__|^__path__", re.MULTILINE)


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


def module_name(path: str) -> str:
    """`torch/nn/__init__.py` is `torch.nn`, and `torch/_C.abi3.so` is `torch._C`."""
    folder, _, file = path.rpartition("/")
    return f"{folder}/{file.partition('.')[0]}".removesuffix("/__init__").strip("/").replace("/", ".")


def loaded_by(host: Host, root: str, start: Iterable[str], *other_roots: str) -> set[str]:
    """Modules outside the roots are named but not followed. Names that are not modules do no harm."""
    seen: set[str] = set()
    waiting = list(start)
    while waiting:
        module = waiting.pop()
        if module and module not in seen:
            seen.add(module)
            waiting.append(module.rpartition(".")[0])
            waiting += [name for each in (root, *other_roots) for name in _imports_of(host, each, module)]
    return seen


def lacked_by(host: Host, base: str, imported: Iterable[str]) -> tuple[str, ...] | None:
    """The names imported from the module at `base` that its source never mentions. None where that cannot be seen."""
    source = host.read_text(f"{base}.py")
    source = host.read_text(os.path.join(base, "__init__.py")) if source is None else source
    if source is None or _DEFINES_UNSEEN.search(_PROSE.sub("", source)):
        return None
    defined = {*re.findall(r"\w+", source), *(entry.partition(".")[0] for entry in host.list_dir(base))}
    parts = (each.rpartition(".") for each in imported)
    return tuple(sorted(name for module, _, name in parts if module == os.path.basename(base) and name not in defined))


def _imports_of(host: Host, root: str, module: str) -> Iterator[str]:
    package = module.split(".")
    base = os.path.join(root, *package)
    source = host.read_text(os.path.join(base, "__init__.py"))
    if source is None:
        package, source = package[:-1], host.read_text(base + ".py") or ""
    for plain, dots, origin, names in _IMPORT.findall("\n" + _PROSE.sub("", source)):
        if plain:
            yield from _NAME.findall(plain)
            continue
        above = package[: len(package) - len(dots) + 1] if dots else []
        yield (parent := ".".join(filter(None, (*above, origin))))
        yield from (f"{parent}.{name}" for name in _NAME.findall(names))
