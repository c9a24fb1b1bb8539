"""Any call: what it is given, the project's own functions, and the keywords and methods that place a tensor."""

import ast
import re
from dataclasses import replace
from itertools import chain

from envdoctor.portability.scan.python.builtin_calls import BUILTIN_NAMES, EvaluatedCall
from envdoctor.portability.scan.python.conditions import last_name
from envdoctor.portability.scan.python.library_calls import APPLY, LibraryCalls
from envdoctor.portability.scan.python.values import (
    Compound,
    Function,
    Imported,
    Number,
    Parameter,
    Text,
    Values,
    guarded,
    is_cuda,
    texts_of,
    union,
)
from envdoctor.portability.scan.rules import table
from envdoctor.portability.scan.ties import CHOSEN

_DEVICE_KEYWORDS = ("device", "map_location", "device_map", "output_device", "torch_device")
_KEYWORDS_OF_CUDA = {"device", "device_id", "non_blocking", "memory_format"}
# Their keywords are data, and place nothing.
_TALK = ("print", "debug", "info", "warning", "error", "log", "update")
_DEVICE_NUMBERS = ("rank", "local_rank", "gpu_id")
# The names that mean something in a call of which nothing else is known.
_NOTABLE = {*BUILTIN_NAMES, *APPLY, "cuda", "to", "to_empty", "type", "double", "backward", "step", "mark_step"}
_OPTIMIZER = re.compile(
    r"(?:.*_)?(?:opt|optim|optimi[sz]er|sgd|adam)(?:_?[a-z0-9])?|optimi[sz]er_.*|(?:grad_)?scaler", re.I
)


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


class Calls(LibraryCalls):
    def _Call(self, node: ast.Call) -> Values:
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
        is_own = bool(results)
        if not is_own and (known := self._builtin(call)) is not None:
            return known
        imports = [callee for callee in callees if isinstance(callee, Imported)]
        results += [self._library_call(call, callee) for callee in imports]
        if call.keywords and not _only_talks(call):
            self._take_keywords(call, imports)
        if isinstance(node.func, ast.Attribute):
            self._method(call, node.func, callees)
        if call.name in APPLY:
            self._apply(call)
        elif call.name == "mark_step":
            self.ends_a_step = self.function.ends_step = True
        return union(results) if results else ()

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
        self.function.trains |= callee.trains
        self.function.ends_step |= callee.ends_step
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
        name = call.name
        if name == "cuda":
            if len(call.arguments) < 3 and call.keywords.keys() <= _KEYWORDS_OF_CUDA:
                self._cuda(method, callees)
        elif name in ("to", "to_empty", "type") and not any(isinstance(each, Function) for each in callees):
            self._place(call.argument(0), call.node, numbered=self.imports_torch and name == "to")
            if self.imports_torch and name == "to" and _is_device_number(call):
                self.report("index", last_name(call.node.args[0]), call.node)
            self.sink("tensor-type", call.argument(0), call.node)
            self._double(call, union(call.arguments))
        elif name == "double" and self.imports_torch and not call.arguments:
            if not any(isinstance(each, Function) for each in callees):
                self._double(call, (Imported("torch.double"),))
        elif name == "backward":
            self.function.trains = True
        elif name == "step" and self.function.trains:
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
