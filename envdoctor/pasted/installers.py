"""What pip, uv, Poetry and conda failed at. The wordings are those that the tools themselves printed."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from envdoctor.model.paste import InstallFailure, InstallReason, Tool
from envdoctor.model.versions import canonical_name, public, release, satisfies
from envdoctor.pasted.cleaning import line_at, quoted
from envdoctor.pasted.notes import VERSION
from envdoctor.signatures import scan

_NAME = r"[A-Za-z](?:[\w.-]{0,80}\w)?"
_EXTRAS = r"(?:\[[\w, -]{1,80}\])?"
_SPECIFIER = r"(?:[=<>~!]=?=? ?\d[\w.+*!]{0,60}(?<!\.),?){1,6}(?<!,)"
_MOST_MATCHES = 8
# In lower case: words of the lines that are read here.
KEYWORDS = (
    *("satisfies the requirement", "not a supported wheel", "requires a different python", "can't be installed"),
    *("installation candidates", "from current channels", "conflicting dependencies", "no solution found"),
    *("version solving failed", "could not solve", "failed building", "failed to build", "did not run successfully"),
    *("fatal error", "build backend returned", "existing installation: torch"),
)
_MOST_FAILURES = 6
_PIP_INSTALLED = re.compile(r"Successfully\s+installed((?:\s[\w.-]{1,80}-\d[\w.+!]{0,80}){1,1000})")
_UV_INSTALLED = re.compile(r"^\+ ([\w.-]{1,80})==([\w.+!]{1,120})", re.MULTILINE)
# How each tool says that it removed a torch, and that it added one.
_CHANGES: dict[Tool, tuple[re.Pattern[str], re.Pattern[str]]] = {
    "pip": (
        re.compile(rf"(?:Found existing installation: torch |[Uu]ninstall(?:ing|ed) torch-)({VERSION})"),
        re.compile(rf"^Successfully installed (?:\S{{1,200}} ){{0,1000}}?torch-({VERSION})", re.MULTILINE),
    ),
    "uv": (re.compile(rf"^- torch==({VERSION})", re.MULTILINE), re.compile(rf"^\+ torch==({VERSION})", re.MULTILINE)),
    "poetry": (
        re.compile(rf"(?:Updating|Downgrading)(?= torch \(({VERSION}))"),
        re.compile(rf" torch \(\S{{1,80}} -> ({VERSION})"),
    ),
}

# No release fits.
_CONTEXT = 20_000
_PIP_FOUND_NONE = re.compile(
    rf"(?:satisfies\s+the\s+requirement|No\s+matching\s+distribution\s+found\s+for)\s+'?({_NAME}){_EXTRAS}({_SPECIFIER})?"
)
_OFFERED = re.compile(r"[^\n]{0,400}?\(from\s+versions:\s?([^()]{0,20000})")
_IGNORED = re.compile(r"(\d[\w.]{0,40}) Requires-Python ([^;\n]{1,80})")
_UNREACHABLE = re.compile(r"after connection broken by|Could not fetch URL|ssl module in Python is not available")
_REFUSED_FILE = re.compile(
    r"(\w{1,80})-(\d[\w.+%]{0,80})(?:-\d\w{0,9})?-(\w{2,12})(?:\.\w{2,9})?-\w{2,12}-([\w.]{1,200})\.whl"
    r"\s+is\s+not\s+a\s+supported\s+wheel"
)
_FOUND_NONE: tuple[tuple[Tool, InstallReason, str], ...] = (
    ("pip", "python", rf"Package '(?P<name>{_NAME})' requires a different Python: \S+ not in '(?P<detail>[^'\n]+)'"),
    ("pip", "python", rf"\b(?P<name>{_NAME}) requires Python '(?P<detail>[^'\n]{{1,80}})' but the running Python"),
    (
        "uv",
        "other",
        rf"istribution `?(?P<name>{_NAME})(?P<wanted>==[\w.+]{{1,60}}) @ \S{{1,300}}\s+can't\s+be\s+installed",
    ),
    ("poetry", "other", rf"Unable to find installation candidates for (?P<name>{_NAME}) \((?P<wanted>[\w.+]+)\)"),
    (
        "conda",
        "other",
        r"(?:not available from current channels|ResolvePackageNotFound|missing in current \S{1,20} channels):"
        rf"\s{{1,9}}- (?:[\w/-]{{1,60}}::)?(?P<name>{_NAME})(?P<wanted>{_SPECIFIER})?",
    ),
)
_HINTS: tuple[tuple[InstallReason, re.Pattern[str]], ...] = (
    ("python", re.compile(r"following Python (?:ABI|implementation|version) tags?: ((?:`\w{2,20}`(?:, )?){1,20})")),
    ("platform", re.compile(r"following platforms?: ((?:`\w{2,60}`(?:, )?){1,40})")),
)
_OWN_GLIBC = re.compile(r"(?:You're on \w{1,9} \(|e\.g\., )`manylinux_2_(\d\d)_(\w{1,12})`")

# A solver's account of why it gave up: requirements that exclude each other, or one that nothing meets.
_ACCOUNT, _MOST_NAMED, _MOST_QUOTED = 3000, 8, 4
# The words that show each solver's failure, and how much of its account stands before them.
_GAVE_UP: tuple[tuple[Tool, re.Pattern[str], int], ...] = (
    ("pip", re.compile(r"have\s+conflicting\s+dependencies|The conflict is caused by|ResolutionImpossible"), 600),
    ("uv", re.compile(r"No solution found when resolving"), 0),
    ("uv", re.compile(r"requirements\s+are\s+unsatisfiable"), 1200),
    ("poetry", re.compile(r"version\s+solving\s+failed"), 1500),
    ("conda", re.compile(r"UnsatisfiableError|Could not solve for environment specs|problems while solving"), 0),
)
_PIN = rf"(?P<name>{_NAME}){_EXTRAS}(?:{{[^{{}}]{{1,200}}}})? ?(?P<wanted>{_SPECIFIER})?"
_CONDA_PIN = rf"(?P<name>{_NAME}) ?(?P<wanted>{_SPECIFIER})?[\d.* ]{{0,30}}"
_NOTHING_MEETS: tuple[tuple[InstallReason, str], ...] = (
    ("python", rf"current Python version \S+ does not satisfy Python(?P<detail>{_SPECIFIER}) and {_PIN}"),
    ("python", rf"{_PIN} ha(?:s|ve) no wheels with a matching Python"),
    ("platform", rf"{_PIN} ha(?:s|ve) no wheels with a matching platform"),
    ("other", rf"{_PIN} (?:ha(?:s|ve) no (?:usable|available) (?:wheels|source)|was not found in the)"),
    ("version", rf"there (?:is|are) no versions? of {_PIN}"),
    ("version", rf"Because only (?P<name>{_NAME})\S{{1,80}} is available and (?:you require|your project depends)"),
    ("version", rf"depends on (?P<name>{_NAME}) \((?P<wanted>[^()]{{1,60}})\) which doesn't match any versions"),
    ("version", rf"(?:nothing provides requested|\u2514- ?) ?{_CONDA_PIN}(?:does not exist \(perhaps a typo|- |$)"),
)
_REQUIREMENT = re.compile(
    rf"(?<![\w.+/-])({_NAME}){_EXTRAS}(?: ?[=<>~!]=?=? ?\d| \([=<>~^]{{0,2}}\d| \d[\w.+]{{0,40}} (?:depends|would))"
)
_NO_PACKAGES = frozenset(("and", "or", "version", "range", "of", "on", "python_version", "python_full_version"))
_END_OF_ACCOUNT = re.compile(
    r"To fix this you could|\n\n(?!\n|hint|The conflict|Specifications|- |Your python|Output|Package)"
)
_REASONING = re.compile(
    r"depends on|user requested|you require|requires|conflicts with|incompatible with|provides|not exist"
)

# A failed build is read by its first real error. What the installer says after it is the same for every cause.
_OUTPUT = 200_000
_BUILD_FAILED: tuple[tuple[Tool, str], ...] = (
    ("uv", rf"Failed to (?:download and )?build:? (?:`({_NAME})[`=@ ]|({_NAME})(?: @ |==))"),
    ("uv", r"The build backend returned an error"),
    ("poetry", rf"problem with poetry but (?:with|one of the following issues with) ({_NAME})"),
    (
        "pip",
        rf"(?:Failed building (?:wheel|editable) for|Could not build wheels for|based projects \("
        r"|Failed to build '(?:[a-z+]{3,12}://[^'\n]{0,300}/)?"
        rf"|(?m:^)Failed to build (?=(?:{_NAME} ?){{1,9}}(?m:$))(?!installable)) ?({_NAME})"
        rf"|(?:Building (?:wheel|editable)|Running setup\.py \w{{1,9}}) for ({_NAME})"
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
    rf"^(?:Collecting (?!git\+|http)|Building (?:wheel for |(?={_NAME}(?:==| @ )))"
    rf"|(?:Collecting|Processing|Obtaining) \S{{0,300}}[/\\])({_NAME})",
    re.MULTILINE,
)
_COMPILER = r"(?:[\w/-]{0,200}[/-])?(?:gcc|g\+\+|cc|c\+\+|clang(?:\+\+)?|cl\.exe)"
_PROGRAM = r"cmake|ninja|cargo|rustc|swig|pkg-config|\w{1,20}_config|gfortran|make|meson|git"
_BUILD_CAUSES: tuple[tuple[InstallReason, str], ...] = (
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


def read_installs(text: str) -> tuple[InstallFailure, ...]:
    """A package that was installed further down is no failure any more."""
    installed_at = {canonical_name(name): position for position, name, _ in sorted(installed_in(text))}
    standing: dict[tuple[str, ...], InstallFailure] = {}
    for read in (_no_wheels, _solver_failures, _failed_builds):
        for position, failure in read(text):
            failure = replace(failure, packages=tuple(dict.fromkeys(map(canonical_name, failure.packages))))
            if not any(installed_at.get(name, -1) > position for name in failure.packages[:1]):
                standing.setdefault((failure.kind, *failure.packages[:1]), failure)
    return (*list(standing.values())[:_MOST_FAILURES], *_replacements(text))


def installed_in(text: str) -> Iterator[tuple[int, str, str]]:
    """The position, name and version of each package that pip or uv says it has installed."""
    for found in _PIP_INSTALLED.finditer(text):
        for word in found[1].split():
            name, _, version = word.rpartition("-")
            yield found.start(), name, version
    for found in _UV_INSTALLED.finditer(text):
        yield found.start(), found[1], found[2]


def _replacements(text: str) -> Iterator[InstallFailure]:
    """An install that took a vendor's build of torch away, to meet some other package's pin."""
    for tool, (removed, added) in _CHANGES.items():
        old = removed.search(text)
        if old and "+" in old[1] and (new := added.findall(text, old.end())):
            yield InstallFailure("replaced", tool, ("torch",), wanted=old[1], offered=new[-1])


def _first_few(pattern: re.Pattern[str] | str, text: str) -> Iterator[re.Match[str]]:
    return islice(re.finditer(pattern, text), _MOST_MATCHES)


def _no_wheels(text: str) -> Iterator[tuple[int, InstallFailure]]:
    for found in _first_few(_PIP_FOUND_NONE, text):
        yield found.start(), _of_pip(found, text)
    for found in _first_few(_REFUSED_FILE, text) if ".whl" in text else ():
        file = found[0].split()[0]
        yield found.start(), InstallFailure("no-wheel", "pip", (found[1],), "other", file, quotes=(quoted(found[0]),))
    for tool, reason, pattern in _FOUND_NONE:
        for found in _first_few(pattern, text):
            words = quoted(found[0] if tool == "conda" else line_at(text, found.start()))
            yield found.start(), _no_wheel(tool, reason, found, words, text[found.end() : found.end() + 2000])


def _no_wheel(tool: Tool, reason: InstallReason, found: re.Match[str], words: str, rest: str) -> InstallFailure:
    """In `rest`, uv goes on to say which wheels there are."""
    parts, rest = found.groupdict(""), " ".join(rest.split())
    wanted, detail = re.sub(r"^(?=\d)", "==", parts.get("wanted", "")), parts.get("detail", "")
    reason = "tag" if reason == "version" and "+" in wanted else reason
    failure = InstallFailure("no-wheel", tool, (parts["name"],), reason, detail, wanted, quotes=(words,))
    for hinted, pattern in _HINTS:
        if hint := pattern.search(rest):
            own = _OWN_GLIBC.search(rest)
            floors = re.findall(rf"manylinux_2_(\d\d)_{own[2]}`", hint[1]) if own else []
            if own and floors and min(floors) > own[1]:
                return replace(failure, reason="glibc", detail=f"2.{min(floors)}")
            return replace(failure, reason=hinted, detail=hint[1].replace("`", "").strip(", "))
    return failure


def _of_pip(found: re.Match[str], text: str) -> InstallFailure:
    name, wanted = found[1], (found[2] or "").replace(" ", "")
    listed = _OFFERED.match(text, found.end())
    offered = re.findall(r"\d[\w.+!]*", listed[1]) if listed else []
    before = text[max(0, found.start() - _CONTEXT) : found.start()]
    needs = [python for version, python in _IGNORED.findall(before) if wanted and satisfies(version, wanted)]
    pinned = wanted.lstrip("=~><").partition(",")[0]
    finals = [version for version in offered if re.fullmatch(r"[\d.]+(?:\.post\d+)?(?:\+.*)?", version)]
    newer = [version for version in finals if release(version) > release(pinned)]
    tag = pinned.partition("+")[2]
    reason: InstallReason
    if not offered and _UNREACHABLE.search(before):
        reason = "unreachable"
    elif offered and all(release(version) < (0, 0, 2) for version in offered):
        reason = "placeholder"
    elif name == "torch" and offered and all(release(version) < (0, 2) for version in offered):
        # PyPI offers these to every Python and platform for which torch has no wheel.
        reason, finals = "other", []
    elif needs or (pinned and finals and newer == finals):
        # Every release that has a wheel for this Python is later than the pin.
        reason = "python"
    elif tag and not any(version.endswith(tag) for version in offered):
        reason = "tag"
    else:
        reason = "version" if finals else "other"
    same = [version for version in finals if public(version) == public(pinned)]
    nearest = "" if reason == "placeholder" else next(iter(same or newer or finals[-1:]), "")
    line = line_at(text, found.start())
    words = quoted(re.sub(r"(\(from versions: [^,()]+, )[^()]{60,}?(, [^,()]+(?:\)|$))", r"\1...\2", line))
    signatures = tuple(each.signature for each in scan(text[found.start() : found.end() + _CONTEXT // 10]))
    detail = needs[0].strip() if needs else ""
    return InstallFailure("no-wheel", "pip", (name,), reason, detail, wanted, nearest, (words,), signatures)


def _solver_failures(text: str) -> Iterator[tuple[int, InstallFailure]]:
    done: set[Tool] = set()
    for tool, pattern, lead in _GAVE_UP:
        read_to = -1
        for found in _first_few(pattern, text) if tool not in done else ():
            if found.start() > read_to:
                read_to = found.end() + (_ACCOUNT if tool != "poetry" else 0)
                done.add(tool)
                yield found.start(), _of_solver(tool, _account(text, found, lead, read_to))


def _account(text: str, found: re.Match[str], lead: int, end: int) -> str:
    before = text[max(0, found.start() - lead) : found.start()]
    opening = re.search(r"Cannot install|Because|The current project's", before)
    after = _END_OF_ACCOUNT.split(text[found.start() : end], maxsplit=1)[0]
    return before[opening.start() :] + after if opening else after


def _of_solver(tool: Tool, account: str) -> InstallFailure:
    flat = " ".join(account.split())
    lines = account.split("\n") if tool in ("pip", "conda") else re.split(r"(?<=\.) (?=And |So, |hint|Thus)", flat)
    reasoning = [line[max(0, line.find("Because")) :] for line in lines if _REASONING.search(line)]
    quotes = tuple(dict.fromkeys(map(quoted, reasoning[:_MOST_QUOTED] or [flat])))
    signatures = tuple(each.signature for each in scan(account))
    for reason, pattern in _NOTHING_MEETS:
        if found := re.search(rf"(?<![\w.-]){pattern}", flat):
            return replace(_no_wheel(tool, reason, found, quotes[0], flat), signatures=signatures)
    names = [name for name in dict.fromkeys(_REQUIREMENT.findall(flat)) if name.lower() not in _NO_PACKAGES]
    packages = tuple(name for name in names if not re.match(r"(?i)python(?:_abi)?$|pypy", name))[:_MOST_NAMED]
    reason = "python" if "python" in map(str.lower, names) else "other"
    return InstallFailure("conflict", tool, packages, reason, quotes=quotes, signatures=signatures)


def _failed_builds(text: str) -> Iterator[tuple[int, InstallFailure]]:
    """Only the first tool's words count, since Poetry and uv repeat those of the backend."""
    for tool, pattern in _BUILD_FAILED:
        if matches := list(_first_few(pattern, text)):
            first, end = matches[0], matches[-1].end()
            names = [name for found in matches for name in found.groups() if name]
            names = names or _BEGAN.findall(text, max(0, first.start() - _OUTPUT), first.start())[-1:]
            # pip and uv name the failure before the build's output, and pip again after it.
            output = text[max(0, first.start() - _OUTPUT) : end + _OUTPUT]
            yield end, _of_build(tool, [name.removesuffix(".git") for name in names], output, line_at(text, end))
            return


