"""Tells a generated token from a name that a person wrote.

Shannon entropy cannot: `cudaGetDriverEntryPointByVersion` has as much as a key of its length. Neighbouring characters
can, since a name is made of syllables and changes between letters, capitals and digits seldom.
"""

import re
from itertools import pairwise

# For each letter, those that commonly follow it. They make up 95% of the pairs in the identifiers of torch, NumPy and
# the standard library, and 38% of those in random text.
_FOLLOWERS = """
    a:bcdgiklmnprstuvxy b:aeilosu c:acehikloprstu d:acdefilnostu e:acdefgilmnpqrstvwx f:acefilnorstuw g:ehinrsu h:aeiort
    i:abcdefglmnoprstvz k:elw l:adeilopstuy m:abceikmopsuv n:acdefgilnopstuv o:abcdfgilmnoprstuvw p:abehiloprstuy q:u
    r:acdegimnorstuy s:acehiklmoprstuvy t:acefhiloprstuy u:abcdefilmnprst v:aeiox w:adeinr x:pt y:mnpt z:ce
"""
_COMMON_PAIRS = frozenset(row[0] + follower for row in _FOLLOWERS.split() for follower in row[2:])
_TECHNICAL = re.compile(
    r"""
    # Sizes, number formats and platforms, as in a kernel's or a wheel's name: `bf16bf16_128x128x32`.
      (?<![a-z\d]) \d{0,4} (?:(?:[bt]f|fp|sm|cu|cp|gfx|[fisuemnkx])\d{1,4}){1,6} (?![a-z\d]) | (?:\d{1,4}x){2,4}\d{1,4}
    # The hash of a conda build, and the one that a wheel's own copy of a library is given.
    | (?<![a-z\d]) (?:(?:py|cuda|np)\d{2,3}){0,3} h[0-9a-f]{7} (?=_\d) | (?<=[a-z\d])-[0-9a-f]{8}$
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LONG_HEXADECIMAL = re.compile(r"(?i)(?<![0-9a-f])(?=\d*[a-f])[0-9a-f]{20}")
_ENOUGH_SURPRISE = 6


def is_random(word: str) -> bool:
    """Whether some stretch of it looks generated, so that a readable prefix such as `github_pat_` changes nothing."""
    if _LONG_HEXADECIMAL.search(word):
        return True
    surprise = 0.0
    for first, second in pairwise(_TECHNICAL.sub("", word)):
        surprise = max(0.0, surprise + _surprise(first, second))
        if surprise >= _ENOUGH_SURPRISE:
            return True
    return False


def _surprise(first: str, second: str) -> float:
    if not (first.isalnum() and second.isalnum()):
        return -0.5
    if first.isdigit() and second.isdigit():
        return 0.3
    if first.islower() and second.isupper():
        return 0.7
    return -0.4 if (first + second).lower() in _COMMON_PAIRS else 1
