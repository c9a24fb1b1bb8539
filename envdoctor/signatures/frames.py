"""Who raised an error, from the traceback above it: Python's own, a notebook's or rich's."""

import re
from difflib import SequenceMatcher

_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\]{1,2}([A-Za-z_]\w{0,60})")
_BYSTANDERS = ("importlib", "pip", "setuptools", "pkg_resources", "IPython", "_distutils_hack")
_HEADER = re.compile(
    r'File "(?P<plain>[^"\n]{1,300})", line \d{1,6},? in ?(?P<function>[\w<>]{0,80})'
    r"|(?P<cell>Cell In ?\[\d{0,6}\], line \d{1,6}|<ipython-input-[\w-]{1,40}>)"
    r"|^(?:File )?\[?(?P<listed>[^\s\[\]]{1,300}\.py)(?:\]\(\S{0,100}\)|:\d{1,6},?)? in (?P<method>[\w<>]{1,80})",
    re.MULTILINE,
)
_STANDARD = re.compile(r"[/\\]lib(?:64)?/python\d\.\d{1,2}t?/|\\Lib\\")
# Frames that only look a name up for their caller.
_LOOKS_UP = re.compile(r"<frozen importlib|[/\\]importlib[/\\]__init__\.py")
_EARLIER_WARNING = re.compile(r"^\S{1,300}:\d{1,6}: \w{0,40}Warning: .*\n", re.MULTILINE)
# These repeat an error that was raised elsewhere, so the frames above them are not its own.
_REPEATED = re.compile(r"Failed to import|backend=\S{1,20} raised|InductorError")
_LAZY_IMPORT = re.compile(r"Failed to import (\w{1,60})\.[\w.]{1,200} because")
_NAME = re.compile(r"(?:attribute|import name|module named) '(?:[\w.]{0,80}\.)?(\w{1,60})'")
_CALLEE = re.compile(r"TypeError: (?:[\w.]{0,80}?\.)??(\w{1,60})(?:\.__init__)?\(\)")
_IMPORT = re.compile(r"(?<![\w.])import\s")
_SUGGESTION = re.compile(r"did you mean:? '(?:[\w:]{0,60}::)?(\w{1,60})'", re.IGNORECASE)
_QUOTED = re.compile(r"'(\w{1,60})'")


def raised_by(before: str, message: str) -> dict[str, str]:
    """What `before`, the text above the message, says of who raised it. docs/signatures.md lists the names."""
    traceback = _EARLIER_WARNING.sub("", before.rpartition("Traceback (most")[2])
    packages = [name for name in reversed(_PACKAGE.findall(traceback)) if name not in _BYSTANDERS]
    packages = packages or _LAZY_IMPORT.findall(traceback)[-1:]
    named = {"frame": packages, "importer": [name for name in packages if name != "torch"]}
    values = {key: names[0] for key, names in named.items() if names}
    headers = list(_HEADER.finditer(traceback))
    if not headers or _REPEATED.search(traceback, headers[-1].end()):
        return values
    ends = [*(header.start() for header in headers[1:]), traceback.rfind("\n")]
    for header, end in reversed(list(zip(headers, ends, strict=True))):
        path = header["plain"] or header["listed"] or ""
        if (header["function"] or header["method"]) in ("__getattr__", "getattr") or _LOOKS_UP.search(path):
            continue
        if not _PACKAGE.search(path):
            values["standard" if _STANDARD.search(path) else "script"] = "yes"
        if _is_relayed(traceback[header.end() : end].partition("\n")[2], message):
            values["relayed"] = "yes"
        break
    return values


def _is_relayed(code: str, message: str) -> bool:
    """Whether the failing line was handed the name, by a pickle or a configuration, and does not spell it."""
    name = _NAME.search(message) or _CALLEE.search(message)
    return bool(name and code.strip() and name[1] not in code and not _IMPORT.search(code))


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
