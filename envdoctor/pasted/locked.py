"""The snapshot of what a lock file installs: what it lists, what that implies, and what it cannot show."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.matrix import Matrix
from envdoctor.model.fact import Unknown, known
from envdoctor.model.lock import BEYOND_A_LOCK
from envdoctor.model.python import Distribution
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.triton import Triton
from envdoctor.model.variants import names_a_build
from envdoctor.model.versions import release
from envdoctor.pasted.assembly import assemble
from envdoctor.pasted.pins import LockReading, builds_of, is_pypi, notes_of

_TRITON_WITHOUT_SETUPTOOLS = (3, 3)


def snapshot_of(reading: LockReading, matrix: Matrix) -> Snapshot:
    snapshot = assemble(notes_of(reading, matrix), matrix)
    if packages := known(snapshot.packages):
        listed = tuple(_as_installed(each, reading, matrix) for each in packages.distributions)
        snapshot = replace(snapshot, packages=replace(packages, distributions=listed))
    assert snapshot.paste
    return replace(
        snapshot,
        paste=replace(snapshot.paste, unsettled=(*snapshot.unsettled, *_doubts(snapshot, reading, matrix))),
        python=known(snapshot.python) or BEYOND_A_LOCK,
        system=known(snapshot.system) or BEYOND_A_LOCK,
        triton=_triton(snapshot, reading, matrix) or snapshot.triton,
        variables=BEYOND_A_LOCK,
        resources=BEYOND_A_LOCK,
        integrity=BEYOND_A_LOCK,
        loading=BEYOND_A_LOCK,
        extensions=BEYOND_A_LOCK,
        imports=BEYOND_A_LOCK,
        toolchain=BEYOND_A_LOCK,
    )


def is_apart_from_torch(name: str, reading: LockReading) -> bool:
    """Whether torch is tied to the index of one build, and this package is left to PyPI."""
    groups, lock = reading.by_python[0], reading.lock
    own, torch = groups.get(name, []), groups.get("torch", [])
    if not own or not any((entry.index and not is_pypi(entry.index)) or entry.wheel for entry in torch):
        return False
    if lock.is_resolved:
        return is_pypi(own[0].index)
    is_tied = any((entry.index and not is_pypi(entry.index)) or entry.location for entry in own)
    return lock.format == "pyproject.toml" and not is_tied and not any(names_a_build(each.url) for each in lock.sources)


def _as_installed(package: Distribution, reading: LockReading, matrix: Matrix) -> Distribution:
    if any(entry.conda for entry in reading.by_python[0].get(package.name, ())):
        return replace(package, installer="conda")
    row = matrix.package_release(package.name, package.version)
    is_built_for_cuda = row and row.per_variant and row.cuda and reading.platform == "linux-x86_64"
    if row and is_built_for_cuda and "+" not in package.version and is_apart_from_torch(package.name, reading):
        # PyPI drops the tag that tells which CUDA it is built for.
        major, minor = (*release(row.cuda), 0)[:2]
        return replace(package, version=f"{package.version}+cu{major}{minor}")
    return package


def _triton(snapshot: Snapshot, reading: LockReading, matrix: Matrix) -> Triton | None:
    triton, torch = known(snapshot.triton), snapshot.distribution("torch")
    if torch and not triton and torch.requirement_on("triton") and not reading.lock.is_resolved:
        brought = matrix.companion_for("triton", torch.version)
        triton = Triton(brought.version) if brought else None
    if triton is None or matrix.triton_release(triton.version) is None:
        return triton
    lacks_setuptools = release(triton.version) < _TRITON_WITHOUT_SETUPTOOLS and not snapshot.distribution("setuptools")
    tools = Unknown("this Triton imports setuptools, which the file does not pin")
    return replace(triton, routes=BEYOND_A_LOCK, tools=tools if lacks_setuptools else BEYOND_A_LOCK)


def _doubts(snapshot: Snapshot, reading: LockReading, matrix: Matrix) -> Iterator[str]:
    """Where the NVIDIA wheels in the file are not those of the torch that PyPI would give."""
    torch, lock, groups = known(snapshot.torch), reading.lock, reading.by_python[0]
    entries = groups.get("torch", [])
    if torch is None or not entries or "+" in torch.version or any(each.conda or each.location for each in entries):
        return
    on_pypi = next((build for build in builds_of(torch.version, reading.platform, matrix) if build.on_pypi), None)
    if not (on_pypi and on_pypi.cuda and torch.cuda):
        return
    names_an_index = lock.sources or any(entry.index for entry in entries)
    if torch.variant != on_pypi.variant and not names_an_index:
        yield (
            f"{entries[0].place}: the NVIDIA wheels beside it are those of the {torch.variant} build, "
            f"but PyPI gives {on_pypi.variant}: compile the file again, or pin the build"
        )
    # Poetry reads the dependencies of one wheel, which may be another platform's.
    if lock.format == "poetry.lock" and not any(name.startswith("nvidia-") for name in groups):
        yield f"{entries[0].place}: Poetry has left out the NVIDIA wheels that this torch loads"
