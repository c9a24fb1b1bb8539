"""Known messages about a missing name, which a slip of the program's author gives as well."""

import re
from collections.abc import Callable

from envdoctor.sdk.facts import STANDARD_MODULES
from envdoctor.sdk.tables import in_stack
from envdoctor.sdk.versions import canonical_name
from envdoctor_checks.messages.checks.reading import Reading

_OPEN_TO_SLIPS = ("triton-api", "tensorrt-api", "neuron-api", "libtorch-api", "missing-operator")


def by_author(reading: Reading) -> Reading:
    """Only an installed package's own line shows that the name exists in some release."""
    if reading.symptom.signature not in _OPEN_TO_SLIPS:
        return reading
    misspelt, is_programs = reading.value("misspelt"), _is_programs(reading)
    if misspelt == "case" or (misspelt and (is_programs or not reading.value("frame"))):
        return reading.dismissed()
    return reading.doubted() if is_programs else reading


def _is_programs(reading: Reading) -> bool:
    return any(map(reading.value, ("script", "standard", "relayed")))


def _triton_api(reading: Reading) -> Reading:
    if reading.value("kernel"):
        # The name stands in a kernel, whoever wrote that.
        return reading.doubted()
    if reading.value("frame") == "triton" and not _is_programs(reading):
        return reading.preferring("install-damaged").preferring("package-conflict")
    return reading


def _standard_module(reading: Reading) -> Reading:
    """A path that is not the standard library's settles it. A missing attribute may be the program's own slip."""
    if "has no attribute" not in reading.symptom.text or reading.value("partial"):
        return reading
    by_library = reading.value("standard") or (reading.value("frame") and not _is_programs(reading))
    return reading if by_library else reading.dismissed()


def _renaming(reading: Reading) -> Reading:
    """Python gives this advice for any module beside the script."""
    name = re.split(r"[/\\]", reading.value("file"))[-1].removesuffix(".py")
    return reading if name in STANDARD_MODULES or in_stack(canonical_name(name)) else reading.dismissed()


READERS: dict[str, Callable[[Reading], Reading]] = {
    "triton-api": _triton_api,
    "standard-module": _standard_module,
    "consider-renaming": _renaming,
}
