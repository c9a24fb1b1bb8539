"""Undoing what terminals, loggers, launchers, editors and web pages do to a program's output."""

import html
import json
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from string import ascii_letters
from typing import NamedTuple

from envdoctor.signatures import SIGNATURES, defused

_ESCAPES = re.compile(
    r"(?:\x1b|\u241b|\ufffd|\^\[|\\033|\\x1b|#033|ESC)\[[0-9;?]{0,40}[A-Za-z]|\x1b\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)"
    r"|\x1b\(B|\[[0-9]{1,2}(?:;[0-9]{1,3}){0,5}m(?![s\]])|[\x00-\x08\x0e-\x1f\x7f]"
)
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|apos|nbsp|[lr][sd]quo|#\d{2,5}|#x[0-9a-fA-F]{2,4});")
_TAGS = re.compile(r"</?(?:br|p|pre|code|details|summary|div|li|ul|blockquote)(?: [^<>\n]{0,200})?/?>")
_LOOKALIKES = {
    **dict.fromkeys(map(ord, "\u2018\u2019\u201a"), "'"),
    **dict.fromkeys(map(ord, "\u201c\u201d\u201e"), '"'),
    **dict.fromkeys(map(ord, "\u2010\u2011\u2013\u2014\u2212\u2500\u2501\u2550"), "-"),
    ord("\xd7"): "x",
    **dict.fromkeys(map(ord, "\u2502\u2503\u2551"), "|"),
    **dict.fromkeys(map(ord, "\u2028\u2029\x85"), "\n"),
    **dict.fromkeys(map(ord, "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060\xad"), ""),
}
_SURROGATES = re.compile("[\ud800-\udfff]")
_FENCE = re.compile(r"(?:```|~~~)(?:[a-z-]{1,12}$)?|\*\*(?=\w)|(?<=[\w:])\*\*")
_MARKDOWN_ESCAPE = re.compile(r"\\([\[\]|*])|(?<=[a-z0-9])\\(_)(?!_)(?=[a-z0-9]{1,30}(?![\w.]{0,60}\\))")
_LONG_GAP = re.compile(r"[ \t]{41,}")
_LABEL = re.compile(
    r"(?<! for)(?<! by) (?=GPU \d[\d,]{0,200}(?::| [A-Z])|- [\w` ()]{1,30}: "
    r"|(?:Python|PyTorch|[Tt]orch\w{0,9}|[Tt]riton|OS|GPU|Hardware|Architecture"
    r"|Device|CUDA_HOME|NVCC|GCC|CUDA available) ?: "
    r"|(?:Python|PyTorch|torchvision|numpy|Driver version) \d)|(?<=\d) (?=[A-Za-z][\w.-]{1,40} ?: )"
)
_HEADING = re.compile(r" (?:#{2,4}|\u2022) ")
# What loggers, launchers and mail programs put before each line.
_TIME = r"\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_STAMP = rf"(?:(?:\d{{4}}[-/])?(?:\d\d|[A-Z][a-z]{{2}})[-/ ] ?\d\d?(?:/\d{{4}})?[T _-])?{_TIME}"
_LEVEL = r"(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL)"
_PREFIXES = (
    r">(?!>> )",  # a quotation
    r"\[(?:rank ?\d{1,6}|default\d{1,3}|\d{1,4},\d{1,4}|pod/[\w./-]{1,200})\](?:<std(?:out|err)>)?:?",
    r"\([\w.:-]{0,60} ?pid=\d{1,9}[^()\n]{0,80}\)",  # Ray, vLLM
    rf"{_LEVEL} {_STAMP} \[?[\w./]{{1,80}}:\d{{1,6}}\]",  # vLLM
    rf"[IWEF]\d{{4}} {_TIME} +\d{{1,20}} [\w./-]{{1,200}}:\d{{1,6}}\]",  # glog
    rf"[A-Z][a-z]{{2}} [ \d]\d {_TIME} [\w.-]{{1,64}} [\w.-]{{1,64}}\[\d{{1,9}}\]:",  # syslog
    rf"(?:[^\t\n]{{1,80}}\t[^\t\n]{{1,80}}\t)?{_STAMP}(?: std(?:out|err) [FP])?(?: -| \|(?= {_LEVEL}))?(?= |$)",
    rf"\[{_STAMP}(?: [\w ]{{1,30}})?\]:?",
    rf"(?:[\w.]{{1,60}} - )?(?:{_LEVEL} +[-|]|\[{_LEVEL}\]|INFO:)(?= )",
    r"[a-z][\w.-]{0,60}[-_]\d{1,3} {1,30}\|(?= |$)",  # docker compose
    r"#\d{1,3} \d{1,5}\.\d{1,3}(?= |$)",  # docker build
    r"##\[(?:error|warning|debug)\]",
    r"E(?=   )",  # pytest
    r"\d{1,3}:(?= )",  # srun --label
)
_PREFIX = re.compile(rf"(?:[ \t]{{0,40}}(?:{'|'.join(_PREFIXES)})){{1,8}} ?")
_JSON_STRING = re.compile(r'"([^"\\\n]*(?:\\.[^"\\\n]*)*)("?)')
_JSON_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|[nrt"\'\\/])')
_LOOKS_LIKE_JSON = re.compile(r'\s*(?:\{\s*"|\[\s*[{"]|")')
# One line of a text that was stored as a list of lines, as in Ansible's `stdout_lines`.
_LISTED_LINE = re.compile(r'\s+"([^"\\]*)",?\s*')
_MESSAGE_KEY = re.compile(r'"(?:log|msg|message|MESSAGE|text\w{0,20})" ?: ?(?=")')
ESCAPED_REPORT = re.compile(r'_version\\+(?:"|u0022)|\\n\{"schema_version|\\n {1,9}"envdoctor_version')

# For quoting.
_LONGEST_QUOTE = 240
_ADVICE = re.compile(
    r"[.:,;!]?[ `'\"(]{1,3}(?:[Pp]lease|You can|Try|Run|To fix|[Ii]nstall (?:it|with|using)|Get it|Use `"
    r"|(?:with|via|using|run|running):? [`'\"]?(?=pip|conda)|(?:pip3?|conda|uv pip) install|sudo|curl|wget)\b"
)

# For unwrapping.
_NARROWEST, _WIDEST = 30, 1000
_TRACEBACK_WORDS = "traceback most recent call last file line module site dist packages python user warning exception"
_MESSAGE = re.compile(r"(?i)error|warning|exception|fatal|installed")
# What no line goes on with: a traceback's parts, a fence, a prompt.
_NEW_LINE = re.compile(
    r'\s*(?:$|Traceback \(|File "|(?:\w+\.)*[A-Z]\w+(?:Error|Exception)\b|\^{3}|\[(?:pip3?|conda)\] )'
    r"|\s*(?:`+$|```|[$#>] |>>>)"
    r"|(?:\([\w.-]{1,40}\) )?(?:\[?[\w.-]{1,40}@[\w.-]{1,60}[: ]|PS \w:|\w:\\\S{0,200}>)"
)
# What one might go on with, though a line more often begins so.
_LIKELY_NEW_LINE = re.compile(
    r" {2}|\t|[A-Z][a-z]*(?:'[a-z]+|[:,!?.]+)?(?:\s|$)|[A-Z]{2,}[: ]|[-*+|] |[\[(<{#|+=`]|--"
    r"|[\w.-]{2,80}==\d|\S{1,300}:\d{1,6}:\s"
)
# What no message ends with.
_OPEN_END = re.compile(r"""(?:[/\\_(]|\w-| ['".`]|[/\\]\w{1,40}\.)$""")
_HYPHEN_IN_A_PATH = re.compile(r"[/\\][\w.]{1,40}-$")
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]*(?:\[\d\])?[:,!?.]?(?:\s|$)")
_SENTENCE = re.compile(r"[A-Z][a-z]+,? [a-z]")
_ROW_LABEL = re.compile(r"[\w-]{1,40}: ")
_RULE = re.compile(r"[-=+|#*_~^. ]+")


