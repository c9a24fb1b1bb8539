"""Joins the lines that a terminal broke at its edge, whatever its width.

Any line that the next one does not outgrow may end at an edge. It is taken to if the break cuts a word of a known
message, or a name in an error; or if other lines nearby, with no longer one between, break at the same column.
"""

import re
from collections.abc import Iterator
from functools import cache
from string import ascii_letters
from typing import NamedTuple

from envdoctor.pasted.cleaning import without_prefix
from envdoctor.signatures import SIGNATURES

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
_LABEL = re.compile(r"[\w-]{1,40}: ")
_RULE = re.compile(r"[-=+|#*_~^. ]+")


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
        return _shape(without_prefix(self.line)[:12]) != _shape(self.rest[:12])

    def is_likely(self) -> bool:
        return self.is_open or not _LIKELY_NEW_LINE.match(self.rest)

    def cuts_a_message(self) -> bool:
        """It ends where none can, or the next line begins with the rest of a name, a path or a number."""
        if not _MESSAGE.search(without_prefix(self.line)):
            return False
        return self.is_open or self.line.endswith(" ") or not _PLAIN_WORD.match(self.rest)

    def parts_rows(self) -> bool:
        """Those of a listing are equally long too, but they begin alike, are padded, labelled or of one word."""
        line = without_prefix(self.line).lstrip()
        if line[:3] == self.rest[:3] or "   " in line:
            return True
        return bool(_LABEL.match(self.rest)) or not re.search(r"[ /\\]", line)

    def continuation(self) -> str:
        """With a space, where a line of whole words happened to end right at the edge."""
        if self.cuts_a_known_word() or self.is_open:
            return self.rest
        left, right = self.letters
        ends_a_word = re.search(r"\w[:,;]$", self.line[-2:]) or (self.line.endswith(f" {left}") and _is_word(left))
        return f" {self.rest}" if _SENTENCE.match(self.rest) or (ends_a_word and _is_word(right)) else self.rest


def unwrapped(lines: list[str]) -> list[str]:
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
    whole: list[list[str]] = []
    for number, line in enumerate(lines):
        if number in continuations:
            whole[-1].append(continuations[number])
        else:
            whole.append([line])
    return ["".join(pieces) for pieces in whole]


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
    for bare in (without_prefix(following), following.lstrip("> ")):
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
    likely = [each for each in breaks if each.is_likely()]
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
