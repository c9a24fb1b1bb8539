"""The macOS that torch needs for the GPU."""

from collections.abc import Iterator, Mapping
from typing import Any

from envdoctor.sdk.tables import Build, Machine, Matrix, Objection
from envdoctor.sdk.versions import release


def floors_above(rows: Mapping[str, Mapping[str, Any]], macos: str | None) -> dict[str, str]:
    """The floors that this macOS is below, by the torch that they start with, oldest first."""
    have = (*release(macos), 0)
    unmet = [torch for torch, row in rows.items() if macos and have < release(row["macos"])]
    return {torch: rows[torch]["macos"] for torch in sorted(unmet, key=release)}


def objections_of_its_own(machine: Machine, build: Build, matrix: Matrix) -> Iterator[Objection]:
    unmet = floors_above(matrix.rows("macos"), machine.macos)
    if floors := [floor for since, floor in unmet.items() if release(build.version) >= release(since)]:
        yield Objection("macos", f"needs macOS {floors[-1]} for the GPU", floors[-1])
