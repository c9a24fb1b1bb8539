"""Snapshot in, report out. No I/O: one rule serves a live machine, a target and a saved report."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.catalogue import in_stack
from envdoctor.engine.discovery import Registry
from envdoctor.engine.folding import fold
from envdoctor.engine.verdicts import verdicts
from envdoctor.matrix import Matrix
from envdoctor.model.capability import CAPABILITIES
from envdoctor.model.codec import decode, encode
from envdoctor.model.fact import known
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Fix, Run
from envdoctor.model.gpu import Gpu
from envdoctor.model.lock import BEYOND_A_LOCK, LockFacts
from envdoctor.model.paste import Symptom
from envdoctor.model.report import Gap, Policy, Report
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Crash, Snapshot
from envdoctor.plugin import Check, Context, NotChecked

_NOT_RUN = {"skipped": "{}", "busy": "the device is busy or full: {}", "timeout": "timed out: {} (see --timeout)"}


def judge(snapshot: Snapshot, registry: Registry, matrix: Matrix, policy: Policy) -> Report:
    snapshot = _with_named_facts(snapshot)
    read = [symptom for result in snapshot.smoke for symptom in unread_symptoms(result, snapshot)]
    context = Context(replace(snapshot, symptoms=(*snapshot.symptoms, *read)), matrix, policy.require)
    found: list[Finding] = []
    gaps = _hindrances(snapshot)
    checks = registry.checks_for(context.snapshot)
    crashes = list(snapshot.crashes)
    for check in checks:
        before = len(found)
        try:
            for finding in check.findings(context):
                found.append(_validated(finding, check))
        except NotChecked as gap:
            gaps.append(_gap(check, gap, is_suspicious=len(found) > before))
        except (Exception, SystemExit) as error:
            crashes.append(Crash(f"check {check.id}", f"{type(error).__name__}: {error}"))
            gaps.append(Gap(check.id, "the check crashed", check.guards))
    ignored_ids = {ignore.id for ignore in policy.ignore}
    folded = [_with_packages(each, snapshot) for each in fold(found, snapshot.smoke, checks)]
    if snapshot.lock:
        folded = [_in_the_lock(finding, snapshot.lock) for finding in folded]
    kept = [finding for finding in folded if finding.id not in ignored_ids]
    kept.sort(key=lambda finding: _importance(finding, policy, snapshot))
    return Report(
        snapshot=snapshot,
        policy=policy,
        capabilities=tuple(verdicts(snapshot, folded, gaps, policy)),
        findings=tuple(_required(finding, policy) for finding in kept),
        ignored=tuple(finding for finding in folded if finding.id in ignored_ids),
        not_checked=(*dict.fromkeys(gaps), *_left_out(snapshot)),
        crashes=tuple(dict.fromkeys((*registry.crashes, *crashes))),
    )


def _gap(check: Check, gap: NotChecked, *, is_suspicious: bool) -> Gap:
    """A lock answers for what a lock can show, which is nothing of the tools that build extensions."""
    if gap.reason.endswith(BEYOND_A_LOCK.reason) and not (is_suspicious and "compile" in check.guards):
        return Gap(check.id, BEYOND_A_LOCK.reason, ("build",))
    return Gap(check.id, gap.reason, check.guards if gap.essential else ())


def _in_the_lock(finding: Finding, lock: LockFacts) -> Finding:
    finding = finding.with_evidence(f"at {lock.place_of(finding.packages)}")
    is_excused = lock.has_sound_choice and finding.severity == "error"
    return replace(finding, severity="warning", blocks=()) if is_excused else finding


def _validated(finding: Finding, check: Check) -> Finding:
    """A plugin's malformed finding must fail here, as its check's crash, and not later in a renderer."""
    if check.rule.__module__.startswith("envdoctor_checks."):
        return finding
    finding = decode(Finding, encode(finding))
    return replace(finding, fixes=tuple(map(_with_steps, finding.fixes)))


def _with_steps(fix: Fix) -> Fix:
    """A plugin's commands become steps, which a plan can take. What needs root is never part of one."""
    if fix.steps or any("sudo" in command.split() for command in fix.commands):
        return fix
    return replace(fix, steps=tuple(map(Run, fix.commands)), commands=())


