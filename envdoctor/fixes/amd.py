"""What AMD GPUs need when no wheel has their own code."""

from collections.abc import Iterator, Sequence

from envdoctor.compatibility.builds import needed_stand_in
from envdoctor.compatibility.machine import Machine
from envdoctor.matrix import Matrix
from envdoctor.matrix.platforms.rocm import shared_stand_in
from envdoctor.model.fix import SetVariable
from envdoctor.model.gpu import Gpu
from envdoctor.model.platforms.rocm import OVERRIDE, override_for, source_build


def override_steps(machine: Machine, matrix: Matrix) -> tuple[SetVariable, ...]:
    target = needed_stand_in(machine, matrix)
    return (SetVariable(OVERRIDE, override_for(target)),) if target else ()


def last_resort(gpus: Sequence[Gpu], matrix: Matrix) -> Iterator[str]:
    """What is left when no wheel suits."""
    if advice := source_build(gpus):
        yield advice
        other = shared_stand_in(matrix.rows("gfx-targets"), (gpu.arch for gpu in gpus), reliable=False)
        if other and other != gpus[0].arch and any(other in build.archs for build in matrix.torch_builds()):
            yield f"a wheel for {other} with {OVERRIDE}={override_for(other)} works for some, and hangs for others"
