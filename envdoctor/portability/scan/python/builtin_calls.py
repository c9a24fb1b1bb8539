"""Calls that only pass values on: built-ins, string methods and command-line options."""

import ast
from typing import NamedTuple

from envdoctor.portability.scan.python.expressions import Expressions
from envdoctor.portability.scan.python.values import (
    Compound,
    Flag,
    Imported,
    Text,
    Values,
    formatted,
    texts_of,
    union,
)

_CONTAINERS = ("dict", "Namespace", "SimpleNamespace", "OrderedDict", "EasyDict")
_TRANSPARENT = ("str", "bool", "int", "list", "tuple", "range", "sorted", "len")
_LOOK_UPS = ("get", "getenv", "pop", "setdefault", "getattr")
_OPTIONS = ("add_argument", "add_option", "option")
_OF_STRINGS = ("format", "join", "lower", "strip")
BUILTIN_NAMES = {*_CONTAINERS, *_TRANSPARENT, *_LOOK_UPS, *_OPTIONS, *_OF_STRINGS, "setattr", "__import__"}


class EvaluatedCall(NamedTuple):
    node: ast.Call
    name: str
    receiver: Values
    arguments: list[Values]
    keywords: dict[str, Values]

    def argument(self, position: int, keyword: str = "") -> Values:
        return self.arguments[position] if position < len(self.arguments) else self.keywords.get(keyword, ())


class BuiltinCalls(Expressions):
    def _builtin(self, call: EvaluatedCall) -> Values | None:
        """The result of a call that only passes values on."""
        name = call.name
        if name in _CONTAINERS:
            return (Compound(call.keywords),)
        if name in _TRANSPARENT and isinstance(call.node.func, ast.Name):
            return call.argument(0)
        if name in _LOOK_UPS and call.arguments:
            if name == "getattr":
                is_written = len(call.arguments) > 1 and isinstance(call.node.args[1], ast.Constant)
                owners, names = call.argument(0), texts_of(call.argument(1)) if is_written else []
                found = union([*(self.member(owners, each, call.node) for each in names), call.argument(2)])
                return self.cuda_method(call.node) if names == ["cuda"] and not found else found
            return self.item(call.receiver, call.arguments[0]) or call.argument(1, "default")
        if name == "setattr":
            self.store("".join(texts_of(call.argument(1))), call.argument(2))
        if name == "__import__":
            return self._import(call)
        if name in ("field", "Field") and "default" in call.keywords:
            return call.keywords["default"]
        if name in _OPTIONS:
            self._option(call)
            return ()
        return self._string_method(call) if call.receiver and texts_of(call.receiver) else None

    def _string_method(self, call: EvaluatedCall) -> Values | None:
        if call.name == "format":
            return formatted(call.receiver, r"\{[^{}]*\}", [*call.arguments, *call.keywords.values()])
        if call.name == "join":
            parts = [list(value.fields.values()) for value in call.argument(0) if isinstance(value, Compound)]
            template = texts_of(call.receiver)[0].join(["{}"] * 2)
            return formatted((Text(template),), "{}", parts[0]) if parts and len(parts[0]) < 3 else ()
        if call.name == "lower":
            return tuple(v._replace(text=v.text.lower()) if isinstance(v, Text) else v for v in call.receiver)
        return call.receiver if call.name == "strip" else None

    def _option(self, call: EvaluatedCall) -> None:
        flags = texts_of(call.keywords.get("dest", ())) or texts_of(union(call.arguments))
        if flags and (default := call.keywords.get("default")):
            name = max(flags, key=len).lstrip("-").replace("-", "_")
            self.options[name] = tuple(value for value in default if not isinstance(value, Flag))
            self.store(name, default)

    def _import(self, call: EvaluatedCall) -> Values:
        modules = texts_of(call.argument(0))
        for module in modules:
            self.library(module, call.node)
        return union(map(self.imported, modules))

    def cuda_method(self, node: ast.expr) -> Values:
        """`x.cuda`, taken to be called later."""
        return (Imported("torch.Tensor.cuda", self.site(node)),)
