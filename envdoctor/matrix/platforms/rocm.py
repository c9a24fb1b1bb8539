"""What AMD's gfx targets need beyond a place in torch's list."""

from collections.abc import Iterable, Mapping
from typing import Any

from envdoctor.matrix.spec import TableSpec, Text
from envdoctor.model.variants import release_of_variant
from envdoctor.model.vendors import VENDORS
from envdoctor.model.versions import release

_GFX = Text(VENDORS["amd"].archs, "gfx1030")
_Rows = Mapping[str, Mapping[str, Any]]

TABLES = {
    "gfx-targets": TableSpec(
        "AMD targets that can pass for another, or that the wheels' rocBLAS has dropped",
        "target",
        _GFX,
        {"stand_in": _GFX, "reliable": bool, "last_rocm": Text(r"[0-9]{1,3}\.[0-9]{1,3}", "6.3")},
    ),
}


def stand_in(rows: _Rows, target: str | None, *, reliable: bool = True) -> str | None:
    """The target whose code this one can be made to run."""
    row = rows.get(target or "", {})
    return row.get("stand_in") if row.get("reliable") or not reliable else None


def shared_stand_in(rows: _Rows, targets: Iterable[str | None], *, reliable: bool = True) -> str | None:
    """The one target that they all are, or can pass for: the override applies to every GPU."""
    passing = {stand_in(rows, target, reliable=reliable) or target for target in targets}
    return passing.pop() if len(passing) == 1 else None


def dropped_after(rows: _Rows, target: str | None, variant: str) -> str | None:
    """The last ROCm whose wheels are known to run this target, if the variant is of a later one."""
    last = rows.get(target or "", {}).get("last_rocm")
    return last if last and release(release_of_variant(variant, "rocm"))[:2] > release(last) else None
