"""The tracebacks of a text, each with its blame. Is that the environment's, or a slip of the program's author?"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

from envdoctor.attribution import (
    PackageOwners,
    asking_frames,
    attribute,
    is_deliberate,
    is_import_error,
    is_standard,
    packages_in,
)
from envdoctor.distributions import is_generic, is_public
from envdoctor.model.dated_names import is_dated
from envdoctor.model.imports import Blame, Frame, ImportFailure, Raised, Unmet
from envdoctor.model.paste import Symptom
from envdoctor.model.versions import canonical_name, release
from envdoctor.pasted.cleaning import bare_text, plain_lines, quoted
from envdoctor.pasted.owners import (
    distribution_of,
    known_provider,
    module_called,
    module_of_class,
    module_of_name,
    module_of_path,
)
from envdoctor.signatures import misspelling, scan
from envdoctor.tracebacks import OwnerOfPath, Traceback, is_relayed, is_standard_path, lines_of, tracebacks

Versions = Mapping[str, str | None]
_ENOUGH = 60
_MOST_FAILURES = 12
_MOST_SCANNED_LINES = 300
_WENT_ON = "the program went on after this, and failed later for another reason"
# These only report that something else has failed, in a child or a worker.
_RELAY = re.compile(
    r"(?:ChildFailed|CalledProcess|Process(?:Exited|Raised)|EngineDead|BrokenPipe|EOF|Cancelled|ConnectionReset)"
    r"|KeyboardInterrupt|.*(?i:(?:see|check) .{0,40}above|(?:worker|engine|process).{0,60}(?:failed|died|exited))"
)
_SHOWS_A_MODULE = re.compile(r"(?:from|module) (?:partially initialized module )?'([\w.]+)'|named '?([\w.]+)\.\w+")
_ITS_FILE = re.compile(r"from '([\w.]+)' \(([^()]+\.py|unknown location)\)")
_CLASS = re.compile(r"'(?:[\w.]*\.)?(\w+)' (?:object )?has no attribute|^(\w+)(?:\.\w+)?\(\) ")
_UNDEFINED = re.compile(r"NameError: name '(\w+)' is not defined")
_CALLEE = re.compile(r"TypeError: ([\w.]+)\(\) ")
_VIOLATED = re.compile(
    r"^([\w.-]{1,80}) \S{1,60} (?:requires|has requirement) ([\w.-]{1,80})(?:\[\S{1,80}\])?([=<>~!][\w.,=<>~!*]{1,80})"
    r"[^\n]{0,200}, but you(?:'ll)? have",
    re.MULTILINE,
)
_CARETS = re.compile(r"^[~^]{0,200}\^{2}[~^]{0,200}$", re.MULTILINE)
_LAST_OUTPUT = 1 << 20
_REMOVED = re.compile(r"(?i)\b(?:removed|deprecated|renamed|no longer)\b")
_KEYWORD = re.compile(r"([\w.]+)\(\) got an unexpected keyword argument '(\w+)'")
_OBJECT = re.compile(r"'([\w.]+)' (?:object )?has no attribute '(\w+)'")
# What data is made of, and what a caller chooses, whatever the release.
_DATA = re.compile(r"NoneType|Tensor|Parameter|[a-z.\d]+|OrderedDict|Namespace|(?:Distributed)?DataParallel")
_SLIPS = re.compile(
    r"(?:Name|UnboundLocal|Index|Key|ZeroDivision|Indentation|Tab|Type|Value|Attribute|Recursion)Error|StopIteration"
)
# A line that is right for one release of what it calls gives these under another.
_MAY_BE_A_RELEASE = re.compile(r"values to unpack|positional argument|keyword argument|^module |not callable")
_DATA_FILE = re.compile(r"No such file or directory: '(?![^']*(?:-packages|/bin/|\.(?:so|dll|exe)\b))[^']*[./\\]")


class Authorship(NamedTuple):
    author: Literal["environment", "program", "open"]
    # What else it may be, and what would decide.
    doubt: str = ""


ENVIRONMENT, PROGRAM, OPEN = Authorship("environment"), Authorship("program"), Authorship("open")
_SPELLING = Authorship("environment", "or the name is misspelt: `pip show` gives the version to look it up in")
_ARGUMENT = Authorship("environment", "or the program passes an argument that no release takes")
_OWN_MODULE = Authorship(
    "environment", "or it is the project's own module, and not on the import path: see whether the project has it"
)
_HANDED_OVER = Authorship("environment", "or the program handed it an object of the wrong kind")
_UNTRACED = Authorship("environment", "the whole traceback would show who raised it")
_MIXED = Authorship("environment", "or it was upgraded under a running Python: see whether it fails in a new process")
_HIDDEN = Authorship(
    "environment", "or it is installed and does not import: `envdoctor check` in that environment tells"
)
_UNDATED = Authorship("environment", "it failed as it was imported; `envdoctor check` in that environment says more")


class Failures(NamedTuple):
    # Those that are the environment's, or may be.
    blamed: tuple[ImportFailure, ...] = ()
    # The last exception, if it is the program's own.
    slip: str = ""
    # The last exception, if it is not known to be.
    last: str = ""


class _Judged(NamedTuple):
    traceback: Traceback
    blame: Blame
    verdict: Authorship
    signatures: tuple[str, ...]


def read_failures(text: str, listed: Versions, symptoms: Sequence[Symptom]) -> Failures:
    """`listed` is what is known to be installed, Python too, and `symptoms` are the known messages of this text."""

    @cache
    def owner_of_path(path: str) -> str | None:
        module = module_of_path(path)
        return module and distribution_of(module, listed)

    lines = lines_of(text)
    can_suggest = release(listed.get("python")) >= (3, 10) or _CARETS.search(text) is not None
    found = _distinct(tracebacks(lines, owner_of_path))
    judged = [_judged(each, _messages_in(each, lines, symptoms), listed, can_suggest) for each in found]
    ends = [each for each in judged if not _RELAY.match(str(each.traceback.chain[0]))] or judged
    if not ends:
        return Failures()
    # Prose often quotes an error that somebody else had.
    last = next((each for each in reversed(ends) if each.traceback.chain[0].frames), ends[-1])
    violated = [Unmet(canonical_name(a), canonical_name(b), c) for a, b, c in _VIOLATED.findall(text)]
    blamed = tuple(_failure(each, last, violated) for each in judged if each.verdict.author == "environment")
    words = quoted(last.blame.error)
    return Failures(blamed, slip=words) if last.verdict == PROGRAM else Failures(blamed, last=words)


def _distinct(found: Iterator[Traceback]) -> list[Traceback]:
    """The last few, each with the most frames that it was shown with. Every rank prints the same one."""
    kept: dict[str, Traceback] = {}
    for each in found:
        key = re.sub(r"\d+", "0", str(each.chain[0]))[:80]
        earlier = kept.pop(key, each)
        kept[key] = max(each, earlier, key=lambda shown: len(shown.chain[0].frames))
    return list(kept.values())[-_MOST_FAILURES:]


def _messages_in(traceback: Traceback, lines: list[str], symptoms: Sequence[Symptom]) -> list[Symptom]:
    """Some are known only by words outside the traceback, or with their lines joined."""
    own = lines[max(traceback.start, traceback.end - _MOST_SCANNED_LINES) : traceback.end]
    letters = "".join("".join(own).split())
    return [*scan("\n".join(own)), *(each for each in symptoms if each.text.replace(" ", "")[:_ENOUGH] in letters)]


def _judged(traceback: Traceback, symptoms: Sequence[Symptom], listed: Versions, can_suggest: bool) -> _Judged:
    chain = tuple(_with_module(error) for error in _unwrapped(traceback.chain))
    blame = attribute(chain, _installed(chain, listed))
    if blame.fault == "module" and "." not in blame.module and blame.module != "pkg_resources":
        # The list is of another environment, or the files are gone.
        blame = replace(blame, fault="absent")
    elif blame.fault == "absent" and not blame.provider:
        blame = replace(blame, provider=known_provider(blame.module))
    elif blame.fault == "call" and not blame.name and (callee := _CALLEE.match(blame.error)):
        blame = replace(blame, name=callee[1])
    settled = _by_its_file(blame, listed) or _optional_import(chain[0])
    blame, verdict = settled or (blame, _verdict_on(blame, chain, listed.get("torch"), can_suggest))
    if any(symptom.weight == "unrelated" and not symptom.warned for symptom in symptoms) and verdict != ENVIRONMENT:
        verdict = PROGRAM
    signatures = tuple(dict.fromkeys(each.signature for each in symptoms))
    return _Judged(traceback._replace(chain=chain), blame, verdict, signatures)


def _unwrapped(chain: Sequence[Raised]) -> Sequence[Raised]:
    """A lazy import or a compiler repeats the cause below its own words, and people paste only that."""
    last = chain[-1]
    heading, _, rest = last.message.partition(":\n")
    inner = next(tracebacks(rest.split("\n")[:1], lambda _path: None), None)
    if inner is None:
        return chain
    lazy = re.match(r"Failed to import ([\w.]+)", heading)
    frames = (Frame("", function="<module>", package=known_provider(lazy[1])),) if lazy else ()
    return (*chain[:-1], replace(last, message=heading, has_cause=True), replace(inner.chain[0], frames=frames))


def _with_module(error: Raised) -> Raised:
    """A live exception knows the module of the object that it is about. Its text only has the class's name."""
    if not (found := _CLASS.search(error.message)):
        return error
    name = found[1] or found[2]
    last = next(reversed(asking_frames(error.frames)), None)
    module = (last and module_called(last.code, name)) or module_of_class(name)
    is_decorator = last and "**kwargs" in last.code and re.search(r"wrap|inner|decorat|defaults", last.function)
    if not module and last and is_decorator and last.package != "torch":
        module = module_of_path(last.path)
    return replace(error, module=module or "")


