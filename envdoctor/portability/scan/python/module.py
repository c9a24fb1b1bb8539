"""Functions, classes and whole modules. Each body is walked once, at its first call or at the end."""

import ast
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from envdoctor.portability.scan.python import conditions
from envdoctor.portability.scan.python.state import Names, Scope, Unit
from envdoctor.portability.scan.python.statements import Statements
from envdoctor.portability.scan.python.values import Compound, Function, Imported, Parameter, Values, choice
from envdoctor.portability.scan.ties import CHOSEN, UNGUARDED, Guard, Tie, either

_DEEPEST_CALL = 12


class _Body(NamedTuple):
    statements: list[ast.stmt]
    scope: Scope


class Module(Statements):
    def __init__(self, path: str, backend: str, siblings: Mapping[str, Compound]) -> None:
        super().__init__(path, backend, siblings)
        self._waiting: dict[Function, _Body] = {}
        self._defined: list[Function] = []
        self._depth = 0
        # The class whose body is being walked, and the names that its methods see.
        self._class: tuple[Compound, list[Names]] | None = None

    def walk(self, units: Sequence[Unit]) -> tuple[list[Tie], list[Tie]]:
        """The ties, and the devices that are stored for later use."""
        for unit in units:
            self.scope = Scope(unit, [self.module])
            self.block(unit.tree.body)
        self._leave_scope(self.module)
        for function in self._defined:
            self.result_of(function)
        for parameter, values, node, scope in self.pending:
            self.scope = scope
            if sink := parameter.function.sinks.get(parameter.name):
                self.sink(sink[0], values, node, sink[1])
        inherited = self._inherited_guards()

        def settled(found: list[tuple[Tie, Function | None]]) -> list[Tie]:
            return [
                tie._replace(guard=tie.guard | inherited.get(owner, UNGUARDED))
                for tie, owner in found
                if not self._is_moot(tie, owner or self.top)
            ]

        return settled(self.ties), settled(self.stored)

    def _is_moot(self, tie: Tie, owner: Function) -> bool:
        if tie.rule == "step":
            # A step outside a loop is left to its caller to end.
            return self.ends_all_steps or (owner.ends_step if tie.use in self.looped_steps else self.ends_a_step)
        return tie.rule == "method" and self.has_own_cuda and not self.imports_torch

    def _inherited_guards(self) -> dict[Function | None, Guard]:
        """A function that this module calls only under guards is guarded."""
        guards: dict[Function | None, Guard] = {}
        for _ in range(3):
            for function, calls in self.callers.items():
                guards[function] = reduce(either, (guard | guards.get(caller, UNGUARDED) for guard, caller in calls))
        return guards

    def result_of(self, function: Function) -> Values:
        if self._depth < _DEEPEST_CALL and (body := self._waiting.pop(function, None)):
            outer = self.scope, self._class
            self.scope, self._class, own = body.scope, None, body.scope.layers[-1]
            self._depth += 1
            self.block(body.statements)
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

    def _FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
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
        scope = Scope(self.scope.unit, [*layers, names], guard, function)
        self._waiting[function] = _Body(node.body, scope)
        self._defined.append(function)
        self.scope.layers[-1][node.name] = (function,)

    _AsyncFunctionDef = _FunctionDef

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

    def _ClassDef(self, node: ast.ClassDef) -> None:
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


def _moves_to_cuda(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
    names_it = any(isinstance(each, ast.Constant) and each.value == "cuda" for each in arguments)
    name = conditions.last_name(node)
    return name == "cuda" or (names_it and name in ("to", "device"))
