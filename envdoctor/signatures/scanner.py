"""Finds signatures in text of any size, in linear time and bounded memory.

Searching a block once for each of some hundred phrases would be slow. So its words are collected in one pass, and only
the phrases whose words are all there are searched for.
"""

import string
from collections import Counter
from collections.abc import Iterator

from envdoctor.model.paste import Symptom
from envdoctor.signatures.matching import CONTEXT, read
from envdoctor.signatures.table import SIGNATURES

_BLOCK = 1 << 20
_OVERLAP = 4 * CONTEXT
_MOST_PER_SIGNATURE = 6
# Once a phrase has been read this often, only its last place in each block is.
_READINGS = 60
# A block with very many different phrases shares this many readings between them.
_READINGS_PER_BLOCK = 2000
_LETTERS = bytes(ord(chr(code).lower()) if chr(code) in string.ascii_letters else ord(" ") for code in range(256))
_NEAR = 100


def _ascii(text: str) -> bytes:
    return text.encode("ascii", "replace")


def _words(text: str) -> frozenset[bytes]:
    return frozenset(_ascii(text).translate(_LETTERS).split())


_PHRASES = tuple((_words(phrase), _ascii(phrase).lower(), row) for row in SIGNATURES for phrase in row.find)
_GUESSES = frozenset(row.id for row in SIGNATURES if row.raised)


class Scanner:
    """`feed` takes cleaned text, in chunks of whole lines."""

    def __init__(self) -> None:
        self._pending: list[str] = []
        self._size = 0
        self._tail = ""
        self._found: dict[object, Symptom] = {}
        self._kept: Counter[str] = Counter()
        self._readings: Counter[tuple[str, bytes]] = Counter()

    def feed(self, text: str) -> None:
        for start in range(0, len(text), _BLOCK):
            self._pending.append(text[start : start + _BLOCK])
            self._size += len(self._pending[-1])
            if self._size >= _BLOCK:
                self._flush(last=False)
        if not text.endswith("\n"):
            self._pending.append("\n")

    def symptoms(self) -> tuple[Symptom, ...]:
        """What was recognised, once each, in order of appearance. Call it when all the text has been fed."""
        self._flush(last=True)
        return tuple(self._found.values())

    def _flush(self, *, last: bool) -> None:
        first = not self._tail
        block = self._tail + "".join(self._pending)
        self._pending, self._size, self._tail = [], 0, "" if last else block[-_OVERLAP:]
        self._scan(block, first=first, last=last)

    def _scan(self, block: str, *, first: bool, last: bool) -> None:
        words = _words(block)
        candidates = [
            (phrase, row)
            for needed, phrase, row in _PHRASES
            if needed <= words and self._kept[row.id] < _MOST_PER_SIGNATURE
        ]
        if not candidates:
            return
        # A message near an edge is left to the neighbouring block, which has its context.
        opening = 0 if first else len(_squeezed(block[:CONTEXT]))
        closing = 0 if last else len(_squeezed(block[-CONTEXT:]))
        lines = _squeezed(block)
        flat = _ascii(lines).lower().replace(b"\n", b" ")
        most = min(_READINGS, _READINGS_PER_BLOCK // len(candidates))
        found = [
            (at, symptom)
            for phrase, row in candidates
            for at in self._places(flat, (row.id, phrase), opening, len(flat) - closing, most)
            if (symptom := read(row, lines, at, at + len(phrase)))
        ]
        for _, symptom in sorted(_without_doubles(found), key=lambda pair: pair[0]):
            key = (symptom.signature, symptom.warned, *(v for n, v in symptom.values.items() if n != "importer"))
            if key not in self._found and self._kept[symptom.signature] < _MOST_PER_SIGNATURE:
                self._found[key] = symptom
                self._kept[symptom.signature] += 1

    def _places(self, flat: bytes, key: tuple[str, bytes], start: int, end: int, most: int) -> Iterator[int]:
        while self._readings[key] < most:
            if (start := flat.find(key[1], start, end)) < 0:
                return
            self._readings[key] += 1
            yield start
            start += 1
        if (final := flat.rfind(key[1], start, end)) >= 0:
            yield final


def _without_doubles(found: list[tuple[int, Symptom]]) -> list[tuple[int, Symptom]]:
    """A guess at a message adds nothing to its known wording."""
    known = {at // _NEAR for at, symptom in found if symptom.signature not in _GUESSES and symptom.weight != "harmless"}
    near = {stretch + step for stretch in known for step in (-1, 0, 1)}
    return [(at, symptom) for at, symptom in found if symptom.signature not in _GUESSES or at // _NEAR not in near]


def scan(text: str) -> tuple[Symptom, ...]:
    scanner = Scanner()
    scanner.feed(text)
    return scanner.symptoms()


def _squeezed(text: str) -> str:
    """The text with one character for each run of white space, so that a wrapped message reads as it was printed."""
    text = text.replace("\t", " ").replace("\r", "")
    while "  " in text:
        text = text.replace("        ", " ").replace("  ", " ")
    text = text.replace(" \n", "\n").replace("\n ", "\n")
    while "\n\n" in text:
        text = text.replace("\n\n", "\n")
    return text
