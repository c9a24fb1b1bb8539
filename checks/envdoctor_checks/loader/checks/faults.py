"""The loader's faults: which check answers for each, and how they and their cures are worded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from envdoctor.sdk.checking import CAPABILITIES, Finding, Fix, error, finding_of
from envdoctor.sdk.facts import LibraryCopy, LoadFault, Snapshot, frozen, known
from envdoctor.sdk.tables import catalogue
from envdoctor_checks.loader.checks.demands import Demand, demands

_ROUTES = {
    "LD_PRELOAD": "LD_PRELOAD names it",
    "LD_LIBRARY_PATH": "its folder is on LD_LIBRARY_PATH",
    "RPATH": "the RPATH of {through} leads to it",
    "RUNPATH": "the RUNPATH of {through} leads to it",
    "ld.so.cache": "ld.so.cache lists it",
    "default": "it is in a system folder",
}
_MOST_NAMED, _MOST_FOLDERS = 3, 6

_GLIBC = ("libc.so", "libm.so", "libmvec.so", "libpthread.so", "libdl.so", "librt.so", "ld-linux")
_CXX_RUNTIME = ("libstdc++.so", "libgcc_s.so")
_FEATURES = {
    "cudnn": "convolutions and whatever else uses cuDNN",
    "nvrtc": "operators that are compiled at first use",
    "linalg": "torch.linalg on the GPU",
}
T = TypeVar("T")
Key = TypeVar("Key")


@frozen
class Cure:
    """What a pack's `cures.py` knows of a fault, beyond what the loader shows."""

    # Completes the title.
    cause: str
    subject: str
    evidence: tuple[str, ...]
    fix: Fix
    check_id: str = "library-missing"


def cure_for(snapshot: Snapshot, fault: LoadFault) -> Cure | None:
    return next(filter(None, (part.cure_for(snapshot, fault) for part in catalogue.parts("cures"))), None)


def listed(names: Sequence[str], count: int = 0, most: int = _MOST_NAMED) -> str:
    more = max(count, len(names)) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def describe(copy: LibraryCopy) -> str:
    origin = " ".join(filter(None, (" and ".join(copy.owners) or (copy.version and "version"), copy.version)))
    return f"{copy.path} ({origin})" if origin else copy.path


def need(fault: LoadFault) -> str:
    """Who needs what. It goes first, because a finding that absorbs this one keeps only that line."""
    asker = fault.needed_by.name if fault.needed_by else fault.package
    if fault.kind == "not-found":
        return f"{asker} needs {fault.library}, which the loader cannot find"
    if fault.kind in ("malformed", "wrong-machine"):
        return f"{asker} needs {fault.library}, but that file {fault.reason}"
    if fault.kind == "executable-stack":
        return f"{fault.library} asks for an executable stack"
    if fault.kind == "mixed":
        return f"{asker} is release {fault.needed_by and fault.needed_by.version}, but loads another's {fault.library}"
    lacker = f"the {fault.library} that is loaded lacks" if fault.library else "no loaded library defines"
    kind = "symbol version" if fault.kind == "versions" else "symbol"
    plural = "s" if len(fault.missing) > 1 else ""
    return f"{asker} needs the {kind}{plural} {listed(fault.missing, fault.missing_count)}, which {lacker}"


def evidence(fault: LoadFault) -> Iterator[str]:
    yield need(fault)
    if winner := fault.winner:
        why = _ROUTES.get(winner.route or "", "").format(through=winner.through or "the library")
        yield f"the loader takes {describe(winner)}" + (f", because {why}" if why else "")
    if fault.good_copy:
        yield f"a copy that works is {describe(fault.good_copy)}"


def where_looked(fault: LoadFault) -> list[str]:
    return [f"it looked in {listed(fault.searched, most=_MOST_FOLDERS)}"] if fault.searched else []


