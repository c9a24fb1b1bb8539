"""Undoing what terminals, loggers, launchers, editors and web pages do to a program's output."""

import html
import json
import re
import unicodedata
from collections.abc import Iterator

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
    line = without_prefix(_LONG_GAP.sub(" " * 40, line.rstrip()))
    if "\\" in line:
        line = _MARKDOWN_ESCAPE.sub(lambda found: found[1] or found[2], line)
    line = _FENCE.sub("", line).strip()
    # A panel's sides. A table has a bar inside as well.
    if line.startswith("|") and line.endswith("|") and line.count("|") == 2:
        line = line[1:-1].strip()
    return line.strip("`") if line.startswith("`") and line.count("`") <= 2 and line.endswith("`") else line


def relined(text: str) -> str:
    """Gives back to a report of `label: value` lines the line ends that Markdown took."""
    lines = _HEADING.sub("\n", text).split("\n")
    return "\n".join(
        _LABEL.sub("\n", line) if line.count(": ") > 2 or "sys.platform" in line else line for line in lines
    )


def without_prefix(line: str) -> str:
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
    record = line if _LOOKS_LIKE_JSON.match(line) else without_prefix(line)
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
