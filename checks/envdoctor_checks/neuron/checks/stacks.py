"""Whether a real stack is installed, and whether it is the one for the chip."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Finding, Fix, Install, Uninstall, check
from envdoctor.sdk.facts import Gpu, known
from envdoctor.sdk.versions import minor
from envdoctor_checks.common import basis, is_absent
from envdoctor_checks.neuron import DISTRIBUTIONS
from envdoctor_checks.neuron.checks.releases import (
    IMPORTS,
    INF1_STACK,
    LESS_SPECIFIC,
    NATIVE_SOURCE,
    ON_CHIP,
    SDK_SOURCE,
    chips,
    install_stack,
    installed,
    torch_version,
)
from envdoctor_checks.neuron.facts import is_placeholder, stack_of

_BEFORE_NATIVE = ("inf1", "inf2", "trn1")


@check(
    "neuron-placeholder",
    what="PyPI's placeholder is installed in place of a Neuron package.",
    why="The real packages are only on AWS's index. The placeholder installs cleanly and fails at import.",
    fix="Uninstall it, and install version 2.* with --extra-index-url https://pip.repos.neuron.amazonaws.com.",
    leads_to=("xla-runtime",),
    sources=("https://pypi.org/project/torch-neuronx",),
    outranks=(*LESS_SPECIFIC, "package-conflict", "install-damaged"),
)
def neuron_placeholder(context: Context) -> Iterator[Finding]:
    found = [each for name in DISTRIBUTIONS if (each := context.snapshot.distribution(name)) and is_placeholder(each)]
    if not found:
        return
    names = tuple(each.name for each in found)
    yield Finding(
        "neuron-placeholder",
        "error",
        basis(context.snapshot),
        f"{' and '.join(names)} will not work: PyPI has only a placeholder, and that is what is installed",
        (
            f"{', '.join(map(str, found))}: nothing but an ImportError that says WRONG PACKAGE",
            "the real packages are only on AWS's own index",
        ),
        _replacements(context, names),
        blocks=("import", "device"),
        subjects=names,
        explains=(*IMPORTS, *ON_CHIP),
    )


def _replacements(context: Context, names: tuple[str, ...]) -> tuple[Fix, ...]:
    snapshot = context.snapshot
    if not {"torch-neuron", "neuron-cc"}.issuperset(names):
        return install_stack(context, names)
    if neuronx := installed(snapshot, "torch-neuronx"):
        again = Install((f"torch-neuronx=={neuronx.version}",), reinstall=True)
        return (Fix("remove it: that name is Inf1's, and torch-neuronx is installed", (Uninstall(names), again)),)
    return install_stack(context, names) if chips(snapshot) else (INF1_STACK,)


@check(
    "neuron-wrong-chip",
    what="The installed packages, or a compiled model, are not for this Neuron chip.",
    why="torch-neuron serves only Inf1, torch-neuronx the later chips, and its native releases only Trn2 and Trn3. "
    "torch alone serves none.",
    fix="Compile for this instance's chip: torch-neuron is for Inf1, torch-neuronx for the later ones.",
    leads_to=("neuron-driver",),
    sources=(NATIVE_SOURCE, SDK_SOURCE),
    outranks=("neuron-version-mismatch",),
)
def neuron_wrong_chip(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    stack = stack_of(known(snapshot.packages))
    if stack is None:
        yield from _no_stack(context)
    elif unfit := [(chip, reason) for chip in chips(snapshot) if (reason := _objection(context, stack, chip))]:
        chip, reason = unfit[0]
        yield Finding(
            "neuron-wrong-chip",
            "error",
            "documented",
            f"the installed Neuron stack cannot use {chip}",
            (reason,),
            install_stack(context, ["torch-neuron"] if stack == "inf1" else []),
            blocks=("device", "compile", "distributed"),
            subjects=("torch-neuronx", "torch-neuron"),
            predicts=ON_CHIP,
        )


def _objection(context: Context, stack: str, chip: Gpu) -> str | None:
    if stack == "inf1":
        return (
            "torch-neuron is for Inf1 only; later chips take torch-neuronx" if chip.arch not in (None, "inf1") else None
        )
    if chip.arch == "inf1":
        return None if installed(context.snapshot, "torch-neuron") else "Inf1 takes torch-neuron, not torch-neuronx"
    neuronx = installed(context.snapshot, "torch-neuronx")
    if neuronx and stack == "native" and chip.arch in _BEFORE_NATIVE:
        return f"torch-neuronx {minor(neuronx.version)} is the native stack, for Trn2 and Trn3; the XLA one ends at 2.9"
    return None


def _no_stack(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    gpus = known(snapshot.gpus) or ()
    ours = [gpu for gpu in gpus if gpu.vendor == "aws"]
    if ours and torch_version(snapshot) and is_absent(snapshot, *DISTRIBUTIONS[:2]):
        has_another = not snapshot.target and len(ours) < len(gpus)
        yield Finding(
            "neuron-wrong-chip",
            "info" if has_another else "error",
            "inspected",
            f"torch cannot use {ours[0]}: no package that drives it is installed",
            ("no build of torch drives a Neuron chip by itself",),
            install_stack(context),
            blocks=() if has_another else ("device", "compile", "distributed"),
            subjects=("torch-neuronx",),
        )
