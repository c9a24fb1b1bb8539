"""A solver's account of why it gave up: requirements that exclude each other, or one that nothing meets."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.model.paste import InstallFailure, InstallReason, Tool
from envdoctor.pasted.installers.wheels import with_hint
from envdoctor.pasted.installers.words import EXTRAS, NAME, SPECIFIER, first_few
from envdoctor.pasted.quoting import quoted
from envdoctor.signatures import scan

_ACCOUNT, _MOST_NAMED, _MOST_QUOTED = 3000, 8, 4
# The words that show each solver's failure, and how much of its account stands before them.
_GAVE_UP: tuple[tuple[Tool, re.Pattern[str], int], ...] = (
    ("pip", re.compile(r"have\s+conflicting\s+dependencies|The conflict is caused by|ResolutionImpossible"), 600),
    ("uv", re.compile(r"No solution found when resolving"), 0),
    ("uv", re.compile(r"requirements\s+are\s+unsatisfiable"), 1200),
    ("poetry", re.compile(r"version\s+solving\s+failed"), 1500),
    ("conda", re.compile(r"UnsatisfiableError|Could not solve for environment specs|problems while solving"), 0),
)
_PIN = rf"(?P<name>{NAME}){EXTRAS}(?:{{[^{{}}]{{1,200}}}})? ?(?P<wanted>{SPECIFIER})?"
_CONDA_PIN = rf"(?P<name>{NAME}) ?(?P<wanted>{SPECIFIER})?[\d.* ]{{0,30}}"
_NOTHING_MEETS: tuple[tuple[InstallReason, str], ...] = (
    ("python", rf"current Python version \S+ does not satisfy Python(?P<detail>{SPECIFIER}) and {_PIN}"),
    ("python", rf"{_PIN} ha(?:s|ve) no wheels with a matching Python"),
    ("platform", rf"{_PIN} ha(?:s|ve) no wheels with a matching platform"),
    ("other", rf"{_PIN} (?:ha(?:s|ve) no (?:usable|available) (?:wheels|source)|was not found in the)"),
    ("version", rf"there (?:is|are) no versions? of {_PIN}"),
    ("version", rf"Because only (?P<name>{NAME})\S{{1,80}} is available and (?:you require|your project depends)"),
    ("version", rf"depends on (?P<name>{NAME}) \((?P<pin>[^()]{{1,60}})\) which doesn't match any versions"),
    ("version", rf"(?:nothing provides requested|\u2514- ?) ?{_CONDA_PIN}(?:does not exist \(perhaps a typo|- |$)"),
)
_REQUIREMENT = re.compile(
    rf"(?<![\w.+/-])({NAME}){EXTRAS}(?: ?[=<>~!]=?=? ?\d| \([=<>~^]{{0,2}}\d| \d[\w.+]{{0,40}} (?:depends|would))"
)
_NO_PACKAGES = frozenset(("and", "or", "version", "range", "of", "on", "python_version", "python_full_version"))
_END = re.compile(r"To fix this you could|\n\n(?!\n|hint|The conflict|Specifications|- |Your python|Output|Package)")
_REASONING = re.compile(
    r"depends on|user requested|you require|requires|conflicts with|incompatible with|provides|not exist"
)


def read(text: str) -> Iterator[tuple[int, InstallFailure]]:
    done: set[Tool] = set()
    for tool, pattern, lead in _GAVE_UP:
        read_to = -1
        for found in first_few(pattern, text) if tool not in done else ():
            if found.start() > read_to:
                read_to = found.end() + (_ACCOUNT if tool != "poetry" else 0)
                done.add(tool)
                yield found.start(), _failure(tool, _account(text, found, lead, read_to))


def _account(text: str, found: re.Match[str], lead: int, end: int) -> str:
    before = text[max(0, found.start() - lead) : found.start()]
    opening = re.search(r"Cannot install|Because|The current project's", before)
    account = (before[opening.start() :] if opening else "") + text[found.start() : end]
    ending = _END.search(account, len(before) - opening.start() if opening else 0)
    return account[: ending.start()] if ending else account


def _failure(tool: Tool, account: str) -> InstallFailure:
    flat = " ".join(account.split())
    lines = account.split("\n") if tool in ("pip", "conda") else re.split(r"(?<=\.) (?=And |So, |hint|Thus)", flat)
    reasoning = [line for line in lines if _REASONING.search(line)]
    reasoning = [line[max(0, line.find("Because")) :] for line in reasoning]
    quotes = tuple(dict.fromkeys(map(quoted, reasoning[:_MOST_QUOTED] or [flat])))
    signatures = tuple(each.signature for each in scan(account))
    for reason, pattern in _NOTHING_MEETS:
        if found := re.search(rf"(?<![\w.-]){pattern}", flat):
            parts = found.groupdict("")
            wanted = re.sub(r"^(?=\d)", "==", parts.get("pin") or parts.get("wanted", ""))
            reason = "tag" if reason == "version" and "+" in wanted else reason
            failure = InstallFailure("no-wheel", tool, (parts["name"],), reason, parts.get("detail", ""), wanted)
            return with_hint(replace(failure, quotes=quotes[:1], signatures=signatures), flat)
    names = [name for name in dict.fromkeys(_REQUIREMENT.findall(flat)) if name.lower() not in _NO_PACKAGES]
    is_python = any(name.lower() == "python" for name in names)
    packages = tuple(name for name in names if not re.match(r"(?i)python(?:_abi)?$|pypy", name))[:_MOST_NAMED]
    reason = "python" if is_python else "other"
    return InstallFailure("conflict", tool, packages, reason, quotes=quotes, signatures=signatures)
