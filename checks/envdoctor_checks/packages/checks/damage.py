"""Installations that have lost files or metadata."""

from collections.abc import Iterator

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
    check,
)
from envdoctor.sdk.facts import BadMetadata, Damage, DamagedFile, LoadFault, Snapshot, known
from envdoctor.sdk.tables import in_stack
from envdoctor.sdk.versions import public
from envdoctor_checks.packages.checks.common import (
    SYMPTOMS,
    blocked_by,
    by_cause,
    reinstall,
    subjects_of,
    tests_of,
    torch_import_faults,
)
from envdoctor_checks.triton.checks.common import lost_its_own

_SHOWN = 4
_TESTED_IMPORTS = ("torch", "triton", "torchvision")
_METADATA_PROBLEMS = {
    "no-metadata": "has no readable METADATA, so whatever asks for its version fails",
    "no-record": "has no readable RECORD, so it can be neither verified, upgraded nor uninstalled",
    "absent": "has no metadata, so installers and version checks take it for absent",
    "leftover": "was being replaced when pip was interrupted",
}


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
    for group in by_cause(integrity.damage):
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
    yield Finding(
        "install-damaged",
        "error" if stops_torch or needed else "warning",
        "inspected",
        f"the installation of {who} is damaged: {consequence}",
        (*map(_described, files[:_SHOWN]), *([f"and {count - _SHOWN} more files"] if count > _SHOWN else [])),
        (Fix(f"reinstall {who}", tuple(reinstall(snapshot, damage.name, damage.version) for damage in group)),),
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
        return any(route.program == program and lost_its_own(route) for route in known(triton.routes) or ())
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
    return Finding(
        "install-damaged",
        "info" if replaced else "warning",
        "inspected",
        f"{bad.name} {_METADATA_PROBLEMS[bad.problem]}",
        tuple(f"see {path}" for path in bad.paths),
        (Fix("remove what pip left behind" if replaced else f"reinstall {bad.name}", tuple(steps)),),
        subjects=(bad.name,),
    )


def _put_back(snapshot: Snapshot, bad: BadMetadata) -> list[Step]:
    if bad.version:
        return [reinstall(snapshot, bad.name, bad.version)]
    if bad.name == "torch":
        torch = known(snapshot.torch)
        return [ChangeTorch(within=f"=={public(torch.version)}" if torch else None, reinstall=True)]
    return [MatchTorch(bad.name)] if bad.name.startswith("torch") else []
