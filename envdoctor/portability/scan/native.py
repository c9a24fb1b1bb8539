"""C++ and CUDA source, read statement by statement, with its braces and preprocessor branches."""

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass

from envdoctor.portability.scan.rules import BackendProfile
from envdoctor.portability.scan.ties import AVAILABLE, CHOSEN, NEVER, UNGUARDED, Guard, Site, Tie
from envdoctor.source_files.text import refuse_dense

LARGEST_NATIVE = 20 << 20
_MOST_PIECES = 2_000_000
# A dotted mnemonic, a special register or a predicate: host assembly has none of them.
PTX = re.compile(
    r'\b(?:__)?asm(?:__)?\s{0,40}(?:\w{8,12}\s{0,40})?\(\s{0,80}"[^;]{0,200}?'
    r"(?:\b[a-z][a-z0-9]{1,12}\.(?:[busf](?:8|16|32|64)|sync|async|global|shared|approx|r[nz]|arrive|proxy|gl|volatile)"
    r"|%%?(?:laneid|smid|clock)|\.reg\b|\btrap\b)"
)
_COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?<=R")(\w{0,16})\(.*?(?:\)\1"|\Z)|"[^"\\\n]*(?:\\.[^"\\\n]*)*"?|'(?:[^'\\\n]|\\.)'""",
    re.DOTALL,
)
_BOUNDARY = re.compile(r"[;{}]|^[ \t]*#[ \t]*(if\w*|el\w+|endif|include)\b([^\n]*)", re.MULTILINE)
_HEADER = re.compile(
    r'\s*[<"]((?:cuda|cublas|cudnn|cufft|curand|cusparse|cusolver|nccl|nvrtc)\w*\.h|(?:ATen|c10)/cuda/)'
)
_TIES = (
    ("libtorch", re.compile(r"(?<![\w:])(?:::)?(?:(?:torch|at|c10)::)?(?:kCUDA|DeviceType::CUDA)\b")),
    ("libtorch", re.compile(r'(?:\bDevice(?: \w+)?|\bto|\bdevice)\(\s*"cuda(?::\d*)?"\)?')),
    ("method", re.compile(r"(?:\.|->)cuda\(\)")),
    ("api", re.compile(r"\b(?:torch|at|c10)::cuda::(?:synchronize|\w*CUDA\w+)(?=\()")),
)
_ONLY_COMPARED = re.compile(r"(?:[=!]=|\bcase)\s*[\w:]*$")
_PROBE = r"cuda::(?:is_available|device_count)\(\)|hasCUDA\(\)"
_ON_CUDA = re.compile(r"is_cuda\b|[=!]=\s*[\w:]*CUDA\b|\b(?:use|with)_(?:cuda|gpu)\b")
# An `if` whose whole test is a denial: `!x.is_cuda()`, `device_count() == 0`, `type != kCUDA`.
_DENIAL = re.compile(
    r"\s*(?:else\s+)?if\s*\(\s*(?:![\w:.>()-]+?|[\w:.>()-]+\s*(?:==\s*0|!=\s*[\w:]*CUDA))\s*\)(?!\s*[&|)])"
)
_LEAVES = re.compile(r"\b(?:return|continue|break)\b")


def native_ties(path: str, source: str, backend: BackendProfile) -> Iterator[Tie]:
    is_cuda_file = path.endswith((".cu", ".cuh"))
    if is_cuda_file:
        yield Tie("source", "this CUDA source file", Site(path, 0, 1, 1), Site(path, 0, 1, 1))
    if not any(word in source for word in ("cuda", "CUDA", "asm", "cublas", "cudnn", "nccl")):
        return
    refuse_dense(source, "\n;{/\"'\\", _MOST_PIECES, "lines, statements, comments and strings")
    starts = [0, *(found.end() for found in re.finditer("\n", source))]
    for rule, subject, offset, guard in _NativeReader(source, backend).ties():
        if rule == "ptx" or not is_cuda_file:
            line = bisect.bisect_right(starts, offset)
            site = Site(path, 0, line, offset - starts[line - 1] + 1)
            yield Tie(rule, subject, site, site, guard)


def _blanked(found: re.Match[str]) -> str:
    """Offsets and lines stay. So do strings that are a device or a header."""
    text = found[0]
    if re.fullmatch(r'"(?:cuda(?::\d*)?|[\w/]+\.h)"', text):
        return text
    return "\n".join(" " * len(line) for line in text.split("\n"))


@dataclass(slots=True)
class _Block:
    guard: Guard
    # Of its `else`, and of what follows if it leaves.
    otherwise: Guard = UNGUARDED
    leaves: bool = False


