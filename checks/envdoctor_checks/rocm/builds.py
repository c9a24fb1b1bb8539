"""Which builds of torch AMD's GPUs can run, with their own code or with another target's."""

from collections.abc import Iterable, Iterator

from envdoctor.sdk.checking import SetVariable
from envdoctor.sdk.facts import source_build
from envdoctor.sdk.tables import Build, Machine, Matrix, Objection
from envdoctor.sdk.versions import release, release_of_variant
from envdoctor_checks.rocm.facts import OVERRIDE, override_for


def stand_in(matrix: Matrix, target: str | None, *, reliable: bool = True) -> str | None:
    """The target whose code this one can be made to run."""
    row = matrix.rows("gfx-targets").get(target or "", {})
    return row.get("stand_in") if row.get("reliable") or not reliable else None


def shared_stand_in(matrix: Matrix, targets: Iterable[str | None], *, reliable: bool = True) -> str | None:
    """The one target that they all are, or can pass for: the override applies to every GPU."""
    passing = {stand_in(matrix, target, reliable=reliable) or target for target in targets}
    return passing.pop() if len(passing) == 1 else None


def dropped_after(matrix: Matrix, target: str | None, variant: str) -> str | None:
    """The last ROCm whose wheels are known to run this target, if the variant is of a later one."""
    last = matrix.rows("gfx-targets").get(target or "", {}).get("last_rocm")
    return last if last and release(release_of_variant(variant, "rocm"))[:2] > release(last) else None


def stand_ins(machine: Machine, matrix: Matrix) -> Iterator[str]:
    """Only where no wheel has the GPUs' own code, which is always better."""
    targets = {gpu.arch for gpu in machine.gpus if gpu.arch}
    if not targets or any(build.verified and targets <= set(build.archs) for build in matrix.torch_builds()):
        return
    if target := shared_stand_in(matrix, targets):
        yield target


def settings(machine: Machine, matrix: Matrix) -> Iterator[SetVariable]:
    return (SetVariable(OVERRIDE, override_for(target)) for target in stand_ins(machine, matrix))


def objections_of_its_own(machine: Machine, build: Build, matrix: Matrix) -> Iterator[Objection]:
    for gpu in machine.gpus:
        last = dropped_after(matrix, gpu.arch, build.variant or "")
        if last and gpu.arch in build.archs:
            yield Objection("dropped", f"is past ROCm {last}, the last whose rocBLAS is known to run {gpu}", last, gpu)


def last_resorts(machine: Machine, matrix: Matrix) -> Iterator[str]:
    if advice := source_build(machine.gpus):
        yield advice
        other = shared_stand_in(matrix, (gpu.arch for gpu in machine.gpus), reliable=False)
        if other and other != machine.gpus[0].arch and any(other in build.archs for build in matrix.torch_builds()):
            yield f"a wheel for {other} with {OVERRIDE}={override_for(other)} works for some, and hangs for others"
