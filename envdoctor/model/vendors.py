"""Who makes accelerators, how their architectures are named, and what torch needs to drive them."""

import re
from typing import NamedTuple

from envdoctor.model.variants import Backend


class Vendor(NamedTuple):
    title: str
    # A pattern for the names of its architectures.
    archs: str
    # The build of torch that drives them; None where any build will do.
    backend: Backend | None = None
    # The package that drives them, where torch itself does not.
    package: str | None = None
    # One build serves all its architectures.
    any_arch: bool = False
    # The only platform that has them.
    platform: str | None = None


VENDORS = {
    "nvidia": Vendor("NVIDIA", r"sm_[1-9]\d{1,2}", backend="cuda"),
    "amd": Vendor("AMD", r"gfx[0-9a-f]{3,4}", backend="rocm"),
    "intel": Vendor("Intel", r"xe[0-9a-z-]{0,12}", backend="xpu", any_arch=True),
    "apple": Vendor("Apple", r"apple-silicon", platform="macos-arm64"),
    "aws": Vendor("AWS", r"(?:inf|trn)\d", package="torch-neuronx"),
    "google": Vendor("Google", r"tpu-[0-9a-z]{2,4}", package="torch-xla"),
}


def vendor_of_arch(arch: str) -> str | None:
    return next((name for name, vendor in VENDORS.items() if re.fullmatch(vendor.archs, arch)), None)
