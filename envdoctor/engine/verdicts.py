"""Each capability's state: works, broken, unavailable or not checked, and how we know."""

from collections.abc import Iterator, Sequence

from envdoctor.model.capability import CAPABILITIES, WITHOUT_PYTHON, Basis, Capability, State, Verdict
from envdoctor.model.fact import Unknown, known
from envdoctor.model.finding import Finding
from envdoctor.model.report import Gap, Policy
from envdoctor.model.runtime import Runtime
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot
from envdoctor.phrases import listed

_Judgement = tuple[State, Basis | None, str]

# What each rests on. On a target, where nothing runs, it is unchecked as long as those are.
_NEEDS: dict[Capability, tuple[Capability, ...]] = {
    "import": (),
    "device": ("import",),
    "compile": ("device",),
    "build": (),
    "distributed": ("import", "device"),
}
_MOST_NAMED = 8


def verdicts(snapshot: Snapshot, findings: Sequence[Finding], gaps: Sequence[Gap], policy: Policy) -> Iterator[Verdict]:
    """`findings` have their own severities here, before any was raised by a requirement."""
    heeded = [finding for finding in findings if all(finding.id != ignore.id for ignore in policy.ignore)]
    for capability in CAPABILITIES:
        is_required = capability in policy.require
        verdict = Verdict(capability, *_judge(capability, snapshot, heeded, gaps), is_required)
        # An ignored finding must not hide that a required capability could not be checked in other respects.
        if len(heeded) < len(findings) and not (is_required and verdict.state == "not-checked"):
            verdict = Verdict(capability, *_judge(capability, snapshot, findings, gaps), is_required)
        yield verdict


def _judge(capability: Capability, snapshot: Snapshot, findings: Sequence[Finding], gaps: Sequence[Gap]) -> _Judgement:
    needs = _NEEDS[capability] if snapshot.target else ()
    blockers = [finding for finding in findings if capability in finding.blocks]
    others = [runtime.name for runtime in snapshot.runtimes if isinstance(runtime, Runtime)]
    if snapshot.torch is None and others and not blockers and capability not in WITHOUT_PYTHON:
        return "not-checked", None, f"Python has no torch, so only the {others[0]} was examined"
    # Not so with `import`: a companion that cannot be imported keeps nothing else from working.
    if not blockers and "device" in _NEEDS[capability]:
        blockers = [finding for finding in findings if _keeps_torch_from_the_device(finding, snapshot)]
    if blockers:
        worst = min(blockers, key=lambda finding: finding.rank)
        ids = dict.fromkeys(finding.id for finding in blockers if finding.severity == worst.severity)
        state: State = "broken" if worst.severity == "error" else "unavailable"
        return state, _basis(capability, worst, snapshot), ", ".join(ids)
    busy = _busy_beside_working(snapshot.smoke, capability)
    results = [result for result in snapshot.smoke if result.subject not in busy or result.outcome == "timeout"]
    stalls = (result for result in results if result.outcome in ("busy", "timeout"))
    if stalled := next((each for each in stalls if each.capability == capability or each.key == "import:torch"), None):
        reason = "the device is busy or full" if stalled.outcome == "busy" else stalled.detail
        return "not-checked", None, f"{stalled.action}: {reason}"
    proof = [result for result in results if result.capability == capability and _proves(result, snapshot)]
    gap = next((gap for gap in gaps if {capability, *needs} & set(gap.undermines)), None)
    # What ran here settles the matter for this machine, but not for a target.
    if proof and not (gap and snapshot.target):
        left_out = f"; not checked on {', '.join(busy)}: busy or full" if busy else ""
        imported = _packages_imported(snapshot) if capability == "import" else ""
        return "works", "observed", _describe(proof) + left_out + imported
    if gap:
        return "not-checked", None, "the file leaves it open" if snapshot.lock and snapshot.unsettled else gap.reason
    if isinstance(snapshot.torch, Unknown):
        return "not-checked", None, snapshot.torch.reason
    if snapshot.origin == "pasted":
        return "works", "documented", "nothing in the input speaks against it"
    return "works", "inspected", _inspected(capability, snapshot)


def _keeps_torch_from_the_device(finding: Finding, snapshot: Snapshot) -> bool:
    others = {code.name for code in known(snapshot.gpu_code) or ()}
    is_anothers = bool(finding.subjects) and finding.subjects[0] in others
    return finding.severity == "error" and "device" in finding.blocks and not is_anothers


def _busy_beside_working(smoke: Sequence[SmokeResult], capability: Capability) -> list[str]:
    """The devices that were busy, if another one passed all that they could not."""
    on_devices = [result for result in smoke if result.capability == capability and ":" in result.subject]
    busy = [result for result in on_devices if result.outcome == "busy"]
    devices = list(dict.fromkeys(result.subject for result in busy))
    proven = {result.test for result in on_devices if result.outcome == "passed" and result.subject not in devices}
    return devices if all(result.test in proven for result in busy) else []


def _basis(capability: Capability, blocker: Finding, snapshot: Snapshot) -> Basis:
    """A capability is observed to fail only if it was tried. What merely follows from another's failure is not."""
    failures = [result for result in snapshot.smoke if result.outcome == "failed" and blocker.accounts_for(result)]
    # Every test begins by importing torch.
    if any(result.capability == capability or result.key == "import:torch" for result in failures):
        return "observed"
    if blocker.basis != "observed":
        return blocker.basis
    shown_by_a_message = not failures and (capability == blocker.blocks[0] or set(blocker.blocks) == set(CAPABILITIES))
    if shown_by_a_message:
        return "observed"
    return "inspected" if snapshot.origin == "live" else "documented"


def _proves(result: SmokeResult, snapshot: Snapshot) -> bool:
    if result.outcome != "passed" or result.test in ("devices", "backends"):
        return False
    if result.capability == "import":
        return True
    on_the_cpu = result.subject == "cpu"
    if result.capability == "device":
        return not on_the_cpu and not snapshot.target
    return result.test != "import" and not (on_the_cpu and snapshot.target)


def _describe(proof: Sequence[SmokeResult]) -> str:
    subjects: dict[str, list[str]] = {}
    for result in proof:
        subjects.setdefault(result.test, []).append(result.subject)
    if "import" in subjects:
        return ", ".join(subjects["import"]) + (", NumPy round trip" if "numpy" in subjects else "")
    if proof[0].capability == "device":
        return f"{', '.join(subjects)} on {', '.join(dict.fromkeys(result.subject for result in proof))}"
    return ", ".join(result.action for result in proof)


def _packages_imported(snapshot: Snapshot) -> str:
    """Beside those that have a smoke test of their own."""
    tested = {result.subject for result in snapshot.smoke if result.test == "import"}
    names = [name for name in snapshot.known_imports.imported if name not in tested]
    return f"; {listed(names, _MOST_NAMED)}" if names else ""


def _inspected(capability: Capability, snapshot: Snapshot) -> str:
    gpus, target = ", ".join(dict.fromkeys(gpu.arch or gpu.name for gpu in known(snapshot.gpus) or ())), snapshot.target
    if capability != "device" or not (gpus or target):
        return "no fault found; not run"
    if not gpus:
        return f"no fault found for {target}, but no GPU was named; not run"
    if target and not target.driver and any(gpu.vendor == "nvidia" for gpu in target.gpus):
        return f"no fault found for {gpus}, but no driver was named; not run"
    return f"no fault found for {gpus}; not run"
