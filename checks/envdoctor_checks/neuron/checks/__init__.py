"""The installed Neuron packages, against the chip and one another."""

from collections.abc import Iterator
from functools import partial

from envdoctor.sdk.checking import (
    Capability,
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Install,
    Uninstall,
    check,
    error,
    info,
    warning,
)
from envdoctor.sdk.facts import Gpu, known
from envdoctor.sdk.versions import minor, release
from envdoctor_checks.common import basis, is_absent
from envdoctor_checks.common.devices import gpus_of
from envdoctor_checks.neuron import DISTRIBUTIONS
from envdoctor_checks.neuron.checks.driver import neuron_driver
from envdoctor_checks.neuron.checks.releases import (
    IMPORTS,
    INF1_STACK,
    ON_CHIP,
    SDK_SOURCE,
    Sdk,
    can_keep_torch,
    chips,
    install_stack,
    install_system_packages,
    installed,
    sdks_of,
    torch_version,
    version_of,
)
from envdoctor_checks.neuron.facts import COLLECTIVES, FELL_BACK, RUNTIME, Neuron, is_placeholder, stack_of

_NATIVE_SOURCE = "https://github.com/aws-neuron/torch-neuronx"
_LESS_SPECIFIC = ("requirement-unmet", "extension-abi", "xla-version-mismatch", "xla-runtime")
_BEFORE_NATIVE = ("inf1", "inf2", "trn1")
_EVERY_TEST = (*IMPORTS, *ON_CHIP)
_ALL_WORK: tuple[Capability, ...] = ("device", "compile", "distributed")
_unusable = partial(error, blocks=("import", "device"), explains=_EVERY_TEST)
_risk = partial(warning, basis="documented", explains=_EVERY_TEST)


@check(
    "neuron-placeholder",
    what="PyPI's placeholder is installed in place of a Neuron package.",
    why="The real packages are only on AWS's index. The placeholder installs cleanly and fails at import.",
    fix="Uninstall it, and install version 2.* with --extra-index-url https://pip.repos.neuron.amazonaws.com.",
    leads_to=("xla-runtime",),
    sources=("https://pypi.org/project/torch-neuronx",),
    outranks=(*_LESS_SPECIFIC, "package-conflict", "install-damaged"),
)
def neuron_placeholder(context: Context) -> Iterator[Finding]:
    found = [each for name in DISTRIBUTIONS if (each := context.snapshot.distribution(name)) and is_placeholder(each)]
    if names := tuple(each.name for each in found):
        title = f"{' and '.join(names)} will not work: PyPI has only a placeholder, and that is what is installed"
        evidence = (
            f"{', '.join(map(str, found))}: nothing but an ImportError that says WRONG PACKAGE",
            "the real packages are only on AWS's own index",
        )
        yield _unusable(title, evidence, _replacement(context, names), basis=basis(context.snapshot), subjects=names)


def _replacement(context: Context, names: tuple[str, ...]) -> Fix:
    is_for_inf1 = {"torch-neuron", "neuron-cc"}.issuperset(names)
    if is_for_inf1 and (neuronx := installed(context.snapshot, "torch-neuronx")):
        again = Install((f"torch-neuronx=={neuronx.version}",), reinstall=True)
        return Fix("remove it: that name is Inf1's, and torch-neuronx is installed", (Uninstall(names), again))
    return INF1_STACK if is_for_inf1 and not chips(context.snapshot) else install_stack(context, names)


