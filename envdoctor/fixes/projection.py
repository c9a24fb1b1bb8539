"""The snapshot as it would be after some steps. What only the new files could tell is left to the matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from envdoctor.matrix import Matrix, TorchBuild
from envdoctor.model.fact import Unknown, known
from envdoctor.model.fix import Install, Rebuild, SetVariable, Step, Uninstall, UnsetVariable
from envdoctor.model.python import Distribution, Packages, Requirement
from envdoctor.model.pytorch import Torch
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.triton import TRITON_DISTRIBUTIONS, Triton

_NOT_INSTALLED_YET = Unknown("the new versions are not installed yet")


def variable_changes(steps: Sequence[Step]) -> dict[str, str | None]:
    """None unsets."""
    return {
        step.name: step.value if isinstance(step, SetVariable) else None
        for step in steps
        if isinstance(step, SetVariable | UnsetVariable)
    }


def changed(variables: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**variables, **changes}.items() if value is not None}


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
            after |= {new.name: new for new in (_from_matrix(pin, matrix) for pin in step.pins)}
    if build and (triton := _triton_of(build, snapshot, matrix)):
        after["triton"] = triton
    tritons = [after[name] for name in TRITON_DISTRIBUTIONS if name in after]
    return replace(
        snapshot,
        origin="pasted",
        variables=changed(known(snapshot.variables) or {}, variable_changes(steps)),
        packages=Packages(tuple(after.values()), complete=False),
        torch=_torch_of(build) if build else snapshot.torch,
        triton=Triton(tritons[0].version) if tritons else _NOT_INSTALLED_YET,
        integrity=_NOT_INSTALLED_YET,
        loading=_NOT_INSTALLED_YET,
        extensions=_NOT_INSTALLED_YET,
        imports=_NOT_INSTALLED_YET,
        smoke=(),
        symptoms=(),
        paste=snapshot.paste and replace(snapshot.paste, failures=(), installs=()),
    )


def _from_matrix(pin: str, matrix: Matrix) -> Distribution:
    name, _, version = pin.partition("==")
    release = matrix.package_release(name, version)
    if release is None:
        return Distribution(name, version)
    pins = {**release.pins, **({"torch": release.torch} if release.torch and release.declared else {})}
    return Distribution(name, version, requires=tuple(Requirement(*item) for item in pins.items()))


def _torch_of(build: TorchBuild) -> Torch:
    archs = build.archs if build.archs or build.backend == "cpu" else _NOT_INSTALLED_YET
    return Torch(f"{build.version}+{build.variant}", build.backend, build.cuda, archs=archs)


def _triton_of(build: TorchBuild, snapshot: Snapshot, matrix: Matrix) -> Distribution | None:
    """The Triton that the installer will bring along."""
    release, python = matrix.torch_release(build.version), known(snapshot.python)
    if not (release and build.cuda and build.platform.startswith("linux")):
        return None
    triton = matrix.companion_for("triton", build.version)
    return Distribution("triton", triton.version) if triton and (not python or release.triton_for(python.tag)) else None
