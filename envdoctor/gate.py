"""One look at an environment, judged for each of the machines that it must run on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from envdoctor.configuration import Configuration, TargetSpec
from envdoctor.diagnosis import Doctor, Request
from envdoctor.engine.several_targets import cause_of, merged, name_of, narrowed
from envdoctor.engine.verdicts import despite_ignores, unproven
from envdoctor.errors import UsageError, hint_among
from envdoctor.matrix import Matrix
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Fix
from envdoctor.model.gpu import Target
from envdoctor.model.report import Report
from envdoctor.model.snapshot import Snapshot
from envdoctor.targets import parse_target, target_of


def chosen_targets(
    configuration: Configuration, names: Sequence[str], flags: TargetSpec, matrix: Matrix
) -> tuple[Target, ...]:
    """Flags amend the targets that `names` picks; with no names, they replace all of the configuration's."""
    configured = configuration.targets
    for name in names:
        if name not in configured:
            hint = hint_among(name, configured) if configured else "; no configuration names any"
            raise UsageError(f"--target {name}: no target has this name{hint}")
    flagged = _machines(flags, matrix)
    if flagged and not names:
        return _named([_with_a_gpu(target, flags) for target in flagged], None)
    targets: list[Target] = []
    for name in dict.fromkeys(names or configured):
        try:
            machines = _over(flagged, _machines(configured[name], matrix))
            targets += _named([_with_a_gpu(target, configured[name]) for target in machines], name)
        except UsageError as error:
            raise UsageError(f"{configuration.path}: targets.{name}: {error}") from error
    return tuple(targets)


def stated_targets(gpus: Sequence[str], drivers: Sequence[str], matrix: Matrix) -> tuple[Target, ...]:
    return chosen_targets(Configuration(), (), TargetSpec(tuple(gpus), tuple(drivers)), matrix)


def _machines(spec: TargetSpec, matrix: Matrix) -> list[Target]:
    """One for each driver and each file, with all of the GPUs."""
    drivers: Sequence[str | None] = spec.drivers or [None]
    stated = [target for driver in drivers if (target := parse_target(matrix, spec.gpus, driver))]
    return _over(stated, [_from_file(file, matrix) for file in spec.files])


def _from_file(file: str, matrix: Matrix) -> Target:
    from envdoctor.pasted import read_source

    return target_of(read_source(file, matrix).snapshot, file)


def _over(firsts: Sequence[Target], seconds: Sequence[Target]) -> list[Target]:
    """Each of the second with whatever each of the first states in place of its own."""
    if not (firsts and seconds):
        return list(dict.fromkeys([*firsts, *seconds]))
    pairs = product(firsts, seconds)
    return list(dict.fromkeys(Target(one.gpus or other.gpus, one.driver or other.driver) for one, other in pairs))


def _named(targets: Sequence[Target], name: str | None) -> tuple[Target, ...]:
    """Several machines under one name, or under none, are told apart by what differs."""
    if len(targets) == 1:
        return (replace(targets[0], name=name),)
    same_gpus = len({target.gpus for target in targets}) == 1
    labels = [f"driver {target.driver}" if same_gpus and target.driver else str(target) for target in targets]
    names = [f"{name} ({label})" if name else label for label in labels]
    return tuple(replace(target, name=own) for target, own in zip(targets, names, strict=True))


def _with_a_gpu(target: Target, spec: TargetSpec) -> Target:
    if not spec.files:
        return target
    file = spec.files[0] if len(spec.files) == 1 else f"one of {', '.join(spec.files)}"
    advice = "name it with --target-gpu, or give the output of `nvidia-smi -q` or `envdoctor report` from that machine"
    if not target.gpus:
        raise UsageError(f"{file} names no GPU; {advice}")
    if unknown := next((gpu for gpu in target.gpus if gpu.arch is None), None):
        raise UsageError(f"{file} does not tell which GPU {unknown.name!r} is; {advice}")
    return target


def gate_report(
    doctor: Doctor,
    snapshot: Snapshot,
    targets: Sequence[Target],
    request: Request | None = None,
    configuration: str | None = None,
) -> Report:
    targets = targets or snapshot.targets
    if len(targets) > 1:
        whole = _for_each(doctor, snapshot, targets)
        return replace(_advised(doctor, whole, request), configuration=configuration)
    if targets and (snapshot.targets or targets[0] != snapshot.target):
        snapshot = narrowed(snapshot, targets[0])
    return replace(_completed(doctor.report(snapshot, request)), configuration=configuration)


def without_advice(doctor: Doctor, snapshot: Snapshot) -> Report:
    """The findings of `gate_report` for the snapshot's own targets, with their fixes still as the checks gave them."""
    if len(snapshot.targets) > 1:
        return _for_each(doctor, snapshot, snapshot.targets)
    return _completed(doctor.judge(snapshot))


def _for_each(doctor: Doctor, snapshot: Snapshot, targets: Sequence[Target]) -> Report:
    return merged([_completed(doctor.judge(narrowed(snapshot, target))) for target in targets])


def _advised(doctor: Doctor, whole: Report, request: Request | None) -> Report:
    """One environment serves all the targets, so a fix should suit them all. Failing that, it says whom it suits."""
    if not any(fix.steps for finding in whole.findings for fix in finding.fixes):
        return whole
    by_name = {name_of(report): report for report in whole.by_target}
    advised = list(zip(doctor.advisor(whole, request).report().findings, whole.concerns, strict=True))
    advised = [(_or_alone(each, doctor, {name: by_name[name] for name in names}), names) for each, names in advised]
    by_target = tuple(
        replace(report, findings=tuple(finding for finding, names in advised if name in names))
        for name, report in by_name.items()
    )
    return replace(whole, findings=tuple(finding for finding, _ in advised), by_target=by_target)


def _or_alone(finding: Finding, doctor: Doctor, reports: Mapping[str, Report]) -> Finding:
    finding = replace(finding, fixes=tuple({(fix.summary, fix.commands): fix for fix in finding.fixes}.values()))
    if finding.severity != "error" or any(fix.commands for fix in finding.fixes):
        return finding
    cause = cause_of(finding, next(iter(reports.values())).snapshot.target)
    suited: dict[tuple[str, ...], tuple[Fix, list[str]]] = {}
    for name, report in reports.items():
        alike = (
            own for own in doctor.advisor(report).report().findings if cause_of(own, report.snapshot.target) == cause
        )
        alone = sorted(alike, key=lambda own: own.title != finding.title)
        if fix := next((fix for own in alone for fix in own.fixes if fix.commands), None):
            suited.setdefault(fix.commands, (fix, []))[1].append(name)
    fixes = [
        replace(fix, summary=f"in an environment for {' and '.join(names)} alone, {fix.summary}")
        for fix, names in suited.values()
    ]
    fixes[:1] = [replace(fix, summary=f"no one change suits every target; {fix.summary}") for fix in fixes[:1]]
    return replace(finding, fixes=(*fixes, *finding.fixes))


def _completed(report: Report) -> Report:
    return replace(report, capabilities=despite_ignores(report), not_checked=(*report.not_checked, *unproven(report)))
