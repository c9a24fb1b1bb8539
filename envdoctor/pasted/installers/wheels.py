"""No release fits, in the words of pip, Poetry and conda, and of uv when it installs a lock."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.model.paste import InstallFailure, InstallReason, Tool
from envdoctor.model.versions import public, release, satisfies
from envdoctor.pasted.installers.words import EXTRAS, NAME, SPECIFIER, first_few
from envdoctor.pasted.quoting import line_at, quoted
from envdoctor.signatures import scan

_CONTEXT = 20_000
_PIP = re.compile(
    rf"(?:satisfies\s+the\s+requirement|No\s+matching\s+distribution\s+found\s+for)\s+'?({NAME}){EXTRAS}({SPECIFIER})?"
)
_OFFERED = re.compile(r"[^\n]{0,400}?\(from\s+versions:\s?([^()]{0,20000})")
_IGNORED = re.compile(r"(\d[\w.]{0,40}) Requires-Python ([^;\n]{1,80})")
_UNREACHABLE = re.compile(r"after connection broken by|Could not fetch URL|ssl module in Python is not available")
_FILE = re.compile(
    r"(\w{1,80})-(\d[\w.+%]{0,80})(?:-\d\w{0,9})?-(\w{2,12})(?:\.\w{2,9})?-\w{2,12}-([\w.]{1,200})\.whl"
    r"\s+is\s+not\s+a\s+supported\s+wheel"
)
_OTHERS: tuple[tuple[Tool, InstallReason, str], ...] = (
    ("pip", "python", rf"Package '(?P<name>{NAME})' requires a different Python: \S+ not in '(?P<detail>[^'\n]+)'"),
    ("pip", "python", rf"\b(?P<name>{NAME}) requires Python '(?P<detail>[^'\n]{{1,80}})' but the running Python"),
    (
        "uv",
        "other",
        rf"istribution `?(?P<name>{NAME})(?P<wanted>==[\w.+]{{1,60}}) @ \S{{1,300}}\s+can't\s+be\s+installed",
    ),
    ("poetry", "other", rf"Unable to find installation candidates for (?P<name>{NAME}) \((?P<pin>[\w.+]+)\)"),
    (
        "conda",
        "other",
        r"(?:not available from current channels|ResolvePackageNotFound|missing in current \S{1,20} channels):"
        rf"\s{{1,9}}- (?:[\w/-]{{1,60}}::)?(?P<name>{NAME})(?P<wanted>{SPECIFIER})?",
    ),
)
_HINTS: tuple[tuple[InstallReason, re.Pattern[str]], ...] = (
    ("python", re.compile(r"following Python (?:ABI|implementation|version) tags?: ((?:`\w{2,20}`(?:, )?){1,20})")),
    ("platform", re.compile(r"following platforms?: ((?:`\w{2,60}`(?:, )?){1,40})")),
)
_OWN_GLIBC = re.compile(r"(?:You're on \w{1,9} \(|e\.g\., )`manylinux_2_(\d\d)_(\w{1,12})`")


def read(text: str) -> Iterator[tuple[int, InstallFailure]]:
    for found in first_few(_PIP, text):
        yield found.start(), _of_pip(found, text)
    for found in first_few(_FILE, text) if ".whl" in text else ():
        file = found[0].split()[0]
        yield found.start(), InstallFailure("no-wheel", "pip", (found[1],), "other", file, quotes=(quoted(found[0]),))
    for tool, reason, pattern in _OTHERS:
        for found in first_few(pattern, text):
            parts = found.groupdict("")
            wanted = f"=={parts['pin']}" if "pin" in parts else parts.get("wanted", "")
            words = quoted(found[0] if tool == "conda" else line_at(text, found.start()))
            failure = InstallFailure("no-wheel", tool, (parts["name"],), reason, parts.get("detail", ""), wanted)
            yield found.start(), with_hint(replace(failure, quotes=(words,)), text[found.end() : found.end() + 2000])


def with_hint(failure: InstallFailure, text: str) -> InstallFailure:
    """uv goes on to say which wheels there are."""
    text = " ".join(text.split())
    for reason, pattern in _HINTS:
        if hint := pattern.search(text):
            own = _OWN_GLIBC.search(text)
            floors = re.findall(rf"manylinux_2_(\d\d)_{own[2]}`", hint[1]) if own else []
            if own and floors and min(floors) > own[1]:
                return replace(failure, reason="glibc", detail=f"2.{min(floors)}")
            return replace(failure, reason=reason, detail=hint[1].replace("`", "").strip(", "))
    return failure


def _of_pip(found: re.Match[str], text: str) -> InstallFailure:
    name, wanted = found[1], (found[2] or "").replace(" ", "")
    listed = _OFFERED.match(text, found.end())
    offered = re.findall(r"\d[\w.+!]*", listed[1]) if listed else []
    before = text[max(0, found.start() - _CONTEXT) : found.start()]
    needs = [python for version, python in _IGNORED.findall(before) if wanted and satisfies(version, wanted)]
    pinned = wanted.lstrip("=~><").partition(",")[0]
    finals = [version for version in offered if re.fullmatch(r"[\d.]+(?:\.post\d+)?(?:\+.*)?", version)]
    newer = [version for version in finals if release(version) > release(pinned)]
    tag = pinned.partition("+")[2]
    reason: InstallReason
    if not offered and _UNREACHABLE.search(before):
        reason = "unreachable"
    elif offered and all(release(version) < (0, 0, 2) for version in offered):
        reason = "placeholder"
    elif name == "torch" and offered and all(release(version) < (0, 2) for version in offered):
        # PyPI offers these to every Python and platform for which torch has no wheel.
        reason, finals = "other", []
    elif needs or (pinned and finals and newer == finals):
        # Every release that has a wheel for this Python is later than the pin.
        reason = "python"
    elif tag and not any(version.endswith(tag) for version in offered):
        reason = "tag"
    else:
        reason = "version" if finals else "other"
    same = [version for version in finals if public(version) == public(pinned)]
    nearest = "" if reason == "placeholder" else next(iter(same or newer or finals[-1:]), "")
    line = line_at(text, found.start())
    words = quoted(re.sub(r"(\(from versions: [^,()]+, )[^()]{60,}?(, [^,()]+(?:\)|$))", r"\1...\2", line))
    signatures = tuple(each.signature for each in scan(text[found.start() : found.end() + _CONTEXT // 10]))
    detail = needs[0].strip() if needs else ""
    return InstallFailure("no-wheel", "pip", (name,), reason, detail, wanted, nearest, (words,), signatures)
