"""A failed build, read by its first real error. What the installer says after it is the same for every cause."""

import re
from collections.abc import Iterator

from envdoctor.model.paste import InstallFailure, InstallReason, Tool
from envdoctor.pasted.installers.words import NAME, first_few
from envdoctor.pasted.quoting import line_at, quoted
from envdoctor.signatures import scan

_OUTPUT = 200_000
_FAILED: tuple[tuple[Tool, str], ...] = (
    ("uv", rf"Failed to (?:download and )?build:? (?:`({NAME})[`=@ ]|({NAME})(?: @ |==))"),
    ("uv", r"The build backend returned an error"),
    ("poetry", rf"problem with poetry but (?:with|one of the following issues with) ({NAME})"),
    (
        "pip",
        rf"(?:Failed building (?:wheel|editable) for|Could not build wheels for|based projects \("
        r"|Failed to build '(?:[a-z+]{3,12}://[^'\n]{0,300}/)?"
        rf"|(?m:^)Failed to build (?=(?:{NAME} ?){{1,9}}(?m:$))(?!installable)) ?({NAME})"
        rf"|(?:Building (?:wheel|editable)|Running setup\.py \w{{1,9}}) for ({NAME})"
        r"[^\n]{0,40}(?:did not run successfully|\.\.\. error|status 'error')"
        r"|Directory '(?:[^'\n]{0,200}[/\\])?([\w.-]{1,80})' is not installable",
    ),
    (
        "pip",
        r"(?:requirements to build \w{1,9}|metadata \([\w.]{1,20}\)|egg_info|setup\.py \w{1,12}|build dependencies)"
        r" did not run successfully|metadata-generation-failed|legacy-install-failure"
        r'|Command errored out with exit status \d{1,4}:(?! git)|setup\.py egg_info" failed()',
    ),
    (
        "compiler",
        r"Error building extension '(\w{1,80})'|Error compiling objects for extension"
        r"|error: [Cc]ommand '[^\n]{1,300}' failed with exit",
    ),
)
_BEGAN = re.compile(
    rf"^(?:Collecting (?!git\+|http)|Building (?:wheel for |(?={NAME}(?:==| @ )))"
    rf"|(?:Collecting|Processing|Obtaining) \S{{0,300}}[/\\])({NAME})",
    re.MULTILINE,
)
_COMPILER = r"(?:[\w/-]{0,200}[/-])?(?:gcc|g\+\+|cc|c\+\+|clang(?:\+\+)?|cl\.exe)"
_PROGRAM = r"cmake|ninja|cargo|rustc|swig|pkg-config|\w{1,20}_config|gfortran|make|meson|git"
_CAUSES: tuple[tuple[InstallReason, str], ...] = (
    ("sources", r"is not installable\. Neither"),
    (
        "python",
        r"longintrepr\.h|has no attribute '(?:ImpImporter|SafeConfigParser)'|No module named '(?:imp|distutils)\b"
        r"|Cannot install on Python version|newer than PyO3's maximum|has no member named .(?:ob_digit|curexc_)"
        r"|PyTorch does not currently provide packages for PyPI",
    ),
    ("python-headers", r"Python\.h'?(?:: No such file| file not found)|cannot open file 'python\d+\.lib"),
    (
        "compiler",
        rf"Microsoft Visual C\+\+ [\d.]+ (?:or greater )?is required|Unable to find vcvarsall|Unknown compiler\(s\)"
        rf"|(?:No such file or directory:|unable to execute) '{_COMPILER}'|'{_COMPILER}' failed: (?:No such|None)"
        r"|No CMAKE_(?:C|CXX)_COMPILER could be found|CMAKE_(?:C|CXX)_COMPILER not set|(?:execute|exec) .cc1plus"
        r"|invalid active developer path|linker `\w+(?:\.exe)?` not found|\b(?:stdio|stdlib|io)\.h'?: No such",
    ),
    (
        "program",
        rf"(?i)can't find (Rust) compiler|\b(Cargo), the Rust package manager, is not|\b({_PROGRAM})'?"
        rf"(?: must be installed| executable not found|: (?:command )?not found| failed: No such file)"
        rf"|(?:No such file or directory: |Cannot find command )'({_PROGRAM})'",
    ),
    (
        "header",
        r"error(?: C1083)?: (?:Cannot open include file: )?'?([\w/.+-]{1,80}\.h(?:pp)?)'?"
        r"(?:: No such file| file not found)|cannot find -l([\w+.-]{1,40})"
        r"|Package '?([\w+.-]{1,40})'?(?:, required by '\S{1,40}',| was) not found",
    ),
    ("module", r"(?:ModuleNotFound|Import)Error: No module named '?(\w{1,60})"),
    ("memory", r"Killed signal terminated program|internal compiler error: Killed|(?m:^)Killed(?m:$)"),
)
_ISOLATED = re.compile(r"pip-build-env|build.isolation|builds-v\d|[gG]et(?:ting)?.require\w{1,6}.(?:to|for).build")
_ERROR = re.compile(r"(?:\berror(?: [A-Z]{1,3}\d{4})? ?:|CMake Error|ERROR:|\w(?:Error|Exception):) ")
_BOILERPLATE = re.compile(
    r"subprocess-exited|[Ff]ailed (?:to (?:download and )?build|building)|Command errored|Could not build wheels"
    r"|-generation-failed|-install-failure|failed-wheel|CalledProcessError|Error (?:compiling objects|building ext)"
    r"|error: [Cc]ommand '|[Ww]arning"
)


