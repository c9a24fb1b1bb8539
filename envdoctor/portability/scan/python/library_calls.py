"""Calls into torch and other libraries, which are known by their dotted names."""

import ast
import re
from functools import lru_cache
from itertools import chain

from envdoctor.portability.scan.native import PTX
from envdoctor.portability.scan.python.builtin_calls import BuiltinCalls, EvaluatedCall
from envdoctor.portability.scan.python.values import (
    Flag,
    Imported,
    Values,
    elements,
    is_cuda,
    texts_of,
    union,
)
from envdoctor.portability.scan.requirements import requirement_ties
from envdoctor.portability.scan.rules import longest_match, table
from envdoctor.portability.scan.ties import NEVER, UNGUARDED, Guard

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
APPLY = ("map", "apply", "_apply", "tree_map", "partial")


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


class LibraryCalls(BuiltinCalls):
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
            self.ends_a_step = self.function.ends_step = True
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
                self.ties += [(tie, None) for tie in ties]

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
