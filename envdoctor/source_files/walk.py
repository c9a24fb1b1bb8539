"""The files at some paths, without environments and what git ignores."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence

from envdoctor.errors import UsageError
from envdoctor.source_files import gitignore
from envdoctor.source_files.text import Unparsed

# Of the name of a file's folder, and its own.
FileFilter = Callable[[str, str], object]
_NEVER_SOURCE = {
    *(".git", ".hg", ".svn", ".tox", ".nox", ".eggs", ".venv", ".ipynb_checkpoints"),
    *("__pycache__", "node_modules", "site-packages", "dist-packages"),
}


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
    pending = [(root, os.path.abspath(root).rstrip(os.sep).split(os.sep), gitignore.inherited(root))]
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
            patterns = [*patterns, *gitignore.patterns_in(folder, len(parts))]
        for name, is_folder in sorted(entries.items()):
            is_of_interest = name not in _NEVER_SOURCE if is_folder else is_wanted(parts[-1], name)
            if is_of_interest and not gitignore.is_ignored(patterns, [*parts, name], is_folder):
                if is_folder:
                    pending.append((os.path.join(folder, name), [*parts, name], patterns))
                else:
                    yield os.path.join(folder, name)
