"""The few facts that head every report."""

from envdoctor.model.fact import Json, Unknown, known
from envdoctor.model.python import Interpreter
from envdoctor.model.report import Report
from envdoctor.model.runtime import Runtime
from envdoctor.model.snapshot import Snapshot
from envdoctor.phrases import counted


def summary(snapshot: Snapshot) -> dict[str, Json]:
    """As their sources write them, or None. Driver and GPUs are the examined machine's, not a target's."""
    python, torch, triton = known(snapshot.python), known(snapshot.torch), known(snapshot.triton)
    nvidia, toolchain = known(snapshot.nvidia), known(snapshot.toolchain)
    gpus = known(snapshot.host_gpus)
    return {
        "python": python.version if python else None,
        "torch": torch.version if torch else None,
        "triton": triton.version if triton else None,
        "driver": nvidia.driver if nvidia else None,
        "nvcc": toolchain.toolkit.version if toolchain and toolchain.toolkit else None,
        "gpus": None if gpus is None else [{"name": gpu.name, "arch": gpu.arch} for gpu in gpus],
    }


def headline_facts(snapshot: Snapshot) -> list[tuple[str, str]]:
    """Labelled lines: what was examined, its stack, its machine and the target."""
    facts = summary(snapshot)
    python = known(snapshot.python)
    names = {"python": "Python", "torch": "torch", "triton": "Triton", "nvcc": "nvcc"}
    stack = [f"{name} {facts[key]}" for key, name in names.items() if facts[key]]
    if snapshot.torch is None:
        stack.append("no torch")
    lines = {
        "lock": f"{snapshot.lock.path}, for {snapshot.lock.scope}" if snapshot.lock else "",
        "python": _interpreter(python),
        "stack": ", ".join(stack),
        **dict(each.headline for each in snapshot.runtimes if isinstance(each, Runtime) and each.headline),
        "system": _system(snapshot),
        "gpus": "" if snapshot.target else _gpus(snapshot, facts["driver"]),
        "target": str(snapshot.target or ""),
    }
    return [(label, text) for label, text in lines.items() if text]


def tally(report: Report) -> str:
    """`1 error, 2 warnings`, or `No problems found`."""
    counts = problem_counts(report)
    if report.ignored:
        counts.append(f"{len(report.ignored)} ignored")
    if report.incomplete:
        return "Incomplete: " + ", ".join([*counts, _what_is_missing(report)])
    return ", ".join(counts) or "No problems found"


def problem_counts(report: Report) -> list[str]:
    return [counted(report.count(severity), severity) for severity in ("error", "warning") if report.count(severity)]


def _what_is_missing(report: Report) -> str:
    if report.crashes:
        return f"{report.crashes[0].part} failed"
    if report.snapshot.unsettled:
        return f"cannot tell: {report.snapshot.unsettled[0]}"
    if report.unexplained:
        return f'cannot tell what caused "{report.unexplained}"'
    if report.snapshot.is_unrecognised:
        return "nothing in the input was recognised"
    if report.snapshot.hindrances:
        return report.snapshot.hindrances[0]
    unchecked = [v.capability for v in report.capabilities if v.required and v.state == "not-checked"]
    if unchecked:
        return f"{', '.join(unchecked)} is required but could not be checked"
    reasons = (each.why_target_is_unjudged for each in (*report.by_target, report))
    return f"cannot tell whether it runs on the target: {next(filter(None, reasons), 'a check lacked its facts')}"


def _interpreter(python: Interpreter | None) -> str:
    if python is None or not python.executable:
        return ""
    return f"{python.executable} ({python.chosen_by})" if python.chosen_by else python.executable


def _system(snapshot: Snapshot) -> str:
    system = known(snapshot.system)
    if system is None:
        return ""
    parts = (
        system.name or system.os,
        system.machine,
        system.glibc and f"glibc {system.glibc}",
        system.wsl and "WSL",
        system.jetson and f"Jetson {system.jetson}",
        system.container and f"in {system.container}",
    )
    return ", ".join(part for part in parts if part)


def _gpus(snapshot: Snapshot, driver: str | None) -> str:
    if isinstance(snapshot.host_gpus, Unknown):
        return f"driver {driver}" if driver else ""
    labels = [f"{gpu}{'' if gpu.visible else ' hidden'}" for gpu in snapshot.host_gpus]
    groups = [f"{labels.count(label)} x {label}".removeprefix("1 x ") for label in dict.fromkeys(labels)]
    return ", ".join(groups or ["none"]) + (f"; driver {driver}" if driver else "")
