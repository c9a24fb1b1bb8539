"""Imports packages one after another, and describes each failure from the exception's own data.

The arguments name the `scratch` folder. There, `items.json` lists what to import, and `position` always holds the
item's number and the modules that are being imported: the doctor reads it to tell slow from hung, and after a crash.
"""

from __future__ import annotations

import faulthandler
import gc
import importlib
import importlib.util
import json
import linecache
import os
import re
import sys
import time
import traceback
from itertools import islice
from types import FunctionType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

MACHINERY = "<frozen importlib._bootstrap>"
# The key under which an exception keeps the innermost module whose import it ended.
LOADING = "_envdoctor_loading"
# A package that offers more names than this is a catalogue of models, of which nobody needs all.
MOST_TOUCHED = 150
TOUCHING_SECONDS = 5.0
MOST_FAILURES = 8
MOST_FRAMES = 60
LONGEST_CHAIN = 6
NEWEST_MODULES = 20
# What NumPy's `import_array` prints when a compiled module was built for another NumPy.
WITHOUT_NUMPY = re.compile(r"_ARRAY_API not found|module compiled against (?:API|ABI) version")


class Importer:
    """Follows every import, and can take back what one package did to another's modules."""

    def __init__(self, position_file: str, fatal: list[str]) -> None:
        self.item = 0
        self.stack: list[str] = []
        # Modules that crashed or hung in an earlier process.
        self.fatal = fatal
        self._position = open(position_file, "wb", buffering=0)  # noqa: SIM115 (it stays open to the end)
        self._path = list(sys.path)
        self._loaded = set(sys.modules)
        self._names = {name: set(vars(module)) for name, module in self._top_level(self._loaded)}
        self._planted: list[str] = []
        self._without_numpy: dict[str, BaseException] = {}
        machinery: Any = importlib._bootstrap
        find_and_load = machinery._find_and_load

        def followed(name: str, *arguments: Any) -> Any:
            if name in sys.modules:
                return find_and_load(name, *arguments)
            self._enter(name)
            try:
                return find_and_load(name, *arguments)
            except BaseException as error:
                vars(error).setdefault(LOADING, name)
                raise
            finally:
                self._leave(name)

        # Whatever looks up the stack for its importer passes over frames of this name.
        followed.__code__ = followed.__code__.replace(co_filename=MACHINERY)
        machinery._find_and_load = followed

    def begin(self, item: int) -> None:
        """One package's shim for a dropped name must not make the next one pass."""
        self.item, sys.path[:] = item, self._path
        self._without_numpy.clear()
        sys.excepthook = self._note_printed
        while self._planted:
            sys.modules.pop(name := self._planted.pop(), None)
            self._loaded.discard(name)
        for name, module in self._top_level(self._names):
            if len(vars(module)) == len(self._names[name]):
                continue
            for added in set(vars(module)) - self._names[name]:
                if added[:1] != "_" and f"{name}.{added}" not in sys.modules:
                    del vars(module)[added]
        self._write_position()

    def loaded_without_numpy(self) -> dict[str, Any]:
        """Most such modules fail to import. One that carries on crashes when it meets an array."""
        for name, error in self._without_numpy.items():
            if name in sys.modules:
                return {"failures": [{**describe(error), "statement": f"import {name}"}]}
        return {}

    def _note_printed(self, kind: type[BaseException], error: BaseException, frames: Any) -> None:
        sys.__excepthook__(kind, error, frames)
        if self.stack and WITHOUT_NUMPY.search(message_of(error)):
            vars(error)[LOADING] = self.stack[-1]
            self._without_numpy.setdefault(self.stack[-1], error)

    def _enter(self, name: str) -> None:
        self._note_planted()
        self._loaded.add(name)
        if name in self.fatal:
            raise FatalImport(name)
        self.stack.append(name)
        self._write_position()

    def _leave(self, name: str) -> None:
        self._note_planted()
        if name not in sys.modules:
            self._loaded.discard(name)
        self.stack.remove(name)
        self._names.update((top, set(vars(module))) for top, module in self._top_level([name]))
        self._write_position()

    def _note_planted(self) -> None:
        """Modules that the running one put into `sys.modules` under another package's name."""
        for name in set(islice(reversed(sys.modules), NEWEST_MODULES)) - self._loaded:
            self._loaded.add(name)
            if self.stack and name.partition(".")[0] != self.stack[-1].partition(".")[0] and name[:1] != "_":
                self._planted.append(name)

    def _top_level(self, names: Any) -> Iterator[tuple[str, ModuleType]]:
        for name in list(names):
            if "." not in name and type(module := sys.modules.get(name)) is ModuleType:
                yield name, module

    def _write_position(self) -> None:
        self._position.seek(0)
        self._position.write(f"{self.item} {' '.join(self.stack)}\n".encode(errors="replace"))


class FatalImport(BaseException):
    """No handler of the importing package would have survived it either."""


def main(send: Callable[[dict[str, Any]], None], arguments: dict[str, Any]) -> None:
    faulthandler.enable()
    # Importing makes little garbage, and looking for it takes a sixth of the time.
    gc.disable()
    with open(os.path.join(arguments["scratch"], "items.json")) as file:
        items = json.load(file)
    importer = Importer(os.path.join(arguments["scratch"], "position"), arguments["fatal"])
    # It is there while the item at hand has tried the network. A package may catch the refusal, and fail or hang later.
    mark = os.path.join(arguments["scratch"], "network")
    containment: Any = sys.modules["envdoctor_containment"]
    containment.on_refusal = lambda: open(mark, "w").close()
    process = os.getpid()
    for number, item in enumerate(items):
        importer.begin(number)
        try:
            result = attempt(item)
            if not result.get("failures"):
                result.update(importer.loaded_without_numpy())
        except FatalImport as fatal:
            result = {"fatal": str(fatal)}
        if os.getpid() != process:
            os._exit(0)
        if used_network := os.path.exists(mark):
            os.remove(mark)
        send({"network": used_network, **result})


