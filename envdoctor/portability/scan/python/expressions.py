"""The values of expressions."""

import ast
import re

from envdoctor.portability.scan.native import PTX
from envdoctor.portability.scan.python import conditions
from envdoctor.portability.scan.python.state import State
from envdoctor.portability.scan.python.values import (
    Compound,
    Flag,
    Function,
    Imported,
    Number,
    Text,
    Values,
    choice,
    elements,
    formatted,
    guarded,
    joined,
    texts_of,
    union,
)
from envdoctor.portability.scan.rules import table
from envdoctor.portability.scan.ties import AVAILABLE, UNGUARDED, Guard

_NOTABLE = re.compile("cu|CUDA|nccl|NCCL|^flash_attention")
_LONGEST_TEXT = 64
_HIGHEST_DEVICE = 15
_LONGEST_DOTTED = 200
_NAMESPACES = ("args", "arguments", "opt", "opts", "options", "flags", "cfg", "config", "params", "ns")
_OF_TORCH = ("cuda", "device", "load", "autocast", "float64", "double", "set_default_device", "backends")


def slot(node: ast.AST) -> str | None:
    """The name under which `self.device` or `config["device"]` is bound."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return f"{node.value.id}.{node.attr}"
    if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name) and isinstance(node.slice, ast.Constant):
        return f"{node.value.id}.{node.slice.value}" if isinstance(node.slice.value, str) else None
    return None


def _is_namespace(node: ast.expr, values: Values) -> bool:
    is_parsed = any(isinstance(value, Imported) and value.dotted.endswith("_args.()") for value in values)
    return is_parsed or conditions.last_name(node).lower().endswith(_NAMESPACES)


class Expressions(State):
    """A method that is named after a kind of node evaluates such a node."""

    def value(self, node: ast.AST | None) -> Values:
        if handler := getattr(self, type(node).__name__, None):
            values: Values = handler(node)
            return values
        if node is not None:
            for child in ast.iter_child_nodes(node):
                self.value(child)
        return ()

    def value_under(self, guard: Guard, node: ast.AST) -> Values:
        before = self.scope.guard
        self.scope.guard |= guard
        values = self.value(node)
        self.scope.guard = before
        return guarded(values, guard)

    def result_of(self, function: Function) -> Values:
        raise NotImplementedError

    def assign(self, target: ast.AST, values: Values) -> None:
        raise NotImplementedError

    def member(self, owners: Values, name: str, node: ast.expr) -> Values:
        found: Values = ()
        for owner in owners:
            if isinstance(owner, Imported) and len(owner.dotted) < _LONGEST_DOTTED:
                found += self.imported(f"{owner.dotted}.{name}", self.site(node), owner.guard)
            elif isinstance(owner, Compound):
                for value in owner.fields.get(name, ()):
                    found += self.result_of(value) if isinstance(value, Function) and value.is_property else (value,)
            elif isinstance(owner, Text) and name in ("type", "value"):
                found += (owner,)
        return found if len(found) < 2 else union([found])

    def Constant(self, node: ast.Constant) -> Values:
        constant = node.value
        if isinstance(constant, str):
            if len(constant) > _LONGEST_TEXT:
                return (Text(found[0]),) if "asm" in constant and (found := PTX.search(constant)) else ()
            is_notable = _NOTABLE.search(constant)
            return (Text(constant, self.site(node), self.scope.guard),) if is_notable else (Text(constant),)
        if isinstance(constant, bool):
            return (Flag(constant, self.scope.guard),)
        if isinstance(constant, int) and constant <= _HIGHEST_DEVICE:
            return (Number(constant, self.site(node), self.scope.guard),)
        return ()

    def Name(self, node: ast.Name) -> Values:
        if (values := self.bound(node.id)) is not None:
            return values
        for module in self.star_imports:
            dotted = f"{module}.{node.id}"
            if dotted in table().calls or (module == "torch" and node.id in _OF_TORCH):
                return (Imported(dotted),)
            if module.startswith("torch.cuda") and node.id.startswith(("get_device", "is_", "reset_", "autocast")):
                return (Imported(dotted),)
        # It may come from a star import, or from a cell that was deleted.
        return (Imported("torch"),) if node.id == "torch" else ()

    def Attribute(self, node: ast.Attribute) -> Values:
        if (name := slot(node)) and (values := self.bound(name)) is not None:
            return values
        owners = self.value(node.value)
        found = self.member(owners, node.attr, node) if owners else ()
        if node.attr in self.options and _is_namespace(node.value, owners):
            return union([found, self.options[node.attr]])
        return found

    def Subscript(self, node: ast.Subscript) -> Values:
        if (name := slot(node)) and (values := self.bound(name)) is not None:
            return values
        owners, keys = self.value(node.value), self.value(node.slice)
        if owners and keys and conditions.truth(node.slice, keys, self.backend).then == AVAILABLE:
            return choice([owner.contents() for owner in owners if isinstance(owner, Compound)], AVAILABLE)
        return self.item(owners, keys)

    def item(self, owners: Values, keys: Values) -> Values:
        compounds = [owner for owner in owners if isinstance(owner, Compound)]
        if not compounds:
            return ()
        names = texts_of(keys) or [str(key.number) for key in keys if isinstance(key, Number) and key.number >= 0]
        if names:
            return union(
                compound.fields.get(name) or compound.fields.get("#", ()) for compound in compounds for name in names
            )
        return choice([compound.contents() for compound in compounds])

    def Dict(self, node: ast.Dict) -> Values:
        compound = Compound()
        for position, (key, item) in enumerate(zip(node.keys, node.values, strict=True)):
            names = texts_of(self.value(key))
            # A table by device: {"cuda": torch.cuda.synchronize, "xpu": ...}
            guard = conditions.named(names[0], self.backend).then if names == ["cuda"] else UNGUARDED
            values = self.value_under(guard, item)
            if key is None:
                for other in values:
                    compound.fields |= other.fields if isinstance(other, Compound) else {}
            elif values:
                compound.fields[names[0] if names else f"#{position}"] = values
        return (compound,)

    def Tuple(self, node: ast.Tuple | ast.List | ast.Set) -> Values:
        fields = {str(position): values for position, item in enumerate(node.elts) if (values := self.value(item))}
        return (Compound(fields, is_sequence=True),) if fields else ()

    List = Set = Tuple

    def JoinedStr(self, node: ast.JoinedStr) -> Values:
        parts = [self.value(part.value if isinstance(part, ast.FormattedValue) else part) for part in node.values]
        return joined(parts)

    def BinOp(self, node: ast.BinOp) -> Values:
        left, right = self.value(node.left), self.value(node.right)
        if not (left and texts_of(left)):
            return ()
        if isinstance(node.op, ast.Mod):
            items = [value for value in right if isinstance(value, Compound)]
            return formatted(left, r"%(?:\(\w+\))?\w", list(items[0].fields.values()) if items else [right])
        return joined([left, right]) if isinstance(node.op, ast.Add) else ()

    def IfExp(self, node: ast.IfExp) -> Values:
        probes = self.probes
        test = self.test(node.test, self.value(node.test))
        by = self.chooser(probes)
        return choice([self.value_under(test.then, node.body), self.value_under(test.otherwise, node.orelse)], by)

    def BoolOp(self, node: ast.BoolOp) -> Values:
        is_and = isinstance(node.op, ast.And)
        guard, tests, alternatives = UNGUARDED, [], []
        for operand in node.values:
            alternatives.append(self.value_under(guard, operand))
            tests.append(self.test(operand, alternatives[-1]))
            guard |= tests[-1].then if is_and else tests[-1].otherwise
        whole = (conditions.all_of if is_and else conditions.any_of)(tests)
        results = union(alternatives[-1:] if is_and else alternatives)
        return (whole, *(value for value in results if isinstance(value, Text | Compound)))

    def UnaryOp(self, node: ast.UnaryOp) -> Values:
        values = self.value(node.operand)
        if isinstance(node.op, ast.Not):
            return (self.test(node.operand, values).negated(),)
        return tuple(value._replace(number=-value.number) for value in values if isinstance(value, Number))

    def Compare(self, node: ast.Compare) -> Values:
        left, right, *_ = map(self._operand, (node.left, *node.comparators))
        return (conditions.compared(node, left, right, self.backend),)

    def _operand(self, node: ast.expr) -> Values:
        """`x.device == torch.device("cuda")` places nothing."""
        ties, stored = len(self.ties), len(self.stored)
        values = self.value(node)
        items = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
        if any(isinstance(item, ast.Call) and conditions.last_name(item) == "device" for item in items):
            for found, known in ((self.ties, ties), (self.stored, stored)):
                found[known:] = [each for each in found[known:] if each[1] is not self.scope.function]
        return values

    def NamedExpr(self, node: ast.NamedExpr) -> Values:
        values = self.value(node.value)
        self.assign(node.target, values)
        return values

    def Lambda(self, node: ast.Lambda) -> Values:
        names: dict[str, Values] = {each.arg: () for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        positional = [*node.args.posonlyargs, *node.args.args]
        for parameter, default in zip(reversed(positional), reversed(node.args.defaults), strict=False):
            names[parameter.arg] = self.value(default)
        self.scope.layers.append(names)
        function = Function([], returns=self.value(node.body))
        self.scope.layers.pop()
        return (function,)

    def ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Values:
        before = self.scope.guard
        self.scope.layers.append({})
        for generator in node.generators:
            self.scope.guard |= self.iterate(generator.target, generator.iter)
            for test in generator.ifs:
                self.scope.guard |= self.test(test, self.value(test)).then
        parts = (node.key, node.value) if isinstance(node, ast.DictComp) else [node.elt]
        values = [self.value(part) for part in parts]
        self.scope.layers.pop()
        self.scope.guard = before
        return (Compound({"#": values[-1]}, is_sequence=not isinstance(node, ast.DictComp)),)

    SetComp = GeneratorExp = DictComp = ListComp

    def iterate(self, target: ast.expr, iterable: ast.expr) -> Guard:
        """A loop over `range(torch.cuda.device_count())` does not run without CUDA."""
        values = self.value(iterable)
        self.assign(target, elements(values))
        is_range = conditions.last_name(iterable) == "range"
        return conditions.truth(iterable, values, self.backend).then if is_range else UNGUARDED
