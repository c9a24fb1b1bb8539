"""What an expression may stand for. No values means that nothing is known."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from envdoctor.frozen import frozen
from envdoctor.portability.scan.ties import CHOSEN, UNGUARDED, Guard, Site

# Stands for the part of a string that is not known.
HOLE = "\0"
CUDA_DEVICE = re.compile(r"cuda(?::[\d\0]*|\0+)?")
OTHER_DEVICE = re.compile(r"(?:cpu|mps|xpu|xla|neuron|npu|hpu|mlu|musa|gloo|xccl)(?::[\d\0]*)?")
_MOST_ALTERNATIVES = 8


class Text(NamedTuple):
    text: str
    # Kept only where the text could come to name CUDA.
    site: Site | None = None
    guard: Guard = UNGUARDED


class Number(NamedTuple):
    number: int
    site: Site
    guard: Guard = UNGUARDED


class Imported(NamedTuple):
    """`()` in a dotted name stands for a call: `torch.optim.SGD.()` is an optimiser."""

    dotted: str
    site: Site | None = None
    guard: Guard = UNGUARDED


class Flag(NamedTuple):
    is_set: bool
    guard: Guard = UNGUARDED


@frozen
class Condition:
    """The guards of the code that runs when it holds, and when it does not."""

    then: Guard = UNGUARDED
    otherwise: Guard = UNGUARDED

    def negated(self) -> "Condition":
        return Condition(self.otherwise, self.then)


@dataclass(eq=False)
class Compound:
    """A dict, sequence, namespace or module; or a class, which stands for its instances too."""

    fields: dict[str, "Values"] = field(default_factory=dict)
    is_class: bool = False
    is_sequence: bool = False

    def contents(self) -> "Values":
        return union(self.fields.values())


@dataclass(eq=False)
class Function:
    parameters: list[str]
    # Parameter to the rule and the guard of a place inside that takes it.
    sinks: dict[str, tuple[str, Guard]] = field(default_factory=dict)
    returns: "Values" = ()
    uses_cuda: bool = False
    is_property: bool = False
    # It calls `backward`, or ends an XLA step; itself, or through what it calls.
    trains: bool = False
    ends_step: bool = False


class Parameter(NamedTuple):
    function: Function
    name: str
    guard: Guard = UNGUARDED


Value = Text | Number | Imported | Flag | Condition | Compound | Function | Parameter
Values = tuple[Value, ...]


def union(alternatives: Iterable[Values]) -> Values:
    found = tuple(chain.from_iterable(alternatives))
    if len(found) < 2:
        return found
    found = tuple(dict.fromkeys(found))
    if len(found) > _MOST_ALTERNATIVES:
        return tuple(sorted(found, key=lambda value: not is_cuda(value))[:_MOST_ALTERNATIVES])
    return found


def guarded(values: Values, guard: Guard) -> Values:
    if not guard:
        return values
    return tuple(
        value if isinstance(value, Condition | Compound | Function) else value._replace(guard=value.guard | guard)
        for value in values
    )


def choice(alternatives: list[Values], by: Guard = CHOSEN) -> Values:
    """The values of branches. Where one of them names another device, the code chooses its device."""
    found = union(alternatives)
    if len(found) > 1 and any(map(_is_other_device, found)):
        # `if device is None: device = "cpu"` does not protect the device that a caller gives.
        return tuple(
            value._replace(guard=value.guard or by)
            if isinstance(value, Text) or (isinstance(value, Parameter) and by != CHOSEN)
            else value
            for value in found
        )
    return found


def _is_other_device(value: Value) -> bool:
    if isinstance(value, Imported):
        return value.dotted.startswith(("torch_xla.", "torch.accelerator."))
    return isinstance(value, Text) and bool(OTHER_DEVICE.fullmatch(value.text))


def is_cuda(value: Value) -> bool:
    return isinstance(value, Text) and bool(value.site and CUDA_DEVICE.fullmatch(value.text))


def joined(parts: Sequence[Values]) -> Values:
    """Concatenation. Of each part, the alternative that could name CUDA is followed."""
    text, site, guard = "", None, UNGUARDED
    for values in parts:
        texts = [value for value in values if isinstance(value, Text)]
        part = max(texts, key=lambda each: each.site is not None) if texts else Text(HOLE)
        text = (text + part.text)[:100]
        if part.site and not site:
            site, guard = part.site, part.guard
    # f"{kind}:{index}" is a device of whatever kind the caller gives.
    kinds = [value for values in parts[:2] for value in values] if text.startswith(f"{HOLE}:") else []
    return (Text(text, site, guard), *(value for value in kinds if isinstance(value, Parameter)))


def formatted(template: Values, placeholder: str, arguments: list[Values]) -> Values:
    """`%` and `str.format`, with the arguments taken in their order."""
    for value in template:
        if isinstance(value, Text):
            first, *rest = re.split(placeholder, value.text)
            parts: list[Values] = [(value._replace(text=first),)]
            for position, piece in enumerate(rest):
                parts += [arguments[position] if position < len(arguments) else (), (Text(piece),)]
            return joined(parts)
    return ()


def texts_of(values: Values) -> list[str]:
    return [value.text for value in values if isinstance(value, Text)]


def elements(values: Values) -> Values:
    return union(value.contents() for value in values if isinstance(value, Compound) and value.is_sequence)
