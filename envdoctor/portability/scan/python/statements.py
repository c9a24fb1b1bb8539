"""Assignments, imports and control flow. A statement's handler returns true if control does not pass it."""

import ast
import re
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from envdoctor.portability.scan.python import conditions
from envdoctor.portability.scan.python.calls import Calls
from envdoctor.portability.scan.python.expressions import slot
from envdoctor.portability.scan.python.state import Names
from envdoctor.portability.scan.python.values import (
    Compound,
    Imported,
    Values,
    choice,
    guarded,
    joined,
    texts_of,
    union,
)
from envdoctor.portability.scan.rules import longest_match, table
from envdoctor.portability.scan.ties import AVAILABLE, CHOSEN, OPTIONAL, UNGUARDED, Guard, either

_EXITS = ("exit", "_exit", "quit", "skip", "skipTest")
_CATCH_ALL = {"", "Exception", "BaseException"}
_SHORT_ATTEMPT = 3
_SETTINGS = re.compile(r"torch\.backends\.cud[\w.]+|os\.environ")


class Branch(NamedTuple):
    names: Names
    # In force at its end.
    guard: Guard
    leaves: bool = False


class Statements(Calls):
    def block(self, body: Sequence[ast.stmt]) -> bool:
        leaves = False
        for statement in body:
            leaves = bool(self.value(statement)) or leaves
        return leaves

    def branch(self, body: Sequence[ast.stmt], guard: Guard) -> Branch:
        scope, before = self.scope, self.scope.guard
        scope.guard |= guard
        scope.layers.append({})
        leaves = self.block(body)
        branch = Branch(scope.layers.pop(), scope.guard, leaves)
        scope.guard = before
        return branch

    def merge(self, branches: Sequence[Branch], by: Guard = CHOSEN) -> bool:
        if not (open_ones := [branch for branch in branches if not branch.leaves]):
            return True
        for name in dict.fromkeys(name for branch in open_ones for name in branch.names):
            earlier = self.bound(name) or ()
            alternatives = [guarded(branch.names.get(name, earlier), branch.guard) for branch in open_ones]
            self.scope.layers[-1][name] = choice(alternatives, by)
        self.scope.guard |= reduce(either, (branch.guard for branch in open_ones))
        return False

    def assign(self, target: ast.AST, values: Values) -> None:
        if isinstance(target, ast.Name):
            self.scope.layers[-1][target.id] = values
            if target.id in self.scope.global_names:
                self.module[target.id] = choice([self.module.get(target.id, ()), values])
        elif isinstance(target, ast.Tuple | ast.List):
            compounds = [value for value in values if isinstance(value, Compound)]
            for position, item in enumerate(target.elts):
                self.assign(item, union(compound.fields.get(str(position), ()) for compound in compounds))
        elif isinstance(target, ast.Starred):
            self.assign(target.value, ())
        elif isinstance(target, ast.Attribute | ast.Subscript):
            self._set_member(target, values)

    def _set_member(self, target: ast.Attribute | ast.Subscript, values: Values) -> None:
        owners = self.value(target.value)
        names = [target.attr] if isinstance(target, ast.Attribute) else texts_of(self.value(target.slice))
        for owner in owners if names else ():
            if isinstance(owner, Imported) and _SETTINGS.fullmatch(owner.dotted):
                if owner.dotted != "os.environ":
                    self.report("setting", f"{owner.dotted}.{names[0]}", target)
                elif names[0] == "CUDA_VISIBLE_DEVICES" and texts_of(values) not in ([""], ["-1"]):
                    self.report("setting", names[0], target)
                return
            if isinstance(owner, Compound) and not owner.is_class:
                owner.fields[names[0]] = values
        if isinstance(target, ast.Attribute):
            self.store(target.attr, values)
        if name := slot(target):
            self.scope.layers[-1][name] = values

    def _Assign(self, node: ast.Assign) -> None:
        values = self.value(node.value)
        if not values and isinstance(node.value, ast.Attribute) and node.value.attr == "cuda":
            values = self.cuda_method(node.value)
        for target in node.targets:
            self.assign(target, values)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value or isinstance(node.target, ast.Name):
            self.assign(node.target, union([self.value(node.value), self.declared(node.annotation)]))

    def declared(self, annotation: ast.expr | None) -> Values:
        """The project's own classes that it names: `Report`, `"Report"`, `Report | None`, `list[Report]`."""
        if isinstance(annotation, ast.BinOp):
            return self.declared(annotation.left) + self.declared(annotation.right)
        if isinstance(annotation, ast.Subscript):
            inner, kind = self.declared(annotation.slice), conditions.last_name(annotation.value).lower()
            if inner and kind in ("list", "sequence", "iterable", "set"):
                return (Compound({"#": inner}, is_sequence=True),)
            return inner if kind == "optional" else ()
        name = annotation.id if isinstance(annotation, ast.Name) else getattr(annotation, "value", None)
        found = self.bound(name) if isinstance(name, str) else None
        return tuple(value for value in found if isinstance(value, Compound) and value.is_class) if found else ()

    def _AugAssign(self, node: ast.AugAssign) -> None:
        earlier, added = self.value(node.target), self.value(node.value)
        if texts_of(earlier):
            self.assign(node.target, joined([earlier, added]))
        elif not any(isinstance(value, Compound) for value in earlier):
            self.assign(node.target, ())

    def _Global(self, node: ast.Global) -> None:
        self.scope.global_names.update(node.names)

    def _Expr(self, node: ast.Expr) -> bool:
        if isinstance(node.value, ast.Constant):
            return False
        self.value(node.value)
        return isinstance(node.value, ast.Call) and conditions.last_name(node.value) in _EXITS

    def _Return(self, node: ast.Return) -> bool:
        values = guarded(self.value(node.value), self.scope.guard)
        if function := self.scope.function:
            function.returns = choice([function.returns, values])
        return True

    def _Raise(self, node: ast.Raise) -> bool:
        self.value(node.exc)
        return True

    def _Continue(self, _node: ast.Continue | ast.Break) -> bool:
        return True

    _Break = _Continue

    def _Assert(self, node: ast.Assert) -> None:
        guard = self.test(node.test, self.value(node.test)).then
        if guard & AVAILABLE or conditions.last_name(node.test) == "is_cuda":
            self.report("required", "assert", node)
        else:
            self.scope.guard |= guard & ~CHOSEN

    def _If(self, node: ast.If) -> bool:
        probes = self.probes
        test = self.test(node.test, self.value(node.test))
        by, sides = self.chooser(probes), [(node.body, test.then), (node.orelse, test.otherwise)]
        for (body, own), (other, guard) in zip(sides, reversed(sides), strict=True):
            if guard == AVAILABLE and not own and _refuses(body) and _tests_only_that(node.test):
                self.report("required", "if", node)
                self.branch(body, UNGUARDED)
                return self.block(other)
        is_main = isinstance(node.test, ast.Compare) and conditions.last_name(node.test.left) == "__name__"
        self.scope.open_tests += not is_main
        branches = [self.branch(body, guard) for body, guard in sides]
        self.scope.open_tests -= not is_main
        return self.merge(branches, by)

    def _For(self, node: ast.For | ast.AsyncFor) -> None:
        self._loop(node, self.iterate(node.target, node.iter))

    _AsyncFor = _For

    def _While(self, node: ast.While) -> None:
        self._loop(node, self.test(node.test, self.value(node.test)).then)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, guard: Guard) -> None:
        self.scope.open_loops += 1
        inside = self.branch(node.body, guard)
        self.scope.open_loops -= 1
        self.merge([Branch(inside.names, self.scope.guard | guard), Branch({}, self.scope.guard)])
        self.branch(node.orelse, UNGUARDED)

    def _With(self, node: ast.With | ast.AsyncWith) -> bool:
        for item in node.items:
            values = self.value(item.context_expr)
            if item.optional_vars:
                self.assign(item.optional_vars, values)
        first = node.items[0].context_expr
        if isinstance(first, ast.Call) and conditions.last_name(first) == "suppress":
            guard = _attempt(node.body, set(map(conditions.last_name, first.args)))
            return self.merge([self.branch(node.body, guard), Branch({}, self.scope.guard)])
        return self.block(node.body)

    _AsyncWith = _With

    def _Try(self, node: ast.Try) -> bool:
        caught = {name for handler in node.handlers if not _refuses(handler.body) for name in _caught(handler)}
        attempt = self.branch([*node.body, *node.orelse], _attempt(node.body, caught))
        leaves = self.merge([attempt, *(self.branch(handler.body, UNGUARDED) for handler in node.handlers)])
        return self.block(node.finalbody) or leaves

    _TryStar = _Try

    def _Match(self, node: ast.Match) -> bool:
        self.value(node.subject)
        branches = [Branch({}, self.scope.guard)]
        for case in node.cases:
            names = [each.value for each in ast.walk(case.pattern) if isinstance(each, ast.Constant)]
            tests = [conditions.named(name, self.backend) for name in names if isinstance(name, str)]
            guard = conditions.any_of(tests).then if tests else UNGUARDED
            if case.guard:
                guard |= self.test(case.guard, self.value(case.guard)).then
            branches.append(self.branch(case.body, guard))
        return self.merge(branches)

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self.library(alias.name, node)
            root = alias.name.partition(".")[0]
            self._bind_import(alias.asname or root, alias.name if alias.asname else root)

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (node.module or "")
        sibling = self.siblings.get(module, Compound())
        for alias in node.names:
            dotted = f"{module}.{alias.name}" if node.module else module + alias.name
            if not node.level:
                self.library(dotted, node)
            if alias.name == "*":
                if module not in self.star_imports and module.startswith(("torch", "tri")):
                    self.star_imports.append(module)
                self.scope.layers[-1].update(sibling.fields)
            elif alias.name in sibling.fields:
                self.scope.layers[-1][alias.asname or alias.name] = sibling.fields[alias.name]
            else:
                self._bind_import(alias.asname or alias.name, dotted)

    def _bind_import(self, name: str, dotted: str) -> None:
        is_library = longest_match(table().modules, dotted)
        if is_library and self._is_own(dotted):
            self.scope.layers[-1][name] = ()
        else:
            self.scope.layers[-1][name] = self.imported(dotted, None, self.scope.guard if is_library else UNGUARDED)


