"""envdoctor's built-in checks, a module a family. They are loaded through the same entry point as anyone's."""

from envdoctor.plugin import Plugin
from envdoctor_checks import (
    accelerator,
    cluster,
    extensions,
    imports,
    installs,
    libtorch,
    loader,
    messages,
    mps,
    neuron,
    nvidia,
    packages,
    paste,
    python,
    resources,
    rocm,
    smoke,
    tensorrt,
    toolchain,
    triton,
    xla,
    xpu,
)

_FAMILIES = (
    python,
    packages,
    loader,
    extensions,
    accelerator,
    nvidia,
    triton,
    toolchain,
    resources,
    paste,
    rocm,
    neuron,
    xla,
    xpu,
    mps,
    tensorrt,
    libtorch,
    installs,
    imports,
    messages,
    cluster,
    smoke,
)

PLUGIN = Plugin(checks=tuple(check for family in _FAMILIES for check in family.CHECKS))
