"""Any call: what it is given, what it gives back, and the keywords and methods that place a tensor."""

import ast
import re
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from envdoctor.portability.scan.dependencies import requirement_ties
from envdoctor.portability.scan.native import PTX
from envdoctor.portability.scan.python.conditions import last_name
from envdoctor.portability.scan.python.expressions import Expressions
from envdoctor.portability.scan.python.values import (
    Compound,
    Flag,
    Function,
    Imported,
    Number,
    Parameter,
    Text,
    Values,
    elements,
    formatted,
    guarded,
    is_cuda,
    texts_of,
    union,
)
from envdoctor.portability.scan.rules import longest_match, table
from envdoctor.portability.scan.ties import CHOSEN, NEVER, UNGUARDED, Guard

_CONTAINERS = ("dict", "Namespace", "SimpleNamespace", "OrderedDict", "EasyDict")
_TRANSPARENT = ("str", "bool", "int", "list", "tuple", "range", "sorted", "len")
_LOOK_UPS = ("get", "getenv", "pop", "setdefault", "getattr")
_OPTIONS = ("add_argument", "add_option", "option")
_OF_STRINGS = ("format", "join", "lower", "strip")
_BUILTIN_NAMES = {*_CONTAINERS, *_TRANSPARENT, *_LOOK_UPS, *_OPTIONS, *_OF_STRINGS, "setattr", "__import__"}
# The position of the argument, and the rule for it.
_POSITIONAL = {
    "torch.device": (0, "device"),
    "torch.set_default_device": (0, "device"),
    "torch.Tensor.to": (1, "device"),
    "torch.Generator": (0, "device"),
    "torch.load": (1, "device"),
    "torch.jit.load": (1, "device"),
    "safetensors.torch.load_file": (1, "device"),
    "torch.distributed.init_device_mesh": (0, "device"),
    "torch.distributed.device_mesh.init_device_mesh": (0, "device"),
    "torch.autocast": (0, "autocast"),
    "torch.amp.autocast": (0, "autocast"),
    "torch.amp.autocast_mode.autocast": (0, "autocast"),
    "torch.amp.GradScaler": (0, "autocast"),
    "torch.GradScaler": (0, "autocast"),
    "torch.distributed.init_process_group": (0, "nccl"),
    "torch.set_default_tensor_type": (0, "tensor-type"),
    "torch.set_default_dtype": (0, "float64-placed"),
}
_INNER_MODULE = re.compile(r"^torch\.cuda\.(?:memory|random|streams)\.(?!_)")
_STEP_END = re.compile(r"torch_xla\.(?:.*\.)?(?:sync|mark_step|optimizer_step|step)")
_ALL_STEPS_END = re.compile(
    r"torch_xla\.(?:.*\.)?(?:compile|MpDeviceLoader|ParallelLoader|eager_mode)"
    r"|(?:accelerate|lightning|pytorch_lightning)\..*"
)
_KERNEL_COMPILERS = ("RawKernel", "RawModule", "SourceModule")
_APPLY = ("map", "apply", "_apply", "tree_map", "partial")
_DEVICE_KEYWORDS = ("device", "map_location", "device_map", "output_device", "torch_device")
_KEYWORDS_OF_CUDA = {"device", "device_id", "non_blocking", "memory_format"}
# Their keywords are data, and place nothing.
_TALK = ("print", "debug", "info", "warning", "error", "log", "update")
_DEVICE_NUMBERS = ("rank", "local_rank", "gpu_id")
# The names that mean something in a call of which nothing else is known.
_NOTABLE = {*_BUILTIN_NAMES, *_APPLY, "cuda", "to", "to_empty", "type", "double", "backward", "step", "mark_step"}
_OPTIMIZER = re.compile(
    r"(?:.*_)?(?:opt|optim|optimi[sz]er|sgd|adam)(?:_?[a-z0-9])?|optimi[sz]er_.*|(?:grad_)?scaler", re.I
)


class EvaluatedCall(NamedTuple):
    node: ast.Call
    name: str
    receiver: Values
    arguments: list[Values]
    keywords: dict[str, Values]

    def argument(self, position: int, keyword: str = "") -> Values:
        return self.arguments[position] if position < len(self.arguments) else self.keywords.get(keyword, ())


@lru_cache(maxsize=1 << 14)
def _meaning(dotted: str) -> tuple[str, str]:
    """Of calling it: a rule's key, or what else it does; and the name to show."""
    dotted = _INNER_MODULE.sub("torch.cuda.", dotted)
    if "()" in dotted or dotted.endswith(".is_available"):
        return "", dotted
    if match := longest_match(table().calls, dotted):
        rule = table().calls[match]
        return "" if rule == "method" and match != dotted else rule, dotted
    if module := longest_match(table().modules, dotted):
        return "library", module
    if _STEP_END.fullmatch(dotted):
        return "ends a step", dotted
    return "ends all steps" if _ALL_STEPS_END.fullmatch(dotted) else "", dotted


