"""The parts of a stack against one another. Only a part made for another torch is sure to fail."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Capability, ChangeTorch, Context, Finding, Fix, Install, Uninstall, check
from envdoctor.sdk.facts import known
from envdoctor.sdk.versions import minor, release
from envdoctor_checks.common import basis, is_absent
from envdoctor_checks.neuron.checks.releases import (
    IMPORTS,
    INF1_STACK,
    LESS_SPECIFIC,
    NATIVE_SOURCE,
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
from envdoctor_checks.neuron.facts import COLLECTIVES, RUNTIME, Neuron, stack_of

_ID = "neuron-version-mismatch"


@check(
    "neuron-version-mismatch",
    what="torch, torch-neuronx, torch-xla, libneuronxla, the compiler, the runtime and the collectives do not fit.",
    why="torch-neuronx is built for one minor of torch. pip does not keep the rest to one Neuron release, and a "
    "runtime may not load what a newer compiler made.",
    fix="Install torch-neuronx, neuronx-cc, libneuronxla and the runtime from one Neuron release.",
    sources=(f"{SDK_SOURCE}/issues/823", f"{SDK_SOURCE}/issues/1012", NATIVE_SOURCE),
    outranks=LESS_SPECIFIC,
)
def neuron_version_mismatch(context: Context) -> Iterator[Finding]:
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
        _ID,
        "error",
        basis(snapshot),
        f"{wrong[0].name} is made for torch {wanted}, but torch is {torch}",
        tuple(f"{each}: the first two numbers are those of its torch" for each in wrong),
        fixes,
        blocks=("import", "device"),
        subjects=(*names, "torch"),
        explains=(*IMPORTS, *ON_CHIP),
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
            _ID,
            "error",
            "inspected",
            f"torch-neuronx cannot reach a chip without {' and '.join(absent)}",
            (f"{neuronx} is the XLA stack; without libneuronxla, torch_xla quietly defaults to the CPU",),
            install_stack(context),
            blocks=("device",),
            subjects=("torch-neuronx", *absent),
            explains=(*IMPORTS, *ON_CHIP),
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
        yield _risk(
            "the compiler is older than torch-neuronx", evidence, "neuronx-cc", _pin("neuronx-cc", "compiler", ours[0])
        )
    if is_absent(snapshot, "neuronx-cc"):
        fixes = (_pin("neuronx-cc", "compiler", ours[0]),) if ours else install_stack(context)
        title, evidence = "only models that are compiled already can run", "neuronx-cc is not installed"
        blocks: tuple[Capability, ...] = ("compile", "device") if stack == "native" else ("compile",)
        yield Finding(_ID, "warning", "inspected", title, (evidence,), fixes, blocks, ("neuronx-cc",), explains=ON_CHIP)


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
        yield Finding(_ID, "warning", "inspected", title, (evidence,), (fix,), ("distributed",), (COLLECTIVES,))


def _collectives(sdk: Sdk) -> str | None:
    return next(iter(sdk.versions("collectives")), None)


def _pin(name: str, part: str, sdk: Sdk) -> Fix:
    pins = tuple(f"{name}=={version}" for version in sdk.versions(part)[:1])
    return Fix(f"install the {name} of {sdk}", (Install(pins),) if pins else ())


def _risk(title: str, evidence: str, subject: str, fix: Fix) -> Finding:
    return Finding(
        _ID, "warning", "documented", title, (evidence,), (fix,), subjects=(subject,), explains=(*IMPORTS, *ON_CHIP)
    )
