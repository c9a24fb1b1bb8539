"""Installations whose files are not as they were recorded: overwritten by another distribution, lost or cut short."""

import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

from envdoctor.sdk.checking import (
    CAPABILITIES,
    Capability,
    ChangeTorch,
    Context,
    Finding,
    Fix,
    MatchTorch,
    Rename,
    Step,
    Uninstall,
    check,
    finding_of,
    warning,
)
from envdoctor.sdk.facts import BadMetadata, Claimant, Damage, DamagedFile, LoadFault, Overlap, Snapshot, Unknown, known
from envdoctor.sdk.tables import catalogue, in_stack
from envdoctor.sdk.versions import minor, public, release, satisfies
from envdoctor_checks.packages.checks.common import (
    SYMPTOMS,
    blocked_by,
    reinstall,
    requirers,
    subjects_of,
    tests_of,
    torch_import_faults,
)

_SHOWN = 4
_TESTED_IMPORTS = ("torch", "triton", "torchvision")
_METADATA_PROBLEMS = {
    "no-metadata": "has no readable METADATA, so whatever asks for its version fails",
    "no-record": "has no readable RECORD, so it can be neither verified, upgraded nor uninstalled",
    "absent": "has no metadata, so installers and version checks take it for absent",
    "leftover": "was being replaced when pip was interrupted",
}
Fault = TypeVar("Fault", Overlap, Damage)
_CUDA_MAJOR = re.compile(r"-cu(?:da)?(1\d)")


