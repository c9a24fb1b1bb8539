"""Is a blame the environment's, or a slip of the program's author? Text may leave that open."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from envdoctor.attribution import asking_frames, is_deliberate, is_import_error
from envdoctor.distributions import is_generic
from envdoctor.model.dated_names import is_dated
from envdoctor.model.imports import Blame, Frame, Raised
from envdoctor.signatures.frames import misspelling
from envdoctor.tracebacks import is_relayed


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


def verdict_on(blame: Blame, chain: Sequence[Raised], torch: str | None, can_suggest: bool) -> Authorship:
    """`torch` is its version. `can_suggest`: this Python would have said "Did you mean" of a misspelt attribute."""
    error = next((each for each in chain if str(each) == blame.error), chain[0])
    frames = asking_frames(error.frames)
    line = next((frame for frame in reversed(frames) if (frame.path, frame.line) == (blame.path, blame.line)), None)
    match blame.fault:
        case "library" | "link" | "numpy-abi" | "shadowed":
            return ENVIRONMENT
        case "version":
            return ENVIRONMENT if frames else _UNTRACED
        case "absent":
            return _absent(blame, error, line)
        case "python" if not blame.module:
            if blame.asker:
                return ENVIRONMENT
            return OPEN if error.type == "SyntaxError" else PROGRAM
        case "name" | "module" | "python" if is_dated(blame.module, blame.name, torch):
            return ENVIRONMENT
        case "name" | "module" | "python":
            return _lacking(blame, error, line, can_suggest)
        case "call" if (verdict := _call(blame, error, line)) != OPEN:
            return verdict
    return PROGRAM if _is_slip(chain[0]) and not blame.fault.startswith("needs-gpu") else OPEN


def importing(error: Raised) -> str | None:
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
    if _REMOVED.search(error.message):
        return ENVIRONMENT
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
    if importing(error):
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
