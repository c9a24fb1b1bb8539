"""The local labels of versions: `+cu124` says how a package was built, and `+acme.jo` by whom."""

import re
from collections.abc import Iterator

from envdoctor import catalogue
from envdoctor.redaction import Hit

_LOCAL = re.compile(r"(?:\A[=<>~!]{0,3}\d{1,12}|(?<![A-Za-z\d])v?\d{1,12}\.\d[\w.]{0,40})(?:\+|%2[Bb])([\w.@-]+)")
_SEGMENT = re.compile(r"[^._-]+")
_BUILD = r"(?:cu|cuda|cudnn|rocm|hip|torch|pt|nv|sm|gfx|trt|cxx|cp|py|deb|ubuntu|post|dev|rc)\d{1,8}"
_PUBLIC_SEGMENT = re.compile(
    rf"""
    # cu124, deb12u1, and both halves of cu12torch2.4cxx11abiFALSE
      (?:{_BUILD}){{1,6}} (?:abi(?:true|false)? | cpu | u\d{{1,2}} | [mt])?
    | \d{{1,14}} (?:(?:a|b|rc)\d{{1,8}} | andhigher | (?:{_BUILD}){{1,3}}(?:abi(?:true|false)?|cpu)?)?
    # A commit, a date, an offset into a library, and our own placeholder
    | [0-9a-f]{{7,12}} | [0-9a-f]{{40}} | (?:g|git)[0-9a-f]{{6,40}} | d\d{{8}} | 0x[0-9a-f]{{1,16}} | private\d+
    | cpu | gpu | cuda | rocm | rocmsdk\d* | tpu | libtpu | xla | nv | ptx | mkl
    | avx\d* | abi\d? | precompiled | git | lw | local | custom | dirty | unknown | nightly | dev | debug | windows
    | with | pypi | cudnn | hpu | npu
    # The rest of a file's name
    | zip | tar | gz | whl | dist | egg | info | none | any
    | (?:many)?linux\d* | win | macosx | x86 | x64 | amd64 | aarch64 | arm64
    """,
    re.VERBOSE | re.IGNORECASE,
)
_ADDRESS = re.compile(r"(?<![^._-])\d{1,3}(?:[._-]\d{1,3}){3}(?![^._-])")
_LEADING_BUILD = re.compile(rf"(?:{_BUILD}){{1,6}}(?=[A-Za-z])")


def local_labels(text: str) -> Iterator[Hit]:
    """From a label's first private segment to its last. The public ones around them stay."""
    for found in _LOCAL.finditer(text):
        label, offset = found[1], found.start(1)
        private = [each.span() for each in _SEGMENT.finditer(label) if not _is_public(each[0])]
        private += [each.span() for each in _ADDRESS.finditer(label)]
        if not private:
            yield Hit(*found.span(), None)
            continue
        start, end = min(private)[0], max(end for _, end in private)
        if build := _LEADING_BUILD.match(label, start, end):
            start = build.end()
        yield Hit(found.start(), offset + start, None)
        yield Hit(offset + start, offset + end, "label")
        yield Hit(offset + end, found.end(), None)


def _is_public(segment: str) -> bool:
    return bool(_PUBLIC_SEGMENT.fullmatch(segment)) or catalogue.matches("public_words", segment.lower())
