"""Turns "a torch that suits" and "the release made for this torch" into exact versions, near the installed ones."""

import re
from collections.abc import Iterator, Sequence

from envdoctor.compatibility.machine import machine_of
from envdoctor.fixes.amd import override_steps
from envdoctor.fixes.solver import Pin, Selection, Solver
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix, TorchBuild
from envdoctor.matrix.traits import TRAITS
from envdoctor.model.fact import known
from envdoctor.model.fix import ChangeTorch, Install, Step, Uninstall
from envdoctor.model.python import Packages
from envdoctor.model.pytorch import Torch
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.triton import setuptools_pin
from envdoctor.model.versions import public, release

# torch brings its own Triton.
COMPANIONS = tuple(name for name, traits in TRAITS.items() if not traits.application and name != "triton")
# What people came for. These move only when no torch that they accept will do.
_APPLICATIONS = tuple(name for name, traits in TRAITS.items() if traits.application)
_CUDA_MAJOR_IN_NAME = re.compile(r"nvidia-.*-cu(\d+)")
_MINORS_IN_TORCH_1 = 14


class Collision(Exception):
    """No versions satisfy everything. The message says which constraints collide."""


@frozen
class TorchMove:
    selection: Selection
    steps: tuple[Step, ...]


def torch_moves(changes: Sequence[ChangeTorch], snapshot: Snapshot, matrix: Matrix) -> Iterator[TorchMove]:
    """Moves that meet all the changes at once, nearest first. Raises Collision if there is none."""
    torch, machine = known(snapshot.torch), machine_of(snapshot)
    wishes = [f">={change.at_least}" for change in changes if change.at_least]
    wishes += [change.within for change in changes if change.within]
    reinstall = any(change.reinstall for change in changes)
    may_stay = all(change.reinstall for change in changes)
    solvers = []
    for movable in dict.fromkeys(_installed(snapshot, names) for names in (COMPANIONS, COMPANIONS + _APPLICATIONS)):
        pins = pins_on(snapshot, ("torch", *movable)) + [Pin("torch", wish, "the fix") for wish in wishes]
        pins += _undeclared_pins(snapshot, matrix, movable)
        versions = {name: public(found.version) for name in movable if (found := snapshot.distribution(name))}
        solvers.append(Solver(matrix, machine, movable, pins, versions))
    builds = [build for build in solvers[0].candidates() if may_stay or not _is_installed(build, torch)]
    builds.sort(key=lambda build: _distance(build, torch))
    overrides = [step for step in override_steps(machine, matrix) if snapshot.variable(step.name) != step.value]
    found_any = False
    for solver in solvers:
        for selection in solver.solutions(builds):
            found_any = True
            yield TorchMove(
                selection,
                (*steps_to(selection, snapshot, reinstall), *for_its_triton(selection.build, snapshot), *overrides),
            )
    if not found_any:
        raise Collision(solvers[-1].why_none(builds))


def match_torch(name: str, snapshot: Snapshot, matrix: Matrix) -> tuple[Step, ...]:
    """The release of a package that is made for the installed torch, if that is a build that the matrix knows."""
    torch, machine = known(snapshot.torch), machine_of(snapshot)
    builds = matrix.torch_builds(torch.version) if torch else ()
    ours = [build for build in builds if build.platform == machine.platform and _is_installed(build, torch)]
    if torch is None or not ours:
        raise Collision(f"no release of {name} is known to be made for this torch")
    selection = Solver(matrix, machine, [name], pins_on(snapshot, [name])).select(max(ours, key=lambda b: b.on_pypi))
    if isinstance(selection, str):
        raise Collision(f"torch {torch.version} {selection}")
    return tuple(selection.installs([name], reinstall=_looks_installed(name, selection, snapshot)))


def pins_on(snapshot: Snapshot, moving: Sequence[str]) -> list[Pin]:
    """What the distributions that stay ask of those that move."""
    packages, names = known(snapshot.packages) or Packages(), set(moving)
    return [
        Pin(name, requirement.specifier, str(asker))
        for name in dict.fromkeys(moving)
        for asker in packages.requiring(name)
        if asker.name not in names and (requirement := asker.requirement_on(name)) and requirement.specifier
    ]


def _undeclared_pins(snapshot: Snapshot, matrix: Matrix, moving: Sequence[str]) -> Iterator[Pin]:
    """torch-xla needs one torch and does not say so."""
    for name in _APPLICATIONS:
        found = snapshot.distribution(name) if name not in moving else None
        row = matrix.package_release(name, found.version) if found else None
        if row and row.torch and not row.declared:
            yield Pin("torch", row.torch, str(found))


def _installed(snapshot: Snapshot, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(filter(snapshot.distribution, names))


def _is_installed(build: TorchBuild, torch: Torch | None) -> bool:
    return torch is not None and public(torch.version) == build.version and torch.variant in (build.variant, None)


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
    torch = known(snapshot.torch)
    same_variant = torch is None or torch.variant in (selection.build.variant, None)
    per_variant = ["torch", *(package.name for package in selection.packages if package.per_variant)]
    replaced = ["torch"] * reinstall if same_variant else per_variant
    leftovers = _leftovers(selection.build, snapshot)
    return (
        *([Uninstall(leftovers)] if leftovers else []),
        *selection.installs((name for name in replaced if _looks_installed(name, selection, snapshot)), True),
        *selection.installs(selection.versions),
    )


def for_its_triton(build: TorchBuild, snapshot: Snapshot) -> tuple[Install, ...]:
    """What the Triton that comes with this build imports without declaring it, if the environment lacks that."""
    python = known(snapshot.python)
    if not (python and python.executable) or "setuptools" in python.modules:
        return ()
    has_old_triton = build.cuda and build.platform == "linux-x86_64" and (2,) <= release(build.version) < (2, 7)
    torch_declares_it = release(build.version) >= (2, 5) and release(python.version) >= (3, 12)
    return (Install((setuptools_pin(python.version),)),) if has_old_triton and not torch_declares_it else ()


def _leftovers(build: TorchBuild, snapshot: Snapshot) -> tuple[str, ...]:
    """The old torch's wheels that share files with the new one's under another name. They must go first."""
    old, torch = snapshot.distribution("torch"), known(snapshot.torch)
    if old is None or torch is None or build.variant == "cpu":
        return ()
    changes_vendor = (torch.backend == "cuda") != bool(build.cuda)

    def collides(name: str) -> bool:
        if major := _CUDA_MAJOR_IN_NAME.fullmatch(name):
            return bool(build.cuda) and (int(major[1]),) != release(build.cuda)[:1]
        return "triton" in name and (changes_vendor or name.startswith("pytorch-"))

    return _installed(snapshot, [requirement.name for requirement in old.requires if collides(requirement.name)])
