"""The error messages of the packs' `signatures.toml`, found in text. docs/signatures.md describes their fields.

Searching the text once for each of some hundred phrases would be slow. So its words are collected in one pass, and only
the phrases whose words are all there are searched for. Every regular expression sees only a bounded window around one.
"""

import re
import string
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache

from envdoctor import catalogue
from envdoctor.entry_points import guarded
from envdoctor.frozen import frozen
from envdoctor.model.capability import Capability
from envdoctor.model.paste import Symptom, Weight
from envdoctor.phrases import clipped
from envdoctor.toml import parse_toml
from envdoctor.tracebacks import CUT, is_relayed, is_standard_path, last_frames

_MOST_PER_SIGNATURE = 6
# A phrase is read at so many places, and at its last. A text with very many different phrases gives each fewer.
_READINGS_PER_PHRASE, _READINGS = 60, 2000
_LETTERS = bytes(ord(chr(code).lower()) if chr(code) in string.ascii_letters else ord(" ") for code in range(256))
_NEAR = 100
# How far from its phrase a message may reach, and how far its context.
_MESSAGE = 450
_CONTEXT = 1500
_LONGEST_TEXT = 240
_LINK = re.compile(r"(?:\b[a-z+]{2,12}://|\bwww\.)\S*", re.IGNORECASE)
# Notebooks and rich show the lines around the one that failed, with messages that were never raised.
_LISTED_CODE = re.compile(r""" ?\d{1,5} (?:(?:raise [\w.]{1,60}|warnings\.warn|print)\(|assert .{1,120}, )?f?["']""")
_WARNING = re.compile(
    r"Warning\b|\bWARN(?:ING)?\b|\bwarn\(|\bwarning:|: [WI] \S|^[WI]\d{4} |\[W[\d: ]|\bINFO\b"
    r"|\b(?:Failed to|Could not|Unable to) import\b"
)
_OPEN_QUOTE = re.compile(r"""(?:^|[ (\[=])[`'"][^`'"]{0,400}$""")
_REST_OF_QUOTE = re.compile(r"""[^`'"\n]{0,300}[`'"]""")
_CLOSES_QUOTE = re.compile(r"""[^`'"]{0,400}[^\s(\[=`'"]['"](?!\w)""")
_START_OF_QUOTE = re.compile(r"""(?<!\w)[`'"][^`'"\n]{0,300}\Z""")
_RAISED = re.compile(r"\w(?:Error|Exception): ")
_ERROR_MARK = re.compile(r"\b(?:\w{0,40}(?:Error|Exception)|ERROR|FATAL|error|fatal) ?:\s|\(message\):\s")
# Where line ends were lost, what follows a message shows by a heading, a log level or a fence.
_MESSAGE_END = re.compile(r"\n| (?:#{2,4} |(?:INFO|DEBUG|WARNING|ERROR) \d|```)")
_ADVICE = re.compile(r"[.!] |[ `]{1,2}(?:[Pp]lease|pip3?|conda|sudo|curl|wget) ")
_VALUE = re.compile(r"[\w .,+:=<>~/\\()@\[\]-]{1,400}", re.ASCII)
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


@frozen
class Signature:
    id: str
    find: Sequence[str]
    means: str
    source: str
    causes: Sequence[str] = ()
    breaks: Capability = "import"
    weight: Weight = "failure"
    pattern: str = ""
    near: Sequence[str] = ()
    needs: str = ""
    unless: str = ""
    decide: str = ""
    raised: bool = False
    fix: str = ""
    open_to_slips: bool = False


def _read() -> Iterator[Signature]:
    for pack in sorted(catalogue.packs().values(), key=lambda pack: pack.name):
        for path in pack.files("signatures*.toml"):
            with guarded(pack.name), open(path, encoding="utf-8") as file:
                table = parse_toml(file.read())
                defaults = table.pop("defaults", {})
                yield from [Signature(id=name, **{**defaults, **row}) for name, row in table.items()]


SIGNATURES = tuple(_read())
# In lower case. No signature matches text that holds none of them.
KEYWORDS = tuple(dict.fromkeys(phrase.lower() for signature in SIGNATURES for phrase in signature.find))
SIGNATURE_BY_ID = {signature.id: signature for signature in SIGNATURES}
# The rows that read an error in a program's own words, the most telling first. Any known wording says more.
GUESSES = tuple(signature.id for signature in SIGNATURES if signature.raised)


def words_of(text: bytes) -> set[bytes]:
    """In lower case."""
    return set(text.translate(_LETTERS).split())


