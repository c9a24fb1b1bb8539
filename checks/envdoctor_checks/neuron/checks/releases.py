"""Neuron's releases: which of them the installed parts belong to, and pinned ways to one that fits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from envdoctor.sdk.checking import Context, Fix, Install, Step, Uninstall, by_hand
from envdoctor.sdk.facts import Distribution, Gpu, Snapshot, known
from envdoctor.sdk.tables import PackageRelease, words
from envdoctor.sdk.versions import minor, public, release
from envdoctor_checks.common.system_packages import as_root
from envdoctor_checks.neuron import INDEX
from envdoctor_checks.neuron.facts import COLLECTIVES, DRIVER, RUNTIME, Neuron, is_native, real

SDK_SOURCE = "https://github.com/aws-neuron/aws-neuron-sdk"
ON_CHIP = ("*:neuron",)
IMPORTS = ("import:torch-neuronx", "import:torch-neuron", "import:torch-xla")
INF1_STACK = by_hand(
    "make a new environment, with a Python that torch 1.13 supports, for Inf1's archived stack",
    f"python -m pip install torch-neuron==1.13.1.2.11.13.0 --extra-index-url {INDEX}",
)
# Where the table of releases has another name for a package.
_FIELDS = {
    "torch-neuronx": "torch_neuronx",
    "neuronx-cc": "compiler",
    DRIVER: "driver",
    RUNTIME: "runtime",
    COLLECTIVES: "collectives",
}


class Sdk(NamedTuple):
    """One Neuron release. Sorts by age."""

    number: tuple[int, ...]
    parts: Mapping[str, str]

    def __str__(self) -> str:
        return "Neuron " + ".".join(map(str, self.number))

    def versions(self, name: str) -> tuple[str, ...]:
        return words(self.parts.get(_FIELDS.get(name, name)))

    def newest(self, name: str) -> str | None:
        return next(iter(self.versions(name)), None)


def sdks_of(context: Context, name: str, version: str | None = None) -> list[Sdk]:
    """The releases that shipped this version of a package, or else the installed one. Oldest first."""
    version = version or version_of(context.snapshot, name)
    if version and name == "torch-neuronx":
        # Its own version follows that of torch: two numbers of it on the native stack, and three before.
        version = ".".join(version.split(".")[2 if is_native(version) else 3 :])
    # libneuronxla keeps its minor over many releases.
    key = public if name == "libneuronxla" else minor
    sdks = sorted(Sdk(release(number), row) for number, row in context.table("neuron-releases").items())
    return [sdk for sdk in sdks if version and key(version) in map(key, sdk.versions(name))]


def installed(snapshot: Snapshot, name: str) -> Distribution | None:
    return real(known(snapshot.packages), name)


def torch_version(snapshot: Snapshot) -> str | None:
    torch = snapshot.distribution("torch") or known(snapshot.torch)
    return torch.version if torch and release(torch.version) else None


def version_of(snapshot: Snapshot, name: str) -> str | None:
    """Pasted text lists system packages among the others."""
    neuron, listed = known(snapshot.facts(Neuron)), installed(snapshot, name)
    if neuron and name.startswith("aws-"):
        return (neuron.system_packages or {}).get(name)
    return listed.version if listed else None


def chips(snapshot: Snapshot) -> list[Gpu]:
    """The target's, or else this machine's, hidden ones too."""
    gpus = snapshot.target.gpus if snapshot.target else known(snapshot.host_gpus) or ()
    return [gpu for gpu in gpus if gpu.vendor == "aws"]


def can_keep_torch(context: Context) -> bool:
    """Whether `install_stack` leaves this environment's torch as it is. For Inf1, it makes another environment."""
    row, is_inf1 = _nearest(context), any(chip.arch == "inf1" for chip in chips(context.snapshot))
    return is_inf1 or (row is not None and minor(row.version) == minor(torch_version(context.snapshot)))


def install_stack(context: Context, remove: Sequence[str] = ()) -> Fix:
    """The torch-neuronx that suits the machine and changes least, with what was released beside it."""
    snapshot = context.snapshot
    if any(chip.arch == "inf1" for chip in chips(snapshot)):
        return INF1_STACK
    if (row := _nearest(context)) is None:
        return Fix("no known torch-neuronx suits this Python, glibc and chip; see `envdoctor recommend`")
    xla = installed(snapshot, "torch-xla")
    # torch-neuronx then brings the one that it needs.
    stale = ["torch-xla"] if xla and minor(xla.version) != minor(row.version) else []
    steps: list[Step] = [Uninstall(gone)] if (gone := (*remove, *stale)) else []
    if minor(row.version) != minor(torch_version(snapshot)):
        steps.append(_torch_for(context, row))
    steps.append(Install((f"torch-neuronx=={row.version}{'.*' if row.any_build else ''}", *row.released_with)))
    return Fix(f"install torch-neuronx {row.version} and its release's packages, from AWS's index", tuple(steps))


def _nearest(context: Context) -> PackageRelease | None:
    snapshot = context.snapshot
    python, system = known(snapshot.python), snapshot.known_system
    archs = {chip.arch for chip in chips(snapshot) if chip.arch}
    current, runtimes = version_of(snapshot, "torch-neuronx"), sdks_of(context, RUNTIME)

    def suits(row: PackageRelease) -> bool:
        tag = python.tag if python else row.pythons["linux-x86_64"][0]
        return row.supports(tag, system.platform, system.glibc) and archs <= set(row.chips or archs)

    def nearness(row: PackageRelease) -> tuple[bool, bool, bool]:
        sdks = sdks_of(context, "torch-neuronx", row.version)
        return (
            minor(row.version) == minor(torch_version(snapshot)),
            is_native(row.version) == is_native(current or ""),
            bool(sdks and runtimes) and sdks[0] <= runtimes[-1],
        )

    return max(filter(suits, context.matrix.package_releases("torch-neuronx")), key=nearness, default=None)


def _torch_for(context: Context, row: PackageRelease) -> Install:
    version = (row.torch or "").lstrip("=")
    present = filter(context.snapshot.distribution, ("torchvision", "torchaudio"))
    companions = filter(None, (context.matrix.companion_for(name, version) for name in present))
    pins = (f"torch=={version}", *(f"{each.name}=={each.version}" for each in companions))
    return Install(pins, "cpu" if is_native(row.version) else None)


def install_system_packages(snapshot: Snapshot, summary: str, versions: dict[str, str | None]) -> Fix:
    """Each at a major.minor, or else the newest. The driver is built against the running kernel's headers."""
    system, is_driver = snapshot.known_system, DRIVER in versions
    by_rpm = bool({"amzn", "fedora", "rhel"}.intersection(system.family))
    pinned = "'{}-{}.{}.*'" if by_rpm else "'{}={}.{}.*'"
    names = [pinned.format(name, *release(version)[:2]) if version else name for name, version in versions.items()]
    headers = ["kernel-devel-$(uname -r)" if by_rpm else "linux-headers-$(uname -r)"] if is_driver else []
    install = " ".join(["dnf install -y" if by_rpm else "apt-get install -y --allow-downgrades", *headers, *names])
    where = "on the host, " if is_driver and system.container else ""
    return Fix(f"{where}{summary}, from AWS's Neuron repository", (as_root(system, install),))