def _refuses(body: Sequence[ast.stmt]) -> bool:
    """It ends the program, and does not merely skip a test."""
    last = body[-1] if body else None
    if isinstance(last, ast.Raise):
        return not last.exc or "skip" not in conditions.last_name(last.exc).lower()
    return isinstance(last, ast.Expr) and conditions.last_name(last.value) in ("exit", "_exit", "quit")


def _tests_only_that(test: ast.expr) -> bool:
    return not any(isinstance(node, ast.BoolOp) for node in ast.walk(test))


def _caught(handler: ast.ExceptHandler) -> list[str]:
    kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return [conditions.last_name(kind) if kind else "" for kind in kinds]


def _attempt(body: Sequence[ast.stmt], caught: set[str]) -> Guard:
    """A handler around a few lines is a test for CUDA. One around a whole program only reports its death."""
    imports = any(isinstance(each, ast.Import | ast.ImportFrom) for each in body)
    if (imports or len(body) == 1) and caught & {"ImportError", "ModuleNotFoundError"}:
        return OPTIONAL
    if imports and caught & _CATCH_ALL:
        return OPTIONAL
    is_short = len(body) <= _SHORT_ATTEMPT and all(
        isinstance(each, ast.Assign | ast.Expr | ast.Return) for each in body
    )
    return AVAILABLE if is_short and caught & {*_CATCH_ALL, "RuntimeError", "AssertionError"} else UNGUARDED
