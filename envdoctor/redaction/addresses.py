"""Numbers that name a machine: IP and MAC addresses, UUIDs and cloud ids."""

import ipaddress
import re
from collections.abc import Iterator

from envdoctor import catalogue
from envdoctor.redaction import Hit
from envdoctor.redaction.vocabulary import is_public_package

_IDENTIFIER = re.compile(
    r"""
      (?P<uuid> [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12} | (?<=GPU-|MIG-)[0-9a-f]{4}[0-9a-f-]* )
    | (?P<instance> \b(?:i|ami|vol|vpc|subnet|eni)-[0-9a-f]{8,17}\b | \bip(?:-\d{1,3}){4}\b(?!\.\w)
                  | (?<=:)\d{12}(?=:[a-z]) )
    | (?P<address> (?<![0-9a-z]) (?:[0-9a-f]{2}[:-]){5,19}[0-9a-f]{2}\b
                 | (?<![\w.]) (?=[\d.]{0,13}[a-f]) [0-9a-f]{4}(?:\.[0-9a-f]{4}){2} (?!\.?\w)
                 | \b[0-9a-f]{4}(?::[0-9a-f]{4}){3}\b )
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Those in use begin with four digits, which `c10::add` and a time of day do not.
_IPV6 = re.compile(
    r"(?i)(?:(?<![0-9a-z])[23f][0-9a-f]{3}|::ffff|\b64:ff9b)(?::[0-9a-f]{0,4}){1,7}(?:(?:\.\d{1,3}){3})?(?!\w)"
)
_IPV4 = re.compile(r"(?<![\dv])(?<!\d\.)(?<!\.so\.)\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d|[a-z]{1,2}\d)")
_NEAR = 100
_TERM = re.compile(r"[=<>~!]=|[^\W\d][\w-]*")
# What a version of four parts follows: an operator, the word itself, or a library that has such versions.
_VERSIONED = re.compile(
    r"""
    [=<>~!]= | .*version_* | release | driver | kernel | linux- | .*cu1\d\b.*
    | .*(?:cudnn|opencv).*
    | (?:nvidia[_-]|lib)?(?:cu(?:blas|fft|rand|solver|sparse|file|tensor|pti|dart)|nv(?:jitlink|jpeg|rtc)|npp).*
    """,
    re.VERBOSE,
)
_LINKING_WORD = re.compile(
    r"a|an|the|is|was|has|have|and|or|but|not|than|with|against|got|found|needs?|requires?|required|expected|installed"
    r"|built|compiled|linked|loaded|newer|older|you|library|runtime"
)
_NETWORK_WORD = re.compile(
    r"at|on|to|from|via|for|ip\w*|inet|dns|url|https?|tcp|ping|ssh|.*(?:addr|address|host|server|peer|node|proxy|gateway)s?"
    r"|reach\w*|connect\w*|resolv\w*|bind|client|master|worker|endpoint"
)


def identifiers(text: str) -> Iterator[Hit]:
    return (Hit(*found.span(), found.lastgroup) for found in _IDENTIFIER.finditer(text))


def ipv6(text: str) -> Iterator[Hit]:
    for found in _IPV6.finditer(text):
        # A colon after it may be the sentence's.
        for candidate in (found[0], found[0].removesuffix(":")):
            if _is_address(candidate):
                yield Hit(found.start(), found.start() + len(candidate), "address")
                break


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def ipv4(text: str, versions: frozenset[str]) -> Iterator[Hit]:
    for found in _IPV4.finditer(text):
        numbers = [int(part) for part in found[0].split(".")]
        is_an_address = max(numbers) <= 255 and numbers[0] not in (0, 127)
        before, after = text[max(0, found.start() - _NEAR) : found.start()], text[found.end() : found.end() + 10]
        has_port = re.match(r"[:<]\d", after) is not None
        if is_an_address and (has_port or not (found[0] in versions or _is_version(numbers, before, after))):
            yield Hit(*found.span(), "address")


def _is_version(numbers: list[int], before: str, after: str) -> bool:
    """`10.3.0.26` is a library's version and a private address alike, so the words before it decide."""
    if numbers[0] >= 100:
        return False
    if re.match(r"\.dist-info|-(?:py\d|cp\d|microsoft)", after):
        return True
    terms = [term for term in _TERM.findall(before.lower()) if not _LINKING_WORD.fullmatch(term)]
    previous = terms[-1] if terms else ""
    if _NETWORK_WORD.fullmatch(previous):
        return previous in ("to", "from", "for") and _is_like_nvidias(numbers) and not _speaks_of_a_network(terms[:-1])
    is_versioned = _VERSIONED.fullmatch(previous) or catalogue.matches("long_versions", previous)
    if is_versioned or (is_public_package(previous) and numbers[0] != 10):
        return not _speaks_of_a_network(terms[-2:-1])
    return _is_like_nvidias(numbers)


def _is_like_nvidias(numbers: list[int]) -> bool:
    """One address in three thousand is, and no private one."""
    return numbers[0] in (8, 9, 11, 12, 13) and numbers[1] < 30 and numbers[2] < 30 and len(set(numbers)) > 2


def _speaks_of_a_network(terms: list[str]) -> bool:
    return any(_NETWORK_WORD.fullmatch(term) and term not in ("at", "on", "to", "from", "for") for term in terms)
