"""What all the Neuron rules ask of a snapshot and of the table of releases."""

from collections.abc import Mapping
from typing import NamedTuple

from envdoctor.sdk.facts import Distribution, Gpu, Snapshot, known
from envdoctor.sdk.tables import Matrix, words
from envdoctor.sdk.versions import minor, public, release
from envdoctor_checks.neuron.facts import Neuron, is_native, real

SDK_SOURCE = "https://github.com/aws-neuron/aws-neuron-sdk"
NATIVE_SOURCE = "https://github.com/aws-neuron/torch-neuronx"
LESS_SPECIFIC = ("requirement-unmet", "extension-abi", "xla-version-mismatch", "xla-runtime")
ON_CHIP = ("*:neuron",)
IMPORTS = ("import:torch-neuronx", "import:torch-neuron", "import:torch-xla")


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