def plain_lines(text: str) -> list[str]:
    """The lines as a terminal would show them."""
    text = unquoted(text.lstrip("\ufeff"))
    text = _TAGS.sub("\n", text)
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    text = _ESCAPES.sub("", re.sub(r"\r+\n?", "\n", text))
    if not text.isascii():
        # In slices, since putting a long run of combining marks in order takes quadratic time.
        slices = (unicodedata.normalize("NFKC", text[at : at + 256]) for at in range(0, len(text), 256))
        text = _SURROGATES.sub("\ufffd", "".join(slices)).translate(_LOOKALIKES)
    return text.split("\n")


def bare_text(lines: list[str]) -> str:
    """Without prefixes, fences and indentation."""
    return "".join(_bare(line) + "\n" for line in lines)


def _bare(line: str) -> str:
    line = _without_prefix(_LONG_GAP.sub(" " * 40, line.rstrip()))
    if "\\" in line:
        line = _MARKDOWN_ESCAPE.sub(lambda found: found[1] or found[2], line)
    line = _FENCE.sub("", line).strip()
    # A panel's sides. A table has a bar inside as well.
    if line.startswith("|") and line.endswith("|") and line.count("|") == 2:
        line = line[1:-1].strip()
    return line.strip("`") if line.startswith("`") and line.count("`") <= 2 and line.endswith("`") else line


