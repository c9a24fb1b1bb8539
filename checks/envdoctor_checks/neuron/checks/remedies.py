"""Pinned ways to a set of Neuron packages that fits."""

from collections.abc import Sequence

from envdoctor.sdk.checking import Context, Fix, Install, Manual, Step, Uninstall
from envdoctor.sdk.facts import Snapshot, System, known
from envdoctor.sdk.tables import PackageRelease
from envdoctor.sdk.versions import minor, release
from envdoctor_checks.common.system_packages import as_root
from envdoctor_checks.neuron import INDEX
from envdoctor_checks.neuron.checks.common import (
    chips,
    installed,
    own_version,
    sdks_with,
    system_version,
    torch_version,
)
from envdoctor_checks.neuron.facts import RUNTIME, is_native

_LAST_FOR_INF1 = "torch-neuron==1.13.1.2.11.13.0"
INF1_STACK = Fix(
    "make a new environment, with a Python that torch 1.13 supports, for Inf1's archived stack",
    (Manual(f"python -m pip install {_LAST_FOR_INF1} --extra-index-url {INDEX}"),),
)


def install_stack(context: Context, remove: Sequence[str] = (), keep_torch: bool = False) -> tuple[Fix, ...]:
    """The torch-neuronx that suits the machine and changes least, with what was released beside it."""
    snapshot = context.snapshot
    if any(chip.arch == "inf1" for chip in chips(snapshot)):
        return (INF1_STACK,)
    row, torch = _nearest(context), minor(torch_version(snapshot))
    if keep_torch and (row is None or minor(row.version) != torch):
        return ()
    if row is None:
        return (Fix("no known torch-neuronx suits this Python, glibc and chip; see `envdoctor recommend`"),)
    xla = installed(snapshot, "torch-xla")
    # torch-neuronx then brings the one that it needs.
    stale = ["torch-xla"] if xla and minor(xla.version) != minor(row.version) else []
    steps: list[Step] = [Uninstall(gone)] if (gone := (*remove, *stale)) else []
    if minor(row.version) != torch:
        steps.append(_torch_for(context, row))
    steps.append(Install((f"torch-neuronx=={row.version}{'.*' * row.any_build}", *row.released_with)))
    return (Fix(f"install torch-neuronx {row.version} and its release's packages, from AWS's index", tuple(steps)),)


def _nearest(context: Context) -> PackageRelease | None:
    snapshot, matrix = context.snapshot, context.matrix
    python, system = known(snapshot.python), known(snapshot.system) or System("linux")
    archs = {chip.arch for chip in chips(snapshot) if chip.arch}
    current = installed(snapshot, "torch-neuronx")
    runtimes = sdks_with(matrix, "runtime", system_version(snapshot, RUNTIME))

    def suits(row: PackageRelease) -> bool:
        tag = python.tag if python else row.pythons["linux-x86_64"][0]
        return row.supports(tag, system.platform, system.glibc) and archs <= set(row.chips or archs)

    def nearness(row: PackageRelease) -> tuple[bool, bool, bool]:
        sdks = sdks_with(matrix, "torch_neuronx", own_version(row.version))
        return (
            minor(row.version) == minor(torch_version(snapshot)),
            is_native(row.version) == bool(current and is_native(current.version)),
            bool(sdks and runtimes) and sdks[0] <= runtimes[-1],
        )

    return max(filter(suits, matrix.package_releases("torch-neuronx")), key=nearness, default=None)


def _torch_for(context: Context, row: PackageRelease) -> Install:
    version = (row.torch or "").lstrip("=")
    present = filter(context.snapshot.distribution, ("torchvision", "torchaudio"))
    companions = filter(None, (context.matrix.companion_for(name, version) for name in present))
    pins = (f"torch=={version}", *(f"{each.name}=={each.version}" for each in companions))
    return Install(pins, "cpu" if is_native(row.version) else None)


def install_system_packages(snapshot: Snapshot, summary: str, versions: dict[str, str | None]) -> Fix:
    """Each at a major.minor, or else the newest. The driver is built against the running kernel's headers."""
    system = known(snapshot.system)
    by_rpm = bool(system and {"amzn", "fedora", "rhel"}.intersection(system.family))
    pinned = "'{}-{}.{}.*'" if by_rpm else "'{}={}.{}.*'"
    names = [pinned.format(name, *release(version)[:2]) if version else name for name, version in versions.items()]
    is_driver = "aws-neuronx-dkms" in versions
    headers = ["kernel-devel-$(uname -r)" if by_rpm else "linux-headers-$(uname -r)"] * is_driver
    install = " ".join(["dnf install -y" if by_rpm else "apt-get install -y --allow-downgrades", *headers, *names])
    where = "on the host, " if is_driver and system and system.container else ""
    return Fix(f"{where}{summary}, from AWS's Neuron repository", (as_root(system, install),))
