"""The files at some paths, without environments and what git ignores.

The patterns are read without git: https://git-scm.com/docs/gitignore#_pattern_format. pathspec matches whole paths, so
in a walk it disagrees with git: `!build/` in a subfolder would bring back the files of `build` that the folder above
ignores.
"""

import fnmatch
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from envdoctor.errors import UsageError
from envdoctor.source_files.text import Unparsed

# Of the name of a file's folder, and its own.
FileFilter = Callable[[str, str], object]
_NEVER_SOURCE = {
    *(".git", ".hg", ".svn", ".tox", ".nox", ".eggs", ".venv", ".ipynb_checkpoints"),
    *("__pycache__", "node_modules", "site-packages", "dist-packages"),
}
_LARGEST_GITIGNORE = 1 << 20


class _Pattern(NamedTuple):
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


def find_paths(paths: Sequence[str], is_wanted: FileFilter) -> list[str | Unparsed]:
    """Each file once. What is named is found even where it would be skipped in a folder."""
    files: dict[str, str] = {}
    unreadable = []
    for path in paths:
        for found in _walk(path, is_wanted) if _is_folder(path) else [path]:
            if isinstance(found, Unparsed):
                unreadable.append(found)
            elif (real := os.path.realpath(found)) not in files or os.path.islink(files[real]):
                files[real] = found.removeprefix(f".{os.sep}")
    return [*files.values(), *unreadable]


def _is_folder(path: str) -> bool:
    try:
        mode = os.stat(path).st_mode
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            raise UsageError(f"{path} is neither a regular file nor a folder")
        (os.scandir(path) if stat.S_ISDIR(mode) else open(path, "rb")).close()  # noqa: SIM115
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    return stat.S_ISDIR(mode)


def _walk(root: str, is_wanted: FileFilter) -> Iterator[str | Unparsed]:
    """Links to folders are not followed, as in git."""
    pending = [(root, os.path.abspath(root).rstrip(os.sep).split(os.sep), _inherited(root))]
    while pending:
        folder, parts, patterns = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
        except OSError as error:
            yield Unparsed(folder, f"cannot be listed: {error.strerror}")
            continue
        is_environment = "pyvenv.cfg" in entries or "conda-meta" in entries
        if is_environment and folder != root:
            continue
        if ".gitignore" in entries and not is_environment:
            patterns = [*patterns, *_patterns_in(folder, len(parts))]
        for name, is_folder in sorted(entries.items()):
            is_of_interest = name not in _NEVER_SOURCE if is_folder else is_wanted(parts[-1], name)
            if is_of_interest and not _is_ignored(patterns, [*parts, name], is_folder):
                if is_folder:
                    pending.append((os.path.join(folder, name), [*parts, name], patterns))
                else:
                    yield os.path.join(folder, name)


def _patterns_in(folder: str, depth: int) -> list[_Pattern]:
    path = os.path.join(folder, ".gitignore")
    if not os.path.isfile(path):
        return []
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = file.read(_LARGEST_GITIGNORE).split("\n")
    except OSError:
        return []
    return [_pattern(line, depth) for line in lines if line.strip("/! ") and not line.startswith("#")]


def _pattern(line: str, depth: int) -> _Pattern:
    text = line.rstrip(" ")
    if text.endswith("\\") and text != line:
        text += " "
    body = text.removeprefix("!").removesuffix("/")
    # `a/**` is all that is inside a, and not a itself.
    names = (f"{body}/*" if body.endswith("/**") else body).removeprefix("/").split("/")
    segments = tuple(None if name == "**" else _segment(name) for name in names)
    return _Pattern(depth, segments, "/" in body, text.startswith("!"), text.endswith("/"))


def _segment(name: str) -> re.Pattern[str]:
    glob = re.sub(r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], name.replace("[^", "[!"))
    try:
        return re.compile(fnmatch.translate(glob))
    except re.error:
        return re.compile("(?!)")


def _is_ignored(patterns: Sequence[_Pattern], parts: Sequence[str], is_folder: bool) -> bool:
    for pattern in reversed(patterns):
        if (is_folder or not pattern.only_folders) and pattern.matches(parts):
            return not pattern.is_negated
    return False


def _inherited(folder: str) -> list[_Pattern]:
    """From the folders above it, up to its repository's root. None if they ignore it, since it was asked for."""
    parts = os.path.abspath(folder).split(os.sep)
    depths = range(len(parts), 0, -1)
    root = next((at for at in depths if os.path.lexists(os.sep.join([*parts[:at], ".git"]))), len(parts))
    patterns: list[_Pattern] = []
    for depth in range(root, len(parts)):
        patterns += _patterns_in(os.sep.join([*parts[:depth], ""]), depth)
        if _is_ignored(patterns, parts[: depth + 1], True):
            return []
    return patterns
