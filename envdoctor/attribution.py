"""From a chain of exceptions to who asked, for what, and whose it is."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from envdoctor.distributions import is_public, provider_of
from envdoctor.frozen import frozen
from envdoctor.model.imports import Blame, Fault, Frame, Raised
from envdoctor.model.python import STANDARD_MODULES
from envdoctor.model.variants import GPU_BACKENDS
from envdoctor.model.versions import canonical_name

# https://docs.python.org/3/library/removed.html, and those that later Pythons add.
_STANDARD_ELSEWHERE = re.compile(
    r"aifc|asynchat|asyncore|audioop|cgi|cgitb|chunk|crypt|distutils|imghdr|imp|lib2to3|mailcap|msilib|nis|nntplib"
    r"|ossaudiodev|pipes|smtpd|sndhdr|spwd|sunau|telnetlib|uu|xdrlib|annotationlib|compression|tomllib"
)
_NO_MODULE = re.compile(r"No module named '?([\w.]+)")
_NO_METADATA = re.compile(r"No package metadata was found for ([\w.-]+)$|The '([\w.-]+)[^']*' distribution was not")
_NO_NAME = re.compile(r"cannot import name '(\w+)' from (?:partially initialized module )?'([\w.]+)'")
_NO_ATTRIBUTE = re.compile(r"(?:module '?([\w.]+)'?|'([\w.]+)'(?: object)?) (?:from .* )?has no attribute '?(\w+)")
_WRONG_CALL = re.compile(r"([\w.]+)\(\) (?:got an unexpected keyword|got multiple|missing \d+ required|takes )")
_NUMPY_ABI = re.compile(
    r"numpy\.\w+ size changed|numpy\._?core\.(?:multiarray|umath) failed to import|_ARRAY_API not found"
    r"|compiled using NumPy 1|module compiled against (?:API|ABI) version|compiled against NumPy C-API"
)
_DRIVER_LIBRARY = re.compile(r"lib(?:cuda|nvidia-ml|nvcuvid|nvidia-encode|amdhip64|ze_loader)\.so|nvcuda\.dll")
_NO_LIBRARY = re.compile(
    r"([^\s'\"]+): cannot open shared object file|Library not loaded: (\S+)|([\w+-]+) (?:shared )?library not found"
    r"|(?i:(?:could not|couldn't|cannot|can't|unable to|failed to) (?:find|locate)) (?:the )?"
    r"(?:([\w+.-]+) (?:shared |dynamic )?library|(lib[\w+.-]+))|no library called \"([\w+.-]+)\" was found"
)
_NOT_LINKED = re.compile(
    r"undefined symbol|Symbol not found|version `[^']+' not found|DLL load failed|invalid ELF header|file too short"
    r"|executable stack|WinError 1(?:26|27|93)\b|Could not load this library|operator \w+::\w+ does not exist"
)
_NEEDS: dict[Fault, re.Pattern[str]] = {
    "needs-gpu": re.compile(
        rf"(?i)(?<![a-z])(?:{'|'.join(GPU_BACKENDS)}|gpus?|nvidia|nvml|nvcc|hip|tpu|npu|accelerators?|active drivers?)"
        r"(?![a-z])"
    ),
    "needs-display": re.compile(r"(?i)(?<![a-z])(?:display|x11|x server|xcb|wayland|opengl|egl|glfw|screen)(?![a-z])"),
    "needs-setup": re.compile(
        r"(?i)credential|api[ _-]?key|(?<![a-z])(?:token|log ?in|licen[cs]e|offline|secret)(?![a-z])|authenticat"
        r"|environment variable|environ\[|getenv\("
        r"|^(?:KeyError: '[A-Z][A-Z\d_]+'|\w*(?:Connection|Timeout|Permission|EOF)\w*Error)"
    ),
}
_ABOUT_A_VERSION = re.compile(r"(?i)\d\.\d|version|upgrade|downgrade")
_NAMED = r"(?<![\w./-])([A-Za-z][\w-]{1,40})"
# The ways in which an error asks for another release of a package, the most telling first.
_REFUSALS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_NAMED}(?:\[[\w,-]{{1,40}}\])?[`'\"]?(?: version)? ?((?:[<>=]=|[<>]) ?v?\d+(?:\.\d+){{0,3}})",
        rf"(?:upgrade|update|downgrade|(?:newer|latest|recent|older|minimum|incompatible) version of|install -U)"
        rf" (?:your |the )?[`'\"]?{_NAMED}()",
        rf"(?:needs?|requires?|expected|found|removed (?:in|from)(?: the)?) [`'\"]?"
        rf"{_NAMED}[`'\"]?(?: version)? v?\d+\.\d()",
        rf"{_NAMED}[`'\"]?(?: version)?(?: [\d.]{{3,12}})? is (?:out of date|outdated|too (?:old|new|low))()",
    )
)
_INSTALL_IT = re.compile(
    rf"(?:pip3? install|(?i:please install)(?: the)?) [`'\"]?{_NAMED}(?![\w+:-])"
    rf"|{_NAMED}[`'\"]?(?: package| library| module)? (?:is not installed|must be installed)"
)
# Any other error is as likely to say this of an argument.
_REQUIRED = re.compile(rf"{_NAMED}[`'\"]?(?: package| library| module)? is required")
# PyPI has distributions of these names, but an error means the program.
_PROGRAMS = ("cuda", "ffmpeg", "ffprobe", "git", "java", "graphviz", "tesseract", "sox", "espeak", "docker", "latex")
_WORD = re.compile(r"[A-Za-z][\w-]*")
# These say that the code does not fit, whatever the machine.
_OF_THE_CODE = re.compile(
    r"(?:Type|Attribute|Name|Import|Value|Key|Runtime|Assertion|Recursion|NotImplemented|Pydantic\w+|Version\w*)Error"
)
# None is what a setting that is not there gives.
_LACKS_DATA = re.compile(r"(?i)NoneType|download|no such file|not found|not set\b|(?:not|n't) (?:find|exist)")
# Distributions whose names an error is more likely to use as plain words.
_ALSO_WORDS = ("pip", "build", "image", "path", "version", "python", "packaging", "future", "requirements", "six")
_LOOKS_UP = ("__getattr__", "__getattribute__", "_get_module")


@frozen
class PackageOwners:
    """What is known of the environment in which the exception was raised."""

    names: Collection[str]
    # The installed distribution that has this module, or a package above it.
    owner_of: Callable[[str], str | None]
    # False for pasted text, where a well-known distribution may be installed without being named.
    is_complete: bool = True


def is_standard(module: str) -> bool:
    top = module.partition(".")[0]
    return top in STANDARD_MODULES or _STANDARD_ELSEWHERE.fullmatch(top) is not None


def attribute(chain: Sequence[Raised], installed: PackageOwners) -> Blame:
    """`chain` begins with the exception that ended the program."""
    related = _rewrapped(chain)
    for error in reversed(related):
        if _NUMPY_ABI.search(error.message):
            return _blame("numpy-abi", error, "numpy")
    for reader in (_loader, _missing_module, _missing_name, _wrong_call, _syntax, _refusal):
        for error in reversed(related):
            if blame := reader(error, installed):
                return blame
    return _by_its_words(related, installed)


def _rewrapped(chain: Sequence[Raised]) -> list[Raised]:
    """The part of the chain that is one failure. A fallback that fails in its turn is a failure of its own."""
    related = [chain[0]]
    for error in chain[1:]:
        if not (related[-1].has_cause or is_deliberate(related[-1])):
            break
        # A cause's traceback begins where it was caught. Who called that is in the traceback of the one raised there.
        outer, inner = related[-1].frames, error.frames
        is_same_place = outer and inner and (outer[-1].path, outer[-1].function) == (inner[0].path, inner[0].function)
        related.append(replace(error, frames=outer[:-1] + inner) if is_same_place else error)
    return related


def asking_frames(frames: Sequence[Frame]) -> list[Frame]:
    """Without those that only find a name for their caller."""
    return [frame for frame in frames if frame.function not in _LOOKS_UP]


def packages_in(chain: Sequence[Raised]) -> tuple[str, ...]:
    """The distributions whose code was running, outermost first."""
    return tuple(dict.fromkeys(frame.package for error in chain for frame in error.frames if frame.package))


def is_import_error(error: Raised) -> bool:
    return error.type in ("ImportError", "ModuleNotFoundError")


def is_deliberate(error: Raised) -> bool:
    return bool(error.frames) and re.match(r"(?:raise|assert|sys\.exit)\b", error.frames[-1].code) is not None


def _blame(fault: Fault, error: Raised, provider: str | None = None, module: str = "", name: str = "") -> Blame:
    frame = _asking_frame(error.frames, provider)
    return Blame(fault, str(error), frame.package, provider, module, name, frame.path, frame.line)


def _asking_frame(frames: Sequence[Frame], provider: str | None) -> Frame:
    """The last, unless that only does what a caller in another distribution asked of the provider."""
    own = asking_frames(frames) or list(frames) or [Frame("")]
    is_passing_on = provider and own[-1].package == provider and not re.match(r"(?:from|import) ", own[-1].code)
    return (_caller(own) if is_passing_on else None) or own[-1]


def _caller(frames: Sequence[Frame]) -> Frame | None:
    """The frame that called into the last frame's distribution. None if that was running its own import."""
    for frame in reversed(frames):
        if frame.package != frames[-1].package:
            return frame
        if frame.function == "<module>" or frame.function.startswith("init "):
            break
    return None


