"""Reads from Triton's source how it chooses a ptxas and a PTX version. Builds of one version differ in both."""

import ast
import os
import re
from collections.abc import Iterable
from typing import Literal

from envdoctor.sdk.facts import Unknown, frozen
from envdoctor.sdk.probing import Examination, Host
from envdoctor_checks.triton import PACK

PtxasPlace = Literal["variable", "bundled", "path", "unfamiliar"]
# The files that have held ptx_get_version, newest first, each with the folder of the bundled programs.
_LAYOUTS = (
    ("backends/nvidia/compiler.py", "backends/nvidia/bin"),
    ("compiler/backends/cuda.py", "third_party/cuda/bin"),
    ("compiler/compiler.py", "third_party/cuda/bin"),
    ("compiler.py", "third_party/cuda/bin"),
)
_PLACES: tuple[tuple[PtxasPlace, str], ...] = (
    ("variable", r"path|os\.(environ\.get|getenv)\(f?'TRITON_.*"),
    ("path", r"shutil\.which\((self\.binary|binary|'ptxas')\)"),
    ("bundled", r"(self\.)?default(_path|\(\))|os\.path\.join\((os\.path\.dirname\(__file__\)|base_dir), .*'bin'.*"),
)
UNFAMILIAR_SEARCH = Unknown("this Triton looks for ptxas in an unfamiliar way")
# What `ptx_get_version` may use.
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
class NvidiaBackend:
    file: str
    text: str
    bundled_folder: str
    # The code that searches for a program.
    search: str

    @property
    def writes_version(self) -> bool:
        """Triton 2 has the same formula, but its C++ lowers the answer to a version that ptxas knows."""
        return ".version {ptx_version}" in self.text

    @property
    def knows_blackwell(self) -> bool:
        return "def sm_arch_from_capability" in self.text

    def gpu_name(self, capability: int) -> str:
        """The architecture as Triton names it for ptxas."""
        specific = capability >= 90 if self.knows_blackwell else capability == 90 and self.writes_version
        return f"sm_{capability}" + ("a" if specific else "")

    def program(self, capability: int) -> str | Unknown:
        chooser = _definition(self.text, "get_ptxas") or ""
        if "blackwell" not in chooser:
            return "ptxas"
        threshold = re.search(r"\barch (?:>=|<) (\d+)", chooser)
        if not threshold:
            return UNFAMILIAR_SEARCH
        return "ptxas-blackwell" if capability >= int(threshold[1]) else "ptxas"

    def variable(self, program: str, extension: str) -> str:
        name = program + extension if 'get_config_var("EXE")' in self.search else program
        if re.search(r"""replace\(['"]-['"], *['"]_['"]\)""", self.search):
            name = name.replace("-", "_")
        return f"TRITON_{name.upper()}_PATH"

    def places(self) -> list[PtxasPlace]:
        """Where it looks, in order."""
        lists = [_list_items(self.search[found.end() :]) for found in re.finditer(r"\bpaths = (?=\[)", self.search)]
        if not any(lists) or re.search(r"\bpaths(\.insert| = [^\[])", self.search):
            return ["unfamiliar"]
        places = [_place(item) for item in max(lists, key=len)]
        extended = re.search(r"\bpaths(\.append|\.extend| \+=)|find_cuda|find_nvidia_tool", self.search)
        return [*places, "unfamiliar"] if extended else places

    def passes_over(self, host: Host, path: str) -> bool:
        """Whether it moves on, rather than raising, from a path that exists but fails when it is run."""
        if not path:
            return "isfile" in self.search or "not path" in self.search
        if re.search(r"except\b.*\b(OSError|PermissionError|Exception)\b", self.search):
            return True
        if not host.is_file(path):
            return "isfile" in self.search
        is_executable = host.which(os.path.abspath(path))
        return "CalledProcessError" in self.search if is_executable else "X_OK" in self.search


def read_backend(host: Host, folder: str) -> NvidiaBackend | None:
    for name, bundled in _LAYOUTS:
        file = os.path.join(folder, *name.split("/"))
        text = host.read_text(file) or ""
        if "ptx_get_version" in text:
            text = text.replace("\r\n", "\n")
            return NvidiaBackend(file, text, os.path.join(folder, *bundled.split("/")), _search(host, folder, text))
    return None


def _definition(text: str, name: str) -> str | None:
    """The last top-level function or class of that name. Cutting it out is far quicker than parsing the file."""
    start = max(text.rfind(f"\n{opening}") for opening in (f"def {name}(", f"class {name}(", f"class {name}:"))
    if start < 0:
        return None
    end = re.compile(r"\n[^\s#)]").search(text, start + 1)
    return text[start + 1 : end.start() if end else None]


def _search(host: Host, folder: str, compiler: str) -> str:
    if "knobs.nvidia.ptxas" in compiler:
        knobs = host.read_text(os.path.join(folder, "knobs.py")) or ""
        return "\n".join(_definition(knobs, name) or "" for name in ("NvidiaTool", "env_nvidia_tool"))
    for text in (compiler, host.read_text(os.path.join(folder, "common", "backend.py")) or ""):
        if found := _definition(text, "_path_to_binary") or _definition(text, "path_to_ptxas"):
            return found
    return ""


def _list_items(text: str) -> list[str]:
    """The items of the list with which the text starts."""
    for closing in re.finditer(r"\]", text):
        try:
            parsed = ast.parse(text[: closing.end()], mode="eval").body
        except (SyntaxError, ValueError):
            continue
        return [ast.unparse(item) for item in parsed.elts] if isinstance(parsed, ast.List) else []
    return []


def _place(expression: str) -> PtxasPlace:
    return next((place for place, pattern in _PLACES if re.fullmatch(pattern, expression)), "unfamiliar")


@frozen
class Answers:
    # By CUDA release: the PTX version (`8.6`), or else the error.
    versions: dict[str, str]
    errors: dict[str, str]

    def of(self, releases: Iterable[str]) -> dict[str, str]:
        return {release: self.versions[release] for release in releases if release in self.versions}


def evaluate_mapping(examination: Examination, compiler_source: str, releases: Iterable[str]) -> Answers | Unknown:
    """What `ptx_get_version` answers. It is cut out, held against an allow-list and run in a child."""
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
    text = _definition(compiler_source, "ptx_get_version") or ""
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
