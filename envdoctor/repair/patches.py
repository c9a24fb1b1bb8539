"""Edits of installed files. The pack that knows a file makes its patch, and proves it."""

import difflib
from collections.abc import Iterator
from typing import Any, Protocol, cast

from envdoctor import catalogue
from envdoctor.diagnosis import Request
from envdoctor.errors import UsageError, did_you_mean
from envdoctor.frozen import frozen
from envdoctor.matrix.lookups import Matrix
from envdoctor.pack import Pack


@frozen
class Correction:
    path: str
    before: bytes
    after: bytes

    @property
    def diff(self) -> list[str]:
        old, new = (content.decode().splitlines() for content in (self.before, self.after))
        return list(difflib.unified_diff(old, new, self.path, self.path, lineterm=""))


class Patcher(Protocol):
    """What `PATCHER(request, matrix)` in a pack's `patch.py` gives. Its methods raise StepFailed."""

    def correction(self) -> Correction | None:
        """None where the file is right already."""

    def cases(self) -> list[Any]:
        """What to prove the patch with, gathered before it is made."""

    def prove(self, cases: list[Any]) -> Iterator[str]:
        """A line for each thing that was seen to work."""


def patching_pack(patch: str) -> Pack:
    packs = {pack.patch: pack for pack in catalogue.packs().values() if pack.patch}
    if patch not in packs:
        hint = did_you_mean(patch, list(packs)) or f"; the only one is {', '.join(packs)}"
        raise UsageError(f"no patch is named {patch!r}{hint}")
    return packs[patch]


def patcher_of(request: Request, matrix: Matrix, patch: str) -> Patcher:
    return cast(Patcher, patching_pack(patch).part("patch").PATCHER(request, matrix))
