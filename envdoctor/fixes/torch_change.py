"""Turns "a torch that suits" and "the release made for this torch" into exact versions, near the installed ones."""

import re
from collections.abc import Iterable, Iterator, Sequence

from envdoctor import catalogue
from envdoctor.compatibility.builds import ask_vendors
from envdoctor.compatibility.companions import LAST_NUMPY_1, needs_numpy_1
from envdoctor.compatibility.machine import Machine, machine_of
from envdoctor.fixes.solver import Pin, Selection, Solver
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.fact import known
from envdoctor.model.fix import CONDA_FORGE, WHEELS, ChangeTorch, Install, Step, Uninstall
from envdoctor.model.python import Packages
from envdoctor.model.runtime import Torch
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.triton import setuptools_pin
from envdoctor.model.versions import public, release, satisfies

_CUDA_MAJOR_IN_NAME = re.compile(r"nvidia-.*-cu(\d+)")
_MINORS_IN_TORCH_1 = 14


class Collision(Exception):
    """No versions satisfy everything. The message says which constraints collide."""


def torch_moves(
    changes: Sequence[ChangeTorch], snapshot: Snapshot, matrix: Matrix
) -> Iterator[tuple[Selection, tuple[Step, ...]]]:
    """Those that meet all the changes at once, nearest first, with their steps. Raises Collision if there is none."""
    torch, machine = known(snapshot.torch), machine_of(snapshot)
    solvers = list(_solvers(changes, snapshot, machine, matrix))
    builds = solvers[0].candidates()
    if has_conda_torch(snapshot, CONDA_FORGE):
        builds += solvers[0].candidates(from_conda_forge=True)
    if not all(change.reinstall for change in changes):
        builds = [build for build in builds if not _is_installed(build, snapshot)]
    # Wheels are the last resort in conda's environment.
    builds.sort(key=lambda build: (build.channel is None, *_distance(build, torch)))
    settings = [step for step in ask_vendors(machine, "settings", matrix) if snapshot.variable(step.name) != step.value]
    reinstall = any(change.reinstall for change in changes)
    found_any, refusal = False, None
    for selection in (selection for solver in solvers for selection in solver.solutions(builds)):
        beside = undeclared_needs(selection.build, snapshot, machine, matrix)
        if _meets_pins(beside, snapshot, selection):
            found_any = True
            extra = [Install(beside)] if beside else []
            yield selection, (*steps_to(selection, snapshot, reinstall), *extra, *settings)
        else:
            refusal = f"torch {selection.build.version} needs {' and '.join(beside)}, which another package rules out"
    if not found_any:
        raise Collision(refusal or solvers[-1].why_none(builds))


def _solvers(changes: Sequence[ChangeTorch], snapshot: Snapshot, machine: Machine, matrix: Matrix) -> Iterator[Solver]:
    """The applications, which people came for, move only when no torch that they accept will do."""
    wanted = [Pin("torch", f">={change.at_least}", "the fix") for change in changes if change.at_least]
    wanted += [Pin("torch", change.within, "the fix") for change in changes if change.within]
    released = catalogue.released_packages()
    # torch brings its own Triton.
    installed = {name: found for name in released if name != "triton" and (found := snapshot.distribution(name))}
    applications = [name for name in installed if released[name].application]
    companions = [name for name in installed if name not in applications]
    versions = {name: public(found.version) for name, found in installed.items()}

    pins = [*pins_on(snapshot, ["torch", *companions]), *wanted]
    # torch-xla needs one torch and does not say so.
    for name in applications:
        row = matrix.package_release(name, installed[name].version)
        if row and row.torch and not row.declared:
            pins.append(Pin("torch", row.torch, str(installed[name])))
    yield Solver(matrix, machine, companions, pins, versions)
    if applications:
        movable = companions + applications
        yield Solver(matrix, machine, movable, [*pins_on(snapshot, ["torch", *movable]), *wanted], versions)


def match_torch(name: str, snapshot: Snapshot, matrix: Matrix) -> tuple[Step, ...]:
    """The release of a package that is made for the installed torch, if that is a build that the matrix knows."""
    torch, machine = known(snapshot.torch), machine_of(snapshot)
    unknown = f"no release of {name} is known to be made for this torch"
    if torch is None:
        raise Collision(unknown)
    builds = [*matrix.torch_builds(torch.version)]
    if has_conda_torch(snapshot, CONDA_FORGE):
        builds += matrix.conda_forge_builds()
    ours = [build for build in builds if build.platform == machine.platform and _is_same_build(build, torch)]
    solver, reason = Solver(matrix, machine, [name], pins_on(snapshot, [name])), None
    for build in sorted(ours, key=lambda build: (build.channel is None, not build.on_pypi)):
        selection = solver.select(build)
        if isinstance(selection, Selection):
            if build.channel:
                return (*_removal([name], snapshot, only_wheels=True), *selection.installs([name]))
            return tuple(selection.installs([name], reinstall=_looks_installed(name, selection, snapshot)))
        reason = reason or f"torch {torch.version} {selection}"
    raise Collision(reason or unknown)


