"""What a build has to suit, and which NVIDIA drivers run the machine's GPUs and a build's CUDA."""

from envdoctor import catalogue
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix
from envdoctor.matrix.archs import sm_number
from envdoctor.model.fact import known
from envdoctor.model.gpu import Gpu, without_spare_integrated
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.system import System
from envdoctor.model.variants import Backend, variant_of
from envdoctor.model.versions import is_older, release


@frozen
class Machine:
    """Whatever is None or empty is left open, and rules nothing out."""

    # The kind of build that it should have.
    backend: Backend
    python: str | None = None
    platform: str = "linux-x86_64"
    glibc: str | None = None
    musl: bool = False
    # The GPUs that such a build would use.
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    wsl: bool = False
    # On a Jetson, the CUDA that its JetPack implements. The driver's number does not tell it.
    jetpack_cuda: str | None = None
    macos: str | None = None
    # Accelerators that a package drives, beside any build of torch.
    chips: tuple[Gpu, ...] = ()

    @property
    def has_windows_driver(self) -> bool:
        """Windows drivers have numbers of their own, and WSL runs on one."""
        return self.wsl or self.platform.startswith("windows")

    @property
    def chip_packages(self) -> tuple[str, ...]:
        packages = (catalogue.vendors()[chip.vendor].package for chip in self.chips)
        return tuple(dict.fromkeys(package for package in packages if package))


def machine_of(snapshot: Snapshot, installed: Backend | None = None) -> Machine:
    """The examined machine or, with a target, the examined software on the target's hardware.

    `installed` is the backend of the runtime that it is for, which by default is torch.
    """
    python, nvidia = known(snapshot.python), known(snapshot.nvidia)
    system = known(snapshot.system) or System("linux")
    is_here = snapshot.target is None
    gpus = tuple(gpu for gpu in known(snapshot.gpus) or () if gpu.vendor in catalogue.vendors())
    if is_here:
        gpus = without_spare_integrated(gpus)
    libcuda = known(nvidia.libcuda) if nvidia else None
    backend = _backend(snapshot, gpus, installed or _installed_backend(snapshot, system))
    return Machine(
        backend=backend,
        python=python.tag if python else None,
        platform=system.platform,
        glibc=system.glibc,
        musl=system.musl,
        gpus=tuple(gpu for gpu in gpus if catalogue.vendors()[gpu.vendor].backend == backend),
        driver=known(snapshot.driver),
        wsl=is_here and system.wsl,
        jetpack_cuda=libcuda.cuda if is_here and system.jetson and libcuda else None,
        macos=system.macos if is_here else None,
        chips=tuple(gpu for gpu in gpus if catalogue.vendors()[gpu.vendor].package),
    )


def _backend(snapshot: Snapshot, gpus: tuple[Gpu, ...], installed: Backend) -> Backend:
    """The GPUs decide. Without any, a GPU build stays one: images are built on machines that have none."""
    usable = list(filter(None, (catalogue.vendors()[gpu.vendor].backend for gpu in gpus)))
    if installed in usable:
        return installed
    if usable:
        return usable[0]
    has_driver = isinstance(snapshot.driver, str)
    return "cuda" if installed == "cpu" and has_driver else installed


def _installed_backend(snapshot: Snapshot, system: System) -> Backend:
    torch, distribution = known(snapshot.torch), snapshot.distribution("torch")
    if torch and isinstance(torch.backend, str):
        return torch.backend
    # Its files are damaged, or all that is known is its version.
    if (installed := distribution or torch) is None:
        return "cpu"
    if variant := variant_of(installed.version):
        return variant.backend
    needs_cuda = distribution and any(each.name.startswith(("nvidia-", "cuda-")) for each in distribution.requires)
    # PyPI's build for x86-64 Linux has always been a CUDA one.
    return "cuda" if needs_cuda or system.platform == "linux-x86_64" else "cpu"


def driver_for_cuda(cuda: str | None, machine: Machine, matrix: Matrix) -> str | None:
    """The oldest driver that runs this CUDA's machine code."""
    return matrix.minimum_driver(cuda, machine.has_windows_driver) if cuda else None


def has_dropped(matrix: Matrix, driver: str, generation: int) -> bool:
    """A driver that is newer than the matrix has dropped whatever the newest known one has."""
    newest = matrix.driver_branches()[0]
    branch = newest if is_older(str(newest.branch), driver) else matrix.driver_branch(driver)
    return branch is not None and generation < (sm_number(branch.oldest_arch) or 0)


def last_branch(matrix: Matrix, generation: int) -> int | None:
    """The last branch that drives this generation; None while the newest still does."""
    branches = matrix.driver_branches()
    last = next((row for row in branches if generation >= (sm_number(row.oldest_arch) or 0)), branches[0])
    return None if last == branches[0] else last.branch


def driver_range(cuda: str | None, machine: Machine, matrix: Matrix) -> tuple[str | None, int | None]:
    """The oldest driver for this CUDA on the machine's GPUs, and the last branch if a later one drops any of them."""
    floors = [driver_for_cuda(cuda, machine, matrix), *(matrix.first_driver(gpu.arch) for gpu in machine.gpus)]
    generations = [generation for gpu in machine.gpus if (generation := sm_number(gpu.arch))]
    oldest = max(filter(None, floors), key=release, default=None)
    return oldest, last_branch(matrix, min(generations)) if generations else None


def driver_objection(machine: Machine, matrix: Matrix) -> str | None:
    """Why the driver cannot run the GPUs, whatever is installed."""
    driver = machine.driver
    for gpu in machine.gpus:
        generation, first = sm_number(gpu.arch), matrix.first_driver(gpu.arch)
        if generation is None:
            continue
        if driver and first and is_older(driver, first):
            return f"{gpu} needs driver {first} or newer, not {driver}"
        if driver and has_dropped(matrix, driver, generation):
            last = last_branch(matrix, generation)
            return f"driver {driver} no longer supports {gpu}" + (f", whose last branch is {last}" if last else "")
        for other in machine.gpus:
            needed = matrix.first_driver(other.arch)
            if needed and has_dropped(matrix, needed, generation) and last_branch(matrix, generation):
                return f"no one driver runs both {gpu} and {other}"
    return None
