"""Neuron's releases: which of them the installed parts belong to, and pinned ways to one that fits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from envdoctor.sdk.checking import Context, Fix, Install, Manual, Step, Uninstall
from envdoctor.sdk.facts import Distribution, Gpu, Snapshot, System, known
from envdoctor.sdk.tables import Matrix, PackageRelease, words
from envdoctor.sdk.versions import minor, public, release
from envdoctor_checks.common.system_packages import as_root
from envdoctor_checks.neuron import INDEX
from envdoctor_checks.neuron.facts import RUNTIME, Neuron, is_native, real

SDK_SOURCE = "https://github.com/aws-neuron/aws-neuron-sdk"
ON_CHIP = ("*:neuron",)
IMPORTS = ("import:torch-neuronx", "import:torch-neuron", "import:torch-xla")
_LAST_FOR_INF1 = "torch-neuron==1.13.1.2.11.13.0"
INF1_STACK = Fix(
    "make a new environment, with a Python that torch 1.13 supports, for Inf1's archived stack",
    (Manual(f"python -m pip install {_LAST_FOR_INF1} --extra-index-url {INDEX}"),),
)


class Sdk(NamedTuple):
    """One Neuron release. Sorts by age."""

    number: tuple[int, ...]
    parts: Mapping[str, str]

    def __str__(self) -> str:
        return "Neuron " + ".".join(map(str, self.number))

    def versions(self, part: str) -> tuple[str, ...]:
        return words(self.parts.get(part))


def sdks_with(matrix: Matrix, part: str, version: str | None) -> list[Sdk]:
    """The releases that shipped this version of a part, oldest first; none if it is not known."""
    # libneuronxla keeps its minor over many releases.
    key = public if part == "libneuronxla" else minor
    sdks = sorted(Sdk(release(number), row) for number, row in matrix.rows("neuron-releases").items())
    return [sdk for sdk in sdks if version and key(version) in map(key, sdk.versions(part))]


def own_version(torch_neuronx: str) -> str:
    """What follows the version of torch: two numbers of it on the native stack, and three before."""
    start = 2 if is_native(torch_neuronx) else 3
    return ".".join(map(str, release(torch_neuronx)[start : start + 2]))


def installed(snapshot: Snapshot, name: str) -> Distribution | None:
    return real(known(snapshot.packages), name)


def torch_version(snapshot: Snapshot) -> str | None:
    torch = snapshot.distribution("torch") or known(snapshot.torch)
    return torch.version if torch and release(torch.version) else None


def system_version(snapshot: Snapshot, name: str) -> str | None:
    """Pasted text lists system packages among the others."""
    neuron, listed = known(snapshot.facts(Neuron)), snapshot.distribution(name)
    return (neuron.system_packages or {}).get(name) if neuron else listed.version if listed else None


def chips(snapshot: Snapshot) -> list[Gpu]:
    """The target's, or else this machine's, hidden ones too."""
    gpus = snapshot.target.gpus if snapshot.target else known(snapshot.host_gpus) or ()
    return [gpu for gpu in gpus if gpu.vendor == "aws"]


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
    steps.append(Install((f"torch-neuronx=={row.version}{'.*' if row.any_build else ''}", *row.released_with)))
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
    headers = ["kernel-devel-$(uname -r)" if by_rpm else "linux-headers-$(uname -r)"] if is_driver else []
    install = " ".join(["dnf install -y" if by_rpm else "apt-get install -y --allow-downgrades", *headers, *names])
    where = "on the host, " if is_driver and system and system.container else ""
    return Fix(f"{where}{summary}, from AWS's Neuron repository", (as_root(system, install),))
