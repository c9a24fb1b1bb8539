"""Where the walk stands: the names in scope, the guard in force, and what has been found."""

import ast
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from envdoctor.portability.scan.python import conditions
from envdoctor.portability.scan.python.values import (
    CUDA_DEVICE,
    HOLE,
    Compound,
    Condition,
    Function,
    Imported,
    Number,
    Parameter,
    Text,
    Value,
    Values,
    is_cuda,
)
from envdoctor.portability.scan.rules import longest_match, table
from envdoctor.portability.scan.ties import AVAILABLE, CHOSEN, NEVER, OPTIONAL, UNGUARDED, Guard, Site, Tie, either
from envdoctor.source_files.notebooks import Cell

Names = dict[str, Values]
Located = ast.expr | ast.stmt | ast.alias

_FLOAT64 = ("torch.float64", "torch.double", "torch.complex128", "torch.cdouble", "torch.DoubleTensor")
_NCCL = re.compile("(?:cuda:)?nccl", re.IGNORECASE)
_DEVICE_NAMES = {"device", "_device", "default_device", "torch_device", "map_location"}
_LONGEST_MEASURED_LINE = 2000


@dataclass
class Scope:
    cell: Cell
    # Outermost first. Each open branch has a layer too, so that a branch costs only what it binds.
    layers: list[Names]
    # The code outside any function counts as one too.
    function: Function
    guard: Guard = UNGUARDED
    global_names: set[str] = field(default_factory=set)
    open_loops: int = 0
    # How many `if` statements are open. An import inside one is optional, whatever is tested.
    open_tests: int = 0


