"""The NVIDIA_REQUIRE_* constraints that the container runtime checks before it starts an image.

Spaces separate alternatives, and commas the conditions of one (libnvidia-container, src/cli/dsl.c).
"""

import operator
import re
from collections.abc import Iterator, Mapping

from envdoctor.sdk.facts import Gpu, Snapshot
from envdoctor.sdk.tables import Matrix
from envdoctor.sdk.versions import parse_sm, release
from envdoctor_checks.nvidia.checks.common import judged_gpus
from envdoctor_checks.nvidia.checks.drivers import allows_compat

_VARIABLES = ("NVIDIA_REQUIRE_CUDA", "NVIDIA_REQUIRE_DRIVER", "NVIDIA_REQUIRE_ARCH", "NVIDIA_REQUIRE_BRAND")
_CONDITION = re.compile(r"([a-z]+)(!=|[<>]=?|=)(.+)")
_COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

# What each name may stand for on the target. A name that is absent could be anything.
Possible = Mapping[str, tuple[str, ...]]


def unmet_requirements(snapshot: Snapshot, matrix: Matrix, driver: str) -> Iterator[tuple[str, str]]:
    """Each variable that the target is sure to fail, with its value."""
    if (snapshot.variable("NVIDIA_DISABLE_REQUIRE") or "").lower() in ("1", "t", "true"):
        return
    branch = matrix.driver_branch(driver)
    machine: dict[str, tuple[str, ...]] = {
        "driver": (driver,) if "." in driver else (f"{driver}.0.1", f"{driver}.999"),
        "cuda": (branch.cuda,) if branch else (),
    }
    devices = [{**machine, **_of_gpu(matrix, gpu)} for gpu in judged_gpus(snapshot)] or [machine]
    for name in _VARIABLES:
        value = (snapshot.variable(name) or "").strip()
        if value and not all(may_hold(value, possible) for possible in devices):
            yield name, value


def may_hold(expression: str, possible: Possible) -> bool:
    alternatives = expression.lower().split()
    return any(all(_may_hold(condition, possible) for condition in each.split(",")) for each in alternatives)


def _may_hold(condition: str, possible: Possible) -> bool:
    found = _CONDITION.fullmatch(condition)
    if not found or not (values := possible.get(found[1])):
        return True
    compare = _COMPARISONS[found[2]]
    if found[1] == "brand":
        return any(compare(value, found[3]) for value in values)
    return any(compare(_padded(value), _padded(found[3])) for value in values)


def _padded(version: str) -> tuple[int, ...]:
    return (*release(version), 0, 0, 0)[:3]


def _of_gpu(matrix: Matrix, gpu: Gpu) -> Possible:
    """NVML's brand for a product varies with the driver, so each family has several.

    They are nvml.h's NVML_BRAND_* names, as nvidia/cuda images write them. A data-centre GPU may be a virtual one.
    """
    brands = {
        True: ("tesla", "nvidia", "grid", "vapps", "vpc", "vcs", "vws", "cloudgaming"),
        False: ("titan", "titanrtx") if "titan" in gpu.name.lower() else ("geforce", "geforcertx"),
        None: (),
    }[allows_compat(matrix, [gpu])]
    sm = parse_sm(gpu.arch or "")
    return {"brand": brands, "arch": (f"{sm.major}.{sm.minor}",) if sm else ()}
