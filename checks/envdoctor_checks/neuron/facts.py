"""AWS Neuron: the chips, their driver and runtime, and which of the three stacks is installed."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from envdoctor.sdk.facts import INCIDENTAL, DeviceFile, Distribution, FilePath, Gpu, Packages, frozen
from envdoctor.sdk.versions import public, release
from envdoctor_checks.neuron import DISTRIBUTIONS

NeuronStack = Literal["inf1", "xla", "native"]
DRIVER, RUNTIME, COLLECTIVES = "aws-neuronx-dkms", "aws-neuronx-runtime-lib", "aws-neuronx-collectives"
# In a smoke test's detail, before the operators' names.
FELL_BACK = "fell back to the CPU: "
_FIRST_NATIVE = (2, 10)


@frozen
class Neuron:
    # A chip is not `visible` when the driver is loaded and its device node is not here.
    gpus: tuple[Gpu, ...] = field(default=(), metadata=INCIDENTAL)
    driver_loaded: bool = False
    driver: str | None = None
    nodes: tuple[FilePath, ...] = ()
    # Those of them that this user cannot read and write.
    denied: tuple[FilePath, ...] = ()
    # The versions of AWS's deb or rpm packages, by name; None where there is no package database to ask.
    system_packages: Mapping[str, str] | None = None
    # The libnrt that lies where the runtime installs it, or on LD_LIBRARY_PATH.
    runtime_library: FilePath | None = None
    # Why each of `denied` is closed.
    refusals: tuple[DeviceFile, ...] = ()


def is_placeholder(distribution: Distribution) -> bool:
    """PyPI has these names only as 1.0 or 1.0.post1, and no real release has so short a version."""
    return distribution.name in DISTRIBUTIONS and public(distribution.version).partition(".post")[0] == "1.0"


def real(packages: Packages | None, name: str) -> Distribution | None:
    found = packages.get(name) if packages else None
    return found if found and not is_placeholder(found) else None


def is_native(version: str) -> bool:
    return release(version) >= _FIRST_NATIVE


def stack_of(packages: Packages | None) -> NeuronStack | None:
    if neuronx := real(packages, "torch-neuronx"):
        return "native" if is_native(neuronx.version) else "xla"
    if real(packages, "libneuronxla") and real(packages, "torch-xla"):
        return "xla"
    return "inf1" if real(packages, "torch-neuron") else None