def attempt(item: dict[str, Any]) -> dict[str, Any]:
    name = item["module"]
    try:
        if not is_due(name, item["only_if"]):
            return {"skipped": True}
        if item["folder"]:
            os.chdir(item["folder"])
            sys.path.insert(0, item["folder"])
        exec(item["statement"], {})
    except BaseException as error:
        return {"failures": [describe(error)]}
    module = sys.modules.get(name)
    if not item["touch"] or module is None:
        return {}
    if has_switched_torch_off(module):
        return {"without_torch": True}
    return touch(module, item["core_names"])


def is_due(name: str, only_if: str | None) -> bool:
    if only_if == "present":
        return importlib.util.find_spec(name) is not None
    return only_if != "loaded" or name in sys.modules


def has_switched_torch_off(module: ModuleType) -> bool:
    """Hugging Face's libraries, and those modelled on them, go on without a torch that they find too old."""
    try:
        is_offered = "is_torch_available" in dir(module)
        chosen = any(variable in os.environ for variable in ("USE_TORCH", "USE_TF"))
        return is_offered and not chosen and not module.is_torch_available() and is_due("torch", "present")
    except Exception:
        return False


def touch(module: ModuleType, core_names: list[str]) -> dict[str, Any]:
    """Ask for what a lazy package offers, level by level, for as long as that is cheap."""
    offered = lazy_names(module)
    if core_names or len(offered) > MOST_TOUCHED:
        offered = [name for name in core_names if name in offered]
    waiting = [(module, name) for name in offered]
    failures: dict[str, dict[str, Any]] = {}
    deadline = None
    for count, (holder, name) in enumerate(waiting):
        if deadline and time.monotonic() > deadline and not core_names:
            return {"failures": list(failures.values()), "untouched": len(waiting) - count}
        try:
            value = getattr(holder, name)
            if isinstance(value, ModuleType) and value.__name__ == f"{holder.__name__}.{name}":
                waiting += [(value, inner) for inner in lazy_names(value)[:MOST_TOUCHED]]
        except BaseException as error:
            if len(failures) < MOST_FAILURES:
                failure = {**describe(error), "statement": f"from {holder.__name__} import {name}"}
                failures.setdefault(failure["chain"][-1]["message"], failure)
        # The first name pays for all that the package imports.
        deadline = deadline or time.monotonic() + TOUCHING_SECONDS
    return {"failures": list(failures.values())}


def lazy_names(module: ModuleType) -> list[str]:
    try:
        if "__getattr__" not in vars(module) and not hasattr(type(module), "__getattr__"):
            return []
        offered = getattr(module, "__all__", None) or dir(module)
        return [name for name in offered if name.isidentifier() and name[0] != "_" and name not in vars(module)]
    except Exception:
        return []


def describe(error: BaseException) -> dict[str, Any]:
    if isinstance(error, FatalImport):
        raise error
    chain: list[dict[str, Any]] = []
    link: BaseException | None = error
    while link is not None and len(chain) < LONGEST_CHAIN:
        module = module_named_by(link)
        chain.append(
            {
                "type": type(link).__name__,
                "message": message_of(link),
                "frames": list(frames_of(link))[-MOST_FRAMES:],
                "module": module,
                "file": file_of(module.partition(".")[0]),
                "has_cause": link.__cause__ is not None,
            }
        )
        link = link.__cause__ or link.__context__
    return {"chain": chain}


def message_of(error: BaseException) -> str:
    try:
        return str(error).strip()[:2000]
    except Exception:
        return ""


def file_of(name: str) -> str:
    module = sys.modules.get(name)
    return str(vars(module).get("__file__") or "") if isinstance(module, ModuleType) else ""


def frames_of(error: BaseException) -> Iterator[dict[str, Any]]:
    modules = set()
    for frame, line in traceback.walk_tb(error.__traceback__):
        path, function = frame.f_code.co_filename, frame.f_code.co_name
        if path != __file__ and not path.startswith("<frozen"):
            modules.add(module := str(frame.f_globals.get("__name__")))
            code = linecache.getline(path, line or 0).strip()[:200]
            yield {"path": path, "line": line or 0, "function": function, "code": code, "module": module}
    # A compiled module leaves no frame, and nor does one that cannot be parsed.
    loading = vars(error).get(LOADING)
    if loading and loading not in modules and not isinstance(error, ModuleNotFoundError):
        path = getattr(error, "filename" if isinstance(error, SyntaxError) else "path", None) or ""
        line = getattr(error, "lineno", None) or 0
        yield {"path": path, "line": line, "function": "<module>", "code": "", "module": loading}


def module_named_by(error: BaseException) -> str:
    if isinstance(error, ImportError):
        return str(error.name or "")
    if isinstance(error, AttributeError) and (holder := getattr(error, "obj", None)) is not None:
        if isinstance(holder, ModuleType):
            return str(vars(holder).get("__name__", ""))
        return str((holder if isinstance(holder, type) else type(holder)).__module__)
    callee = re.match(r"([\w.]+)\(\) ", message_of(error)) if isinstance(error, TypeError) else None
    return module_defining(callee[1]) if callee else ""


def module_defining(function: str) -> str:
    """A call that does not fit leaves no frame of the function, only its name."""
    modules = {
        each.__module__ for each in gc.get_objects() if type(each) is FunctionType and each.__qualname__ == function
    }
    return str(min(modules, key=str)) if len({str(module).partition(".")[0] for module in modules}) == 1 else ""
