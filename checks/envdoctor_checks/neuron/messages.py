"""Error messages that are Neuron's only beside its packages or its chips."""

from dataclasses import replace

from envdoctor.sdk.checking import Context
from envdoctor.sdk.facts import Snapshot
from envdoctor_checks.messages.checks.reading import Reading, saw

_PACKAGES = ("torch-neuronx", "libneuronxla", "neuronx-cc")


def narrow(context: Context, reading: Reading) -> Reading:
    snapshot = context.snapshot
    if reading.signature == "module-build":
        return replace(reading, causes=("neuron-driver" if reading.value("neuron") else "driver-missing",))
    is_here = any(map(snapshot.distribution, _PACKAGES)) or saw(snapshot, "neuron-named")
    if reading.causes[0] == "xla-version-mismatch" and is_here:
        reading = reading.preferring("neuron-version-mismatch")
    elif "neuron-wrong-chip" in reading.causes and _is_for_another_chip(reading, snapshot):
        return reading.means("the Neuron package is for another chip than this instance's", "neuron-wrong-chip")
    others = tuple(cause for cause in reading.causes if cause != "neuron-version-mismatch")
    return replace(reading, causes=others) if others and snapshot.distribution("libtpu") else reading


def _is_for_another_chip(reading: Reading, snapshot: Snapshot) -> bool:
    chips = {gpu.arch for gpu in snapshot.gpus_of("aws") if gpu.arch}
    importer = reading.value("importer")
    by_inf1_part = importer == "torch_neuron" or reading.signature == "neuron-daemon"
    if chips and "inf1" not in chips:
        return by_inf1_part or snapshot.distribution("torch-neuron") is not None
    return chips == {"inf1"} and importer == "torch_neuronx"