def faults_of(snapshot: Snapshot, check_id: str) -> list[LoadFault]:
    sources = (known(snapshot.loading), known(snapshot.extensions))
    return [fault for source in sources if source for fault in source.faults if _cause(snapshot, fault) == check_id]


def _cause(snapshot: Snapshot, fault: LoadFault) -> str:
    library, winner = fault.library or "", fault.winner
    if cure := cure_for(snapshot, fault):
        return cure.check_id
    if fault.is_of_python:
        return "requirement-unmet"
    if fault.kind == "executable-stack":
        return "executable-stack"
    if fault.kind in ("versions", "symbols"):
        if library.startswith(_GLIBC):
            return "glibc-too-old"
        if library.startswith(_CXX_RUNTIME):
            return "libstdcxx-too-old"
        if violation_behind(snapshot, fault):
            return "requirement-unmet"
    if winner is None:
        return "library-missing"
    by_variable = winner.route in ("LD_LIBRARY_PATH", "LD_PRELOAD") and fault.kind != "wrong-machine"
    displaces = fault.good_copy is not None and (bool(fault.good_copy.owners) or not winner.owners)
    return "library-shadowed" if displaces or (by_variable and not winner.owners) else "library-missing"


def violation_behind(snapshot: Snapshot, fault: LoadFault) -> Demand | None:
    """The violated requirement on the distribution whose library falls short, or else on the one that needs it."""
    if fault.winner is None or not fault.winner.owners:
        return None
    suspects = (*fault.winner.owners, *(fault.needed_by.owners if fault.needed_by else ()))
    violated = [demand for demand in demands(snapshot) if demand.installed and demand.violated]
    return next((demand for name in suspects for demand in violated if demand.name == name != "torch"), None)


def grouped(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    groups: dict[Key, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def finding(
    snapshot: Snapshot,
    faults: Sequence[LoadFault],
    cause: str,
    evidence: Iterable[str],
    fixes: Iterable[Fix],
    subjects: Iterable[str],
    *,
    certain: bool = True,
) -> Finding:
    """The consequence follows from who fails to load, and when. `cause` completes the title."""
    packages = dict.fromkeys(fault.package for fault in faults if fault.stage == "import")
    lines, advice, about = dict.fromkeys(evidence), dict.fromkeys(fixes), tuple(dict.fromkeys(subjects))
    if "torch" in packages:
        title, tests = f"torch cannot be imported: {cause}", ("import:torch",)
        return error(title, lines, *advice, blocks=CAPABILITIES, subjects=about, predicts=tests, explains=("*",))
    if packages:
        title = f"{', '.join(packages)} will fail to load: {cause}"
        uses = tuple(f"{test}:{package}" for package in packages for test in ("import", "load", "op"))
        return error(title, lines, *advice, blocks=("import",), subjects=about, predicts=uses)
    # Without a GPU in sight, the library is never asked for.
    return finding_of(
        "error" if certain and (snapshot.target or known(snapshot.gpus)) else "warning",
        f"{_FEATURES[faults[0].stage]} {'will' if certain else 'may'} fail: {cause}",
        (*lines, "torch loads it only at first use on a GPU, so the import succeeds"),
        *advice,
        blocks=("device",) if certain else (),
        subjects=about,
        explains=("conv*:*", "cudnn:*") if faults[0].stage == "cudnn" else (),
    )


def cured(snapshot: Snapshot, faults: Iterable[LoadFault]) -> Iterator[Finding]:
    """One finding for each cause that a pack knows."""
    cures = {fault: cure for fault in faults if (cure := cure_for(snapshot, fault))}
    for alike in grouped(cures, lambda fault: cures[fault].subject).values():
        cure = cures[alike[0]]
        lines = [cures[fault].evidence[0] for fault in alike[:_MOST_NAMED]] + list(cure.evidence[1:])
        yield finding(snapshot, alike, cure.cause, lines, [cure.fix], [cure.subject])
