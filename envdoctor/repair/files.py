"""Changes to files, and the way back. Never a write in place: uv and conda hardlink installed files."""

import base64
import contextlib
import glob
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from envdoctor.atomic import write_atomically
from envdoctor.repair.changes import FileEdit, Leftover, RecordRow, same_time
from envdoctor.repair.environment import Environment, StepFailed


def describe_edit(environment: Environment, path: str, before: bytes, after: bytes) -> FileEdit:
    rows = (_record_row(environment, record, path, after) for record in _records_beside(environment, path))
    return FileEdit(
        path=os.path.relpath(path, environment.prefix),
        before=base64.b64encode(before).decode(),
        mode=os.stat(path).st_mode & 0o777,
        after_sha256=hashlib.sha256(after).hexdigest(),
        records=tuple(filter(None, rows)),
        had_bytecode=bool(_bytecode(path)),
    )


def make_edit(environment: Environment, edit: FileEdit, after: bytes) -> None:
    _replace_source(environment, edit, after)
    for row in edit.records:
        _swap_row(os.path.join(environment.prefix, row.path), row.before, row.after)


def state_of(environment: Environment, edit: FileEdit) -> Literal["original", "edited", "changed", "gone"]:
    """`edited` is envdoctor's edit, and `changed` is someone else's."""
    now = environment.host.read_bytes(os.path.join(environment.prefix, edit.path))
    if now is None:
        return "gone"
    if now == base64.b64decode(edit.before):
        return "original"
    return "edited" if hashlib.sha256(now).hexdigest() == edit.after_sha256 else "changed"


def revert_edit(environment: Environment, edit: FileEdit) -> None:
    """Safe to repeat, from wherever an edit or a revert was cut short."""
    for each in (edit.path, *(row.path for row in edit.records)):
        sweep(os.path.dirname(os.path.join(environment.prefix, each)))
    if state_of(environment, edit) == "edited":
        _replace_source(environment, edit, base64.b64decode(edit.before))
    for row in edit.records:
        _swap_row(os.path.join(environment.prefix, row.path), row.after, row.before)


def is_broken_metadata(path: str) -> bool:
    """Whether this leftover lies in a metadata folder that an installer would try to read."""
    return any(part.endswith(".dist-info") and not part.startswith("~") for part in Path(path).parts)


def remove_leftovers(environment: Environment, leftovers: Iterable[Leftover], owned: set[str]) -> int:
    """Delete those that nobody has written to or installed since, and the emptied folders. Returns how many."""
    count = 0
    for leftover in leftovers:
        path = os.path.normpath(os.path.join(environment.prefix, leftover.path))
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
    path = os.path.join(environment.prefix, edit.path)
    # Bytecode first: some of it is never checked against its source.
    for stale in _bytecode(path):
        os.unlink(stale)
    write_atomically(path, content)
    if edit.had_bytecode:
        environment.host.ask([environment.executable, "-I", "-S", "-B", "-m", "py_compile", path])


def _bytecode(path: str) -> list[str]:
    folder, name = os.path.split(path)
    return glob.glob(glob.escape(os.path.join(folder, "__pycache__", name.removesuffix(".py"))) + ".*.pyc*")


def _records_beside(environment: Environment, path: str) -> list[Path]:
    folders = (folder for folder in environment.package_folders if path.startswith(folder + os.sep))
    return [record for folder in folders for record in sorted(Path(folder).glob("*.dist-info/RECORD"))]


def _record_row(environment: Environment, record: Path, path: str, content: bytes) -> RecordRow | None:
    name = Path(path).relative_to(record.parent.parent).as_posix()
    lines = (environment.host.read_text(str(record)) or "").splitlines()
    before = next((line for line in lines if line.startswith(f"{name},")), None)
    if before is None or not environment.owns(str(record)):
        return None
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return RecordRow(os.path.relpath(record, environment.prefix), before, f"{name},sha256={digest},{len(content)}")


def _swap_row(record: str, old: str, new: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        lines = Path(record).read_bytes().splitlines(keepends=True)
        was, becomes = old.encode(errors="replace"), new.encode(errors="replace")
        swapped = [becomes + line[len(was) :] if line.rstrip(b"\r\n") == was else line for line in lines]
        if swapped != lines:
            write_atomically(record, b"".join(swapped))
