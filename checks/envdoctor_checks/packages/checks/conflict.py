"""Distributions that overwrite or hide one another within one folder."""

import re
from collections.abc import Iterator, Sequence

from envdoctor.sdk.checking import CAPABILITIES, Context, Finding, Fix, Uninstall, check
from envdoctor.sdk.facts import Claimant, Overlap, Packages, Snapshot, Unknown, known
from envdoctor.sdk.tables import catalogue
from envdoctor.sdk.versions import minor, release, satisfies
from envdoctor_checks.packages.checks.common import (
    SYMPTOMS,
    blocked_by,
    by_cause,
    reinstall,
    requirers,
    subjects_of,
    tests_of,
    torch_import_faults,
)

_CUDA_MAJOR = re.compile(r"-cu(?:da)?(1\d)")


@check(
    "package-conflict",
    what="Two distributions claim the same files or the same module, with different content.",
    why="Installers let one wheel overwrite another without a word, and `pip check` passes afterwards.",
    fix="Uninstall all the packages that share these files, then install only the one needed.",
    sources=("https://packaging.python.org/en/latest/specifications/recording-installed-packages/",),
    guards=("import",),
    outranks=(
        *SYMPTOMS,
        "install-damaged",
        "package-shadowed",
        "triton-ptx-version",
        "triton-ptxas-arch",
        "triton-gpu-too-old",
    ),
)
def package_conflict(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if isinstance(snapshot.integrity, Unknown) and (packages := known(snapshot.packages)):
        yield from _from_names(snapshot, packages)
    overlaps = context.need(snapshot.integrity).overlaps
    yield from (_hidden_module(overlap) for overlap in overlaps if overlap.hides_module)
    for group in by_cause([overlap for overlap in overlaps if not overlap.hides_module]):
        yield _overwritten(snapshot, group)


def _sides(snapshot: Snapshot, groups: Sequence[Sequence[Claimant]]) -> tuple[list[Claimant], list[Claimant]]:
    """The one to keep of each group, and all the others."""
    keepers = [_rightful(snapshot, claimants) for claimants in groups]
    return keepers, [claimant for claimants in groups for claimant in claimants if claimant not in keepers]


def _overwritten(snapshot: Snapshot, overlaps: list[Overlap]) -> Finding:
    groups = [overlap.claimants for overlap in overlaps]
    keepers, intruders = _sides(snapshot, groups)
    modules, names = overlaps[0].modules, [claimant.name for claimant in (*keepers, *intruders)]
    overwritten = any(keeper.lost for keeper in keepers)
    stops_torch = any(_stops_torch(snapshot, keeper) for keeper in keepers)
    breaks = overwritten and _breaks(snapshot, keepers[0], intruders, modules)
    kept, others = _listed([keeper for keeper in keepers if keeper.lost] or keepers), _listed(intruders)
    if stops_torch:
        title = f"torch cannot be imported: {others} has overwritten libraries of {kept}"
    elif overwritten:
        title = f"{kept} {'will not work' if breaks else 'is not intact'}: {others} has overwritten its files"
    else:
        title = f"{kept} shares its files with {others}; removing either will break the other"
    evidence = [line for claimants in groups for line in _losses(claimants)][:6]
    evidence += [
        f"{user.name} requires {user.requirement_on(keeper.name)}"
        for keeper in keepers[:1]
        for user in requirers(snapshot, keeper.name)[:1]
    ]
    return Finding(
        "package-conflict",
        "error" if stops_torch or breaks else "warning",
        "inspected",
        title,
        (*evidence, f"they are installed in {overlaps[0].folder}"),
        (_fix(snapshot, keepers, intruders),),
        blocks=CAPABILITIES if stops_torch else blocked_by(modules) if breaks else (),
        subjects=subjects_of(names, modules),
        predicts=("import:torch",) if stops_torch else (),
        explains=tests_of(("torch",) if stops_torch else modules),
    )


def _stops_torch(snapshot: Snapshot, keeper: Claimant) -> bool:
    guilty = (copy for fault in torch_import_faults(snapshot) for copy in (fault.winner, fault.needed_by) if copy)
    return keeper.lost_binary and any(keeper.name in copy.owners for copy in guilty)


def _breaks(snapshot: Snapshot, keeper: Claimant, intruders: list[Claimant], modules: tuple[str, ...]) -> bool:
    """Whether a Python package is now a mixture of two releases, or has lost the build that was asked for."""
    if keeper.lost_binary and modules != ("triton",) and any(_is_special_build(keeper, each) for each in intruders):
        return True
    if keeper.lost_binary and keeper.name.startswith("nvidia-cudnn"):
        # torch refuses an older cuDNN at its first use on a GPU.
        older = any(release(each.version)[:2] < release(keeper.version)[:2] for each in intruders)
        return older and bool(snapshot.target or known(snapshot.gpus))
    if any(result.key.startswith("triton-") for result in snapshot.ran) and modules == ("triton",):
        return False
    # A stale record of the same name shows that the version has moved, which is for other checks to judge.
    rivals = [each for each in intruders if each.name != keeper.name and minor(each.version) != minor(keeper.version)]
    return keeper.lost_python and bool(rivals) and modules != ("nvidia",)


def _losses(claimants: Sequence[Claimant]) -> Iterator[str]:
    if not any(claimant.lost for claimant in claimants):
        yield f"{_listed(claimants)} are recorded side by side"
    for claimant in claimants:
        if claimant.lost:
            others = _listed([other for other in claimants if other != claimant])
            more = f" and {claimant.lost - 1} more" if claimant.lost > 1 else ""
            yield f"{claimant.examples[0]}{more}: recorded by {claimant}, but the content is that of {others}"


def _hidden_module(overlap: Overlap) -> Finding:
    (hidden, package), module = overlap.claimants, overlap.modules[0]
    return Finding(
        "package-conflict",
        "warning",
        "inspected",
        f"`import {module}` gets {package}, which hides the module of {hidden}",
        (f"in {overlap.folder}, the package {module}/ comes before {module}.py",),
        (Fix(f"remove {package.name}", (Uninstall((package.name,)),)),),
        subjects=(hidden.name, package.name),
        explains=tests_of(overlap.modules),
    )


def _from_names(snapshot: Snapshot, packages: Packages) -> Iterator[Finding]:
    rivals: dict[str, dict[str, Claimant]] = {}
    for each in packages.distributions:
        if provided := catalogue.files_shared_by(each.name):
            rivals.setdefault(provided, {}).setdefault(each.name, Claimant(each.name, each.version))
    families: dict[str, list[list[Claimant]]] = {}
    for provided, by_name in rivals.items():
        if len(rival := list(by_name.values())) > 1:
            families.setdefault("nvidia" if rival[0].name.startswith("nvidia-") else provided, []).append(rival)
    for module, groups in families.items():
        keepers, intruders = _sides(snapshot, groups)
        yield Finding(
            "package-conflict",
            "warning",
            "documented",
            f"{_listed(intruders)} may have overwritten files of {_listed(keepers)}",
            tuple(f"{_listed(claimants)} install into the same folder" for claimants in groups[:6]),
            (_fix(snapshot, keepers, intruders),),
            subjects=subjects_of((claimant.name for claimant in (*keepers, *intruders)), (module,)),
        )


def _fix(snapshot: Snapshot, keepers: list[Claimant], intruders: list[Claimant]) -> Fix:
    kept = {keeper.name for keeper in keepers}
    # pip removes one record of a name at a time, so a name that is recorded twice is uninstalled twice.
    twice = [Uninstall((each.name,)) for each in intruders if each.name in kept]
    removal = Uninstall(tuple(dict.fromkeys(each.name for each in intruders)))
    return Fix(
        f"remove {_listed(intruders)}, then reinstall {_listed(keepers)}",
        (removal, *twice, *(reinstall(snapshot, keeper.name, keeper.version) for keeper in keepers)),
    )


def _listed(claimants: Sequence[Claimant]) -> str:
    return " and ".join(map(str, claimants)) if len(claimants) < 3 else f"{claimants[0]} and {len(claimants) - 1} more"


def _rightful(snapshot: Snapshot, claimants: Sequence[Claimant]) -> Claimant:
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
            any(_is_special_build(claimant, other) for other in claimants),
            len(content),
            -claimant.lost,
            release(claimant.version),
        )

    return max(claimants, key=merit)


def _is_special_build(claimant: Claimant, plain: Claimant) -> bool:
    """onnxruntime-gpu can stand in for onnxruntime, whoever requires that, but not the other way round."""
    return claimant.name.startswith(f"{plain.name}-")
