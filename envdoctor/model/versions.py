"""Version and name arithmetic that never raises, whatever a machine calls its versions."""

import re
from functools import lru_cache
from operator import eq, ge, gt, le, lt, ne

_RELEASE = re.compile(r"[vVrR]?(\d{1,12}(?:\.\d{1,12}){0,7})")
_PLAIN_CLAUSE = re.compile(r"(==|!=|<=|>=|~=|<|>) ?(\d{1,12}(?:\.\d{1,12}){0,7})(\.\*)?", re.ASCII)
_COMPARISONS = {"==": eq, "!=": ne, "<=": le, ">=": ge, "<": lt, ">": gt}
_SEPARATORS = re.compile(r"[-_.]+")


def release(version: str | None) -> tuple[int, ...]:
    """The leading numbers: `2.6.0a0+df5bbc0.nv24.11` is (2, 6, 0). Empty when there are none."""
    found = _RELEASE.match((version or "").strip())
    return tuple(map(int, found[1].split("."))) if found else ()


def major(version: str | None) -> str:
    """`12.6.85` is `12`."""
    return ".".join(map(str, release(version)[:1]))


def base_version(version: str) -> str:
    """The release that a version belongs to: `2.6.0a0+df5bbc0` is `2.6.0`."""
    return ".".join(map(str, release(version)))


def release_order(version: str) -> tuple[tuple[int, ...], int]:
    """Sort key for the final and post releases that the tables hold."""
    post = version.partition(".post")[2]
    return release(version), int(post) if post else -1


def release_satisfies(version: str, specifier: str) -> bool:
    """Unlike pip, this counts a nightly of 2.6.0 as 2.6.0."""
    return bool(release(version) and satisfies(base_version(version), specifier))


def minor(version: str | None) -> str:
    """`12.6.85` is `12.6`."""
    return ".".join(map(str, release(version)[:2]))


def public(version: str) -> str:
    """The version without its local part: `2.5.1+cu124` is `2.5.1`."""
    return version.partition("+")[0]


def is_older(version: str, other: str) -> bool:
    """Compared as far as both go: `525` names a whole branch, and is not older than 525.60.13."""
    ours, theirs = release(version), release(other)
    shared = min(len(ours), len(theirs))
    return ours[:shared] < theirs[:shared]


@lru_cache(maxsize=4096)
def satisfies(version: str, specifier: str) -> bool | None:
    """Whether pip would accept this version for the specifier; None when either cannot be parsed."""
    if not specifier or specifier in (f"=={version}", f"=={public(version)}"):
        return True
    answers = [_plain_comparison(version, clause.strip()) for clause in specifier.split(",")]
    if None not in answers:
        return all(answers)
    from packaging.specifiers import InvalidSpecifier, SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        return SpecifierSet(specifier).contains(Version(version), prereleases=True)
    except (InvalidSpecifier, InvalidVersion):
        return None


def _plain_comparison(version: str, clause: str) -> bool | None:
    """Final releases need no import of packaging, which would cost a quick check a tenth of its time."""
    found = _PLAIN_CLAUSE.fullmatch(clause)
    if not found or not _RELEASE.fullmatch(public(version)) or not version[0].isdigit():
        return None
    operator, have, bound = found[1], release(version), release(found[2])
    if found[3] or operator == "~=":
        prefix = bound if found[3] else bound[:-1]
        if operator not in (("==", "!=") if found[3] else ("~=",)) or not prefix:
            return None
        within = _padded(have)[: len(prefix)] == prefix
        return not within if operator == "!=" else within and _padded(have) >= _padded(bound)
    return bool(_COMPARISONS[operator](_padded(have), _padded(bound)))


def _padded(numbers: tuple[int, ...]) -> tuple[int, ...]:
    return numbers + (0,) * (8 - len(numbers))


def canonical_name(name: str) -> str:
    return _SEPARATORS.sub("-", name).lower()
