"""The NVIDIA_REQUIRE_* constraints that the container runtime checks before it starts an image.

Spaces separate alternatives, and commas the conditions of one (libnvidia-container, src/cli/dsl.c).
"""

import operator
import re
from collections.abc import Iterator, Mapping

from envdoctor.sdk.checking import Context, Finding, Fix
from envdoctor.sdk.facts import Gpu
from envdoctor.sdk.tables import Matrix
from envdoctor.sdk.versions import parse_sm, release
from envdoctor_checks.nvidia.checks import drivers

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


def unmet_by_target(context: Context, driver: str) -> Iterator[Finding]:
    """Each variable that the target is sure to fail. Without a target, the container has evidently started."""
    snapshot, matrix = context.snapshot, context.matrix
    if not snapshot.target or (snapshot.variable("NVIDIA_DISABLE_REQUIRE") or "").lower() in ("1", "t", "true"):
        return
    branch = matrix.driver_branch(driver)
    machine: dict[str, tuple[str, ...]] = {
        "driver": (driver,) if "." in driver else (f"{driver}.0.1", f"{driver}.999"),
        "cuda": (branch.cuda,) if branch else (),
    }
    devices = [{**machine, **_of_gpu(matrix, gpu)} for gpu in drivers.judged_gpus(snapshot)] or [machine]
    for name in _VARIABLES:
        alternatives = (snapshot.variable(name) or "").split()
        if not alternatives or all(_any_may_hold(alternatives, possible) for possible in devices):
            continue
        first, *others = alternatives
        cuda = re.match(r"cuda>=([0-9.]+)", first)
        yield drivers.device_fault(
            snapshot,
            "driver-too-old",
            f"the container will not start on driver {driver}",
            f"the target fails {name}={first}" + (f" and its {len(others)} alternatives" if others else ""),
            Fix(f"build on a base image for CUDA {branch.cuda} or older") if branch and cuda else None,
            drivers.install_driver(context, drivers.first_branch_with(matrix, cuda[1])) if cuda else None,
            Fix(f'if nothing in the image needs it, end the Dockerfile with ENV {name}=""'),
        )


def _any_may_hold(alternatives: list[str], possible: Possible) -> bool:
    return any(all(_may_hold(condition, possible) for condition in each.lower().split(",")) for each in alternatives)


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
    }[drivers.allows_compat(matrix, [gpu])]
    sm = parse_sm(gpu.arch or "")
    return {"brand": brands, "arch": (f"{sm.major}.{sm.minor}",) if sm else ()}