def quoted(text: str) -> str:
    """Words from the text, as they may be repeated: one short line, without its links and its advice."""
    text = " ".join(text[: 8 * _LONGEST_QUOTE].replace("``", "").split()).lstrip("|-\u2514\u251c ")
    # A message may be nothing but advice.
    advice = next((found for found in _ADVICE.finditer(text) if found.start() > text.find(": ") + 2), None)
    text = re.sub(r"(?<!\w)@(?=\w)", "(at)", defused(text[: advice.start()] if advice else text))
    return text if len(text) <= _LONGEST_QUOTE else f"{text[: _LONGEST_QUOTE - 3]}..."


def line_at(text: str, position: int) -> str:
    start = max(0, position - 200)
    return text[start:position].rpartition("\n")[2] + text[position : position + 2000].partition("\n")[0]


def relined(text: str) -> str:
    """Gives back to a report of `label: value` lines the line ends that Markdown took."""
    lines = _HEADING.sub("\n", text).split("\n")
    return "\n".join(
        _LABEL.sub("\n", line) if line.count(": ") > 2 or "sys.platform" in line else line for line in lines
    )


def _without_prefix(line: str) -> str:
    prefix = _PREFIX.match(line)
    return line[prefix.end() :] if prefix else line


def unquoted(text: str) -> str:
    """The text inside logs that were written as JSON or as Python's repr."""
    if "\\" not in text and '{"' not in text:
        return text
    return "\n".join(map(_unquoted_line, text.split("\n")))


def _unquoted_line(line: str) -> str:
    if '"' not in line and "\\" not in line:
        return line
    if listed := _LISTED_LINE.fullmatch(line):
        return listed[1]
    record = line if _LOOKS_LIKE_JSON.match(line) else _without_prefix(line)
    if _LOOKS_LIKE_JSON.match(record) and ("\\" in record or _MESSAGE_KEY.search(record)):
        return "\n".join(_unescape(text).removesuffix("\n") for text in _contents(record))
    if ESCAPED_REPORT.search(line):
        return _unescape(line)
    # A Windows path has `\n` too, as in `\numpy`, but there the backslashes stand before other letters as well.
    breaks = line.count("\\n")
    return _unescape(line) if breaks >= 2 and "\\" not in _JSON_ESCAPE.sub("", line).replace("\\x1b", "") else line


def _contents(record: str) -> Iterator[str]:
    """The strings that are not keys. Beside a logger's message, a single word is a label of that message."""
    messages = {key.end() for key in _MESSAGE_KEY.finditer(record)}
    for found in _JSON_STRING.finditer(record):
        text = found[1]
        if record.startswith((":", " :"), found.end()) or re.fullmatch(rf"{_STAMP}|(?i:{_LEVEL})|stdout|stderr", text):
            continue
        if not messages or found.start() in messages or " " in text:
            yield text


def _unescape(text: str) -> str:
    return _JSON_ESCAPE.sub(lambda found: "'" if found[0] == "\\'" else json.loads(f'"{found[0]}"'), text)


class _Break(NamedTuple):
    """The end of a line, which may or may not be a cut."""

    line: str
    # The next line, without a prefix or an indentation that both were given after they were wrapped.
    rest: str

    @property
    def letters(self) -> tuple[str, str]:
        left, right = self.line[-40:], self.rest[:40]
        return left.removeprefix(left.rstrip(ascii_letters)), right.removesuffix(right.lstrip(ascii_letters))

    @property
    def is_open(self) -> bool:
        return _OPEN_END.search(self.line[-44:]) is not None and not self.rest.startswith(" ")

    def cuts_a_known_word(self) -> bool:
        left, right = self.letters
        return bool(left and right) and (left + right).lower() in _known_words()

    def is_possible(self) -> bool:
        if self.cuts_a_known_word():
            return True
        if _NEW_LINE.match(self.rest) or _RULE.fullmatch(self.line):
            return False
        ends_a_row = self.rest.rstrip().endswith("|") and not self.rest.startswith("|")
        if self.line.rstrip().endswith("|") and not ends_a_row:
            return False
        return _shape(_without_prefix(self.line)[:12]) != _shape(self.rest[:12])

    def cuts_a_message(self) -> bool:
        """It ends where none can, or the next line begins with the rest of a name, a path or a number."""
        if not _MESSAGE.search(_without_prefix(self.line)):
            return False
        return self.is_open or self.line.endswith(" ") or not _PLAIN_WORD.match(self.rest)

    def parts_rows(self) -> bool:
        """Those of a listing are equally long too, but they begin alike, are padded, labelled or of one word."""
        line = _without_prefix(self.line).lstrip()
        if line[:3] == self.rest[:3] or "   " in line:
            return True
        return bool(_ROW_LABEL.match(self.rest)) or not re.search(r"[ /\\]", line)

    def continuation(self) -> str:
        """With a space, where a line of whole words happened to end right at the edge."""
        if self.cuts_a_known_word() or self.is_open:
            return self.rest
        left, right = self.letters
        ends_a_word = re.search(r"\w[:,;]$", self.line[-2:]) or (self.line.endswith(f" {left}") and _is_word(left))
        return f" {self.rest}" if _SENTENCE.match(self.rest) or (ends_a_word and _is_word(right)) else self.rest


