"""Which NVIDIA drivers run which GPUs, and which CUDA."""

from envdoctor.compatibility.machine import Machine
from envdoctor.matrix import Matrix
from envdoctor.matrix.archs import sm_number
from envdoctor.model.gpu import Gpu
from envdoctor.model.versions import is_older, release


def driver_for_cuda(cuda: str | None, machine: Machine, matrix: Matrix) -> str | None:
    """The oldest driver that runs this CUDA's machine code."""
    return matrix.minimum_driver(cuda, machine.has_windows_driver) if cuda else None


def first_driver(matrix: Matrix, gpu: Gpu) -> str | None:
    return matrix.first_driver(gpu.arch) if gpu.arch else None


def has_dropped(matrix: Matrix, driver: str, generation: int) -> bool:
    """A driver that is newer than the matrix has dropped whatever the newest known one has."""
    newest = matrix.driver_branches()[0]
    branch = newest if is_older(str(newest.branch), driver) else matrix.driver_branch(driver)
    return branch is not None and generation < (sm_number(branch.oldest_arch) or 0)


def last_branch(matrix: Matrix, generation: int) -> int | None:
    """The last branch that drives this generation; None while the newest still does."""
    branches = [row.branch for row in matrix.driver_branches()]
    driving = [branch for branch in branches if not has_dropped(matrix, str(branch), generation)]
    return driving[0] if driving and driving[0] != branches[0] else None


def driver_range(cuda: str | None, machine: Machine, matrix: Matrix) -> tuple[str | None, int | None]:
    """The oldest driver for this CUDA on the machine's GPUs, and the last branch if a later one drops any of them."""
    floors = [driver_for_cuda(cuda, machine, matrix), *(first_driver(matrix, gpu) for gpu in machine.gpus)]
    generations = [generation for gpu in machine.gpus if (generation := sm_number(gpu.arch))]
    oldest = max(filter(None, floors), key=release, default=None)
    return oldest, last_branch(matrix, min(generations)) if generations else None


def driver_objection(machine: Machine, matrix: Matrix) -> str | None:
    """Why the driver cannot run the GPUs, whatever is installed."""
    driver = machine.driver
    for gpu in machine.gpus:
        generation, first = sm_number(gpu.arch), first_driver(matrix, gpu)
        if generation is None:
            continue
        if driver and first and is_older(driver, first):
            return f"{gpu} needs driver {first} or newer, not {driver}"
        if driver and has_dropped(matrix, driver, generation):
            last = last_branch(matrix, generation)
            return f"driver {driver} no longer supports {gpu}" + (f", whose last branch is {last}" if last else "")
        for other in machine.gpus:
            needed = first_driver(matrix, other)
            if needed and has_dropped(matrix, needed, generation) and last_branch(matrix, generation):
                return f"no one driver runs both {gpu} and {other}"
    return None