@check(
    "neuron-wrong-chip",
    what="The installed packages, or a compiled model, are not for this Neuron chip.",
    why="torch-neuron serves only Inf1, torch-neuronx the later chips, and its native releases only Trn2 and Trn3. "
    "torch alone serves none.",
    fix="Compile for this instance's chip: torch-neuron is for Inf1, torch-neuronx for the later ones.",
    leads_to=("neuron-driver",),
    sources=(_NATIVE_SOURCE, SDK_SOURCE),
    outranks=("neuron-version-mismatch",),
)
def neuron_wrong_chip(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    stack = stack_of(known(snapshot.packages))
    if stack is None:
        yield from _no_stack(context)
    elif unfit := [(chip, reason) for chip in chips(snapshot) if (reason := _objection(context, stack, chip))]:
        chip, reason = unfit[0]
        title, subjects = f"the installed Neuron stack cannot use {chip}", ("torch-neuronx", "torch-neuron")
        fix = install_stack(context, ["torch-neuron"] if stack == "inf1" else [])
        yield error(title, reason, fix, basis="documented", blocks=_ALL_WORK, subjects=subjects, predicts=ON_CHIP)


def _objection(context: Context, stack: str, chip: Gpu) -> str | None:
    if stack == "inf1":
        return None if chip.arch in (None, "inf1") else "torch-neuron is for Inf1 only; later chips take torch-neuronx"
    if chip.arch == "inf1":
        return None if installed(context.snapshot, "torch-neuron") else "Inf1 takes torch-neuron, not torch-neuronx"
    neuronx = installed(context.snapshot, "torch-neuronx")
    if neuronx and stack == "native" and chip.arch in _BEFORE_NATIVE:
        return f"torch-neuronx {minor(neuronx.version)} is the native stack, for Trn2 and Trn3; the XLA one ends at 2.9"
    return None


def _no_stack(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    ours = gpus_of(snapshot, "aws")
    if ours and torch_version(snapshot) and is_absent(snapshot, *DISTRIBUTIONS[:2]):
        has_another = not snapshot.target and ours != snapshot.gpus
        finding = info if has_another else partial(error, blocks=_ALL_WORK)
        title = f"torch cannot use {ours[0]}: no package that drives it is installed"
        evidence = "no build of torch drives a Neuron chip by itself"
        yield finding(title, evidence, install_stack(context), subjects=("torch-neuronx",))


@check(
    "neuron-version-mismatch",
    what="torch, torch-neuronx, torch-xla, libneuronxla, the compiler, the runtime and the collectives do not fit.",
    why="torch-neuronx is built for one minor of torch. pip does not keep the rest to one Neuron release, and a "
    "runtime may not load what a newer compiler made.",
    fix="Install torch-neuronx, neuronx-cc, libneuronxla and the runtime from one Neuron release.",
    sources=(f"{SDK_SOURCE}/issues/823", f"{SDK_SOURCE}/issues/1012", _NATIVE_SOURCE),
    outranks=_LESS_SPECIFIC,
)
def neuron_version_mismatch(context: Context) -> Iterator[Finding]:
    """Only a part that is made for another torch is sure to fail."""
    stack = stack_of(known(context.snapshot.packages))
    if stack is None:
        return
    if other_torch := _against_torch(context, stack):
        yield other_torch
    elif stack != "inf1":
        yield from _glibc(context)
        yield from _against_release(context, stack)
    if stack != "inf1":
        yield from _against_runtime(context)


def _against_torch(context: Context, stack: str) -> Finding | None:
    snapshot, torch = context.snapshot, torch_version(context.snapshot)
    names = {"inf1": ["torch-neuron"], "native": ["torch-neuronx"], "xla": ["torch-neuronx", "torch-xla"]}[stack]
    present = [each for name in names if (each := installed(snapshot, name)) and release(each.version)]
    wrong = [each for each in present if torch and minor(each.version) != minor(torch)]
    if not wrong:
        return None
    wanted = minor(wrong[0].version)
    if stack == "inf1":
        fixes = [INF1_STACK]
    elif len(wrong) < len(present) and wrong[0].name == "torch-xla":
        again = Install((f"torch-neuronx=={present[0].version}",))
        fixes = [Fix("let torch-neuronx bring its own torch-xla", (Uninstall(("torch-xla",)), again))]
    elif all(minor(each.version) == wanted for each in present):
        move = Fix(f"move to torch {wanted}", (ChangeTorch(within=f"=={wanted}.*"),))
        fixes = [install_stack(context), move] if can_keep_torch(context) else [move]
    else:
        fixes = [install_stack(context)]
    title = f"{wrong[0].name} is made for torch {wanted}, but torch is {torch}"
    evidence = (f"{each}: the first two numbers are those of its torch" for each in wrong)
    return _unusable(title, evidence, *fixes, basis=basis(snapshot), subjects=(*names, "torch"))


def _glibc(context: Context) -> Iterator[Finding]:
    system, series = context.snapshot.known_system, minor(version_of(context.snapshot, "torch-neuronx"))
    rows = [row for row in context.matrix.package_releases("torch-neuronx") if minor(row.version) == series]
    floor = rows[0].glibc.get(system.platform) if rows else None
    if system.glibc and release(system.glibc) < release(floor):
        yield error(
            f"torch-neuronx {series} cannot be imported: its torch-xla needs glibc {floor}",
            f"{system.name or 'this system'} has glibc {system.glibc}",
            install_stack(context),
            Fix(f"or use a system with glibc {floor} or newer, such as Ubuntu 24.04"),
            id="glibc-too-old",
            basis="documented",
            blocks=("import", "device"),
            subjects=("torch-neuronx", "torch-xla"),
            predicts=IMPORTS,
        )


def _against_release(context: Context, stack: str) -> Iterator[Finding]:
    snapshot, neuronx = context.snapshot, installed(context.snapshot, "torch-neuronx")
    if neuronx is None:
        return
    if stack == "xla" and (absent := [name for name in ("libneuronxla", "torch-xla") if is_absent(snapshot, name)]):
        title = f"torch-neuronx cannot reach a chip without {' and '.join(absent)}"
        evidence = f"{neuronx} is the XLA stack; without libneuronxla, torch_xla quietly defaults to the CPU"
        yield _unusable(title, evidence, install_stack(context), blocks=("device",), subjects=(neuronx.name, *absent))
        return
    ours, plugins, compilers = (sdks_of(context, name) for name in ("torch-neuronx", "libneuronxla", "neuronx-cc"))

    def apart(title: str, name: str, theirs: Sdk) -> Finding:
        evidence = f"{installed(snapshot, name)} is of {theirs}, and {neuronx} of {ours[0]}"
        return _risk(title, evidence, _pin(name, ours[0]), subjects=(name,))

    if stack == "xla" and ours and plugins and not any(sdk in ours for sdk in plugins):
        yield apart("libneuronxla and torch-neuronx are of different Neuron releases", "libneuronxla", plugins[-1])
    if ours and compilers and compilers[-1] < ours[0]:
        yield apart("the compiler is older than torch-neuronx", "neuronx-cc", compilers[-1])
    if is_absent(snapshot, "neuronx-cc"):
        fix = _pin("neuronx-cc", ours[0]) if ours else install_stack(context)
        title, evidence = "only models that are compiled already can run", "neuronx-cc is not installed"
        blocks: tuple[Capability, ...] = ("compile", "device") if stack == "native" else ("compile",)
        yield warning(title, evidence, fix, blocks=blocks, subjects=("neuronx-cc",), explains=ON_CHIP)


def _against_runtime(context: Context) -> Iterator[Finding]:
    snapshot, ours = context.snapshot, sdks_of(context, RUNTIME)
    # What is compiled on a machine with no chip is loaded by another machine's runtime.
    if not ours or (snapshot.origin == "live" and not chips(snapshot)):
        return
    sdk, has = ours[-1], f"{RUNTIME} {minor(version_of(snapshot, RUNTIME))} of {ours[-1]}"
    for name in ("neuronx-cc", "torch-neuronx"):
        if (theirs := sdks_of(context, name)) and theirs[0] > sdk:
            versions = {part: theirs[0].newest(part) for part in (RUNTIME, COLLECTIVES)}
            fix = install_system_packages(snapshot, f"install the runtime of {theirs[0]}", versions)
            title = f"the Neuron runtime is older than {name}, and may refuse what it makes"
            yield _risk(title, f"{installed(snapshot, name)} is of {theirs[0]}, and {has}", fix, subjects=(RUNTIME,))
            return
    collectives, shipped = version_of(snapshot, COLLECTIVES), sdk.newest(COLLECTIVES)
    fix = install_system_packages(snapshot, f"install the collectives of {sdk}", {COLLECTIVES: shipped})
    if collectives and shipped and minor(collectives) != minor(shipped):
        title = "the collectives and the runtime are of different Neuron releases"
        yield _risk(title, f"{COLLECTIVES} is {minor(collectives)}, and {has}", fix, subjects=(COLLECTIVES,))
    elif not collectives and isinstance(snapshot.facts(Neuron), Neuron):
        title, evidence = "work cannot be spread over several NeuronCores", f"{COLLECTIVES} is not installed"
        yield warning(title, evidence, fix, blocks=("distributed",), subjects=(COLLECTIVES,))


def _pin(name: str, sdk: Sdk) -> Fix:
    version = sdk.newest(name)
    return Fix(f"install the {name} of {sdk}", (Install((f"{name}=={version}",)),) if version else ())


@check(
    "neuron-cpu-fallback",
    what="Some operators of the smoke test ran on the CPU instead of the Neuron chip.",
    why="Results are right, but each such operator copies its tensors to the host and back.",
    fix="Nothing, unless your model spends its time in these operators.",
    sources=(_NATIVE_SOURCE,),
)
def neuron_cpu_fallback(context: Context) -> Iterator[Finding]:
    lists = (result.detail.partition(FELL_BACK)[2] for result in context.snapshot.ran if result.subject == "neuron")
    if operators := sorted({name for names in lists if names for name in names.split(", ")}):
        yield info("the chip works, but some operators fall back to the CPU", ", ".join(operators), basis="observed")


CHECKS = (neuron_placeholder, neuron_wrong_chip, neuron_version_mismatch, neuron_driver, neuron_cpu_fallback)