def _installed(chain: Sequence[Raised], listed: Collection[str]) -> PackageOwners:
    """A module that lacks a name is there, and so is the parent of one that is not."""
    names = {*listed, *packages_in(chain)}
    for error in chain:
        modules = [error.module, *map("".join, _SHOWS_A_MODULE.findall(error.message))]
        file = _ITS_FILE.search(error.message)
        # What an installed package's own line asks of a module, it asks of another installed package.
        is_installed = module_of_path(file[2]) if file else error.frames and error.frames[-1].package
        for module in filter(None, modules):
            may_be_a_package = not is_generic(module) and (is_installed or is_public(module.partition(".")[0]))
            if known_provider(module) or may_be_a_package:
                names.add(distribution_of(module, listed))
        if "'pkg_resources'" in error.message:
            names.add("setuptools")

    def owner_of(module: str) -> str | None:
        name = distribution_of(module, listed)
        return name if name in names and not is_standard(module) else None

    return PackageOwners(names, owner_of, is_complete=False)


def _optional_import(error: Raised) -> tuple[Blame, Authorship] | None:
    """A package uses a name that it imports only where another package is available."""
    found = _UNDEFINED.match(str(error))
    last = error.frames[-1] if error.frames else Frame("")
    if not found or not last.package:
        return None
    module = module_of_name(found[1])
    provider = known_provider(module)
    if provider in (None, last.package):
        return None
    doubt = f"or it is installed, and is too old or does not import: `python -c 'import {module}'` shows which"
    blame = Blame("absent", str(error), last.package, provider, module, path=last.path, line=last.line)
    return blame, Authorship("environment", doubt)