def _with_packages(finding: Finding, snapshot: Snapshot) -> Finding:
    """Its subjects that are distributions, and those that it keeps from being imported."""
    failed = [each for each in snapshot.smoke if each.outcome == "failed" and finding.accounts_for(each)]
    names = [*finding.subjects, *(result.subject for result in failed if result.test == "import")]
    pasted = snapshot.known_paste.packages
    packages = [name for name in names if snapshot.distribution(name) or in_stack(name) or name in pasted]
    failures = snapshot.known_imports.failures if finding.severity == "error" and failed else ()
    fallen = list(dict.fromkeys(each.package for each in failures if each.package and each.follows(failed)))
    if fallen:
        finding = finding.with_evidence(f"these cannot be imported either: {', '.join(fallen)}")
    return replace(finding, packages=tuple(dict.fromkeys((*finding.packages, *packages, *fallen))))


def _required(finding: Finding, policy: Policy) -> Finding:
    needed = [capability for capability in finding.blocks if capability in policy.require]
    if not needed or finding.severity == "error":
        return finding
    return replace(finding, severity="error").with_evidence(f"required: {', '.join(needed)}")


def _importance(finding: Finding, policy: Policy, snapshot: Snapshot) -> tuple[int, ...]:
    return (
        _required(finding, policy).rank,
        finding.rank,
        # Whoever pastes a log asks about the failure in it.
        (snapshot.origin == "pasted" or bool(snapshot.paste)) and finding.basis != "observed",
        min(map(CAPABILITIES.index, finding.blocks), default=len(CAPABILITIES)),
        finding.basis != "observed",
    )


def _hindrances(snapshot: Snapshot) -> list[Gap]:
    gaps = [Gap("input", reason, CAPABILITIES) for reason in snapshot.unsettled]
    gaps += [Gap("timeout", f"{silence} (see --timeout)") for silence in snapshot.time_outs]
    advice = "; run as its owner, or have it opened with chmod -R a+rX"
    for each in snapshot.unreadable:
        gaps.append(Gap("permissions", each.reason + advice, CAPABILITIES if each.needed else ()))
    return gaps


def _left_out(snapshot: Snapshot) -> Iterator[Gap]:
    """The tests that did not run, the packages that were not imported, and the GPU code that was not read."""
    for result in snapshot.smoke:
        if result.outcome in _NOT_RUN:
            yield Gap(f"smoke:{result.key}", _NOT_RUN[result.outcome].format(result.detail))
    for each in snapshot.known_imports.left_out:
        yield Gap(f"import:{each.name}", each.reason)
    for code in known(snapshot.gpu_code) or ():
        if code.unread:
            yield Gap(f"gpu-code:{code.name}", f"a library of {code.name} {code.unread}")


def _with_named_facts(snapshot: Snapshot) -> Snapshot:
    """torch's warning about an unsupported GPU names the GPU and torch's architectures. Other sources come first."""
    for values in (symptom.values for symptom in snapshot.symptoms if "gpu" in symptom.values):
        arch = values.get("sm") or f"sm_{values.get('capability', '').replace('.', '')}"
        if arch != "sm_" and not known(snapshot.host_gpus):
            gpus = (Gpu(values["gpu"], arch=arch),)
            snapshot = replace(snapshot, nvidia=replace(snapshot.known_nvidia, gpus=gpus, gpus_source="nvidia-smi"))
        torch = known(snapshot.torch)
        if torch and "archs" in values and not known(torch.archs):
            archs = tuple(values["archs"].split())
            snapshot = replace(snapshot, torch=replace(torch, archs=archs, backend=known(torch.backend) or "cuda"))
    return snapshot


def unread_symptoms(result: SmokeResult, snapshot: Snapshot) -> list[Symptom]:
    """Those in a failure's output, unless the snapshot has them already, as a redacted one may."""
    if result.outcome != "failed" or any(symptom.test == result.key for symptom in snapshot.symptoms):
        return []
    from envdoctor.signatures import scan

    symptoms = scan(f"{result.output}\n{result.detail}")
    return [replace(symptom, test=result.key, breaks=result.capability) for symptom in symptoms]
