"""The statements of a module. A statement's handler returns true if control does not pass it.

The body of a function is walked once, at its first call or at the end.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from envdoctor.portability.scan.python import conditions
from envdoctor.portability.scan.python.calls import Calls
from envdoctor.portability.scan.python.expressions import slot
from envdoctor.portability.scan.python.state import Names, Scope
from envdoctor.portability.scan.python.values import (
    Compound,
    Function,
    Imported,
    Parameter,
    Values,
    choice,
    guarded,
    joined,
    texts_of,
    union,
)
from envdoctor.portability.scan.rules import longest_match, table
from envdoctor.portability.scan.ties import AVAILABLE, CHOSEN, OPTIONAL, UNGUARDED, Guard, Tie, either
from envdoctor.source_files.notebooks import Cell

_EXITS = ("exit", "_exit", "quit", "skip", "skipTest")
_CATCH_ALL = {"", "Exception", "BaseException"}
_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_SHORT_ATTEMPT = 3
_SETTINGS = re.compile(r"torch\.backends\.cud[\w.]+|os\.environ")
_DEEPEST_CALL = 12


class Branch(NamedTuple):
    names: Names
    # In force at its end.
    guard: Guard
    leaves: bool = False


class Module(Calls):
    def __init__(self, path: str, backend: str, siblings: Mapping[str, Compound]) -> None:
        super().__init__(path, backend, siblings)
        self._waiting: dict[Function, tuple[list[ast.stmt], Scope]] = {}
        self._defined: list[Function] = []
        self._depth = 0
        # The class whose body is being walked, and the names that its methods see.
        self._class: tuple[Compound, list[Names]] | None = None

    def walk(self, cells: Sequence[Cell]) -> tuple[list[Tie], list[Tie]]:
        """The ties, and the devices that are stored for later use."""
        top = Function([])
        for cell in cells:
            self.scope = Scope(cell, [self.module], top)
            self.block(cell.tree.body if cell.tree else ())
        self._leave_scope(self.module)
        for function in self._defined:
            self.result_of(function)
        for parameter, values, node, scope in self.pending:
            self.scope = scope
            if sink := parameter.function.sinks.get(parameter.name):
                self.sink(sink[0], values, node, sink[1])
        inherited = self._inherited_guards()

        def settled(found: list[tuple[Tie, Function]]) -> list[Tie]:
            return [
                tie._replace(guard=tie.guard | inherited.get(owner, UNGUARDED))
                for tie, owner in found
                if not self._is_moot(tie, owner)
            ]

        return settled(self.ties), settled(self.stored)

    def _is_moot(self, tie: Tie, owner: Function) -> bool:
        if tie.rule == "step":
            # A step outside a loop is left to its caller to end.
            return self.ends_all_steps or (owner.ends_step if tie.use in self.looped_steps else self.ends_a_step)
        return tie.rule == "method" and self.has_own_cuda and not self.imports_torch

    def _inherited_guards(self) -> dict[Function, Guard]:
        """A function that this module calls only under guards is guarded."""
        guards: dict[Function, Guard] = {}
        for _ in range(3):
            for function, calls in self.callers.items():
                guards[function] = reduce(either, (guard | guards.get(caller, UNGUARDED) for guard, caller in calls))
        return guards

    def result_of(self, function: Function) -> Values:
        if self._depth < _DEEPEST_CALL and function in self._waiting:
            outer = self.scope, self._class
            body, self.scope = self._waiting.pop(function)
            self._class, own = None, self.scope.layers[-1]
            self._depth += 1
            self.block(body)
            self._depth -= 1
            self._leave_scope(own)
            self.scope, self._class = outer
        return function.returns

    def _leave_scope(self, names: Names) -> None:
        """What a method has left in `self`, the other methods see."""
        for name, values in names.items():
            self.store(name, values)
            owner, _, attribute = name.partition(".")
            for compound in names.get(owner, ()) if attribute and values else ():
                if isinstance(compound, Compound) and compound.is_class:
                    compound.fields[attribute] = choice([compound.fields.get(attribute, ()), values])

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

    def Assign(self, node: ast.Assign) -> None:
        values = self.value(node.value)
        if not values and isinstance(node.value, ast.Attribute) and node.value.attr == "cuda":
            values = self.cuda_method(node.value)
        for target in node.targets:
            self.assign(target, values)

    def AnnAssign(self, node: ast.AnnAssign) -> None:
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

    def AugAssign(self, node: ast.AugAssign) -> None:
        earlier, added = self.value(node.target), self.value(node.value)
        if texts_of(earlier):
            self.assign(node.target, joined([earlier, added]))
        elif not any(isinstance(value, Compound) for value in earlier):
            self.assign(node.target, ())

    def Global(self, node: ast.Global) -> None:
        self.scope.global_names.update(node.names)

    def Expr(self, node: ast.Expr) -> bool:
        if isinstance(node.value, ast.Constant):
            return False
        self.value(node.value)
        return isinstance(node.value, ast.Call) and conditions.last_name(node.value) in _EXITS

    def Return(self, node: ast.Return) -> bool:
        values = guarded(self.value(node.value), self.scope.guard)
        self.scope.function.returns = choice([self.scope.function.returns, values])
        return True

    def Raise(self, node: ast.Raise) -> bool:
        self.value(node.exc)
        return True

    def Continue(self, _node: ast.Continue | ast.Break) -> bool:
        return True

    Break = Continue

    def Assert(self, node: ast.Assert) -> None:
        guard = self.test(node.test, self.value(node.test)).then
        if guard & AVAILABLE or conditions.last_name(node.test) == "is_cuda":
            self.report("required", "assert", node)
        else:
            self.scope.guard |= guard & ~CHOSEN

    def If(self, node: ast.If) -> bool:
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

    def For(self, node: ast.For | ast.AsyncFor) -> None:
        self._loop(node, self.iterate(node.target, node.iter))

    AsyncFor = For

    def While(self, node: ast.While) -> None:
        self._loop(node, self.test(node.test, self.value(node.test)).then)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, guard: Guard) -> None:
        self.scope.open_loops += 1
        inside = self.branch(node.body, guard)
        self.scope.open_loops -= 1
        self.merge([Branch(inside.names, self.scope.guard | guard), Branch({}, self.scope.guard)])
        self.branch(node.orelse, UNGUARDED)

    def With(self, node: ast.With | ast.AsyncWith) -> bool:
        for item in node.items:
            values = self.value(item.context_expr)
            if item.optional_vars:
                self.assign(item.optional_vars, values)
        first = node.items[0].context_expr
        if isinstance(first, ast.Call) and conditions.last_name(first) == "suppress":
            guard = _attempt(node.body, set(map(conditions.last_name, first.args)))
            return self.merge([self.branch(node.body, guard), Branch({}, self.scope.guard)])
        return self.block(node.body)

    AsyncWith = With

    def Try(self, node: ast.Try) -> bool:
        caught = {name for handler in node.handlers if not _refuses(handler.body) for name in _caught(handler)}
        attempt = self.branch([*node.body, *node.orelse], _attempt(node.body, caught))
        leaves = self.merge([attempt, *(self.branch(handler.body, UNGUARDED) for handler in node.handlers)])
        return self.block(node.finalbody) or leaves

    TryStar = Try

    def Match(self, node: ast.Match) -> bool:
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

    def Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self.library(alias.name, node)
            root = alias.name.partition(".")[0]
            self._bind_import(alias.asname or root, alias.name if alias.asname else root)

    def ImportFrom(self, node: ast.ImportFrom) -> None:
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

    def FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        decorators = set(map(conditions.last_name, node.decorator_list))
        guard = self.scope.guard | self._decorate(node.decorator_list)
        positional = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
        owner, layers = self._class or (None, self.scope.layers)
        takes_self = bool(owner and positional and "staticmethod" not in decorators)
        function = Function(positional[takes_self:], is_property=bool(decorators & {"property", "cached_property"}))
        function.returns = self.declared(node.returns)
        names = self._parameters(node.args, function)
        if owner and takes_self:
            names[positional[0]] = (owner,)
        if node.name == "cuda":
            # Whoever calls it has asked for CUDA, so the call is what counts.
            function.uses_cuda = any(map(_moves_to_cuda, ast.walk(node)))
            self.has_own_cuda |= not function.uses_cuda
            guard |= CHOSEN
        self._waiting[function] = node.body, Scope(self.scope.cell, [*layers, names], function, guard)
        self._defined.append(function)
        self.scope.layers[-1][node.name] = (function,)

    AsyncFunctionDef = FunctionDef

    def _parameters(self, arguments: ast.arguments, function: Function) -> Names:
        positional = [*arguments.posonlyargs, *arguments.args]
        padding = [None] * (len(positional) - len(arguments.defaults))
        names: Names = {each.arg: () for each in (arguments.vararg, arguments.kwarg) if each}
        defaults = [*padding, *arguments.defaults, *arguments.kw_defaults]
        for parameter, default in zip([*positional, *arguments.kwonlyargs], defaults, strict=True):
            values = self.value(default) if default else ()
            self.store(parameter.arg, values)
            names[parameter.arg] = (Parameter(function, parameter.arg), *values, *self.declared(parameter.annotation))
        return names

    def _decorate(self, decorators: Sequence[ast.expr]) -> Guard:
        """The guard of `@skipIf(not torch.cuda.is_available())` or `@requires_cuda`."""
        guard = UNGUARDED
        for decorator in decorators:
            name = conditions.last_name(decorator).lower()
            if name in ("skipif", "skipunless") and isinstance(decorator, ast.Call) and decorator.args:
                test = self.test(decorator.args[0], self.value(decorator.args[0]))
                guard |= CHOSEN if (test.otherwise if name == "skipif" else test.then) else UNGUARDED
            elif name.startswith(("require", "only", "needs", "skip_if_lt")):
                needed = conditions.named(ast.unparse(decorator).replace("skip", ""), self.backend)
                guard |= CHOSEN if needed.then else UNGUARDED
            else:
                for value in self.value(decorator):
                    if isinstance(value, Imported):
                        self.use(value, decorator, {})
        return guard

    def ClassDef(self, node: ast.ClassDef) -> None:
        compound = Compound(is_class=True)
        for base in reversed(node.bases):
            for value in self.value(base):
                compound.fields |= value.fields if isinstance(value, Compound) else {}
        outer = self._class
        self._class = (compound, outer[1] if outer else list(self.scope.layers))
        first = len(self._defined)
        body = self.branch(node.body, self._decorate(node.decorator_list))
        self._class = outer
        compound.fields |= body.names
        for name, values in body.names.items():
            self.store(name, values)
        self.scope.layers[-1][node.name] = (compound,)
        # Those that set attributes are walked before those that read them.
        setters = [body.names.get(name, ()) for name in ("__init__", "__post_init__", "setup", "setUp")]
        self._defined[first:] = sorted(self._defined[first:], key=lambda function: (function,) not in setters)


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
    if (imports and caught & (_IMPORT_ERRORS | _CATCH_ALL)) or (len(body) == 1 and caught & _IMPORT_ERRORS):
        return OPTIONAL
    is_plain = all(isinstance(each, ast.Assign | ast.Expr | ast.Return) for each in body)
    is_short = is_plain and len(body) <= _SHORT_ATTEMPT
    return AVAILABLE if is_short and caught & {*_CATCH_ALL, "RuntimeError", "AssertionError"} else UNGUARDED


def _moves_to_cuda(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
    names_it = any(isinstance(each, ast.Constant) and each.value == "cuda" for each in arguments)
    name = conditions.last_name(node)
    return name == "cuda" or (names_it and name in ("to", "device"))
