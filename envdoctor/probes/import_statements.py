"""Which modules an import is sure to load, by the import statements that are not indented. Nothing is run or parsed."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache

from envdoctor.probes.host import Host

_BRACKETED = r"\([^()#]*(?:#.*\n[^()#]*)*\)"
_IMPORT = re.compile(rf"\n(?:import ([\w., ]+)|from (\.*)([\w.]*) import ({_BRACKETED}|.*))")
_PROSE = re.compile(r'"""[^"]*(?:"(?!"")[^"]*)*"""|#.*')
_NAME = re.compile(r"(?:^|[(,])\s*([\w.]+)")
_DEFINES_UNSEEN = re.compile(r"import \*|^def __getattr__|^__path__", re.MULTILINE)


def module_name(path: str) -> str:
    """`torch/nn/__init__.py` is `torch.nn`, and `torch/_C.abi3.so` is `torch._C`."""
    folder, _, file = path.rpartition("/")
    return f"{folder}/{file.partition('.')[0]}".removesuffix("/__init__").strip("/").replace("/", ".")


def loaded_by(host: Host, start: Iterable[str], *roots: str) -> set[str]:
    """Modules outside the roots are named but not followed. So are the names that are taken from a module."""
    # Most names are no modules, and listing a folder once is far quicker than looking for each.
    entries = cache(lambda folder: set(host.list_dir(folder)))
    seen: set[str] = set()
    waiting = list(start)
    while waiting:
        module = waiting.pop()
        if not module or module in seen:
            continue
        seen.add(module)
        package, _, name = module.rpartition(".")
        waiting.append(package)
        for root in roots:
            folder = f"{root}/{package.replace('.', '/')}".removesuffix("/")
            if name in entries(folder) and "__init__.py" in entries(f"{folder}/{name}"):
                waiting += _imported(host.read_text(f"{folder}/{name}/__init__.py") or "", module)
            elif f"{name}.py" in entries(folder):
                waiting += _imported(host.read_text(f"{folder}/{name}.py") or "", package)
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


def _imported(source: str, package: str) -> Iterator[str]:
    source, parents = f"\n{source}", package.split(".")
    quotes = counted_to = 0
    for statement in _IMPORT.finditer(source):
        quotes += source.count('"""', counted_to, statement.start())
        counted_to = statement.start()
        # It is an example in a docstring.
        if quotes % 2:
            continue
        plain, dots, origin, names = statement.groups()
        if plain:
            yield from _NAME.findall(plain)
            continue
        above = parents[: len(parents) - len(dots) + 1] if dots else []
        module = ".".join(filter(None, (*above, origin)))
        yield module
        yield from (f"{module}.{name}" for name in _NAME.findall(_PROSE.sub("", names)))
