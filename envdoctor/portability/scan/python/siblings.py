"""What one module of a project passes to another: devices, tests for CUDA, and classes with their own `cuda`."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from itertools import accumulate, takewhile

from envdoctor.portability.scan.python.conditions import NEUTRAL, named
from envdoctor.portability.scan.python.values import (
    Compound,
    Condition,
    Function,
    Imported,
    Text,
    Value,
    Values,
    is_cuda,
)
from envdoctor.portability.scan.ties import AVAILABLE

_IMPORT = re.compile(r"\n[ \t]*(?:from +([\w.]+) +)?import\b *(\([^()]*|(?:\\\n|[^\n#])*)")
_DEEPEST_COMPOUND = 3


def exports(names: Mapping[str, Values], backend: str, receivers: Collection[str]) -> Compound:
    """A test whose name already tells what it is, as `HAS_CUDA` does, need not travel."""
    kept = {}
    for name, values in names.items():
        tests = _tests(values) if named(name, backend) == NEUTRAL else ()
        if "." not in name and (notable := tests or _notable(values, _DEEPEST_COMPOUND, name in receivers)):
            kept[name] = notable
    return Compound(kept)


def _tests(values: Values) -> Values:
    answers = (tuple(filter(_is_test, value.returns)) for value in values if isinstance(value, Function))
    return (*filter(_is_test, values), *(Function([], returns=each) for each in answers if each))


def _is_test(value: Value) -> bool:
    if isinstance(value, Imported):
        return value.dotted == "torch.cuda.is_available.()"
    return isinstance(value, Condition) and value.then == AVAILABLE


def _notable(values: Values, depth: int, receives: bool = False) -> Values:
    kept: list[Value] = []
    for value in values:
        if is_cuda(value) or (isinstance(value, Text) and value.text == "nccl"):
            kept.append(value)
        elif isinstance(value, Function) and depth:
            returns, sinks = _notable(value.returns, 0), value.sinks if receives else {}
            if returns or sinks:
                kept.append(Function(value.parameters, sinks, returns, is_property=value.is_property))
        elif isinstance(value, Compound) and depth and not value.is_sequence:
            kept += _notable_compound(value, depth, receives)
    return tuple(kept)


@lru_cache(maxsize=1024)
def _notable_compound(compound: Compound, depth: int, receives: bool) -> Values:
    """Cached, since compounds may hold each other many times over."""
    fields = {name: found for name, each in compound.fields.items() if (found := _notable(each, depth - 1, receives))}
    if any(isinstance(each, Function) and not each.uses_cuda for each in compound.fields.get("cuda", ())):
        fields["cuda"] = (Function([]),)
    return (Compound(fields, compound.is_class),) if fields else ()


def imported_names(source: str) -> frozenset[str]:
    """Dotted, and from the text alone: `from .a import b` gives `.a.b`."""
    return frozenset(
        _inside(module, name)
        for module, names in _IMPORT.findall("\n" + source)
        for name in re.findall(r"[\w.]+|\*", names)
    )


def _inside(module: str, name: str) -> str:
    return f"{module}.{name}" if module.strip(".") else module + name


def draws_on(imports: frozenset[str], module: str, exported: Compound) -> bool:
    """Whether those take the module, a package above it, or something that it exports."""
    above = accumulate(module.split("."), "{}.{}".format)
    within = (_inside(module, name) for name in ("*", *exported.fields))
    return module.partition(".")[0] != "torch" and not imports.isdisjoint([*above, *within])


def module_parts(path: str) -> list[str]:
    parts = os.path.splitext(os.path.abspath(path))[0].split(os.sep)
    return parts[:-1] if parts[-1] == "__init__" else parts


def names_for(module: list[str], importer: str) -> Iterator[tuple[int, str]]:
    """The names under which that file could import the module, each after how many folders lie between them."""
    folder = os.path.dirname(os.path.abspath(importer)).split(os.sep)
    shared = sum(1 for _ in takewhile(bool, map(str.__eq__, module, folder)))
    for depth in range(shared, 0, -1):
        distance, dotted = len(folder) - depth, ".".join(module[depth:])
        yield from ((distance, "." * (distance + 1) + dotted), (distance, dotted))
    # A package under src/, or elsewhere on the path.
    starts = range(shared + 1, len(module) - (module[-2:-1] != ["src"]))
    yield from ((len(folder), ".".join(module[start:])) for start in starts)
