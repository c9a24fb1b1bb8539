"""What every format says of a report alike: its heading, verdicts and GPU code, and what is counted or left out."""

import re
from collections.abc import Sequence

from envdoctor import catalogue
from envdoctor.compatibility.companions import groups_lacking
from envdoctor.matrix.archs import how_it_runs
from envdoctor.model.capability import Verdict
from envdoctor.model.fact import Json, Unknown, known
from envdoctor.model.finding import Finding
from envdoctor.model.gpu import Gpu
from envdoctor.model.python import Packages
from envdoctor.model.report import Gap, Report
from envdoctor.model.runtime import GpuCode, KernelGroup, Runtime
from envdoctor.model.snapshot import Snapshot
from envdoctor.phrases import counted, listed

# In the Itanium ABI's or Microsoft's mangling.
_MANGLED = re.compile(r"\b_?_Z[A-Z\d]\w{6}|\?\w+@[\w@]*@@")
_MOST_IMPORTS_EXPLAINED = 3
_MOST_NAMED = 12
LEGEND = "✓ runs, ~ through PTX, ! only some kernels, ✗ fails, - not used, ? not read"
# These errors may be about another of the machine's GPUs.
_OF_ONE_GPU = {"gpu-arch-unsupported", "rocm-gfx-unsupported"}
_OF_PTX = "driver-ptx-too-new"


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
    chosen_by = f" ({python.chosen_by})" if python and python.chosen_by else ""
    lines = {
        "lock": f"{snapshot.lock.path}, for {snapshot.lock.scope}" if snapshot.lock else "",
        "python": python.executable + chosen_by if python and python.executable else "",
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
        return "Incomplete: " + ", ".join([*counts, next(report.shortfalls())])
    return ", ".join(counts) or "No problems found"


def problem_counts(report: Report) -> list[str]:
    return [counted(report.count(severity), severity) for severity in ("error", "warning") if report.count(severity)]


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


def state_of(verdict: Verdict) -> str:
    """Only what ran is said to work."""
    is_untried = verdict.state == "works" and verdict.basis != "observed"
    return "should work" if is_untried else verdict.state.replace("-", " ")


def grounds_of(verdict: Verdict, report: Report) -> str:
    """How we know. A note that is only counted lends its title, since its id would lead nowhere."""
    if verdict.state != "unavailable":
        return f"{verdict.basis}: {verdict.detail}" if verdict.basis else verdict.detail
    blockers = (each for each in report.findings if each.id in verdict.detail and verdict.capability in each.blocks)
    return next((each.title for each in blockers if _is_a_note(each, report)), verdict.detail)


def _is_a_note(finding: Finding, report: Report) -> bool:
    """It needs nothing done. Whoever pastes a text may be asking about just such a finding."""
    return finding.severity == "info" and report.snapshot.paste is None


def shown_findings(report: Report, verbose: bool) -> list[Finding]:
    """Most important first."""
    return [finding for finding in report.findings if verbose or not _is_a_note(finding, report)]


def remarks_on(report: Report, verbose: bool) -> list[str]:
    """What the report leaves out, and how to get it."""
    of_the_lock = report.snapshot.lock.remarks if report.snapshot.lock else ()
    remarks = (*of_the_lock, _limits_of(report), masking_of(report.snapshot), "" if verbose else counted_notes(report))
    return list(filter(None, remarks))


def _limits_of(report: Report) -> str:
    """Where an examination that found no error has left something out on purpose."""
    snapshot, imports = report.snapshot, report.snapshot.known_imports
    if snapshot.abridged:
        return "A short report holds only the facts that its findings rest on."
    if report.count("error") or snapshot.origin != "live":
        return ""
    if snapshot.depth == "quick":
        return "--quick reads files and imports nothing, so a package may still fail to import."
    if imports.imported and imports.dependencies and snapshot.depth != "deep":
        others = counted(imports.dependencies, "other package")
        return f"{others} ran only as far as these import them; --deep tries each."
    return ""


def masking_of(snapshot: Snapshot) -> str:
    packages, imports = known(snapshot.packages) or Packages(), snapshot.known_imports
    names = [*(each.name for each in packages.distributions), *(each.module for each in imports.failures)]
    if snapshot.redacted and (packages.omitted or any(name.startswith("<") for name in names)):
        return "Lesser-known packages are masked; `envdoctor report --include NAME` shows one."
    return ""


def counted_notes(report: Report) -> str:
    count = sum(_is_a_note(finding, report) for finding in report.findings)
    if count == 1:
        return "1 note needs nothing done; --verbose shows it."
    return f"{count} notes need nothing done; --verbose shows them." if count else ""


def evidence_of(finding: Finding) -> list[str]:
    """A mangled symbol comes after the sentences that a person can act on."""
    return sorted(finding.evidence, key=lambda line: _MANGLED.search(line) is not None)


def omissions_of(report: Report, verbose: bool) -> tuple[list[str], list[str], list[str]]:
    """What failed in envdoctor itself, what was not checked, and what was ignored."""
    reasons = {ignore.id: f": {ignore.reason}" for ignore in report.policy.ignore if ignore.reason}
    return (
        [f"{crash.part}: {crash.reason}" for crash in report.crashes],
        _gaps(report.not_checked, verbose),
        [f"{finding.severity}[{finding.id}]{reasons.get(finding.id, '')}" for finding in report.ignored],
    )


def unused_ignores_of(report: Report) -> list[str]:
    matched = {finding.id for finding in report.ignored}
    unused = (ignore.id for ignore in report.policy.ignore if ignore.id not in matched)
    return [f"{each} matches nothing here; the ignore can go" for each in unused]


def _gaps(gaps: Sequence[Gap], verbose: bool) -> list[str]:
    """One line for each reason. The reasons of many packages are left to `verbose`."""
    of_imports = {gap for gap in gaps if gap.check.startswith("import:")}
    are_many = not verbose and len({gap.reason for gap in of_imports}) > _MOST_IMPORTS_EXPLAINED
    checks_by_reason: dict[str, list[str]] = {}
    for gap in gaps:
        reason = "--verbose says why for each" if are_many and gap in of_imports else gap.reason
        checks_by_reason.setdefault(reason, []).append(gap.check)
    return [
        f"{', '.join(checks) if verbose else listed(checks, _MOST_NAMED)}: {why}"
        for why, checks in checks_by_reason.items()
    ]


def gpu_code_table(report: Report) -> list[list[str]]:
    """The headings, then a row for each package with GPU code, with a mark for each GPU. Empty if there is none."""
    snapshot, torch = report.snapshot, known(report.snapshot.torch)
    packages = list(known(snapshot.gpu_code) or ())
    if torch and (backend := known(torch.backend)) and (archs := known(torch.archs)):
        packages.insert(0, GpuCode("torch", torch.version, backend, (KernelGroup(archs),), torch.cuda))
    columns = _columns(report)
    rows = [
        [str(code), code.cuda or "", _short(code.archs), *(_mark(code, *column) for column in columns.values())]
        for code in packages
    ]
    return [["Package", "CUDA", "Architectures", *columns], *rows] if rows else []


def _columns(report: Report) -> dict[str, tuple[Gpu, Report]]:
    reports, columns = report.by_target or (report,), {}
    for each in reports:
        gpus = {gpu.arch: gpu for gpu in known(each.snapshot.gpus) or () if gpu.arch}
        name = each.snapshot.target.name if each.snapshot.target and len(reports) > 1 else None
        for arch, gpu in gpus.items():
            columns[name if name and len(gpus) == 1 else f"{name or ''} {arch}".strip()] = (gpu, each)
    return columns


def _short(archs: Sequence[str]) -> str:
    code = [arch.removeprefix("sm_") for arch in archs if not arch.startswith("compute_")]
    ptx = [arch.removeprefix("compute_") for arch in archs if arch.startswith("compute_")]
    return " ".join([*code, "PTX", *ptx] if ptx else code)


def _mark(code: GpuCode, gpu: Gpu, report: Report) -> str:
    vendor, arch = catalogue.vendors().get(gpu.vendor), gpu.arch or ""
    if code.unread:
        return "?"
    if code.use == "unused" or vendor is None or vendor.backend != code.backend:
        return "-"
    errors = (each for each in report.findings if each.severity == "error" and "device" in each.blocks)
    causes = {each.id for each in errors if code.name in each.subjects} - _OF_ONE_GPU
    runs = how_it_runs(code.archs, arch, code.cuda)
    if runs is None or causes - {_OF_PTX} or (causes and runs == "ptx"):
        return "✗"
    if groups_lacking(code, arch):
        return "!"
    return "✓" if runs == "cubin" else "~"
