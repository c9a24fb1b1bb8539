"""Changes to files, and the way back. Never a write in place: uv and conda hardlink installed files."""

import base64
import contextlib
import difflib
import glob
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from envdoctor.atomic import write_atomically
from envdoctor.frozen import frozen
from envdoctor.probes.records import record_digest
from envdoctor.repair.changes import FileEdit, Leftover, RecordRow, same_time
from envdoctor.repair.environment import Environment, StepFailed


@frozen
class Correction:
    path: str
    before: bytes
    after: bytes

    @property
    def diff(self) -> list[str]:
        old, new = (content.decode().splitlines() for content in (self.before, self.after))
        return list(difflib.unified_diff(old, new, self.path, self.path, lineterm=""))


def describe_edit(environment: Environment, correction: Correction) -> FileEdit:
    return FileEdit(
        path=os.path.relpath(correction.path, environment.prefix),
        before=base64.b64encode(correction.before).decode(),
        mode=os.stat(correction.path).st_mode & 0o777,
        after_sha256=hashlib.sha256(correction.after).hexdigest(),
        records=tuple(_record_rows(environment, correction.path, correction.after)),
        had_bytecode=bool(_bytecode(correction.path)),
    )


def make_edit(environment: Environment, edit: FileEdit, after: bytes) -> None:
    _replace_source(environment, edit, after)
    for row in edit.records:
        _swap_row(environment.absolute(row.path), row.before, row.after)


def state_of(environment: Environment, edit: FileEdit) -> Literal["original", "edited", "changed", "gone"]:
    """`edited` is envdoctor's edit, and `changed` is someone else's."""
    now = environment.host.read_bytes(environment.absolute(edit.path))
    if now is None:
        return "gone"
    if now == base64.b64decode(edit.before):
        return "original"
    return "edited" if hashlib.sha256(now).hexdigest() == edit.after_sha256 else "changed"


def revert_edit(environment: Environment, edit: FileEdit) -> None:
    """Safe to repeat, from wherever an edit or a revert was cut short."""
    for each in (edit.path, *(row.path for row in edit.records)):
        sweep(os.path.dirname(environment.absolute(each)))
    if state_of(environment, edit) == "edited":
        _replace_source(environment, edit, base64.b64decode(edit.before))
    for row in edit.records:
        _swap_row(environment.absolute(row.path), row.after, row.before)


def remove_leftovers(environment: Environment, leftovers: Iterable[Leftover], owned: set[str]) -> int:
    """Delete those that nobody has written to or installed since, and the emptied folders. Returns how many."""
    count = 0
    for leftover in leftovers:
        path = environment.absolute(leftover.path)
        if path in owned or not os.path.lexists(path) or not environment.owns(path):
            continue
        if same_time(leftover.mtime, os.lstat(path).st_mtime_ns):
            for each in (path, *_bytecode(path)):
                os.unlink(each)
            _prune(environment, os.path.dirname(path))
            count += 1
    return count


def _prune(environment: Environment, folder: str) -> None:
    """An empty folder would still be imported, as a namespace package."""
    with contextlib.suppress(OSError):
        while environment.owns(folder):
            with contextlib.suppress(FileNotFoundError):
                os.rmdir(os.path.join(folder, "__pycache__"))
            os.rmdir(folder)
            folder = os.path.dirname(folder)


def is_plain_rename(path: str, to: str) -> bool:
    is_plain = all(os.path.isabs(each) and os.path.normpath(each) == each and "\0" not in each for each in (path, to))
    return is_plain and path != to and os.path.dirname(path) == os.path.dirname(to)


def require_renamable(path: str, to: str) -> None:
    if not is_plain_rename(path, to):
        raise StepFailed(f"cannot rename {path} to {to}: only a rename within one folder can be undone")
    if os.path.lexists(to):
        raise StepFailed(f"cannot rename {path}: {to} exists")
    if not os.path.lexists(path):
        raise StepFailed(f"cannot rename {path} to {to}: it is gone")


def sweep(folder: str) -> None:
    """Remove what a killed `write_atomically` left."""
    for path in Path(folder).glob(".envdoctor-*.tmp"):
        path.unlink(missing_ok=True)


def _replace_source(environment: Environment, edit: FileEdit, content: bytes) -> None:
    path = environment.absolute(edit.path)
    # Bytecode first: some of it is never checked against its source.
    for stale in _bytecode(path):
        os.unlink(stale)
    write_atomically(path, content)
    if edit.had_bytecode:
        environment.host.ask([environment.python.executable or "python", "-I", "-S", "-B", "-m", "py_compile", path])


def _bytecode(path: str) -> list[str]:
    folder, name = os.path.split(path)
    return glob.glob(glob.escape(os.path.join(folder, "__pycache__", name.removesuffix(".py"))) + ".*.pyc*")


def _record_rows(environment: Environment, path: str, content: bytes) -> Iterator[RecordRow]:
    """The file's row in each RECORD that lists it."""
    for folder in filter(Path(path).is_relative_to, environment.package_folders):
        name = Path(path).relative_to(folder).as_posix()
        after = f"{name},{record_digest(content)},{len(content)}"
        for record in map(str, sorted(Path(folder).glob("*.dist-info/RECORD"))):
            for row in (environment.host.read_text(record) or "").splitlines():
                if row.startswith(f"{name},") and environment.owns(record):
                    yield RecordRow(os.path.relpath(record, environment.prefix), row, after)


def _swap_row(record: str, old: str, new: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        lines = Path(record).read_bytes().splitlines(keepends=True)
        was, becomes = old.encode(errors="replace"), new.encode(errors="replace")
        swapped = [becomes + line[len(was) :] if line.rstrip(b"\r\n") == was else line for line in lines]
        if swapped != lines:
            write_atomically(record, b"".join(swapped))
