"""Declared requirements within the accelerator stack that are not met."""

from collections.abc import Iterator, Sequence

from envdoctor.sdk.checking import ChangeTorch, Context, Finding, Fix, Install, MatchTorch, check, error, finding_of
from envdoctor.sdk.facts import LoadFault, Snapshot, known
from envdoctor.sdk.tables import in_stack
from envdoctor.sdk.versions import release
from envdoctor_checks.loader.checks.demands import Demand, demands
from envdoctor_checks.loader.checks.faults import evidence, faults_of, finding, grouped, listed, violation_behind
from envdoctor_checks.packages.checks.common import bitsandbytes_upgrade, requirers

# Other checks report these where their absence matters.
_ABSENCE_IS_OTHERS = ("torch", "setuptools", "ninja")
_MOST_SHOWN = 4


@check(
    "requirement-unmet",
    what="A package of the accelerator stack is absent, or not at the version that another requires.",
    why="Many violated pins work, and are warnings. It is an error where the files show that something will fail.",
    fix="Install the version that is required.",
    advice=Fix("install versions that accept each other; `pip check` lists those that do not"),
    sources=("https://packaging.python.org/en/latest/specifications/dependency-specifiers/",),
    guards=("import",),
)
def requirement_unmet(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    context.need(snapshot.packages)
    own, reported = faults_of(snapshot, "requirement-unmet"), set()
    for fault in (fault for fault in own if fault.is_of_python):
        reported.add(fault.owners[0])
        yield _unmet_import(snapshot, fault)
    of_libraries = (fault for fault in own if not fault.is_of_python)
    for demand, faults in grouped(of_libraries, lambda each: violation_behind(snapshot, each)).items():
        if demand:
            reported.add(demand.name)
            lines = (*(line for fault in faults for line in evidence(fault)), str(demand))
            subjects = (demand.name, *faults[0].owners)
            yield finding(snapshot, faults, _headline(demand), lines, [_install(demand)], subjects)
    unmet = [demand for demand in demands(snapshot) if demand.name not in reported and _matters(snapshot, demand)]
    # A package that is made for another torch also pins that torch's companions.
    for_other_torch = {demand.asker.name for demand in unmet if demand.name == "torch"}
    by_subject = grouped(unmet, lambda each: each.asker.name if each.asker.name in for_other_torch else each.name)
    for subject, group in by_subject.items():
        yield _unmet(snapshot, subject, sorted(group, key=lambda demand: demand.name != "torch"))


def _unmet_import(snapshot: Snapshot, fault: LoadFault) -> Finding:
    """The import asks for a Python module, or a name in one, that is not there."""
    name, package = fault.owners[0], snapshot.distribution(fault.package) or fault.package
    provider = f"{name} {fault.winner.version}" if fault.winner else name
    if fault.missing:
        wanted = f"{listed(fault.missing, fault.missing_count)} from {fault.library}, which {provider} lacks"
        cause = f"it does not work with {provider}"
    else:
        wanted = f"{fault.library}" + (f", which comes from {name}" if fault.library != name.replace("-", "_") else "")
        cause = f"{name} is not installed"
    if name == "triton":
        summary, upgrade = "install a bitsandbytes that works with this Triton", bitsandbytes_upgrade(snapshot)
        fix = Fix(summary, (upgrade,)) if upgrade else Fix(f"{summary}: 0.45.1 or later")
    else:
        fix = _requirements(snapshot, fault.package, name)
    if fault.stage == "dynamo":
        return error(
            f"torch.compile will fail: {cause}",
            (f"torch._dynamo imports {wanted}", "recent releases of torch import that for every optimizer too"),
            fix,
            blocks=("compile",),
            subjects=(name,),
            explains=("torch-compile:*",),
        )
    lines = [f"importing {package} imports {wanted}"]
    return finding(snapshot, [fault], cause, lines, [fix], (name, fault.package))


def _requirements(snapshot: Snapshot, importer: str, name: str) -> Fix:
    """Asked for the versions that it has already, the installer brings in whatever they require."""
    summary = f"let the installer bring in the {name} that is required"
    if any(each.asker.name == importer and each.name == "torch" and each.violated for each in demands(snapshot)):
        return Fix(summary, (MatchTorch(importer),), otherwise=f"install the {name} that {importer} requires")
    askers = filter(None, map(snapshot.distribution, dict.fromkeys(("torch", importer))))
    return Fix(summary, (Install(tuple(f"{asker.name}=={asker.version}" for asker in askers)),))


def _matters(snapshot: Snapshot, demand: Demand) -> bool:
    asker = demand.asker
    if not demand.violated or not (in_stack(asker.name) or demand.name == "torch"):
        return False
    if demand.installed is None and demand.name in _ABSENCE_IS_OTHERS:
        return False
    # Nothing loads a library wheel that nobody requires, and completing it could overwrite torch's own.
    if asker.name.startswith("nvidia-") and demand.name.startswith("nvidia-") and not requirers(snapshot, asker.name):
        return False
    # conda and NVIDIA's images solve by rules of their own, and leave upstream's metadata as it was.
    torch = known(snapshot.torch)
    from_nvidia = torch is not None and ".nv" in torch.version.partition("+")[2]
    return asker.installer != "conda" and not from_nvidia


def _headline(demand: Demand) -> str:
    if demand.installed:
        return f"{demand.installed} is not the version that {demand.asker.name} requires"
    return f"{demand.name} is not installed, though {demand.asker.name} requires it"


def _install(demand: Demand) -> Fix:
    return Fix(f"install the {demand.name} that {demand.asker.name} requires", (Install((demand.pin,)),))


def _fixes(demand: Demand) -> tuple[Fix, ...]:
    if demand.name != "torch":
        return (_install(demand),)
    name = demand.asker.name
    summary = f"install the release of {name} that is made for this torch"
    return (
        Fix(summary, (MatchTorch(name),), otherwise=summary),
        Fix(f"move to the torch that {name} requires", (ChangeTorch(within=demand.requirement.specifier),)),
    )


def _unmet(snapshot: Snapshot, subject: str, group: Sequence[Demand]) -> Finding:
    first, asker = group[0], group[0].asker.name
    outlook = "nothing in the files shows that this will fail, but it is not what was tested"
    cudnn = first.installed if asker == "torch" and first.name.startswith("nvidia-cudnn") else None
    is_refused = cudnn is not None and release(cudnn.version)[:2] < release(first.exact)[:2]
    if is_refused:
        # As `_init` in torch/backends/cudnn/__init__.py has it.
        outlook = "torch refuses a cuDNN older than the one that it was built with"
    return finding_of(
        "error" if is_refused and (snapshot.target or known(snapshot.gpus)) else "warning",
        _headline(first),
        (*map(str, group[:_MOST_SHOWN]), outlook),
        *_fixes(first),
        blocks=("device",) if is_refused else (),
        subjects=(subject,),
        explains=() if asker == "torch" else (f"import:{asker}", f"op:{asker}"),
    )
