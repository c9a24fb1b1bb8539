"""TPUs, and what torch_xla needs to reach them."""

from dataclasses import field

from envdoctor.sdk.facts import INCIDENTAL, DeviceFile, FilePath, Gpu, Packages, frozen


@frozen
class Xla:
    gpus: tuple[Gpu, ...] = field(default=(), metadata=INCIDENTAL)
    # The TPUs' device nodes that exist, and those of them that this user cannot open.
    nodes: tuple[FilePath, ...] = ()
    closed_nodes: tuple[FilePath, ...] = ()
    # The ids of the processes that have one open.
    holders: tuple[int, ...] = ()
    # A libtpu that comes before the package: the one that TPU_LIBRARY_PATH names, or one inside torch_xla.
    own_libtpu: FilePath | None = None
    own_libtpu_exists: bool = True
    # Why each of `closed_nodes` is closed.
    refusals: tuple[DeviceFile, ...] = ()


def drives_another_chip(packages: Packages | None) -> bool:
    """Beside one of these, torch_xla drives a Neuron chip and is judged as a part of that stack."""
    return packages is not None and any(map(packages.get, ("torch-neuronx", "libneuronxla")))