class State:
    scope: Scope

    def __init__(self, path: str, backend: str, siblings: Mapping[str, Compound]) -> None:
        self.path = path
        self.backend = backend
        self.siblings = siblings
        self.module: Names = {}
        self.star_imports: list[str] = []
        # Defaults of command-line options, by their attribute's name.
        self.options: Names = {}
        self.ties: list[tuple[Tie, Function]] = []
        self.stored: list[tuple[Tie, Function]] = []
        # Devices given to a parameter that is not yet seen to go anywhere, as in `self.device = device`.
        self.pending: list[tuple[Parameter, Values, ast.Call, Scope]] = []
        # The guard and the caller of each call of a function.
        self.callers: dict[Function, list[tuple[Guard, Function]]] = {}
        self.followed: set[Site] = set()
        # Handed, unguarded, to code that is not known.
        self.escaped: set[Site | None] = set()
        self.handed_to: set[str] = set()
        self.libraries: set[str] = set()
        # How many tests for CUDA's presence have been met.
        self.probes = 0
        self.imports_torch = False
        self.has_own_cuda = False
        self.knows_backend = False
        # Somewhere in the file; and everywhere, as a device loader or a framework does.
        self.ends_a_step = False
        self.ends_all_steps = False
        self.looped_steps: set[Site] = set()

    def site(self, node: Located) -> Site:
        cell, column = self.scope.cell, node.col_offset
        line = cell.lines[node.lineno - 1]
        if not line.isascii() and column < _LONGEST_MEASURED_LINE:
            column = len(line[:column].encode(errors="replace")[:column].decode(errors="ignore"))
        return Site(self.path, cell.number, node.lineno, column + 1)

    def bound(self, name: str) -> Values | None:
        for layer in reversed(self.scope.layers):
            if name in layer:
                return layer[name]
        return None

    def imported(self, dotted: str, site: Site | None = None, guard: Guard = UNGUARDED) -> Values:
        if dotted in self.siblings:
            return (self.siblings[dotted],)
        return (Imported(dotted, site, guard),)

    def library(self, dotted: str, node: ast.expr | ast.stmt) -> None:
        self.imports_torch |= dotted.partition(".")[0] == "torch"
        if (module := longest_match(table().modules, dotted)) and not self._is_own(dotted):
            self.libraries.add(module)
            is_optional = self.scope.open_tests and not self.scope.guard
            self.report(table().modules[module], module, node, guard=OPTIONAL if is_optional else UNGUARDED)

    def _is_own(self, dotted: str) -> bool:
        """A module beside a script comes before the library of that name."""
        folder = os.path.dirname(self.path)
        beside = os.path.join(folder, dotted.partition(".")[0])
        is_there = os.path.isfile(f"{beside}.py") or os.path.isfile(os.path.join(beside, "__init__.py"))
        is_this = os.path.normpath(f"{beside}.py") == os.path.normpath(self.path)
        return is_there and not is_this and not os.path.isfile(os.path.join(folder, "__init__.py"))

    def test(self, node: ast.AST, values: Values) -> Condition:
        found = conditions.truth(node, values, self.backend)
        self.knows_backend |= found.otherwise == NEVER and not found.then
        self.probes += bool((found.then | found.otherwise) & AVAILABLE)
        return found

    def chooser(self, probes_before: int) -> Guard:
        """What a choice between devices rests on."""
        return AVAILABLE if self.probes > probes_before else CHOSEN

    def report(
        self, rule: str, subject: str, node: Located, origin: Site | None = None, guard: Guard = UNGUARDED
    ) -> None:
        use, function = self.site(node), self.scope.function
        self.ties.append((Tie(rule, subject, origin or use, use, guard | self.scope.guard), function))

    def sink(self, rule: str, values: Values, node: Located, guard: Guard = UNGUARDED) -> None:
        """These values reach a place that takes a device, a number of one, a collective backend or a dtype."""
        for value in values:
            if isinstance(value, Parameter):
                if rule in ("device", "nccl", "autocast"):
                    _note_sink(value, rule, guard | value.guard | self.scope.guard)
            elif isinstance(value, Text | Number | Imported) and (subject := _offence(rule, value)):
                self.report(rule, subject, node, value.site, value.guard | guard)
                # `if device == "cuda"` is no protection when that is all that it can be.
                if value.site and (value.guard or self.scope.guard | guard != CHOSEN):
                    self.followed.add(value.site)

    def store(self, name: str, values: Values) -> None:
        if name.lower() in _DEVICE_NAMES:
            self.keep(values)

    def keep(self, values: Values) -> None:
        for value in values:
            if isinstance(value, Text) and value.site and is_cuda(value):
                tie = Tie("device", _quoted(value), value.site, value.site, value.guard | self.scope.guard)
                self.stored.append((tie, self.scope.function))


def _note_sink(parameter: Parameter, rule: str, guard: Guard) -> None:
    """Of several, the one that fails soonest."""
    sinks = parameter.function.sinks
    earlier_rule, earlier_guard = sinks.get(parameter.name, ("autocast", NEVER))
    if rule == earlier_rule:
        sinks[parameter.name] = (rule, either(guard, earlier_guard))
    elif earlier_rule == "autocast":
        sinks[parameter.name] = (rule, guard)


def _offence(rule: str, value: Value) -> str | None:
    if isinstance(value, Number):
        return str(value.number) if rule == "index" and value.number >= 0 else None
    if isinstance(value, Imported):
        if rule.startswith("float64"):
            return value.dotted if value.dotted in _FLOAT64 else None
        if rule == "nccl":
            return '"nccl"' if value.dotted.endswith(".Backend.NCCL") else None
        return value.dotted if rule == "tensor-type" == table().calls.get(value.dotted) else None
    if not isinstance(value, Text):
        return None
    if rule == "flash-attention":
        return "flash_attn" if value.text in ("flash_attention_2", "flash_attention_3") else None
    if rule == "tensor-type":
        return value.text if table().calls.get(value.text) == rule else None
    pattern = _NCCL if rule == "nccl" else CUDA_DEVICE if rule in ("device", "autocast") else None
    return _quoted(value) if pattern and pattern.fullmatch(value.text) else None


def _quoted(value: Text) -> str:
    return '"' + re.sub(f"{HOLE}+", "N", value.text) + '"'