def _loader(error: Raised, _installed: PackageOwners) -> Blame | None:
    if found := _NO_LIBRARY.search(error.message):
        if _DRIVER_LIBRARY.search(error.message):
            return _blame_importer("needs-gpu", error)
        library = re.split(r"[/\\]", next(filter(None, found.groups())))[-1].rstrip(".")
        return _blame_importer("library", error, name=library)
    return _blame_importer("link", error) if _NOT_LINKED.search(error.message) else None


def _blame_importer(fault: Fault, error: Raised, provider: str | None = None, name: str = "") -> Blame:
    """A library belongs to the package that is being imported, not to torch or cffi, which only open it."""
    blame, frame = _blame(fault, error, provider, name=name), _caller(error.frames)
    return replace(blame, asker=frame.package, path=frame.path, line=frame.line) if frame and frame.package else blame


def _missing_module(error: Raised, installed: PackageOwners) -> Blame | None:
    if found := _NO_METADATA.search(error.message):
        name = canonical_name(found[1] or found[2])
        return None if name in installed.names else _blame_importer("absent", error, name)
    if not (found := _NO_MODULE.match(error.message)):
        return None
    module = found[1]
    known = provider_of(module)
    if provider := installed.owner_of(module) or (known if known in installed.names else None):
        return _blame("module", error, provider, module)
    return _blame("python", error, None, module) if is_standard(module) else _blame("absent", error, known, module)