class _NativeReader:
    def __init__(self, source: str, backend: BackendProfile) -> None:
        self.source = source
        self.code = _COMMENT_OR_STRING.sub(_blanked, source)
        self.backend = backend
        # For each open `#if`: the guard in force, and that of its `#else`.
        self.directives = [(UNGUARDED, UNGUARDED)]
        self.blocks = [_Block(UNGUARDED)]
        # The guard of an `else`, if one comes next.
        self.otherwise = UNGUARDED
        # Variables that hold the answer of torch::cuda::is_available().
        self.flags: set[str] = set()

    def ties(self) -> Iterator[tuple[str, str, int, Guard]]:
        start = 0
        for boundary in _BOUNDARY.finditer(self.code):
            statement = self.code[start : boundary.start()]
            then, otherwise = self._guards_of(statement)
            guard = self.blocks[-1].guard | then
            if "cuda" in statement or "CUDA" in statement or "asm" in statement:
                yield from self._in_statement(statement, start, guard | self.directives[-1][0])
            start = boundary.end()
            if boundary[0] == "{":
                is_enum = "enum" in statement and re.search(r"\benum\b", statement)
                self.blocks.append(_Block(NEVER if is_enum else guard, otherwise))
            elif boundary[0] == ";":
                self._close(_Block(guard, otherwise, bool(_LEAVES.search(statement))))
            elif boundary[0] == "}" and len(self.blocks) > 1:
                self._close(self.blocks.pop())
            elif boundary[1] == "include" and _HEADER.match(boundary[2]):
                yield "source", f"#include {boundary[2].strip()[:80]}", boundary.start(), self.directives[-1][0]
            elif boundary[1]:
                self._directive(boundary[1], boundary[2])

    def _close(self, ended: _Block) -> None:
        self.otherwise = ended.otherwise
        self.blocks[-1].leaves = ended.leaves and not ended.otherwise
        if ended.leaves:
            self.blocks[-1].guard |= ended.otherwise

    def _guards_of(self, statement: str) -> tuple[Guard, Guard]:
        """Of what it holds, and of its `else`."""
        earlier = self.otherwise if self.otherwise and re.match(r"\s*else\b", statement) else UNGUARDED
        guard = self._guard_of(statement)
        return (earlier, earlier | guard) if guard and _DENIAL.match(statement) else (earlier | guard, earlier)

    def _guard_of(self, statement: str) -> Guard:
        if self.flags and not self.flags.isdisjoint(re.findall(r"(?<![!\w])\w+", statement)):
            return AVAILABLE
        if "cuda" not in statement.lower() and "gpu" not in statement:
            return UNGUARDED
        if re.search(_PROBE, statement):
            self.flags.update(re.findall(r"\b(?:bool|auto) (\w+) =[^?]*$", statement[-300:]))
            return AVAILABLE
        return CHOSEN if _ON_CUDA.search(statement) else UNGUARDED

    def _in_statement(self, statement: str, start: int, guard: Guard) -> Iterator[tuple[str, str, int, Guard]]:
        for found in re.finditer(r"\b(?:__)?asm", statement):
            if PTX.match(self.source, start + found.start()):
                yield "ptx", "inline PTX", start + found.start(), guard
        for rule, pattern in _TIES:
            for found in pattern.finditer(statement):
                before = statement[max(found.start() - 40, 0) : found.start()]
                after = statement[found.end() : found.end() + 4]
                if not _ONLY_COMPARED.search(before) and not after.lstrip().startswith(("==", "!=", "=")):
                    yield rule, found[0], start + found.start(), guard

    def _directive(self, name: str, test: str) -> None:
        earlier = UNGUARDED
        if name.startswith(("el", "endif")) and len(self.directives) > 1:
            earlier = self.directives.pop()[1]
        if name.startswith(("if", "el")):
            then, otherwise = self._macro_test(test, negated=name.endswith("ndef"))
            self.directives.append((self.directives[-1][0] | earlier | then, earlier | otherwise))

    def _macro_test(self, test: str, negated: bool) -> tuple[Guard, Guard]:
        then, otherwise = NEVER if test.strip() == "0" else UNGUARDED, UNGUARDED
        for denial, macro in re.findall(r"(!?)\s*(?:defined\s*\(?\s*)?(\w+)", test[:300]):
            words = set(macro.lower().replace("hipcc", "hip").split("_"))
            if macro.endswith(("_H", "_H_", "_H__", "_HPP", "_CUH")):
                continue
            if words.intersection(self.backend.words):
                sides = (UNGUARDED, NEVER)
            elif words & {"cudacc", "nvcc"} or macro == "__CUDA_ARCH__":
                sides = (NEVER, UNGUARDED)
            else:
                sides = (CHOSEN if words & {"cuda", "gpu", "cudnn", "nccl"} else UNGUARDED, UNGUARDED)
            first, second = reversed(sides) if bool(denial) != negated else sides
            then, otherwise = then | first, otherwise | second
        return then, otherwise
