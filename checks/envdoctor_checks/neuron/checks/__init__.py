"""The installed Neuron packages, against the chip and one another."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Capability, ChangeTorch, Context, Finding, Fix, Install, Uninstall, check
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
    chips,
    install_stack,
    install_system_packages,
    installed,
    own_version,
    sdks_with,
    system_version,
    torch_version,
)
from envdoctor_checks.neuron.facts import COLLECTIVES, FELL_BACK, RUNTIME, Neuron, is_placeholder, stack_of

_NATIVE_SOURCE = "https://github.com/aws-neuron/torch-neuronx"
_LESS_SPECIFIC = ("requirement-unmet", "extension-abi", "xla-version-mismatch", "xla-runtime")
_BEFORE_NATIVE = ("inf1", "inf2", "trn1")
_MISMATCH = "neuron-version-mismatch"
_EVERY_TEST = (*IMPORTS, *ON_CHIP)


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
        explains=_EVERY_TEST,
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


@check(
    _MISMATCH,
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
    if other_torch := list(_against_torch(context, stack)):
        yield from other_torch
    elif stack != "inf1":
        yield from _glibc(context)
        yield from _against_release(context, stack)
    if stack != "inf1":
        yield from _against_runtime(context)


def _against_torch(context: Context, stack: str) -> Iterator[Finding]:
    snapshot, torch = context.snapshot, torch_version(context.snapshot)
    names = {"inf1": ["torch-neuron"], "native": ["torch-neuronx"], "xla": ["torch-neuronx", "torch-xla"]}[stack]
    present = [each for name in names if (each := installed(snapshot, name)) and release(each.version)]
    wrong = [each for each in present if torch and minor(each.version) != minor(torch)]
    if not wrong:
        return
    wanted = minor(wrong[0].version)
    move = Fix(f"move to torch {wanted}", (ChangeTorch(within=f"=={wanted}.*"),))
    if stack == "inf1":
        fixes: tuple[Fix, ...] = (INF1_STACK,)
    elif len(wrong) < len(present) and wrong[0].name == "torch-xla":
        again = Install((f"torch-neuronx=={present[0].version}",))
        fixes = (Fix("let torch-neuronx bring its own torch-xla", (Uninstall(("torch-xla",)), again)),)
    elif all(minor(each.version) == wanted for each in present):
        fixes = (*install_stack(context, keep_torch=True), move)
    else:
        fixes = install_stack(context)
    yield Finding(
        _MISMATCH,
        "error",
        basis(snapshot),
        f"{wrong[0].name} is made for torch {wanted}, but torch is {torch}",
        tuple(f"{each}: the first two numbers are those of its torch" for each in wrong),
        fixes,
        blocks=("import", "device"),
        subjects=(*names, "torch"),
        explains=_EVERY_TEST,
    )


def _glibc(context: Context) -> Iterator[Finding]:
    system, neuronx = known(context.snapshot.system), installed(context.snapshot, "torch-neuronx")
    if not (system and system.glibc and neuronx):
        return
    rows = [
        row for row in context.matrix.package_releases("torch-neuronx") if minor(row.version) == minor(neuronx.version)
    ]
    floor = rows[0].glibc.get(system.platform) if rows else None
    if floor and release(system.glibc) < release(floor):
        yield Finding(
            "glibc-too-old",
            "error",
            "documented",
            f"torch-neuronx {minor(neuronx.version)} cannot be imported: its torch-xla needs glibc {floor}",
            (f"{system.name or 'this system'} has glibc {system.glibc}",),
            (*install_stack(context), Fix(f"or use a system with glibc {floor} or newer, such as Ubuntu 24.04")),
            blocks=("import", "device"),
            subjects=("torch-neuronx", "torch-xla"),
            predicts=IMPORTS,
        )


def _against_release(context: Context, stack: str) -> Iterator[Finding]:
    snapshot, matrix = context.snapshot, context.matrix
    neuronx = installed(snapshot, "torch-neuronx")
    if neuronx is None:
        return
    if stack == "xla" and (absent := [name for name in ("libneuronxla", "torch-xla") if is_absent(snapshot, name)]):
        yield Finding(
            _MISMATCH,
            "error",
            "inspected",
            f"torch-neuronx cannot reach a chip without {' and '.join(absent)}",
            (f"{neuronx} is the XLA stack; without libneuronxla, torch_xla quietly defaults to the CPU",),
            install_stack(context),
            blocks=("device",),
            subjects=("torch-neuronx", *absent),
            explains=_EVERY_TEST,
        )
        return
    ours = sdks_with(matrix, "torch_neuronx", own_version(neuronx.version))
    plugin = installed(snapshot, "libneuronxla") if stack == "xla" else None
    theirs = sdks_with(matrix, "libneuronxla", plugin.version) if plugin else []
    if ours and theirs and not any(sdk in ours for sdk in theirs):
        title = "libneuronxla and torch-neuronx are of different Neuron releases"
        evidence = f"{plugin} is of {theirs[-1]}, and {neuronx} of {ours[0]}"
        yield _risk(title, evidence, "libneuronxla", _pin("libneuronxla", "libneuronxla", ours[0]))
    compiler = installed(snapshot, "neuronx-cc")
    theirs = sdks_with(matrix, "compiler", compiler.version) if compiler else []
    if ours and theirs and theirs[-1] < ours[0]:
        evidence = f"{compiler} is of {theirs[-1]}, and {neuronx} of {ours[0]}"
        fix = _pin("neuronx-cc", "compiler", ours[0])
        yield _risk("the compiler is older than torch-neuronx", evidence, "neuronx-cc", fix)
    if is_absent(snapshot, "neuronx-cc"):
        fixes = (_pin("neuronx-cc", "compiler", ours[0]),) if ours else install_stack(context)
        title, evidence = "only models that are compiled already can run", "neuronx-cc is not installed"
        blocks: tuple[Capability, ...] = ("compile", "device") if stack == "native" else ("compile",)
        yield Finding(
            _MISMATCH, "warning", "inspected", title, (evidence,), fixes, blocks, ("neuronx-cc",), explains=ON_CHIP
        )


def _against_runtime(context: Context) -> Iterator[Finding]:
    snapshot, matrix = context.snapshot, context.matrix
    runtime, collectives = system_version(snapshot, RUNTIME), system_version(snapshot, COLLECTIVES)
    ours = sdks_with(matrix, "runtime", runtime)
    # What is compiled on a machine with no chip is loaded by another machine's runtime.
    if not ours or (snapshot.origin == "live" and not chips(snapshot)):
        return
    sdk, has = ours[-1], f"{RUNTIME} {minor(runtime)} of {ours[-1]}"
    parts = (("neuronx-cc", "compiler", str), ("torch-neuronx", "torch_neuronx", own_version))
    for name, part, version_of in parts:
        package = installed(snapshot, name)
        theirs = sdks_with(matrix, part, version_of(package.version)) if package else []
        if theirs and theirs[0] > sdk:
            versions = {RUNTIME: theirs[0].versions("runtime")[0], COLLECTIVES: _collectives(theirs[0])}
            fix = install_system_packages(snapshot, f"install the runtime of {theirs[0]}", versions)
            title = f"the Neuron runtime is older than {name}, and may refuse what it makes"
            yield _risk(title, f"{package} is of {theirs[0]}, and {has}", RUNTIME, fix)
            return
    fix = install_system_packages(snapshot, f"install the collectives of {sdk}", {COLLECTIVES: _collectives(sdk)})
    if collectives and minor(collectives) != minor(_collectives(sdk) or collectives):
        title = "the collectives and the runtime are of different Neuron releases"
        yield _risk(title, f"{COLLECTIVES} is {minor(collectives)}, and {has}", COLLECTIVES, fix)
    elif not collectives and isinstance(snapshot.facts(Neuron), Neuron):
        title, evidence = "work cannot be spread over several NeuronCores", f"{COLLECTIVES} is not installed"
        yield Finding(_MISMATCH, "warning", "inspected", title, (evidence,), (fix,), ("distributed",), (COLLECTIVES,))


def _collectives(sdk: Sdk) -> str | None:
    return next(iter(sdk.versions("collectives")), None)


def _pin(name: str, part: str, sdk: Sdk) -> Fix:
    pins = tuple(f"{name}=={version}" for version in sdk.versions(part)[:1])
    return Fix(f"install the {name} of {sdk}", (Install(pins),) if pins else ())


def _risk(title: str, evidence: str, subject: str, fix: Fix) -> Finding:
    return Finding(
        _MISMATCH, "warning", "documented", title, (evidence,), (fix,), subjects=(subject,), explains=_EVERY_TEST
    )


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
        title = "the chip works, but some operators fall back to the CPU"
        yield Finding("neuron-cpu-fallback", "info", "observed", title, (", ".join(operators),))


CHECKS = (neuron_placeholder, neuron_wrong_chip, neuron_version_mismatch, neuron_driver, neuron_cpu_fallback)
