"""The part of a long log that is worth reading closely: its start, its end, and what stands out in between."""

import string
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envdoctor.signatures import words_of

_WHOLE = 1 << 20
_MIDDLE = 1 << 19
_EDGE = 1 << 18
_LONGEST_LINE = 4096
_LONGEST_PASSAGE = 1 << 16
_OVERLAP = 256
_MOST_PER_KEYWORD = 12
_REMEMBERED = 200_000
# No real log has the words of so many keywords in one block, and searching for each would take long.
_MOST_SEARCHES, _MOST_CROWDED = 100, 1 << 21
_BEFORE, _AFTER_MESSAGE, _AFTER_HEADING = 4, 8, 600
# In lower case and without digits, as lines are compared.
_HEADINGS = (
    *("nvidia-smi", "pytorch version", "sys.platform", "[pip", "hsa agents", "instance-type", "package  "),
    *("packages in environment", "compilation tools", "successfully installed"),
)
_DIGITS = string.digits.encode()


class Excerpt(NamedTuple):
    text: str
    # More stood out than there was room for.
    abridged: bool = False


def excerpt_of(blocks: Iterable[str], keywords: Iterable[str]) -> Excerpt:
    """A text of up to a megabyte is kept whole. `keywords` mark the lines that stand out."""
    head: list[str] = []
    tail: deque[str] = deque()
    total = tail_size = 0
    middle = _Sieve(keywords)
    for block in blocks:
        if total < _EDGE:
            head.append(block)
        else:
            tail.append(block)
            tail_size += len(block)
        total += len(block)
        while total > _WHOLE and tail and tail_size - len(tail[0]) >= _EDGE:
            tail_size -= len(tail[0])
            middle.feed(tail.popleft())
    return Excerpt("".join([*head, *middle.kept, *tail]), middle.overflowed)


def _shape(text: str) -> bytes:
    return text.encode("utf-8", "replace").translate(None, _DIGITS).lower()


def _whole_words(keyword: str) -> set[bytes]:
    """The first of several may be the end of a longer word, as after the `\\n` of a log in JSON."""
    return words_of(_shape(keyword.partition(" ")[2])) or words_of(_shape(keyword))


class _Sieve:
    """Keeps the surroundings of lines with a keyword. A line that differs from an earlier one only in digits is old."""

    def __init__(self, keywords: Iterable[str]) -> None:
        self.kept: list[str] = []
        self.overflowed = False
        self._room = _MIDDLE
        self._crowded = 0
        self._seen: set[int] = set()
        self._uses: Counter[bytes] = Counter()
        # The lines that the last block's passage still claims of the next.
        self._owed = 0
        reach = dict.fromkeys((*keywords, "traceback (most"), _AFTER_MESSAGE) | dict.fromkeys(_HEADINGS, _AFTER_HEADING)
        self._keywords = {_shape(keyword): (_whole_words(keyword), after) for keyword, after in reach.items()}

    def feed(self, block: str) -> None:
        if self._room < 0:
            return
        block = block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block
        if block.count("\n") * _LONGEST_LINE < len(block):
            starts = range(0, len(block), _LONGEST_LINE - _OVERLAP)
            block = "\n".join(block[start : start + _LONGEST_LINE] for start in starts)
        shapes = _shape(block).split(b"\n")
        spans = [(0, self._owed), *self._spans(shapes)]
        self._owed = max(0, max(end for _, end in spans) - len(shapes))
        lines = block.split("\n") if spans != [(0, 0)] else []
        done = 0
        for start, end in spans:
            if passage := "\n".join(lines[max(start, done) : end])[:_LONGEST_PASSAGE]:
                self.kept.append(passage + "\n")
                self._room -= len(passage) + 1
            done = max(done, end)
        self.overflowed |= self._room < 0

    def _spans(self, shapes: list[bytes]) -> Iterator[tuple[int, int]]:
        if len(self._seen) > _REMEMBERED:
            self._seen.clear()
        fresh = [shape for shape in dict.fromkeys(shapes) if hash(shape) not in self._seen]
        self._seen.update(map(hash, fresh))
        joined = b"\n".join(fresh)
        # Searching for each of several hundred keywords would be slow, so only those whose words are all there are.
        words = words_of(joined)
        reach: dict[bytes, int] = {}
        likely = [(keyword, after) for keyword, (needed, after) in self._keywords.items() if needed <= words]
        self._crowded += len(joined) if len(likely) > _MOST_SEARCHES else 0
        if self._crowded > _MOST_CROWDED or len(self._uses) > 3 * _MOST_SEARCHES:
            self._room = -1
        for keyword, after in likely:
            if keyword not in joined:
                continue
            for shape in (shape for shape in fresh if keyword in shape):
                self._uses[keyword] += 1
                if self._uses[keyword] > _MOST_PER_KEYWORD:
                    del self._keywords[keyword]
                    self.overflowed |= after == _AFTER_MESSAGE
                    break
                reach[shape] = max(after, reach.get(shape, 0))
        for number, shape in enumerate(shapes if reach else ()):
            if after := reach.pop(shape, 0):
                yield number - _BEFORE, number + 1 + after
