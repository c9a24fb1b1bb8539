"""Which of several overlapping distributions belongs there, and which are known to overlap from their names alone."""

import re
from collections.abc import Iterator, Sequence

from envdoctor.sdk.facts import Claimant, Packages, Snapshot, known
from envdoctor.sdk.tables import catalogue
from envdoctor.sdk.versions import release, satisfies
from envdoctor_checks.packages.checks.common import requirers

_CUDA_MAJOR = re.compile(r"-cu(?:da)?(1\d)")


def rightful(snapshot: Snapshot, claimants: Sequence[Claimant]) -> Claimant:
    torch = known(snapshot.torch)
    cuda = (torch.cuda or "").partition(".")[0] if torch else ""

    def merit(claimant: Claimant) -> tuple[object, ...]:
        content = [
            each.name
            for each in requirers(snapshot, claimant.name)
            if (wanted := each.requirement_on(claimant.name)) and satisfies(claimant.version, wanted.specifier)
        ]
        major = _CUDA_MAJOR.search(claimant.name)
        return (
            "torch" in content,
            major is not None and major[1] == cuda,
            any(is_special_build(claimant, other) for other in claimants),
            len(content),
            -claimant.lost,
            release(claimant.version),
        )

    return max(claimants, key=merit)


def is_special_build(claimant: Claimant, plain: Claimant) -> bool:
    """onnxruntime-gpu can stand in for onnxruntime, whoever requires that, but not the other way round."""
    return claimant.name.startswith(f"{plain.name}-")


def listed_rivals(packages: Packages) -> Iterator[tuple[str, list[Claimant]]]:
    """Groups that overlap, each with the name of what they all provide."""
    groups: dict[str, dict[str, Claimant]] = {}
    for each in packages.distributions:
        if provided := catalogue.files_shared_by(each.name):
            groups.setdefault(provided, {}).setdefault(each.name, Claimant(each.name, each.version))
    return ((provided, list(group.values())) for provided, group in groups.items() if len(group) > 1)
