"""Who raised an error, from the text above its message, and whether the name in it is misspelt."""

import re
from difflib import SequenceMatcher

from envdoctor.tracebacks import CUT, is_relayed, is_standard_path, last_frames

_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\]{1,2}([A-Za-z_]\w{0,60})")
_BYSTANDERS = ("importlib", "pip", "setuptools", "pkg_resources", "IPython", "_distutils_hack")
# Frames that only look a name up for their caller.
_LOOKS_UP = re.compile(r"<frozen importlib|[/\\]importlib[/\\]__init__\.py")
_EARLIER_WARNING = re.compile(r"^\S{1,300}:\d{1,6}: \w{0,40}Warning: .*\n", re.MULTILINE)
# These repeat an error that was raised elsewhere, so the frames above them are not its own.
_REPEATED = re.compile(r"Failed to import|backend=\S{1,20} raised|InductorError")
_LAZY_IMPORT = re.compile(r"Failed to import (\w{1,60})\.[\w.]{1,200} because")
_NAME = re.compile(r"(?:attribute|import name|module named) '(?:[\w.]{0,80}\.)?(\w{1,60})'")
_CALLEE = re.compile(r"TypeError: (?:[\w.]{0,80}?\.)??(\w{1,60})(?:\.__init__)?\(\)")
_SUGGESTION = re.compile(r"did you mean:? '(?:[\w:]{0,60}::)?(\w{1,60})'", re.IGNORECASE)
_QUOTED = re.compile(r"'(\w{1,60})'")


def raised_by(before: str, message: str) -> dict[str, str]:
    """What `before`, the text above the message, says of who raised it. docs/signatures.md lists the names."""
    traceback = _EARLIER_WARNING.sub("", before.rpartition("Traceback (most")[2])
    packages = [name for name in reversed(_PACKAGE.findall(traceback)) if name not in _BYSTANDERS]
    packages = packages or _LAZY_IMPORT.findall(traceback)[-1:]
    named = {"frame": packages, "importer": [name for name in packages if name != "torch"]}
    values = {key: names[0] for key, names in named.items() if names}
    frames = [
        frame
        for frame in last_frames(_REPEATED.split(traceback)[-1])
        if frame.function not in ("__getattr__", "getattr") and not _LOOKS_UP.search(frame.path)
    ]
    if not frames:
        return values
    if not (_PACKAGE.search(frames[-1].path) or frames[-1].path.startswith(CUT)):
        values["standard" if is_standard_path(frames[-1].path) else "script"] = "yes"
    name = _NAME.search(message) or _CALLEE.search(message)
    if name and is_relayed(name[1], frames[-1]):
        values["relayed"] = "yes"
    return values


def misspelling(line: str) -> dict[str, str]:
    """`misspelt`, if Python or a compiler suggests nearly the name that was written."""
    if not (suggestion := _SUGGESTION.search(line)):
        return {}
    meant = suggestion[1]
    for written in _QUOTED.findall(line, 0, suggestion.start()):
        if written != meant and written.lower() == meant.lower():
            return {"misspelt": "case"}
        if written != meant and (sorted(written) == sorted(meant) or _is_one_letter_off(written, meant)):
            return {"misspelt": "letters"}
    return {}


def _is_one_letter_off(written: str, meant: str) -> bool:
    """A release adds a prefix, a digit or an underscore: `PyExtensionType`, `bool8`, `_append`. A finger does not."""
    edits = SequenceMatcher(None, written, meant).get_opcodes()
    changes = [(written[a:b], meant[c:d]) for kind, a, b, c, d in edits if kind != "equal"]
    return len(changes) == 1 and all(re.fullmatch("[A-Za-z]?", letters) for letters in changes[0])
