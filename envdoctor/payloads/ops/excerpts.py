"""Takes single definitions out of a package's files, for a package that cannot be imported without its device."""

from __future__ import annotations
import __future__

import ast
import builtins
import contextlib
import functools
import importlib.util
import os
from typing import Any, Dict, Iterator

_IMPORTS = (ast.Import, ast.ImportFrom)
# Anything else might load a vendor's library.
_IMPORTABLE = {"torch", "numpy", "packaging", "collections", "dataclasses", "enum", "functools", "itertools", "logging"}
_IMPORTABLE |= {"contextlib", "math", "operator", "sympy", "typing", "warnings"}


class UnimportedPackage:
    def __init__(self, folder: str, replaced: dict[str, Any]) -> None:
        self.folder, self.name, self.replaced = folder, os.path.basename(folder), replaced
        self.module = functools.lru_cache(None)(functools.partial(Excerpts, self))


class Excerpts(Dict[str, Any]):
    """A module's globals, each defined when it is first used."""

    def __init__(self, package: UnimportedPackage, name: str) -> None:
        super().__init__(__name__=name, __builtins__={**vars(builtins), "__import__": self._import})
        self._package = package
        stem = os.path.join(os.path.dirname(package.folder), *name.split("."))
        self._path = os.path.join(stem, "__init__.py") if os.path.isdir(stem) else f"{stem}.py"
        self._parent = name if os.path.isdir(stem) else name.rpartition(".")[0]
        with open(self._path, "rb") as file:
            self.tree = ast.parse(file.read(), self._path)

    def __missing__(self, name: str) -> Any:
        if name in self._package.replaced:
            return self._package.replaced[name]
        for statement in reversed(self.tree.body):
            if name in _defined_by(statement):
                if isinstance(statement, ast.ImportFrom):
                    alias = next(alias for alias in statement.names if (alias.asname or alias.name) == name)
                    module = self._import(statement.module or "", names=[name], level=statement.level)
                    return getattr(module, alias.name)
                self._execute(statement)
                return self[name]
        raise KeyError(name)

    def evaluate(self, expression: ast.expr) -> Any:
        return eval(compile(ast.Expression(expression), self._path, "eval"), self)

    def execute_all(self) -> None:
        for statement in self.tree.body:
            if not isinstance(statement, _IMPORTS):
                self._execute(statement)

    def _execute(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.ClassDef):
            # A class's body reads globals directly, without `__missing__`.
            for node in ast.walk(statement):
                if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id != statement.name:
                    with contextlib.suppress(KeyError, ImportError):
                        self[node.func.id] = self[node.func.id]
        flags = __future__.annotations.compiler_flag
        exec(compile(ast.Module([statement], []), self._path, "exec", flags), self)

    def _import(self, name: str, _globals: Any = None, _locals: Any = None, names: Any = (), level: int = 0) -> Any:
        name = importlib.util.resolve_name("." * level + name, self._parent)
        top = name.partition(".")[0]
        if top == self._package.name and names:
            return _Attributes(self._package, name)
        if top not in _IMPORTABLE:
            raise ImportError(f"it needs {name}")
        return __import__(name, fromlist=names)


class _Attributes:
    def __init__(self, package: UnimportedPackage, name: str) -> None:
        self._package, self._name = package, name

    def __getattr__(self, name: str) -> Any:
        try:
            self._package.module(f"{self._name}.{name}")
        except FileNotFoundError:
            return self._package.module(self._name)[name]
        return _Attributes(self._package, f"{self._name}.{name}")


def _defined_by(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        yield statement.name
    elif isinstance(statement, _IMPORTS):
        yield from (alias.asname or alias.name.partition(".")[0] for alias in statement.names)
    elif isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value:
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        yield from (target.id for target in targets if isinstance(target, ast.Name))
