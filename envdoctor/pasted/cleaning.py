"""Undoing what terminals, loggers, editors and web pages do to a program's output."""

import html
import re
import unicodedata

from envdoctor.pasted.envelopes import unquoted
from envdoctor.pasted.prefixes import without_prefix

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
