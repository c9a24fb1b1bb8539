"""What the user's program is sure to import. Its source is read, and never run."""

import ast
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from envdoctor.attribution import is_standard
from envdoctor.distributions import provider_of
from envdoctor.model.imports import Blame, ImportFailure, Program
from envdoctor.probes.host import Host
from envdoctor.probes.import_statements import lacked_by
from envdoctor.probes.imports.providers import Providers
from envdoctor.probes.imports.wanted import Wanted
from envdoctor.source_files import Unparsed, parsed_python

_CATCHES_IMPORTS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_ONLY_QUIETEN = {"catch_warnings", "redirect_stdout", "redirect_stderr"}
_EXITS = {"exit", "quit"}


class _Import(NamedTuple):
    """One module in a statement, with the names that are taken from it. A relative one keeps its dots."""

    module: str
    names: list[str]
    path: str
    # The path, with a notebook's cell.
    place: str
    line: int


class _Script(NamedTuple):
    """All that is kept of a file or cell, since its tree takes a hundred times the memory of its text."""

    path: str
    writes: str
    imports: list[_Import]
    edits_the_path: bool


@dataclass
class ProgramImports:
    host: Host
    providers: Providers
    wanted: dict[str, Wanted] = field(default_factory=dict)
    shadowed: dict[str, ImportFailure] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)
    _seen: set[str] = field(default_factory=set)

    def add(self, program: Program) -> None:
        here = next(iter(self.host.working_folders()), "")
        for module in program.modules:
            is_local = module in program.local_modules and self._find([here], module.partition(".")[0])
            package = None if is_local else self.providers.owner_of(module)
            statement = f"import {module}"
            folder = here if is_local else None
            self.wanted[statement] = Wanted(module, statement, "import", package, touch=True, folder=folder)
        for source in program.sources:
            self._add_source(source)

    def _add_source(self, source: str) -> None:
        is_folder = self.host.is_dir(source)
        top = source if is_folder else os.path.dirname(source)
        scripts = list(self._scripts([source]))
        # Programs reach their own modules in many ways, so any of their names will do where no package has it.
        own = {part for script in scripts for part in _parts(script.writes)}
        if is_folder:
            own |= {part for script in scripts for part in _parts(os.path.relpath(script.path, top))}
        edits_the_path = any(script.edits_the_path for script in scripts)
        # The list grows by the program's own modules that it imports.
        for script in scripts:
            folders = [top or ".", os.path.dirname(script.path) or ".", os.path.join(top, "src"), "."]
            for asked in script.imports:
                if local := self._local_files(asked, folders):
                    unseen = [file for file in local if os.path.abspath(file) not in self._seen]
                    scripts += [] if is_folder else self._scripts(unseen)
                elif asked.module[:1] != "." and not self._is_own(asked.module, own, folders):
                    self._want(asked, edits_the_path)

    def _scripts(self, paths: list[str]) -> Iterator[_Script]:
        for piece in parsed_python(paths):
            self._seen.add(os.path.abspath(piece.path))
            place = f"{piece.path}, cell {piece.cell}" if piece.cell else piece.path
            if isinstance(piece, Unparsed):
                self.unread.append(f"{place}: {piece.reason}")
                continue
            statements = _sure_imports(piece.tree.body)
            imports = [_Import(module, names, piece.path, place, line) for module, names, line in statements]
            yield _Script(piece.path, piece.writes, imports, "sys.path" in piece.text and _edits_the_path(piece.tree))

    def _local_files(self, asked: _Import, folders: list[str]) -> list[str]:
        """The program's own files that this import runs."""
        module, beside = asked.module, os.path.dirname(asked.path) or "."
        relative = module.lstrip(".")
        if dots := len(module) - len(relative):
            folders = [os.path.join(beside, *[os.pardir] * (dots - 1))]
        elif self.providers.owner_of(module) or is_standard(module):
            # Only the folder that Python searches first can hide what is installed, and a package's is not that.
            folders = [folders[0] if self.host.is_file(os.path.join(beside, "__init__.py")) else beside]
            if self.host.is_file(os.path.join(folders[0], "__init__.py")):
                return []
            self._note_shadow(asked, folders[0])
        parts = relative.split(".") if relative else []
        steps = [parts[: depth + 1] for depth in range(len(parts))] + [[*parts, name] for name in asked.names]
        return [file for step in steps if (file := self._find(folders, os.path.join(*step)))]

    def _note_shadow(self, asked: _Import, folder: str) -> None:
        """The program's own module of that name is harmless if it has what the program asks of it."""
        top, _, inner = asked.module.partition(".")
        base = os.path.abspath(os.path.join(folder, top))
        provider, file = self.providers.owner_of(asked.module), self._find([""], base)
        if provider is None or file is None or not self.providers.is_elsewhere(asked.module, file):
            return
        names = [inner.partition(".")[0]] if inner else asked.names
        hider = base if file.endswith("__init__.py") else file
        is_itself = hider == os.path.abspath(asked.path)
        lacking = names if is_itself else lacked_by(self.host, base, [f"{top}.{name}" for name in names])
        if lacking or is_itself:
            blame = Blame(
                "shadowed", "", None, provider, top, lacking[0] if lacking else "", asked.place, asked.line, hider
            )
            statement = _statement(asked.module, asked.names)
            self.shadowed.setdefault(top, ImportFailure(top, statement, provider, "source", blame))

    def _is_own(self, module: str, own: set[str], folders: list[str]) -> bool:
        top = module.partition(".")[0]
        if self.providers.owner_of(module) or is_standard(module):
            return False
        # A folder without `__init__.py` may be a namespace, or hold what a well-known package logs, as `wandb` does.
        is_namespace = any(self.host.list_dir(os.path.join(folder, top), "*.py") for folder in folders)
        return is_namespace or (top in own and provider_of(module) is None)

    def _want(self, asked: _Import, edits_the_path: bool) -> None:
        module, package = asked.module, self.providers.owner_of(asked.module)
        is_stranger = not (package or provider_of(module) or is_standard(module))
        doubt = "the program changes sys.path, and may find it there" if is_stranger and edits_the_path else ""
        for statement in [_statement(module, [name]) for name in asked.names] or [_statement(module, [])]:
            wanted = Wanted(module, statement, "source", package, doubt, path=asked.place, line=asked.line)
            self.wanted.setdefault(statement, wanted)

    def _find(self, folders: Iterable[str], module_path: str) -> str | None:
        bases = (os.path.normpath(os.path.join(folder, module_path)) for folder in folders)
        files = (file for base in bases for file in (os.path.join(base, "__init__.py"), f"{base}.py"))
        return next(filter(self.host.is_file, files), None)


