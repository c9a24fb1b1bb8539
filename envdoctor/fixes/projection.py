"""The snapshot that an environment would give after some steps, as far as the tables can tell."""

from collections.abc import Sequence
from dataclasses import replace

from envdoctor.fixes.steps import variable_changes
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.fact import Unknown, known
from envdoctor.model.fix import Install, Rebuild, Step, Uninstall
from envdoctor.model.python import Distribution, Packages, Requirement
from envdoctor.model.runtime import Torch
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.triton import TRITON_DISTRIBUTIONS, Triton

_NOT_INSTALLED_YET = Unknown("the new versions are not installed yet")


def project(snapshot: Snapshot, steps: Sequence[Step], matrix: Matrix, build: TorchBuild | None = None) -> Snapshot:
    """`build` is the torch that the steps install, if they install one."""
    packages = known(snapshot.packages) or Packages(complete=False)
    after = {distribution.name: distribution for distribution in reversed(packages.distributions)}
    for step in steps:
        if isinstance(step, Uninstall):
            after = {name: distribution for name, distribution in after.items() if name not in step.names}
        elif isinstance(step, Rebuild):
            after[step.name] = Distribution(step.name, step.version)
        elif isinstance(step, Install):
            after |= {name: _from_matrix(name, version, matrix) for name, version in step.versions.items()}
    if build:
        archs = build.archs if build.archs or build.backend == "cpu" else _NOT_INSTALLED_YET
        snapshot = replace(snapshot, torch=Torch(build.name, build.backend, build.cuda, archs=archs))
        if triton := _triton_of(build, snapshot, matrix):
            after["triton"] = triton
    variables = {**(known(snapshot.variables) or {}), **variable_changes(steps)}
    tritons = [after[name] for name in TRITON_DISTRIBUTIONS if name in after]
    return replace(
        snapshot,
        # Like pasted text, it is partial and rests on the tables.
        origin="pasted",
        variables={name: value for name, value in variables.items() if value is not None},
        packages=Packages(tuple(after.values()), complete=False),
        triton=Triton(tritons[0].version) if tritons else _NOT_INSTALLED_YET,
        integrity=_NOT_INSTALLED_YET,
        loading=_NOT_INSTALLED_YET,
        extensions=_NOT_INSTALLED_YET,
        imports=_NOT_INSTALLED_YET,
        gpu_code=tuple(
            code
            for code in known(snapshot.gpu_code) or ()
            if after.get(code.name) is packages.get(code.name) and not (build and code.follows_torch)
        ),
        smoke=(),
        symptoms=(),
        paste=snapshot.paste and replace(snapshot.paste, failures=(), installs=(), lock=None),
    )


def _from_matrix(name: str, version: str, matrix: Matrix) -> Distribution:
    release = matrix.package_release(name, version)
    if release is None:
        return Distribution(name, version)
    pins = {**release.pins, **({"torch": release.torch} if release.torch and release.declared else {})}
    return Distribution(name, version, requires=tuple(Requirement(*item) for item in pins.items()))


def _triton_of(build: TorchBuild, snapshot: Snapshot, matrix: Matrix) -> Distribution | None:
    """The Triton that the installer will bring along."""
    release, python = matrix.torch_release(build.version), known(snapshot.python)
    if not (release and build.cuda and build.platform.startswith("linux")):
        return None
    triton = matrix.companion_for("triton", build.version)
    return Distribution("triton", triton.version) if triton and (not python or release.triton_for(python.tag)) else None