def _by_its_file(blame: Blame, listed: Collection[str]) -> tuple[Blame, Authorship] | None:
    """For a module that lacks a name, and that was not imported from where packages are installed."""
    found = _ITS_FILE.search(blame.error)
    if not found or not (blame.provider or blame.fault == "python"):
        return None
    if module_of_path(found[2]) or is_standard_path(found[2]):
        return None
    top = found[1].partition(".")[0]
    if found[2] == "unknown location":
        doubt = f"or its files are gone: `python -c 'import {top}; print({top}.__path__)'` shows the folder"
        return replace(blame, fault="shadowed", file=f"a bare folder {top}"), Authorship("environment", doubt)
    parts = re.split(r"[/\\]", found[2].removesuffix(".py"))
    if top not in parts:
        return None
    at = len(parts) - 1 - parts[::-1].index(top)
    parent = canonical_name(parts[at - 1]).removesuffix("-main").removesuffix("-master")
    if parent in (canonical_name(top), distribution_of(top, listed), "src", "python"):
        # A checkout, which may well be the installed package.
        return None if blame.asker else (blame, OPEN)
    file = "/".join(parts) + ".py" if at == len(parts) - 1 else "/".join(parts[: at + 1])
    return replace(blame, fault="shadowed", module=top, file=file), ENVIRONMENT


