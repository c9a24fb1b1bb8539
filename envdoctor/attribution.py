"""From a chain of exceptions to who asked, for what, and whose it is."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from envdoctor.distributions import provider_of
from envdoctor.frozen import frozen
from envdoctor.model.stack import STANDARD_MODULES
from envdoctor.model.tracebacks import Blame, Fault, Frame, Raised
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
        r"(?i)(?<![a-z])(?:cuda|gpus?|nvidia|nvml|nvcc|rocm|hip|tpu|npu|xpu|accelerators?|active drivers?)(?![a-z])"
    ),
    "needs-display": re.compile(r"(?i)(?<![a-z])(?:display|x11|x server|xcb|wayland|opengl|egl|glfw|screen)(?![a-z])"),
    "needs-setup": re.compile(
        r"(?i)credential|api[ _-]?key|(?<![a-z])(?:token|log ?in|licen[cs]e|offline|secret)(?![a-z])|authenticat"
        r"|environment variable|environ\[|getenv\("
        r"|^(?:KeyError: '[A-Z][A-Z\d_]+'|\w*(?:Connection|Timeout|Permission|EOF)\w*Error)"
    ),
}
_ABOUT_A_VERSION = re.compile(r"(?i)\d\.\d|version|upgrade|downgrade")
_WORD = re.compile(r"[A-Za-z][\w-]*")
# These say that the code does not fit, whatever the machine.
_OF_THE_CODE = re.compile(
    r"(?:Type|Attribute|Name|Import|Value|Key|Runtime|Assertion|Recursion|NotImplemented|Pydantic\w+|Version\w*)Error"
)
# None is what a setting that is not there gives.
_LACKS_DATA = re.compile(r"(?i)NoneType|download|no such file|not found|not set\b|(?:not|n't) (?:find|exist)")
_LOOKS_UP = ("__getattr__", "__getattribute__", "_get_module")


@frozen
class Installed:
    """What is known of the environment in which the exception was raised."""

    names: Collection[str]
    # The installed distribution that has this module, or a package above it.
    owner_of: Callable[[str], str | None]


def is_standard(module: str) -> bool:
    top = module.partition(".")[0]
    return top in STANDARD_MODULES or _STANDARD_ELSEWHERE.fullmatch(top) is not None


def attribute(chain: Sequence[Raised], installed: Installed) -> Blame:
    """`chain` begins with the exception that ended the program."""
    related = _rewrapped(chain)
    for reader in (_numpy_abi, _loader, _missing_module, _missing_name, _wrong_call, _syntax):
        for error in reversed(related):
            if blame := reader(error, installed):
                return blame
    return _by_its_words(related, installed)


def _rewrapped(chain: Sequence[Raised]) -> Sequence[Raised]:
    """The part of the chain that is one failure. A fallback that fails in its turn is a failure of its own."""
    for position, error in enumerate(chain):
        if not (error.has_cause or _is_deliberate(error)):
            return chain[: position + 1]
    return chain


def _is_deliberate(error: Raised) -> bool:
    return bool(error.frames) and re.match(r"(?:raise|assert|sys\.exit)\b", error.frames[-1].code) is not None


def _blame(fault: Fault, error: Raised, provider: str | None = None, module: str = "", name: str = "") -> Blame:
    frame = _asking_frame(error.frames, provider)
    return Blame(fault, str(error), frame.package, provider, module, name, frame.path, frame.line)


def _asking_frame(frames: Sequence[Frame], provider: str | None) -> Frame:
    """The last, unless that only does what a caller in another distribution asked of the provider."""
    own = [frame for frame in frames if frame.function not in _LOOKS_UP] or list(frames) or [Frame("")]
    return (_caller(own) if provider and own[-1].package == provider else None) or own[-1]


def _caller(frames: Sequence[Frame]) -> Frame | None:
    """The frame that called into the last frame's distribution. None if that was running its own import."""
    for frame in reversed(frames):
        if frame.package != frames[-1].package:
            return frame
        if frame.function == "<module>" or frame.function.startswith("init "):
            break
    return None


def _numpy_abi(error: Raised, _installed: Installed) -> Blame | None:
    return _blame("numpy-abi", error, "numpy") if _NUMPY_ABI.search(error.message) else None


def _loader(error: Raised, _installed: Installed) -> Blame | None:
    if _DRIVER_LIBRARY.search(error.message) and _NO_LIBRARY.search(error.message):
        return _loaded_by(_blame("needs-gpu", error), error)
    if found := _NO_LIBRARY.search(error.message):
        library = re.split(r"[/\\]", next(filter(None, found.groups())))[-1].rstrip(".")
        return _loaded_by(_blame("library", error, name=library), error)
    return _loaded_by(_blame("link", error), error) if _NOT_LINKED.search(error.message) else None


def _loaded_by(blame: Blame, error: Raised) -> Blame:
    """A library belongs to the package that is being imported, not to torch or cffi, which only open it."""
    frame = _caller(error.frames)
    return replace(blame, asker=frame.package, path=frame.path, line=frame.line) if frame and frame.package else blame


def _missing_module(error: Raised, installed: Installed) -> Blame | None:
    if found := _NO_METADATA.search(error.message):
        name = canonical_name(found[1] or found[2])
        return None if name in installed.names else _loaded_by(_blame("absent", error, name), error)
    if not (found := _NO_MODULE.match(error.message)):
        return None
    module = found[1]
    known = provider_of(module)
    if provider := installed.owner_of(module) or (known if known in installed.names else None):
        return _blame("module", error, provider, module)
    return _blame("python", error, None, module) if is_standard(module) else _blame("absent", error, known, module)


def _missing_name(error: Raised, installed: Installed) -> Blame | None:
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
    if is_standard(module):
        return None if module == "builtins" else _blame("python", error, None, module, name)
    return None


def _wrong_call(error: Raised, installed: Installed) -> Blame | None:
    found = _WRONG_CALL.match(error.message) if error.type == "TypeError" else None
    if found and (provider := installed.owner_of(error.module)):
        return _blame("call", error, provider, error.module, found[1])
    return None


def _syntax(error: Raised, _installed: Installed) -> Blame | None:
    return _blame("python", error) if error.type in ("SyntaxError", "IndentationError", "TabError") else None


def _by_its_words(related: Sequence[Raised], installed: Installed) -> Blame:
    error = related[-1]
    raiser = error.frames[-1].package if error.frames else None
    caller = _caller(error.frames)
    if _ABOUT_A_VERSION.search(error.message) and _is_deliberate(error):
        named = (canonical_name(word) for word in _WORD.findall(error.message))
        others = (installed.owner_of(name) or name for name in named)
        if provider := next((name for name in others if name in installed.names and name != raiser), None):
            return _blame("version", error, provider)
    words = [*map(str, related), *(frame.code for frame in error.frames[-1:] if not _is_deliberate(error))]
    for fault, pattern in _NEEDS.items():
        if any(map(pattern.search, words)):
            return _blame(fault, error)
    is_own_refusal = _is_deliberate(error) and not caller
    if is_own_refusal or not _OF_THE_CODE.fullmatch(error.type) or _LACKS_DATA.search(error.message):
        return _blame("unknown", error)
    return _blame("call", error, raiser if caller else None)
