"""What the installed `ptx_get_version` answers. It is cut out, held against an allow-list and run in a child."""

import ast
import re
from collections.abc import Iterable

from envdoctor.sdk.facts import Unknown, frozen
from envdoctor.sdk.probing import Examination
from envdoctor_checks.triton import PACK
from envdoctor_checks.triton.probe.source import definition

_BUILTINS = frozenset(
    ("float", "int", "isinstance", "len", "list", "map", "max", "min", "print", "str", "tuple")
) | frozenset(("Exception", "NotImplementedError", "RuntimeError", "ValueError"))
_METHODS = frozenset(("get", "split", "startswith", "strip"))
# No loops, imports, nested functions or powers: what passes can only do arithmetic on its argument.
_NODES = (
    *(ast.Assert, ast.Assign, ast.AugAssign, ast.Expr, ast.If, ast.Pass, ast.Raise, ast.Return),
    *(ast.BinOp, ast.BoolOp, ast.Call, ast.Compare, ast.IfExp, ast.Slice, ast.Subscript, ast.UnaryOp),
    *(ast.Constant, ast.Dict, ast.FormattedValue, ast.JoinedStr, ast.List, ast.Set, ast.Tuple),
    *(ast.Add, ast.FloorDiv, ast.Mod, ast.Mult, ast.Sub, ast.boolop, ast.cmpop, ast.expr_context, ast.unaryop),
)
_ASSIGNMENT = re.compile(r"^[ \t]*(?:ptx_version|ptx_get_version)(?::[^=\n]+)? *[-+]?= *([^#\n]+)", re.MULTILINE)
_PASSES_IT_ON = re.compile(
    r"None|opt(ions)?\.ptx_version|ptx_get_version\(cuda_version\)|get_ptx_version_from_options\([\w., ]+\)"
    r"|f.\{ptx_version *// *10\}\.\{ptx_version *% *10\}."
)
_UNFAMILIAR = Unknown("this Triton chooses its PTX version with unfamiliar code")


@frozen
class Answers:
    # By CUDA release: the PTX version (`8.6`), or else the error.
    versions: dict[str, str]
    errors: dict[str, str]


def evaluate_mapping(examination: Examination, compiler_source: str, releases: Iterable[str]) -> Answers | Unknown:
    function = safe_function(compiler_source)
    if function is None:
        return _UNFAMILIAR
    arguments = {"function": function, "builtins": sorted(_BUILTINS), "releases": list(releases)}
    answer = examination.host.ask_payload(
        "Python", examination.executable, PACK.path("payloads", "triton_ptx_version.py"), arguments, ("-I", "-S")
    )
    if answer.last is None:
        return Unknown(f"Python {answer.process.failure or 'gave no answer'} while evaluating ptx_get_version")
    return Answers(answer.last["versions"], answer.last["errors"])


def safe_function(compiler_source: str) -> str | None:
    """`ptx_get_version` without decorators and annotations; None unless it is harmless and has the last word."""
    text = definition(compiler_source, "ptx_get_version") or ""
    try:
        (function,) = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError):
        return None
    if not isinstance(function, ast.FunctionDef) or len(function.args.args) != 1:
        return None
    # A patch at the place of the call would make the function's answer irrelevant.
    callers = compiler_source.replace(text, "")
    if not all(_PASSES_IT_ON.fullmatch(value.strip()) for value in _ASSIGNMENT.findall(callers)):
        return None
    parameter = function.args.args[0].arg
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    if not all(_is_allowed(node, _BUILTINS | assigned | {parameter}) for node in nodes):
        return None
    signature = ast.arguments(posonlyargs=[], args=[ast.arg(parameter)], kwonlyargs=[], kw_defaults=[], defaults=[])
    function.args, function.returns = signature, None
    return ast.unparse(function)


def _is_allowed(node: ast.AST, names: frozenset[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in names
    if isinstance(node, ast.Attribute):
        return node.attr in _METHODS
    return isinstance(node, _NODES)
