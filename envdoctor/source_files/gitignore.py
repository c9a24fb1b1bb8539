"""The patterns of .gitignore files, without git: https://git-scm.com/docs/gitignore#_pattern_format

pathspec matches whole paths, so in a walk it disagrees with git: `!build/` in a subfolder would bring back the files
of `build` that the folder above ignores.
"""

import fnmatch
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

_LARGEST = 1 << 20


class Pattern(NamedTuple):
    # How many parts the path of its file's folder has.
    depth: int
    # None stands for `**`.
    segments: tuple[re.Pattern[str] | None, ...]
    is_anchored: bool
    is_negated: bool
    only_folders: bool

    def matches(self, parts: Sequence[str]) -> bool:
        if not self.is_anchored:
            return self.segments[0] is None or bool(self.segments[0].match(parts[-1]))
        reached = {self.depth}
        for segment in self.segments:
            if segment is None:
                reached = set(range(min(reached), len(parts) + 1))
            else:
                reached = {at + 1 for at in reached if at < len(parts) and segment.match(parts[at])}
            if not reached:
                return False
        return len(parts) in reached


def patterns_in(folder: str, depth: int) -> list[Pattern]:
    path = os.path.join(folder, ".gitignore")
    if not os.path.isfile(path):
        return []
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = file.read(_LARGEST).split("\n")
    except OSError:
        return []
    return [_pattern(line, depth) for line in lines if line.strip("/! ") and not line.startswith("#")]


def _pattern(line: str, depth: int) -> Pattern:
    text = line.rstrip(" ")
    if text.endswith("\\") and text != line:
        text += " "
    body = text.removeprefix("!").removesuffix("/")
    # `a/**` is all that is inside a, and not a itself.
    names = (f"{body}/*" if body.endswith("/**") else body).removeprefix("/").split("/")
    segments = tuple(None if name == "**" else _segment(name) for name in names)
    return Pattern(depth, segments, "/" in body, text.startswith("!"), text.endswith("/"))


def _segment(name: str) -> re.Pattern[str]:
    glob = re.sub(r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], name.replace("[^", "[!"))
    try:
        return re.compile(fnmatch.translate(glob))
    except re.error:
        return re.compile("(?!)")


def is_ignored(patterns: Sequence[Pattern], parts: Sequence[str], is_folder: bool) -> bool:
    for pattern in reversed(patterns):
        if (is_folder or not pattern.only_folders) and pattern.matches(parts):
            return not pattern.is_negated
    return False


def inherited(folder: str) -> list[Pattern]:
    """From the folders above it, up to its repository's root. None if they ignore it, since it was asked for."""
    parts = os.path.abspath(folder).split(os.sep)
    depths = range(len(parts), 0, -1)
    root = next((at for at in depths if os.path.lexists(os.sep.join([*parts[:at], ".git"]))), len(parts))
    patterns: list[Pattern] = []
    for depth in range(root, len(parts)):
        patterns += patterns_in(os.sep.join([*parts[:depth], ""]), depth)
        if is_ignored(patterns, parts[: depth + 1], True):
            return []
    return patterns