def scan(text: str) -> tuple[Symptom, ...]:
    """What is recognised in cleaned text, once each, in order of appearance."""
    words = words_of(text.encode("ascii", "replace"))
    candidates = [(phrase, row) for needed, phrase, row in _phrases() if needed <= words]
    if not candidates:
        return ()
    # One character for each run of white space, so that a wrapped message reads as it was printed.
    lines = "".join(" ".join(parts) + "\n" for parts in map(str.split, text.split("\n")) if parts)
    flat = lines.encode("ascii", "replace").lower().replace(b"\n", b" ")
    most = min(_READINGS_PER_PHRASE, _READINGS // len(candidates))
    found = [
        (at, symptom)
        for phrase, row in candidates
        for at in _places(flat, phrase, most)
        if (symptom := _symptom_at(row, lines, at, at + len(phrase)))
    ]
    kept: dict[object, Symptom] = {}
    for _, symptom in sorted(_without_doubles(found), key=lambda pair: pair[0]):
        values = (value for name, value in symptom.values.items() if name != "importer")
        key = (symptom.signature, symptom.warned, *values)
        if sum(each.signature == symptom.signature for each in kept.values()) < _MOST_PER_SIGNATURE:
            kept.setdefault(key, symptom)
    return tuple(kept.values())


@cache
def _phrases() -> list[tuple[set[bytes], bytes, Signature]]:
    phrases = ((phrase.encode("ascii", "replace").lower(), row) for row in SIGNATURES for phrase in row.find)
    return [(words_of(phrase), phrase, row) for phrase, row in phrases]


def _places(flat: bytes, phrase: bytes, most: int) -> Iterator[int]:
    """The first few, and the last."""
    at = -1
    for _ in range(most):
        if (at := flat.find(phrase, at + 1)) < 0:
            return
        yield at
    if (last := flat.rfind(phrase, at + 1)) >= 0:
        yield last


def _without_doubles(found: list[tuple[int, Symptom]]) -> list[tuple[int, Symptom]]:
    """A guess at a message adds nothing to its known wording."""
    known = {at // _NEAR for at, symptom in found if symptom.signature not in GUESSES and symptom.weight != "harmless"}
    near = {stretch + step for stretch in known for step in (-1, 0, 1)}
    return [(at, symptom) for at, symptom in found if symptom.signature not in GUESSES or at // _NEAR not in near]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.ASCII)


def _symptom_at(signature: Signature, lines: str, start: int, end: int) -> Symptom | None:
    """The symptom whose phrase is `lines[start:end]`, if the rest of the signature holds there."""
    origin = max(0, start - _CONTEXT)
    lines, start, end = lines[origin : end + _CONTEXT], start - origin, end - origin
    opening = lines[lines.rfind("\n", 0, start) + 1 : start]
    if _LISTED_CODE.match(opening):
        return None
    flat = lines.replace("\n", " ")
    left, right = max(0, start - _MESSAGE), end + _MESSAGE
    first, last, values = start, end, {}
    span = _raised_message(lines, start, end) if signature.raised else (left, right)
    if span is None:
        return None
    if signature.pattern:
        matches = _compiled(signature.pattern).finditer(flat, *span)
        match = next((found for found in matches if found.start() < end and found.end() > start), None)
        if match is None:
            return None
        first, last, values = min(start, match.start()), max(end, match.end()), _values(match)
    if signature.raised:
        # What follows the complaint is the program's advice, which is not ours to repeat.
        advice = _ADVICE.search(flat, last, span[1])
        first, last = span[0], advice.start() if advice else span[1]
    if signature.unless and _compiled(signature.unless).search(flat, left, right):
        return None
    if signature.needs and not _compiled(signature.needs).search(flat):
        return None
    for pattern in signature.near:
        if found := _compiled(pattern).search(flat, left) or _compiled(pattern).search(flat):
            values = _values(found) | values
    values |= _raised_by(lines[:start], flat[first:last])
    values |= misspelling(opening[-_MESSAGE:] + lines[start:right].partition("\n")[0])
    warning, raised = _WARNING.search(opening), _RAISED.search(opening)
    return Symptom(
        signature=signature.id,
        text=clipped(defused(_whole_quotes(lines, first, last)).strip(), _LONGEST_TEXT),
        meaning=signature.means,
        weight=signature.weight,
        causes=tuple(signature.causes),
        breaks=signature.breaks,
        decide=signature.decide,
        values=values,
        warned=bool(warning and not (raised and raised.start() < warning.start())),
    )


def _raised_message(lines: str, start: int, end: int) -> tuple[int, int] | None:
    """Where the error's message that holds the phrase begins and ends; None if the phrase is in none."""
    line = lines.rfind("\n", 0, start) + 1
    # The message may begin on the line below the error's name.
    begins = max(line - 2, 0) if lines.endswith(":\n", 0, line) else line
    begins = max(lines.rfind("\n", 0, begins) + 1, start - _LONGEST_TEXT)
    marks = [mark for mark in _ERROR_MARK.finditer(lines, begins, end + 1) if mark.start() <= start]
    if not marks or _WARNING.search(lines, begins, marks[-1].start()):
        return None
    first = marks[-1].start()
    after = _MESSAGE_END.search(lines, marks[-1].end(), first + _LONGEST_TEXT)
    last = after.start() if after else min(len(lines), first + _LONGEST_TEXT)
    return (first, last) if end <= last else None


def _whole_quotes(lines: str, first: int, last: int) -> str:
    """The words that matched, widened so that they neither begin nor end inside a quotation."""
    text = lines[first:last].replace("\n", " ")
    if _CLOSES_QUOTE.match(text) and (start := _START_OF_QUOTE.search(lines, max(0, first - 300), first)):
        text = start[0] + text
    if _OPEN_QUOTE.search(text) and (rest := _REST_OF_QUOTE.match(lines, last)):
        text += rest[0]
    return text


def _values(match: re.Match[str]) -> dict[str, str]:
    """Alternatives of one pattern capture the same value as `name`, `name_2` and so on."""
    captured = ((name.partition("_")[0], value.strip(" .,")) for name, value in match.groupdict().items() if value)
    return {name: value for name, value in captured if _VALUE.fullmatch(value) and "://" not in value}


def defused(text: str) -> str:
    """A stranger's words, without links and control characters."""
    return "".join(filter(str.isprintable, _LINK.sub("(link)", text)))


def _raised_by(before: str, message: str) -> dict[str, str]:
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