def _missing_name(error: Raised, installed: PackageOwners) -> Blame | None:
    last = error.frames[-1] if error.frames else Frame("")
    if found := _NO_NAME.search(error.message):
        name, module = found.groups()
    elif error.type == "AttributeError" and (found := _NO_ATTRIBUTE.search(error.message)):
        module, name = found[1] or error.module, f"{found[2]}.{found[3]}" if found[2] else found[3]
    elif error.type in ("AttributeError", "ImportError") and last.function == "__getattr__" and last.package:
        return _blame("name", error, last.package, error.module)
    else:
        return None
    if provider := installed.owner_of(module):
        return _blame("name", error, provider, module, name)
    return _blame("python", error, None, module, name) if is_standard(module) and module != "builtins" else None


def _wrong_call(error: Raised, installed: PackageOwners) -> Blame | None:
    found = _WRONG_CALL.match(error.message) if error.type == "TypeError" else None
    if found and (provider := installed.owner_of(error.module)):
        return _blame("call", error, provider, error.module, found[1])
    return None


def _syntax(error: Raised, _installed: PackageOwners) -> Blame | None:
    return _blame("python", error) if error.type in ("SyntaxError", "IndentationError", "TabError") else None


def _refusal(error: Raised, installed: PackageOwners) -> Blame | None:
    """An error in a package's own words that names another package: for its version, or because it is absent."""
    if error.frames and error.frames[-1].code and not is_deliberate(error):
        return None

    def distribution(word: str) -> str | None:
        name = "torch" if word.lower() == "pytorch" else canonical_name(word)
        name = installed.owner_of(name) or name
        is_known = not installed.is_complete and is_public(name) and name not in _ALSO_WORDS
        return name if name in installed.names or is_known else None

    for pattern in _REFUSALS:
        for word, specifier in pattern.findall(error.message):
            if provider := distribution(word):
                # A version that an error states with `==` is as often the one that it found.
                floor = re.sub("[ v]", "", specifier) if not specifier.startswith("==") else ""
                return replace(_blame("version", error, provider), specifier=floor)
    if installed.is_complete:
        return None
    words = ["".join(groups) for groups in _INSTALL_IT.findall(error.message)]
    if is_import_error(error):
        words += _REQUIRED.findall(error.message)
    named = (distribution(word) for word in words if is_import_error(error) or word.lower() not in _PROGRAMS)
    provider = next((name for name in named if name and name not in installed.names), None)
    return _blame("absent", error, provider) if provider else None


def _by_its_words(related: Sequence[Raised], installed: PackageOwners) -> Blame:
    error = related[-1]
    raiser = error.frames[-1].package if error.frames else None
    caller = _caller(error.frames)
    if _ABOUT_A_VERSION.search(error.message) and is_deliberate(error):
        named = (canonical_name(word) for word in _WORD.findall(error.message))
        others = (installed.owner_of(name) or name for name in named)
        if provider := next((name for name in others if name in installed.names and name != raiser), None):
            return _blame("version", error, provider)
    words = [*map(str, related), *(frame.code for frame in error.frames[-1:] if not is_deliberate(error))]
    for fault, pattern in _NEEDS.items():
        if any(map(pattern.search, words)):
            return _blame(fault, error)
    is_own_refusal = is_deliberate(error) and not caller
    if is_own_refusal or not _OF_THE_CODE.fullmatch(error.type) or _LACKS_DATA.search(error.message):
        return _blame("unknown", error)
    return _blame("call", error, raiser if caller else None)
