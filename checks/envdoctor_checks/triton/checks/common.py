"""What the Triton checks share."""

from collections.abc import Iterable

from envdoctor.sdk.checking import Basis, Context, Finding, Fix, Severity
from envdoctor.sdk.facts import TRITON_DISTRIBUTIONS, PtxasRoute, Snapshot, Torch, Triton, Unknown, known
from envdoctor.sdk.tables import PackageRelease

# The smoke tests that put a kernel on a GPU.
_GPU_TESTS = ("triton-run:*", "torch-compile:cuda*")


def installed_triton(context: Context) -> Triton | None:
    """The probed Triton or, failing that, what a list of packages says of it."""
    snapshot = context.snapshot
    if isinstance(snapshot.triton, Unknown):
        listed = [found for name in TRITON_DISTRIBUTIONS if (found := snapshot.distribution(name))]
        if listed:
            return Triton(listed[0].version, distributions=tuple(found.name for found in listed))
        packages = known(snapshot.packages)
        if packages and packages.complete:
            return None
    return context.need(snapshot.triton)


def gpu_torch(snapshot: Snapshot) -> Torch | None:
    """torch, if it is a build that compiles through Triton."""
    torch = known(snapshot.torch)
    return torch if torch and torch.backend in ("cuda", "rocm") else None


def on_windows(snapshot: Snapshot) -> bool:
    system = known(snapshot.system)
    return system.os == "windows" if system else snapshot.distribution("triton-windows") is not None


def has_wheel(snapshot: Snapshot, release: PackageRelease) -> bool:
    """Whether it can be installed here, as far as "here" is known."""
    python, system = known(snapshot.python), known(snapshot.system)
    if python is None:
        return True
    usual = "windows-x86_64" if release.name == "triton-windows" else "linux-x86_64"
    return release.supports(python.tag, system.platform if system else usual, system.glibc if system else None)


def lost_its_own(route: PtxasRoute) -> bool:
    """Triton finds no ptxas, or cannot run the one in its own folder."""
    return route.used is None or (route.used.origin, route.used.verdict) == ("bundled", "unrunnable")


def compile_fault(
    id: str, severity: Severity, title: str, evidence: Iterable[str], *fixes: Fix, basis: Basis = "inspected"
) -> Finding:
    """One that keeps Triton's kernels from the GPU."""
    return Finding(id, severity, basis, title, tuple(evidence), fixes, ("compile",), ("triton",), explains=_GPU_TESTS)