def _parts(path: str) -> list[str]:
    return os.path.splitext(path)[0].replace(os.sep, "/").split("/")


def _statement(module: str, names: list[str]) -> str:
    return f"from {module} import {', '.join(names)}" if names else f"import {module}"


def _sure_imports(statements: list[ast.stmt]) -> Iterator[tuple[str, list[str], int]]:
    """The module, names and line of those that run whenever the file does, and whose failure ends it."""
    for node in statements:
        if isinstance(node, ast.Import):
            yield from ((alias.name, [], node.lineno) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module != "__future__":
            names = [alias.name for alias in node.names if alias.name != "*"]
            yield "." * node.level + (node.module or ""), names, node.lineno
        elif isinstance(node, ast.ClassDef | ast.If | ast.With) and _is_unguarded(node):
            yield from _sure_imports(node.body)
        elif isinstance(node, ast.Try) and not any(map(_survives_a_failed_import, node.handlers)):
            yield from _sure_imports(node.body + node.orelse + node.finalbody)


def _is_unguarded(node: ast.ClassDef | ast.If | ast.With) -> bool:
    if isinstance(node, ast.If):
        return ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(node, ast.ClassDef) or all(_words(item) & _ONLY_QUIETEN for item in node.items)


def _survives_a_failed_import(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    gives_up = isinstance(last, ast.Raise) or (isinstance(last, ast.Expr) and bool(_words(last) & _EXITS))
    return not gives_up and (handler.type is None or bool(_words(handler.type) & _CATCHES_IMPORTS))


def _words(tree: ast.AST) -> set[str]:
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute)]
    return {node.id if isinstance(node, ast.Name) else node.attr for node in nodes}


def _edits_the_path(tree: ast.Module) -> bool:
    owners = (node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute) and node.attr == "path")
    return any(isinstance(owner, ast.Name) and owner.id == "sys" for owner in owners)
