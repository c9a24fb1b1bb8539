"""Intel GPUs, and what torch needs to reach them."""

from dataclasses import field

from envdoctor.sdk.facts import INCIDENTAL, DeviceFile, Gpu, frozen


@frozen
class IntelGpu:
    name: str
    kernel_driver: str | None = None
    # Its render node, if that exists here.
    node: DeviceFile | None = None

    @property
    def can_open(self) -> bool:
        return self.node is not None and self.node.state == "usable"


@frozen
class Xpu:
    # An integrated GPU counts only beside an XPU build of torch, and one that the matrix does not list never does.
    gpus: tuple[Gpu, ...] = field(default=(), metadata=INCIDENTAL)
    # The same devices, as the system shows them.
    devices: tuple[IntelGpu, ...] = ()
    # The PCI device ids of those that the matrix does not list.
    unlisted: tuple[int, ...] = ()
    # Level Zero's libraries that are not installed.
    missing_libraries: tuple[str, ...] = ()