def unwrapped(lines: list[str]) -> list[str]:
    """Joins the lines that a terminal broke at its edge, whatever its width.

    Any line that the next one does not outgrow may end at an edge. It is taken to if the break cuts a word of a known
    message, or a name in an error; or if other lines nearby, with no longer one between, break at the same column.
    """
    continuations: dict[int, str] = {}
    for numbers in _lines_at_one_column(lines):
        breaks = {number: _break_after(lines, number) for number in numbers}
        possible = {number: each for number, each in breaks.items() if each.is_possible()}
        if _is_an_edge(list(possible.values())):
            continuations |= {number + 1: each.continuation() for number, each in possible.items()}
    # A program that wraps words breaks `site-packages` too, short of the edge.
    for number, line in enumerate(lines[:-1]):
        if line.endswith("-") and _HYPHEN_IN_A_PATH.search(line[-44:]):
            cut = _break_after(lines, number)
            if cut.is_possible():
                continuations[number + 1] = cut.rest
    joined = "".join(continuations.get(number, f"\n{line}") for number, line in enumerate(lines))
    return joined.split("\n")[1:]


def _lines_at_one_column(lines: list[str]) -> Iterator[list[int]]:
    """The numbers of equally long lines with no longer one between them, or right after them."""
    open_groups: list[tuple[int, list[int]]] = []
    for number, line in enumerate(lines):
        width = len(line.expandtabs())
        while open_groups and open_groups[-1][0] < width:
            yield [each for each in open_groups.pop()[1] if each != number - 1]
        if _NARROWEST <= width <= _WIDEST and number + 1 < len(lines):
            if not open_groups or open_groups[-1][0] != width:
                open_groups.append((width, []))
            open_groups[-1][1].append(number)
    yield from (numbers for _, numbers in open_groups)


def _break_after(lines: list[str], number: int) -> _Break:
    line, following = lines[number], lines[number + 1]
    # The rest of a line may look like a prefix itself, as the `12: ` of `libcublas.so.12: ` does.
    for bare in (_without_prefix(following), following.lstrip("> ")):
        length = len(following) - len(bare)
        if following[:length].strip() and _shape(following[:length]) == _shape(line[:length]):
            following = bare
            break
    else:
        length = 0
    margin = min(len(each) - len(each.lstrip()) for each in (line[length:], following))
    return _Break(line, following[margin:] if margin > 1 or following.startswith("\t") else following)


def _is_an_edge(breaks: list[_Break]) -> bool:
    if any(each.cuts_a_known_word() for each in breaks):
        return True
    likely = [each for each in breaks if each.is_open or not _LIKELY_NEW_LINE.match(each.rest)]
    # One message, printed twice, shows no edge.
    different = {_shape(each.line) for each in likely if not each.parts_rows()}
    return len(different) >= 2 or any(each.cuts_a_message() for each in likely)


def _shape(text: str) -> str:
    return re.sub(r"\d", "0", text)


def _is_word(letters: str) -> bool:
    return len(letters) > 2 and letters.lower() in _known_words()


@cache
def _known_words() -> frozenset[str]:
    texts = [text for row in SIGNATURES for text in (*row.find, row.pattern, row.needs, row.unless, *row.near)]
    without_escapes = re.sub(r"\\\w|\?P<\w+>", " ", " ".join([*texts, _TRACEBACK_WORDS]))
    return frozenset(re.findall(r"[a-z]{2,}", without_escapes.lower()))