def read(text: str) -> Iterator[tuple[int, InstallFailure]]:
    """Only the first tool's words count, since Poetry and uv repeat those of the backend."""
    for tool, pattern in _FAILED:
        if matches := list(first_few(pattern, text)):
            first, end = matches[0], matches[-1].end()
            names = [name for found in matches for name in found.groups() if name]
            names = names or _BEGAN.findall(text, max(0, first.start() - _OUTPUT), first.start())[-1:]
            # pip and uv name the failure before the build's output, and pip again after it.
            output = text[max(0, first.start() - _OUTPUT) : end + _OUTPUT]
            yield end, _failure(tool, [name.removesuffix(".git") for name in names], output, line_at(text, end))
            return


def _failure(tool: Tool, names: list[str], output: str, verdict: str) -> InstallFailure:
    reason, detail, line = _cause(output) or ("unshown", "", verdict)
    if reason == "module" and _ISOLATED.search(output):
        reason = "isolation"
    is_of_cuda = reason == "header" and re.match(r"cu|nv|thrust|crt/", detail)
    may_say_more = tool == "compiler" or reason in ("other", "unshown") or is_of_cuda
    symptoms = scan(output) if may_say_more else ()
    return InstallFailure(
        "build",
        tool,
        tuple(names),
        reason,
        detail,
        quotes=(quoted(line),),
        signatures=tuple(each.signature for each in symptoms if each.breaks == "build" or not each.warned),
        is_from_an_index=bool(names) and _is_from_an_index(names[0], output),
    )


def _cause(output: str) -> tuple[InstallReason, str, str] | None:
    """The reason, what the build lacked, and the line that shows it. None if the output has no error of its own."""
    matches = ((reason, found) for reason, pattern in _CAUSES if (found := re.search(pattern, output)))
    causes = [(reason, found) for reason, found in matches if "arning" not in line_at(output, found.start())]
    if causes:
        # An unsuitable Python accounts for all else. Within about a line, the order of `_CAUSES` decides.
        reason, found = min(causes, key=lambda each: (each[0] != "python", each[1].start() // 80))
        return reason, next(filter(None, found.groups()), ""), line_at(output, found.start())
    errors = (line_at(output, found.start()) for found in _ERROR.finditer(output))
    line = next((line for line in errors if not _BOILERPLATE.search(line)), None)
    return ("other", "", line) if line else None


def _is_from_an_index(name: str, output: str) -> bool:
    """Where it is a folder or a repository, the index may have a stranger's package of the same name."""
    spelled = re.sub(r"[-_.]", "[-_.]", name)
    return re.search(rf"(?i)(?:Collecting |build:? `){spelled}(?![\w.-]| ?@)", output) is not None