def _by_cause(faults: Sequence[Fault]) -> list[list[Fault]]:
    """Installing one CUDA release over another, or removing it, harms a dozen wheels, and is one cause."""
    cuda = [fault for fault in faults if fault.modules == ("nvidia",)]
    return ([cuda] if cuda else []) + [[fault] for fault in faults if fault not in cuda]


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
    if isinstance(snapshot.integrity, Unknown):
        yield from _from_names(snapshot)
    overlaps = context.need(snapshot.integrity).overlaps
    yield from (_hidden_module(overlap) for overlap in overlaps if overlap.hides_module)
    for group in _by_cause([overlap for overlap in overlaps if not overlap.hides_module]):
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
    for user in requirers(snapshot, keepers[0].name)[:1]:
        evidence.append(f"{user.name} requires {user.requirement_on(keepers[0].name)}")
    return finding_of(
        "error" if stops_torch or breaks else "warning",
        title,
        (*evidence, f"they are installed in {overlaps[0].folder}"),
        _fix(snapshot, keepers, intruders),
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
    return warning(
        f"`import {module}` gets {package}, which hides the module of {hidden}",
        f"in {overlap.folder}, the package {module}/ comes before {module}.py",
        Fix(f"remove {package.name}", (Uninstall((package.name,)),)),
        subjects=(hidden.name, package.name),
        explains=tests_of(overlap.modules),
    )


def _from_names(snapshot: Snapshot) -> Iterator[Finding]:
    rivals: dict[str, dict[str, Claimant]] = {}
    for each in snapshot.distributions:
        if provided := catalogue.files_shared_by(each.name):
            rivals.setdefault(provided, {}).setdefault(each.name, Claimant(each.name, each.version))
    families: dict[str, list[list[Claimant]]] = {}
    for provided, by_name in rivals.items():
        if len(rival := list(by_name.values())) > 1:
            families.setdefault("nvidia" if rival[0].name.startswith("nvidia-") else provided, []).append(rival)
    for module, groups in families.items():
        keepers, intruders = _sides(snapshot, groups)
        yield warning(
            f"{_listed(intruders)} may have overwritten files of {_listed(keepers)}",
            (f"{_listed(claimants)} install into the same folder" for claimants in groups[:6]),
            _fix(snapshot, keepers, intruders),
            basis="documented",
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


@check(
    "install-damaged",
    what="Files that a distribution recorded are gone or cut short, or its metadata is corrupt.",
    why="A full disk, an interrupted install or removing an overlapping wheel leaves a package that looks whole.",
    fix="Reinstall the same version.",
    advice=Fix("uninstall the package, delete what is left of its folder, and install it without the cache"),
    sources=("https://packaging.python.org/en/latest/specifications/recording-installed-packages/",),
    guards=("import",),
    outranks=SYMPTOMS,
)
def install_damaged(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    integrity = context.need(snapshot.integrity)
    for group in _by_cause(integrity.damage):
        yield from _damaged(snapshot, group)
    yield from (_bad_metadata(snapshot, problem) for problem in integrity.metadata)


def _damaged(snapshot: Snapshot, group: list[Damage]) -> Iterator[Finding]:
    first, names = group[0], [damage.name for damage in group]
    files = [file for damage in group for file in damage.files]
    stops_torch = any(_explains(file, fault) for fault in torch_import_faults(snapshot) for file in files)
    needed = [file for file in files if _matters(snapshot, file)]
    # conda splits and relocates what a wheel's RECORD lists.
    if first.installer == "conda" and not stops_torch and not any(file.path.endswith(".py") for file in needed):
        return
    modules = ("torch",) if stops_torch or not in_stack(first.name) else first.modules
    uses = tuple(dict.fromkeys(file.needed_for for file in needed if file.needed_for))
    blocks: tuple[Capability, ...] = CAPABILITIES if stops_torch else blocked_by(modules) if "import" in uses else uses
    certain = stops_torch or (in_stack(first.name) and any(map(_stops_import, needed)))
    count = sum(damage.count for damage in group)
    who = f"{first.name} {first.version}" + (f" and {len(group) - 1} more" if len(group) > 1 else "")
    if stops_torch or "import" in uses:
        consequence = "torch cannot be imported" if stops_torch else "it will not import, or not whole"
    else:
        consequence = "torch.compile will fail" if uses == ("compile",) else "whatever uses those files will fail"
    yield finding_of(
        "error" if stops_torch or needed else "warning",
        f"the installation of {who} is damaged: {consequence}",
        (*map(_described, files[:_SHOWN]), f"and {count - _SHOWN} more files" if count > _SHOWN else None),
        Fix(f"reinstall {who}", tuple(reinstall(snapshot, damage.name, damage.version) for damage in group)),
        blocks=blocks,
        subjects=subjects_of(names, first.modules),
        predicts=tuple(f"import:{module}" for module in modules if certain and module in _TESTED_IMPORTS),
        explains=(*tests_of(modules), *(("convolution:*", "backward:*") if "device" in uses else ())),
    )


def _explains(file: DamagedFile, fault: LoadFault) -> bool:
    """A library that is merely shortened loads, unless the loader has found otherwise."""
    if file.harm == "shortened" and fault.kind != "malformed":
        return False
    paths = (fault.library or "", fault.winner.path if fault.winner else "")
    return file.path.rpartition("/")[2].lower() in (path.rpartition("/")[2].lower() for path in paths)


def _matters(snapshot: Snapshot, file: DamagedFile) -> bool:
    if file.needed_for == "device" and not known(snapshot.gpus):
        return False
    triton, program = known(snapshot.triton), file.path.rpartition("/bin/")[2]
    if triton and program.startswith("ptxas"):
        return any(route.program == program and route.lost_its_own for route in known(triton.routes) or ())
    return file.needed_for is not None and file.harm != "shortened"


def _stops_import(file: DamagedFile) -> bool:
    """An emptied or cut module may still import, and a package without its `__init__.py` is a namespace."""
    is_module = file.path.endswith(".py") and not file.path.endswith("__init__.py")
    return is_module and file.needed_for == "import" and file.harm in ("missing", "corrupt")


def _described(file: DamagedFile) -> str:
    if file.harm in ("truncated", "shortened", "empty"):
        return f"{file.path} is {file.harm}: {file.size or 0:,} of {file.recorded_size or 0:,} bytes"
    if file.harm == "unreadable":
        return f"{file.path} has lost its permissions"
    return f"{file.path} is recorded, but {file.harm}"


def _bad_metadata(snapshot: Snapshot, bad: BadMetadata) -> Finding:
    # An installer cannot replace what it cannot uninstall, so the broken metadata goes first.
    steps: list[Step] = [Rename(path, f"{path}.removed") for path in bad.paths if bad.problem != "absent"]
    replaced = bad.problem == "leftover" and snapshot.distribution(bad.name) is not None
    if not replaced:
        steps += _put_back(snapshot, bad)
    return finding_of(
        "info" if replaced else "warning",
        f"{bad.name} {_METADATA_PROBLEMS[bad.problem]}",
        (f"see {path}" for path in bad.paths),
        Fix("remove what pip left behind" if replaced else f"reinstall {bad.name}", tuple(steps)),
        subjects=(bad.name,),
    )


def _put_back(snapshot: Snapshot, bad: BadMetadata) -> list[Step]:
    if bad.version:
        return [reinstall(snapshot, bad.name, bad.version)]
    if bad.name == "torch":
        torch = known(snapshot.torch)
        return [ChangeTorch(within=f"=={public(torch.version)}" if torch else None, reinstall=True)]
    return [MatchTorch(bad.name)] if bad.name.startswith("torch") else []
