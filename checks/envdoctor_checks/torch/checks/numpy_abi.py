"""NumPy's C interface, against what torch and the rest of the stack were compiled for."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Basis, ChangeTorch, Context, Finding, Fix, Install, check, error
from envdoctor.sdk.facts import Distribution, Snapshot, known
from envdoctor.sdk.tables import LAST_NUMPY_1, machine_of, needs_numpy_1
from envdoctor.sdk.versions import release, satisfies

_ROUND_TRIP = "numpy:round-trip"
_ITS_PYTHONS = ((3, 9), (3, 12))


@check(
    "numpy-abi",
    what="torch or another package of the stack was compiled against NumPy 1 and NumPy 2 is installed, or NumPy is "
    "older than torch was compiled for.",
    why="`tensor.numpy()` and `torch.from_numpy` fail with `Numpy is not available`; other packages fail to import.",
    fix="Install NumPy 1.26.4, or a release of the package that is built for NumPy 2.",
    advice=Fix("upgrade the failing package to a release that was built for NumPy 2 (torch: 2.3 or later)"),
    sources=(
        "https://numpy.org/doc/stable/dev/depending_on_numpy.html",
        "https://github.com/pytorch/pytorch/issues/107302",
    ),
    guards=("import",),
    outranks=("requirement-unmet",),
)
def numpy_abi(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    numpy = context.need(snapshot.packages).get("numpy")
    if numpy is None:
        return
    if release(numpy.version) < (2,):
        yield from _too_old(numpy, snapshot)
        return
    extensions, torch = known(snapshot.extensions), known(snapshot.torch)
    builds = extensions.numpy_builds if extensions else {}
    names = [name for name, major in builds.items() if major == 1]
    basis: Basis = "inspected"
    if torch and "torch" not in builds and needs_numpy_1(torch.version, machine_of(snapshot), context.matrix):
        names, basis = ["torch", *names], "documented"
    if not names:
        return
    first = names[0]
    consequence = "cannot exchange arrays with" if first == "torch" else "cannot be imported beside"
    labels = [
        f"torch {torch.version}" if name == "torch" and torch else str(snapshot.distribution(name)) for name in names
    ]
    yield error(
        f"{labels[0]} {consequence} NumPy {numpy.version}",
        (f"{label} was compiled against NumPy 1, whose C interface NumPy 2 does not keep" for label in labels),
        *numpy_fixes(names, snapshot),
        basis=basis,
        blocks=("import",),
        subjects=("numpy",),
        predicts=(_ROUND_TRIP,) if names == ["torch"] else (),
        explains=(_ROUND_TRIP, *_failures_that_say(snapshot, "Numpy is not available", "_ARRAY_API not found")),
    )


def numpy_fixes(names: list[str], snapshot: Snapshot) -> list[Fix]:
    python, torch = known(snapshot.python), known(snapshot.torch)
    if names != ["torch"]:
        upgrade = Fix(f"install a release of {' and '.join(names)} built for NumPy 2")
    else:
        first = "2.4.1" if snapshot.known_system.os == "windows" else "2.3.0"
        own_build = torch is not None and release(torch.version) >= release(first)
        upgrade = Fix("move to a torch that is built for NumPy 2", (ChangeTorch(at_least=first, reinstall=own_build),))
    if python and not _ITS_PYTHONS[0] <= release(python.version)[:2] <= _ITS_PYTHONS[1]:
        return [upgrade]
    objectors = [
        str(package)
        for package in snapshot.distributions
        if (wish := package.requirement_on("numpy")) and satisfies(LAST_NUMPY_1, wish.specifier) is False
    ]
    against = f", though {objectors[0]} asks for another" if objectors else ""
    downgrade = Fix(f"install the last NumPy 1{against}", (Install((f"numpy=={LAST_NUMPY_1}",)),))
    return [upgrade, downgrade] if objectors and upgrade.steps else [downgrade, upgrade]


def _too_old(numpy: Distribution, snapshot: Snapshot) -> Iterator[Finding]:
    """A build against NumPy 2 also runs on NumPy 1, unless that is older than the interface it asks for."""
    failures = _failures_that_say(snapshot, "module compiled against API version", "compiled against NumPy C-API")
    if _ROUND_TRIP not in failures:
        return
    python = known(snapshot.python)
    newest = "1.24.4" if python and release(python.version) < _ITS_PYTHONS[0] else LAST_NUMPY_1
    title = f"NumPy {numpy.version} is too old for torch"
    evidence = "torch was compiled against a later version of NumPy's C interface"
    fix = Fix("install the last NumPy 1", (Install((f"numpy=={newest}",)),))
    yield error(title, evidence, fix, basis="observed", blocks=("import",), subjects=("numpy",), predicts=failures)


def _failures_that_say(snapshot: Snapshot, *phrases: str) -> tuple[str, ...]:
    """A child's output goes with all its failures, so only the round trip is judged by more than its error."""
    return tuple(
        result.key
        for result in snapshot.smoke
        if result.outcome == "failed"
        and any(phrase in result.detail + (result.output if result.key == _ROUND_TRIP else "") for phrase in phrases)
    )
