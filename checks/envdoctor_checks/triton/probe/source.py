"""Reads from Triton's source how it chooses a ptxas. Builds of one version differ, so versions decide nothing here."""

import ast
import os
import re
from typing import Literal

from envdoctor.sdk.facts import Unknown, frozen
from envdoctor.sdk.probing import Host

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
        chooser = definition(self.text, "get_ptxas") or ""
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

    def passes_over(self, *, is_file: bool, is_executable: bool) -> bool:
        """Whether it moves on, rather than raising, from a path that exists but fails when it is run."""
        if re.search(r"except\b.*\b(OSError|PermissionError|Exception)\b", self.search):
            return True
        if not is_file:
            return "isfile" in self.search
        return "CalledProcessError" in self.search if is_executable else "X_OK" in self.search


def read_backend(host: Host, folder: str) -> NvidiaBackend | None:
    for name, bundled in _LAYOUTS:
        file = os.path.join(folder, *name.split("/"))
        text = host.read_text(file) or ""
        if "ptx_get_version" in text:
            text = text.replace("\r\n", "\n")
            return NvidiaBackend(file, text, os.path.join(folder, *bundled.split("/")), _search(host, folder, text))
    return None


def definition(text: str, name: str) -> str | None:
    """The last top-level function or class of that name. Cutting it out is far quicker than parsing the file."""
    start = max(text.rfind(f"\n{opening}") for opening in (f"def {name}(", f"class {name}(", f"class {name}:"))
    if start < 0:
        return None
    end = re.compile(r"\n[^\s#)]").search(text, start + 1)
    return text[start + 1 : end.start() if end else None]


def _search(host: Host, folder: str, compiler: str) -> str:
    if "knobs.nvidia.ptxas" in compiler:
        knobs = host.read_text(os.path.join(folder, "knobs.py")) or ""
        return "\n".join(definition(knobs, name) or "" for name in ("NvidiaTool", "env_nvidia_tool"))
    for text in (compiler, host.read_text(os.path.join(folder, "common", "backend.py")) or ""):
        if found := definition(text, "_path_to_binary") or definition(text, "path_to_ptxas"):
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