def _of_build(tool: Tool, names: list[str], output: str, verdict: str) -> InstallFailure:
    reason, detail, line = _first_error(output) or ("unshown", "", verdict)
    if reason == "module" and _ISOLATED.search(output):
        reason = "isolation"
    is_of_cuda = reason == "header" and re.match(r"cu|nv|thrust|crt/", detail)
    may_say_more = tool == "compiler" or reason in ("other", "unshown") or is_of_cuda
    symptoms = scan(output) if may_say_more else ()
    # Where it is a folder or a repository, the index may have a stranger's package of the same name.
    spelled = re.sub(r"[-_.]", "[-_.]", names[0]) if names else ""
    return InstallFailure(
        "build",
        tool,
        tuple(names),
        reason,
        detail,
        quotes=(quoted(line),),
        signatures=tuple(each.signature for each in symptoms if each.breaks == "build" or not each.warned),
        is_from_an_index=bool(spelled and re.search(rf"(?i)(?:Collecting |build:? `){spelled}(?![\w.-]| ?@)", output)),
    )


def _first_error(output: str) -> tuple[InstallReason, str, str] | None:
    """The reason, what the build lacked, and the line that shows it. None if the output has no error of its own."""
    matches = ((reason, found) for reason, pattern in _BUILD_CAUSES if (found := re.search(pattern, output)))
    causes = [(reason, found) for reason, found in matches if "arning" not in line_at(output, found.start())]
    if causes:
        # An unsuitable Python accounts for all else. Within about a line, the order of `_BUILD_CAUSES` decides.
        reason, found = min(causes, key=lambda each: (each[0] != "python", each[1].start() // 80))
        return reason, next(filter(None, found.groups()), ""), line_at(output, found.start())
    errors = (line_at(output, found.start()) for found in _ERROR.finditer(output))
    line = next((line for line in errors if not _BOILERPLATE.search(line)), None)
    return ("other", "", line) if line else None