def pins_on(snapshot: Snapshot, moving: Sequence[str]) -> list[Pin]:
    """What the distributions that stay ask of those that move."""
    packages, names = known(snapshot.packages) or Packages(), set(moving)
    return [
        Pin(name, requirement.specifier, str(asker))
        for name in dict.fromkeys(moving)
        for asker in packages.requiring(name)
        if asker.name not in names and (requirement := asker.requirement_on(name)) and requirement.specifier
    ]


def _meets_pins(pins: Sequence[str], snapshot: Snapshot, selection: Selection) -> bool:
    versions = Install(tuple(pins)).versions
    held = pins_on(snapshot, [*versions, *selection.versions])
    return all(satisfies(versions[pin.name], pin.specifier) is not False for pin in held if pin.name in versions)


def has_conda_torch(snapshot: Snapshot, channel: str | None = None) -> bool:
    python, torch = known(snapshot.python), snapshot.distribution("torch")
    if python is None or torch is None:
        return False
    return python.kind == "conda" and torch.installer == "conda" and channel in (None, python.conda_channel)


def _is_installed(build: TorchBuild, snapshot: Snapshot) -> bool:
    """A wheel is another build than conda's of the same version and variant."""
    torch = known(snapshot.torch)
    return torch is not None and _is_same_build(build, torch) and bool(build.channel) == has_conda_torch(snapshot)


def _is_same_build(build: TorchBuild, torch: Torch) -> bool:
    # conda-forge adds its build number as `.post300`.
    version = public(torch.version).partition(".post")[0]
    return version == build.version and torch.variant in (build.variant, None)


def _removal(names: Iterable[str], snapshot: Snapshot, only_wheels: bool = False) -> list[Uninstall]:
    """Of those that are installed."""
    installed = filter(None, map(snapshot.distribution, dict.fromkeys(names)))
    going = tuple(each.name for each in installed if not (only_wheels and each.installer == "conda"))
    return [Uninstall(going)] if going else []


def _looks_installed(name: str, selection: Selection, snapshot: Snapshot) -> bool:
    """An installer keeps what it has when the version alone satisfies the pin, whatever its variant."""
    old = snapshot.distribution(name)
    return old is not None and selection.full_version(name) in (old.version, public(old.version))


def _distance(build: TorchBuild, torch: Torch | None) -> tuple[object, ...]:
    """Ties keep the candidates' own order: the newest patch, then PyPI's build."""
    if torch is None:
        return ()
    have, offered = release(torch.version), release(build.version)
    minors = (offered[0] - have[0]) * _MINORS_IN_TORCH_1 + offered[1] - have[1] if len(have) > 1 else 0
    return abs(minors), minors < 0, offered != have, build.variant != torch.variant


def steps_to(selection: Selection, snapshot: Snapshot, reinstall: bool) -> tuple[Step, ...]:
    torch, names = known(snapshot.torch), list(selection.versions)
    if selection.build.channel:
        again = reinstall and _is_installed(selection.build, snapshot)
        return (*_removal(names, snapshot, only_wheels=True), *selection.installs(names, again))
    if has_conda_torch(snapshot):
        return (*_removal([*names, "triton"], snapshot), *selection.installs(names, channel=WHEELS))
    same_variant = torch is None or torch.variant in (selection.build.variant, None)
    if same_variant:
        replaced = ["torch"] if reinstall else []
    else:
        replaced = ["torch", *(package.name for package in selection.packages if package.per_variant)]
    return (
        *_removal(_leftovers(selection.build, snapshot), snapshot),
        *selection.installs((name for name in replaced if _looks_installed(name, selection, snapshot)), True),
        *selection.installs(names),
    )


def undeclared_needs(build: TorchBuild, snapshot: Snapshot, machine: Machine, matrix: Matrix) -> tuple[str, ...]:
    """Pins for what these wheels need and do not declare, unless the environment has it. conda's builds declare all."""
    if build.channel:
        return ()
    python, numpy = known(snapshot.python), snapshot.distribution("numpy")
    version, pins = release(machine.python), []
    # No NumPy 2 exists for Python 3.8.
    may_get_numpy_2 = release(numpy.version) >= (2,) if numpy else version != (3, 8)
    if may_get_numpy_2 and needs_numpy_1(build.version, machine, matrix):
        pins.append(f"numpy=={LAST_NUMPY_1}")
    has_old_triton = build.cuda and build.platform == "linux-x86_64" and (2,) <= release(build.version) < (2, 7)
    torch_declares_it = release(build.version) >= (2, 5) and version >= (3, 12)
    lacks_setuptools = python is not None and python.executable and "setuptools" not in python.modules
    if has_old_triton and lacks_setuptools and not torch_declares_it:
        pins.append(setuptools_pin(machine.python))
    return tuple(pins)


def _leftovers(build: TorchBuild, snapshot: Snapshot) -> list[str]:
    """The old torch's wheels that share files with the new one's under another name. They must go first."""
    old, torch = snapshot.distribution("torch"), known(snapshot.torch)
    if old is None or torch is None or build.variant == "cpu":
        return []
    changes_vendor = (torch.backend == "cuda") != bool(build.cuda)

    def collides(name: str) -> bool:
        if major := _CUDA_MAJOR_IN_NAME.fullmatch(name):
            return bool(build.cuda) and (int(major[1]),) != release(build.cuda)[:1]
        return "triton" in name and (changes_vendor or name.startswith("pytorch-"))

    return [requirement.name for requirement in old.requires if collides(requirement.name)]
