"""Packages whose import asks for a Python module, or a name in one, that is not there."""

from envdoctor.sdk.checking import Finding, Fix, Install, MatchTorch
from envdoctor.sdk.facts import LoadFault, Snapshot
from envdoctor_checks.loader.checks.demands import demands
from envdoctor_checks.loader.checks.faults import finding, listed
from envdoctor_checks.packages.checks.common import bitsandbytes_upgrade


def provider_of(fault: LoadFault) -> str:
    return (fault.winner.owners if fault.winner else fault.recorded_by)[0]


def unmet_import(snapshot: Snapshot, fault: LoadFault) -> Finding:
    name, package = provider_of(fault), snapshot.distribution(fault.package) or fault.package
    provider = f"{name} {fault.winner.version}" if fault.winner else name
    if fault.missing:
        wanted = f"{listed(fault.missing, fault.missing_count)} from {fault.library}, which {provider} lacks"
        cause = f"it does not work with {provider}"
    else:
        wanted = f"{fault.library}" + (f", which comes from {name}" if fault.library != name.replace("-", "_") else "")
        cause = f"{name} is not installed"
    fix = _newer_bitsandbytes(snapshot) if name == "triton" else _requirements(snapshot, fault.package, name)
    if fault.stage == "dynamo":
        return Finding(
            "requirement-unmet",
            "error",
            "inspected",
            f"torch.compile will fail: {cause}",
            (f"torch._dynamo imports {wanted}", "recent releases of torch import that for every optimizer too"),
            (fix,),
            blocks=("compile",),
            subjects=(name,),
            explains=("torch-compile:*",),
        )
    lines = [f"importing {package} imports {wanted}"]
    return finding("requirement-unmet", snapshot, [fault], cause, lines, [fix], (name, fault.package))


def _newer_bitsandbytes(snapshot: Snapshot) -> Fix:
    summary = "install a bitsandbytes that works with this Triton"
    upgrade = bitsandbytes_upgrade(snapshot)
    return Fix(summary, (upgrade,)) if upgrade else Fix(f"{summary}: 0.45.1 or later")


def _requirements(snapshot: Snapshot, importer: str, name: str) -> Fix:
    """Asked for the versions that it has already, the installer brings in whatever they require."""
    summary = f"let the installer bring in the {name} that is required"
    if any(each.asker.name == importer and each.name == "torch" and each.violated for each in demands(snapshot)):
        return Fix(summary, (MatchTorch(importer),), otherwise=f"install the {name} that {importer} requires")
    askers = filter(None, map(snapshot.distribution, dict.fromkeys(("torch", importer))))
    return Fix(summary, (Install(tuple(f"{asker.name}=={asker.version}" for asker in askers)),))