def _only_talks(call: EvaluatedCall) -> bool:
    """`log(device="cuda")`, `partial(skip_on, device="cuda")`"""
    name = last_name(call.node.args[0]) if call.name == "partial" and call.node.args else call.name
    return name in _TALK or name.startswith("skip")


def _is_device_number(call: EvaluatedCall) -> bool:
    """`model.to(local_rank)`, where nothing says that it is anything but a number."""
    is_named = bool(call.node.args) and last_name(call.node.args[0]).lower() in _DEVICE_NUMBERS
    return is_named and not any(isinstance(value, Text | Number) for value in call.argument(0))


def _last_move(node: ast.Call) -> str:
    """The nearest `cpu`, `cuda` or `to` before it in a chain of methods."""
    link = node.func
    while isinstance(link, ast.Attribute) and isinstance(link.value, ast.Call):
        if (name := last_name(link.value)) in ("cpu", "cuda", "to"):
            return "cpu" if [getattr(each, "value", "") for each in link.value.args[:1]] == ["cpu"] else name
        link = link.value.func
    return ""


class Calls(Expressions):
    def Call(self, node: ast.Call) -> Values:
        receiver: Values = ()
        if isinstance(node.func, ast.Attribute):
            receiver = self.value(node.func.value)
            callees = self.member(receiver, node.func.attr, node.func) if receiver else ()
        else:
            callees = self.value(node.func)
        arguments, keywords = [*map(self.value, node.args)], self._keywords(node) if node.keywords else {}
        name = last_name(node)
        if self.stored and name not in _NOTABLE and name not in _TALK:
            self._note_escapes(callees, arguments)
        if not (callees or keywords or name in _NOTABLE):
            # Most calls end here.
            return ()
        call = EvaluatedCall(node, name, receiver, arguments, keywords)
        results = [self._own(call, callee) for callee in callees if isinstance(callee, Function | Compound)]
        if not results and (known := self._builtin(call)) is not None:
            return known
        imports = [callee for callee in callees if isinstance(callee, Imported)]
        results += [self._library_call(call, callee) for callee in imports]
        if call.keywords and not _only_talks(call):
            self._take_keywords(call, imports)
        if isinstance(node.func, ast.Attribute):
            self._method(call, node.func, callees)
        if call.name in _APPLY:
            self._apply(call)
        elif call.name == "mark_step":
            self.ends_a_step = self.scope.function.ends_step = True
        return union(results)

    def _note_escapes(self, callees: Values, arguments: list[Values]) -> None:
        if not self.scope.guard and all(isinstance(callee, Imported) for callee in callees):
            self.escaped.update(each.site for each in chain(*arguments) if isinstance(each, Text) and not each.guard)

    def _keywords(self, node: ast.Call) -> dict[str, Values]:
        keywords: dict[str, Values] = {}
        for keyword in node.keywords:
            values = self.value(keyword.value)
            if keyword.arg:
                keywords[keyword.arg] = values
            for compound in () if keyword.arg else values:
                keywords |= compound.fields if isinstance(compound, Compound) else {}
        return keywords

    def _own(self, call: EvaluatedCall, callee: Function | Compound) -> Values:
        if isinstance(callee, Compound):
            return self._instance(call, callee)
        self.callers.setdefault(callee, []).append((self.scope.guard, self.scope.function))
        results = self.result_of(callee)
        self.scope.function.trains |= callee.trains
        self.scope.function.ends_step |= callee.ends_step
        given = dict(zip(callee.parameters, call.arguments, strict=False)) | call.keywords
        for name, values in given.items():
            if name in callee.sinks:
                rule, guard = callee.sinks[name]
                self.sink(rule, values, call.node, guard)
                if rule == "device" and guard != CHOSEN:
                    # The function says better than the keyword's name what becomes of it.
                    call.keywords.pop(name, None)
            elif any(map(is_cuda, values)):
                self.pending.append((Parameter(callee, name), values, call.node, replace(self.scope)))
        return results and union(
            guarded(given.get(value.name, ()), value.guard)
            if isinstance(value, Parameter) and value.function is callee
            else (value,)
            for value in results
        )

    def _instance(self, call: EvaluatedCall, kind: Compound) -> Values:
        """A class with no `__init__` is taken for a dataclass."""
        given = {} if "__init__" in kind.fields else dict(zip(kind.fields, call.arguments, strict=False))
        for initialiser in kind.fields.get("__init__", ()):
            if isinstance(initialiser, Function):
                self._own(call, initialiser)
        overrides = {name: values for name, values in (given | call.keywords).items() if name in kind.fields}
        return (Compound(kind.fields | overrides, is_class=True),) if overrides else (kind,)

    def _take_keywords(self, call: EvaluatedCall, imports: list[Imported]) -> None:
        keywords, node = call.keywords, call.node
        is_torch = any(each.dotted.startswith(("torch.", "transformers.")) for each in imports)
        if any(each.dotted.startswith("torch.cuda.") for each in imports):
            return
        is_torch = is_torch or (self.imports_torch and call.name.startswith(("to", "new_")))
        is_amp = call.name in ("autocast", "GradScaler", "custom_fwd", "custom_bwd")
        for name in keywords.keys() & {*_DEVICE_KEYWORDS, "device_type"}:
            values = keywords[name]
            if is_amp:
                self.sink("autocast", values, node, self._switch(keywords.get("enabled")))
            elif name != "device_type" or "mesh" in call.name.lower():
                mapped = [value.contents() for value in values if isinstance(value, Compound) and not value.is_class]
                self._place(union([values, *mapped]), node, numbered=is_torch)
        for name in keywords.keys() & {"backend", "dist_backend", "ddp_backend", "process_group_backend"}:
            self.sink("nccl", keywords[name], node)
        if call.name in ("Trainer", "Fabric"):
            self.sink("device", keywords.get("accelerator", ()), node)
        self.sink("flash-attention", keywords.get("attn_implementation", ()), node)
        self.sink("tensor-type", keywords.get("dtype", ()), node)
        self._double(call, keywords.get("dtype", ()) or keywords.get("torch_dtype", ()))
        if is_torch and any(each.arg == "dtype" and getattr(each.value, "id", "") == "float" for each in node.keywords):
            self._double(call, (Imported("torch.float64"),))

    def _method(self, call: EvaluatedCall, method: ast.Attribute, callees: Values) -> None:
        name, is_own = call.name, any(isinstance(each, Function) for each in callees)
        if name == "cuda":
            if len(call.arguments) < 3 and call.keywords.keys() <= _KEYWORDS_OF_CUDA:
                self._cuda(method, callees)
        elif name in ("to", "to_empty", "type") and not is_own:
            self._place(call.argument(0), call.node, numbered=self.imports_torch and name == "to")
            if self.imports_torch and name == "to" and _is_device_number(call):
                self.report("index", last_name(call.node.args[0]), call.node)
            self.sink("tensor-type", call.argument(0), call.node)
            self._double(call, union(call.arguments))
        elif name == "double" and self.imports_torch and not call.arguments and not is_own:
            self._double(call, (Imported("torch.double"),))
        elif name == "backward":
            self.scope.function.trains = True
        elif name == "step" and self.scope.function.trains:
            made = any(isinstance(v, Imported) and re.match(r"torch\.optim\.[A-Z]", v.dotted) for v in call.receiver)
            if made or _OPTIMIZER.fullmatch(last_name(method.value)):
                self.report("step", f"{last_name(method.value)}.step()", call.node)
                if self.scope.open_loops:
                    self.looped_steps.add(self.site(call.node))

    def _cuda(self, method: ast.Attribute, callees: Values) -> None:
        own = [callee for callee in callees if isinstance(callee, Function)]
        if own and not any(function.uses_cuda for function in own):
            return
        if any(isinstance(each, Imported) and each.dotted in table().calls for each in callees):
            return
        # In a chain over several lines, the line of the name itself.
        line, column = method.end_lineno or method.lineno, (method.end_col_offset or 0) - len(".cuda")
        self.report("method", ".cuda()", ast.Name("cuda", lineno=line, col_offset=max(column, 0)))

    def _double(self, call: EvaluatedCall, dtypes: Values) -> None:
        if not any(isinstance(value, Imported) for value in dtypes):
            return
        before = _last_move(call.node)
        devices = texts_of(union([call.keywords.get("device", ()), *(call.arguments if call.name == "to" else ())]))
        if before != "cpu" and not {"cpu", "meta"}.intersection(devices):
            is_placed = bool(devices) or "device" in call.keywords or before == "cuda"
            self.sink("float64-placed" if is_placed else "float64", dtypes, call.node)

    # Calls that only pass values on: built-ins, string methods and command-line options.

    def _builtin(self, call: EvaluatedCall) -> Values | None:
        """None for any other call."""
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

    # Calls into torch and other libraries, which are known by their dotted names.

    def _library_call(self, call: EvaluatedCall, callee: Imported) -> Values:
        dotted = callee.dotted
        switch = {"enabled": call.argument(0)} if dotted == "torch.cuda.amp.autocast" else {}
        self.use(callee, call.node, switch | call.keywords)
        if dotted in _POSITIONAL:
            position, rule = _POSITIONAL[dotted]
            values = call.argument(position, "type")
            if dotted == "torch.device":
                self._make_device(call, values)
                return values
            self.sink(rule, values, call.node, callee.guard | self._switch(call.keywords.get("enabled")))
            if call.name == "GradScaler" and not call.arguments and "device" not in call.keywords:
                self._report_call("scaler", callee, call.node, call.keywords)
        elif dotted.startswith("torch.utils.cpp_extension.load"):
            self._build(call, dotted)
        elif call.name == "inline_asm_elementwise":
            self._assembly(call.node)
        elif dotted == "importlib.import_module":
            return self._import(call)
        elif call.name in _KERNEL_COMPILERS:
            self._kernel_source(call.argument(0, "code"), call.node)
        elif call.name == "setup":
            self._requirements(call.node)
        elif not dotted.startswith("torch.") and any(map(is_cuda, chain(*call.arguments, *call.keywords.values()))):
            self.handed_to.add(dotted)
        return (Imported(f"{dotted}.()", None, callee.guard),)

    def use(self, callee: Imported, node: ast.expr, keywords: dict[str, Values]) -> None:
        """As a callee or as a decorator."""
        meaning, name = _meaning(callee.dotted)
        if meaning == "ends a step":
            self.ends_a_step = self.scope.function.ends_step = True
        elif meaning == "ends all steps":
            self.ends_all_steps = True
        elif meaning == "library":
            # Unless it is imported, it is reached through its parent: `numba.cuda.jit`.
            if name not in self.libraries:
                self.report(table().modules[name], name, node, guard=callee.guard)
        elif meaning:
            self._report_call(meaning, callee._replace(dotted=name), node, keywords)

    def _apply(self, call: EvaluatedCall) -> None:
        for value in call.argument(0):
            if isinstance(value, Imported) and table().calls.get(value.dotted) == "method":
                self.use(value, call.node, {})

    def _report_call(self, rule: str, callee: Imported, node: ast.expr, keywords: dict[str, Values]) -> None:
        switch = self._switch(keywords.get("enabled")) if rule in ("autocast", "scaler") else UNGUARDED
        self.report(rule, callee.dotted, node, callee.site, callee.guard | switch)

    def _switch(self, enabled: Values | None) -> Guard:
        """The guard that `enabled=` puts on mixed precision."""
        if not enabled:
            return UNGUARDED
        is_off = all(isinstance(value, Flag) and not value.is_set for value in enabled)
        return NEVER if is_off else self.test(ast.Name(""), enabled).then

    def _place(self, values: Values, node: ast.Call, numbered: bool) -> None:
        self.sink("device", values, node)
        if numbered:
            self.sink("index", values, node)

    def _make_device(self, call: EvaluatedCall, values: Values) -> None:
        """`torch.device("cuda")` itself works anywhere, so what matters is where the result goes."""
        if call.node.args and isinstance(call.node.args[0], ast.Constant | ast.JoinedStr):
            self.keep(values)
            self.sink("index", values, call.node)
        else:
            self._place(values, call.node, numbered=True)

    def _requirements(self, node: ast.Call) -> None:
        lists = [each.value for each in node.keywords if each.arg == "install_requires"]
        for item in (item for each in lists if isinstance(each, ast.List | ast.Tuple) for item in each.elts):
            if isinstance(item, ast.Constant) and isinstance(item.value, str):
                ties = requirement_ties(item.value, self.site(item), table().backends[self.backend])
                self.ties += [(tie, Function([])) for tie in ties]

    def _build(self, call: EvaluatedCall, dotted: str) -> None:
        sources = texts_of(elements(call.argument(1, "sources")))
        if "cuda_sources" in call.keywords or any(source.endswith(".cu") for source in sources):
            self.report("extension", dotted, call.node)
            self._kernel_source(call.keywords.get("cuda_sources", ()), call.node)

    def _kernel_source(self, code: Values, node: ast.Call) -> None:
        if any(PTX.search(text) for text in texts_of(union([code, elements(code)]))):
            self.report("ptx", "inline PTX", node)

    def _assembly(self, node: ast.Call) -> None:
        strings = [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]
        if not any(isinstance(text, str) and re.match(r"\s*(?:[vs]|ds)_\w", text) for text in strings):
            self.report("ptx", "inline PTX", node)