def _failure(judged: _Judged, last: _Judged, violated: Sequence[Unmet]) -> ImportFailure:
    chain, blame = judged.traceback.chain, judged.blame
    is_alike = last.verdict.author == "environment" and last.blame.provider == blame.provider
    went_on = judged.traceback.end < last.traceback.end and not is_alike
    through = packages_in(chain)
    unmet = next((each for each in violated if each.name == blame.provider and each.holder in through), None)
    package = next(filter(None, map(_importing, chain)), None)
    paths = (frame.path for error in chain for frame in error.frames if frame.package == package)
    module = next(filter(None, map(module_of_path, paths)), "") if package else ""
    return ImportFailure(
        module.partition(".")[0],
        f"import {module}" if module else "",
        package,
        "log",
        replace(blame, error=quoted(blame.error), unmet=unmet),
        through,
        judged.verdict.doubt or (_WENT_ON if went_on else ""),
        signatures=judged.signatures,
    )


def last_traceback(text: str, owner_of_path: OwnerOfPath) -> tuple[Raised, ...]:
    """The last one in a command's output, outermost exception first. One with frames counts over a mere mention."""
    found = list(tracebacks(lines_of(bare_text(plain_lines(text[-_LAST_OUTPUT:]))), owner_of_path))
    whole = [each for each in found if any(error.frames for error in each.chain)] or found
    return whole[-1].chain if whole else ()


def _verdict_on(blame: Blame, chain: Sequence[Raised], torch: str | None, can_suggest: bool) -> Authorship:
    """`torch` is its version. `can_suggest`: this Python would have said "Did you mean" of a misspelt attribute."""
    error = next((each for each in chain if str(each) == blame.error), chain[0])
    frames = asking_frames(error.frames)
    line = next((frame for frame in reversed(frames) if (frame.path, frame.line) == (blame.path, blame.line)), None)
    match blame.fault:
        case "library" | "link" | "numpy-abi":
            return ENVIRONMENT
        case "version":
            return ENVIRONMENT if frames else _UNTRACED
        case "absent":
            return _absent(blame, error, line)
        case "python" if not blame.module:
            if blame.asker:
                return ENVIRONMENT
            return OPEN if error.type == "SyntaxError" else PROGRAM
        case "name" | "module" | "python":
            is_of_a_release = is_dated(blame.module, blame.name, torch) or _REMOVED.search(error.message)
            return ENVIRONMENT if is_of_a_release else _lacking(blame, error, line, can_suggest)
        case "call" if (verdict := _call(blame, error, line)) != OPEN:
            return verdict
    return PROGRAM if _is_slip(chain[0]) and blame.fault != "needs-gpu" else OPEN


