"""What stands against one build of torch on one machine."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from envdoctor import catalogue
from envdoctor.compatibility.machine import Machine, driver_for_cuda
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix
from envdoctor.matrix.archs import how_it_runs
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.gpu import Gpu
from envdoctor.model.versions import is_older, release

ObjectionKind = Literal["python", "libc", "macos", "driver", "unknown-code", "no-code", "only-ptx", "dropped"]


# `stand_ins`: the architecture whose code the GPUs must run. `settings`: the steps that make them do so.
# `last_resorts`: advice for when no wheel suits.
_Question = Literal["objections_of_its_own", "stand_ins", "settings", "last_resorts"]


@frozen
class Build:
    """A build of torch, installed or in the tables. Whatever is None or empty is not known."""

    version: str
    variant: str | None = None
    cuda: str | None = None
    archs: tuple[str, ...] = ()
    # What its wheel demands. An installed build has met these.
    pythons: tuple[str, ...] = ()
    glibc: str | None = None


@frozen
class Objection:
    kind: ObjectionKind
    # Follows the build's name: "needs driver 580".
    reason: str
    # The version that would do, or the GPU that it is about.
    needs: str | None = None
    gpu: Gpu | None = None


def builds_for(machine: Machine, listed: Iterable[TorchBuild]) -> list[TorchBuild]:
    """Those of the machine's platform and backend."""
    wanted = (machine.platform, machine.backend)
    return [build for build in listed if build.verified and (build.platform, build.backend) == wanted]


def objections(build: Build | TorchBuild, machine: Machine, matrix: Matrix) -> list[Objection]:
    """Everything against the build. A check reports the kinds that it covers; a build with any is never advised."""
    return [
        *_by_system(build, machine),
        *_by_driver(build, machine, matrix),
        *_by_gpus(build, machine, matrix),
        *ask_vendors(machine, "objections_of_its_own", build, matrix),
    ]


def _by_system(build: Build | TorchBuild, machine: Machine) -> Iterator[Objection]:
    if machine.python and build.pythons and machine.python not in build.pythons:
        yield Objection("python", f"has no wheel for Python {machine.python}")
    if build.glibc and machine.musl:
        yield Objection("libc", "needs glibc, and this Python is built for musl", build.glibc)
    elif build.glibc and machine.glibc and release(machine.glibc) < release(build.glibc):
        yield Objection("libc", f"needs glibc {build.glibc}", build.glibc)


def _by_driver(build: Build | TorchBuild, machine: Machine, matrix: Matrix) -> Iterator[Objection]:
    if machine.jetpack_cuda:
        if release(machine.jetpack_cuda)[:1] < release(build.cuda)[:1]:
            yield Objection("driver", f"needs a JetPack with CUDA {release(build.cuda)[0]}")
        return
    floor = driver_for_cuda(build.cuda, machine, matrix)
    if floor and machine.driver and is_older(machine.driver, floor):
        yield Objection("driver", f"needs driver {floor}", floor)


def _by_gpus(build: Build | TorchBuild, machine: Machine, matrix: Matrix) -> Iterator[Objection]:
    stand_in = next(ask_vendors(machine, "stand_ins", matrix), None)
    for gpu in machine.gpus:
        if gpu.arch is None or catalogue.vendors()[gpu.vendor].any_arch:
            continue
        runs = how_it_runs(build.archs, stand_in or gpu.arch, build.cuda)
        if not build.archs:
            yield Objection("unknown-code", "was built for architectures that are not known", gpu=gpu)
        elif runs != "cubin":
            yield Objection("only-ptx" if runs else "no-code", f"has no code for {gpu}", gpu=gpu)


def ask_vendors(machine: Machine, question: _Question, *arguments: object) -> Iterator[Any]:
    """The answers of the function of this name, in the `builds.py` of each pack whose devices the machine has."""
    makers = {gpu.vendor for gpu in machine.gpus}
    for pack in catalogue.packs().values():
        is_here = pack.vendor and (pack.vendor.name in makers or pack.vendor.platform == machine.platform)
        if is_here and pack.has("builds") and (answer := getattr(pack.part("builds"), question, None)):
            yield from answer(machine, *arguments)