def _importing(error: Raised) -> str | None:
    """The distribution that was being imported, if nothing but installed code ran from then on."""
    found = None
    for frame in error.frames:
        is_main = frame.path.endswith("__main__.py") or re.search(r"(?:main|cli|app|run)\w*\(", frame.code)
        if frame.package is None:
            found = None
        elif found is None and frame.function == "<module>" and not is_main:
            found = frame.package
    return found


def _absent(blame: Blame, error: Raised, line: Frame | None) -> Authorship:
    if blame.provider:
        is_certain = is_import_error(error) or error.type.endswith(("NotFound", "NotFoundError"))
        return ENVIRONMENT if is_certain or blame.module else _HIDDEN
    top = blame.module.partition(".")[0]
    folders = {part for frame in error.frames if not frame.package for part in re.split(r"[/\\]", frame.path)}
    if is_generic(top) or top in folders or is_relayed(top, line) or (top != blame.module and not blame.asker):
        return OPEN
    return ENVIRONMENT if blame.asker else _OWN_MODULE


def _lacking(blame: Blame, error: Raised, line: Frame | None, can_suggest: bool) -> Authorship:
    name = blame.name.rpartition(".")[2]
    misspelt = misspelling(error.message).get("misspelt")
    is_import = error.type != "AttributeError"
    if misspelt == "case" or (misspelt and not blame.asker):
        return PROGRAM
    if not (is_import and name) and is_relayed(name or blame.module, line):
        return OPEN
    if blame.asker and blame.asker == blame.provider:
        if is_import or "." not in blame.name:
            return _MIXED
        return _HANDED_OVER if name.startswith("_") else OPEN
    if blame.asker:
        return ENVIRONMENT
    # The program asks, or nobody knows who does.
    if "." in blame.name:
        if f"'_{name}'" in error.message:
            return ENVIRONMENT
        is_a_column = blame.provider == "pandas" and not (line and f".{name}(" in line.code)
        return OPEN if is_a_column else _SPELLING
    if blame.fault == "python" and not name:
        return ENVIRONMENT
    if blame.provider == "torch" or blame.fault == "python":
        return _SPELLING if is_import else OPEN
    return ENVIRONMENT if is_import or can_suggest else _SPELLING


def _call(blame: Blame, error: Raised, line: Frame | None) -> Authorship:
    keyword, lacking = _KEYWORD.match(error.message), _OBJECT.search(error.message)
    crosses = blame.provider not in (None, blame.asker)
    if _importing(error):
        return ENVIRONMENT if crosses or keyword or lacking else _UNDATED
    if misspelling(error.message) and not blame.asker:
        return PROGRAM
    if keyword and blame.asker and not keyword[1].endswith("forward"):
        is_spelled = line is not None and (f"{keyword[2]}=" in line.code or line.code.endswith("("))
        return ENVIRONMENT if is_spelled else _ARGUMENT
    if blame.name and blame.provider and (keyword or (crosses and (blame.asker or not error.frames))):
        return _ARGUMENT
    if lacking and blame.asker and not _DATA.fullmatch(lacking[1]) and not is_relayed(lacking[2], line):
        return _HANDED_OVER
    return OPEN


def _is_slip(error: Raised) -> bool:
    if error.type == "KeyboardInterrupt" or (error.type == "FileNotFoundError" and _DATA_FILE.search(error.message)):
        return True
    own = asking_frames(error.frames)
    if not own or own[-1].package or is_deliberate(error) or not _SLIPS.fullmatch(error.type):
        return False
    # Without its line, it may be a `raise`.
    if not own[-1].code and not re.match(r"Name|UnboundLocal|Index|ZeroDivision|Attribute", error.type):
        return False
    if lacking := _OBJECT.search(error.message):
        return bool(misspelling(error.message) or re.fullmatch(r"str|int|float|list|dict|tuple|set", lacking[1]))
    is_plain_python = bool(own[-1].code) and not re.search(r"\w\(", own[-1].code)
    return is_plain_python or not (_MAY_BE_A_RELEASE.search(error.message) or "NoneType" in error.message)
