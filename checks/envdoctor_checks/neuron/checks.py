"""The installed Neuron packages against the chip, one another and the driver, and pinned ways to a set that fits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from envdoctor.sdk.checking import (
    Capability,
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Install,
    SetVariable,
    Step,
    Uninstall,
    by_hand,
    check,
    error,
    info,
    warning,
)
from envdoctor.sdk.facts import Distribution, Gpu, closed_files, known
from envdoctor.sdk.tables import PackageRelease, words
from envdoctor.sdk.versions import minor, public, release
from envdoctor_checks.common.devices import refusal, ways_in
from envdoctor_checks.common.system_packages import as_root
from envdoctor_checks.neuron import DISTRIBUTIONS, INDEX
from envdoctor_checks.neuron.facts import (
    COLLECTIVES,
    DRIVER,
    FELL_BACK,
    RUNTIME,
    Neuron,
    is_native,
    is_placeholder,
    real,
    stack_of,
)

_SDK_SOURCE = "https://github.com/aws-neuron/aws-neuron-sdk"
_ON_CHIP = ("*:neuron",)
_IMPORTS = ("import:torch-neuronx", "import:torch-neuron", "import:torch-xla")
_INF1_STACK = by_hand(
    "make a new environment, with a Python that torch 1.13 supports, for Inf1's archived stack",
    f"python -m pip install torch-neuron==1.13.1.2.11.13.0 --extra-index-url {INDEX}",
)
# Where the table of releases has another name for a package.
_FIELDS = {
    "torch-neuronx": "torch_neuronx",
    "neuronx-cc": "compiler",
    DRIVER: "driver",
    RUNTIME: "runtime",
    COLLECTIVES: "collectives",
}
_NATIVE_SOURCE = "https://github.com/aws-neuron/torch-neuronx"
_LESS_SPECIFIC = ("requirement-unmet", "extension-abi", "xla-version-mismatch", "xla-runtime")
_BEFORE_NATIVE = ("inf1", "inf2", "trn1")
_MADE_FOR_TORCH = {"inf1": ["torch-neuron"], "native": ["torch-neuronx"], "xla": ["torch-neuronx", "torch-xla"]}
_EVERY_TEST = (*_IMPORTS, *_ON_CHIP)
_ALL_WORK: tuple[Capability, ...] = ("device", "compile", "distributed")
_unusable = partial(error, blocks=("import", "device"), explains=_EVERY_TEST)
_risk = partial(warning, basis="documented", explains=_EVERY_TEST)
_DOCKER = "docker run --device /dev/neuron0"
_blocked = partial(error, blocks=("device", "distributed"), subjects=("neuron",), predicts=_ON_CHIP, explains=_IMPORTS)
_unexposed = partial(_blocked, id="gpu-not-exposed")


class _Sdk(NamedTuple):
    """One Neuron release. Sorts by age."""

    number: tuple[int, ...]
    parts: Mapping[str, str]

    def __str__(self) -> str:
        return "Neuron " + ".".join(map(str, self.number))

    def versions(self, name: str) -> tuple[str, ...]:
        return words(self.parts.get(_FIELDS.get(name, name)))

    def newest(self, name: str) -> str | None:
        return next(iter(self.versions(name)), None)


class _Setup:
    """What is installed, and for which chips."""

    def __init__(self, context: Context) -> None:
        snapshot = context.snapshot
        self.snapshot, self.matrix, self.system = snapshot, context.matrix, snapshot.known_system
        self.facts = known(snapshot.facts(Neuron))
        self.stack = stack_of(known(snapshot.packages))
        self.neuronx = self.installed("torch-neuronx")
        torch = snapshot.distribution("torch") or known(snapshot.torch)
        self.torch = torch.version if torch and release(torch.version) else None
        # The target's, or else this machine's, hidden ones too.
        gpus = snapshot.target.gpus if snapshot.target else known(snapshot.host_gpus) or ()
        self.chips = [gpu for gpu in gpus if gpu.vendor == "aws"]
        self.archs = {chip.arch for chip in self.chips if chip.arch}

    def installed(self, name: str) -> Distribution | None:
        return real(known(self.snapshot.packages), name)

    def version_of(self, name: str) -> str | None:
        """Pasted text lists system packages among the others."""
        if self.facts and name.startswith("aws-"):
            return (self.facts.system_packages or {}).get(name)
        return listed.version if (listed := self.installed(name)) else None

    def sdks_of(self, name: str, version: str | None = None) -> list[_Sdk]:
        """The releases that shipped this version of a package, or else the installed one. Oldest first."""
        version = version or self.version_of(name)
        if version and name == "torch-neuronx":
            # Its own version follows that of torch: two numbers of it on the native stack, and three before.
            version = ".".join(version.split(".")[2 if is_native(version) else 3 :])
        # libneuronxla keeps its minor over many releases.
        key = public if name == "libneuronxla" else minor
        sdks = sorted(_Sdk(release(number), row) for number, row in self.matrix.rows("neuron-releases").items())
        return [sdk for sdk in sdks if version and key(version) in map(key, sdk.versions(name))]


def _install_stack(setup: _Setup, remove: Sequence[str] = (), keep_torch: bool = False) -> Fix | None:
    """The torch-neuronx that suits the machine and changes least, with what was released beside it."""
    if "inf1" in setup.archs:
        return _INF1_STACK
    row, xla = _nearest(setup), setup.installed("torch-xla")
    if keep_torch and (row is None or minor(row.version) != minor(setup.torch)):
        return None
    if row is None:
        return Fix("no known torch-neuronx suits this Python, glibc and chip; see `envdoctor recommend`")
    # torch-neuronx then brings the one that it needs.
    stale = ["torch-xla"] if xla and minor(xla.version) != minor(row.version) else []
    steps: list[Step] = [Uninstall(gone)] if (gone := (*remove, *stale)) else []
    if minor(row.version) != minor(setup.torch):
        torch = (row.torch or "").lstrip("=")
        present = filter(setup.installed, ("torchvision", "torchaudio"))
        companions = filter(None, (setup.matrix.companion_for(name, torch) for name in present))
        pins = (f"torch=={torch}", *(f"{each.name}=={each.version}" for each in companions))
        steps.append(Install(pins, "cpu" if is_native(row.version) else None))
    steps.append(Install((f"torch-neuronx=={row.version}{'.*' if row.any_build else ''}", *row.released_with)))
    return Fix(f"install torch-neuronx {row.version} and its release's packages, from AWS's index", tuple(steps))


def _nearest(setup: _Setup) -> PackageRelease | None:
    python, system, runtimes = known(setup.snapshot.python), setup.system, setup.sdks_of(RUNTIME)

    def suits(row: PackageRelease) -> bool:
        tag = python.tag if python else row.pythons["linux-x86_64"][0]
        return row.supports(tag, system.platform, system.glibc) and setup.archs <= set(row.chips or setup.archs)

    def nearness(row: PackageRelease) -> tuple[bool, bool, bool]:
        sdks = setup.sdks_of("torch-neuronx", row.version)
        return (
            minor(row.version) == minor(setup.torch),
            is_native(row.version) == (setup.stack == "native"),
            bool(sdks and runtimes) and sdks[0] <= runtimes[-1],
        )

    return max(filter(suits, setup.matrix.package_releases("torch-neuronx")), key=nearness, default=None)


def _install_system_packages(setup: _Setup, summary: str, versions: dict[str, str | None]) -> Fix:
    """Each at a major.minor, or else the newest. The driver is built against the running kernel's headers."""
    system, is_driver = setup.system, DRIVER in versions
    by_rpm = bool({"amzn", "fedora", "rhel"}.intersection(system.family))
    pinned = "'{}-{}.{}.*'" if by_rpm else "'{}={}.{}.*'"
    names = [pinned.format(name, *release(version)[:2]) if version else name for name, version in versions.items()]
    headers = ["kernel-devel-$(uname -r)" if by_rpm else "linux-headers-$(uname -r)"] if is_driver else []
    install = " ".join(["dnf install -y" if by_rpm else "apt-get install -y --allow-downgrades", *headers, *names])
    where = "on the host, " if is_driver and system.container else ""
    return Fix(f"{where}{summary}, from AWS's Neuron repository", (as_root(system, install),))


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
        fix = _replacement(_Setup(context), names)
        yield _unusable(title, evidence, fix, basis=context.snapshot.basis, subjects=names)


def _replacement(setup: _Setup, names: tuple[str, ...]) -> Fix | None:
    is_for_inf1 = {"torch-neuron", "neuron-cc"}.issuperset(names)
    if is_for_inf1 and setup.neuronx:
        again = Install((f"torch-neuronx=={setup.neuronx.version}",), reinstall=True)
        return Fix("remove it: that name is Inf1's, and torch-neuronx is installed", (Uninstall(names), again))
    return _INF1_STACK if is_for_inf1 and not setup.chips else _install_stack(setup, names)


@check(
    "neuron-wrong-chip",
    what="The installed packages, or a compiled model, are not for this Neuron chip.",
    why="torch-neuron serves only Inf1, torch-neuronx the later chips, and its native releases only Trn2 and Trn3. "
    "torch alone serves none.",
    fix="Compile for this instance's chip: torch-neuron is for Inf1, torch-neuronx for the later ones.",
    leads_to=("neuron-driver",),
    sources=(_NATIVE_SOURCE, _SDK_SOURCE),
    outranks=("neuron-version-mismatch",),
)
def neuron_wrong_chip(context: Context) -> Iterator[Finding]:
    setup, snapshot = _Setup(context), context.snapshot
    if setup.stack is None:
        chips = snapshot.gpus_of("aws")
        if chips and setup.torch and snapshot.lacks("torch-neuronx", "torch-neuron"):
            has_another = not snapshot.target and chips != snapshot.gpus
            finding = info if has_another else partial(error, blocks=_ALL_WORK)
            title = f"torch cannot use {chips[0]}: no package that drives it is installed"
            evidence = "no build of torch drives a Neuron chip by itself"
            yield finding(title, evidence, _install_stack(setup), subjects=("torch-neuronx",))
    elif unfit := [(chip, reason) for chip in setup.chips if (reason := _objection(setup, chip))]:
        chip, reason = unfit[0]
        title, subjects = f"the installed Neuron stack cannot use {chip}", ("torch-neuronx", "torch-neuron")
        fix = _install_stack(setup, ["torch-neuron"] if setup.stack == "inf1" else [])
        yield error(title, reason, fix, basis="documented", blocks=_ALL_WORK, subjects=subjects, predicts=_ON_CHIP)


def _objection(setup: _Setup, chip: Gpu) -> str | None:
    if setup.stack == "inf1":
        return None if chip.arch in (None, "inf1") else "torch-neuron is for Inf1 only; later chips take torch-neuronx"
    if chip.arch == "inf1":
        return None if setup.installed("torch-neuron") else "Inf1 takes torch-neuron, not torch-neuronx"
    if setup.stack == "native" and chip.arch in _BEFORE_NATIVE:
        series = minor(setup.version_of("torch-neuronx"))
        return f"torch-neuronx {series} is the native stack, for Trn2 and Trn3; the XLA one ends at 2.9"
    return None


@check(
    "neuron-version-mismatch",
    what="torch, torch-neuronx, torch-xla, libneuronxla, the compiler, the runtime and the collectives do not fit.",
    why="torch-neuronx is built for one minor of torch. pip does not keep the rest to one Neuron release, and a "
    "runtime may not load what a newer compiler made.",
    fix="Install torch-neuronx, neuronx-cc, libneuronxla and the runtime from one Neuron release.",
    sources=(f"{_SDK_SOURCE}/issues/823", f"{_SDK_SOURCE}/issues/1012", _NATIVE_SOURCE),
    outranks=_LESS_SPECIFIC,
)
def neuron_version_mismatch(context: Context) -> Iterator[Finding]:
    """Only a part that is made for another torch is sure to fail."""
    setup = _Setup(context)
    if setup.stack is None:
        return
    if other_torch := _against_torch(setup, _MADE_FOR_TORCH[setup.stack]):
        yield other_torch
    elif setup.neuronx:
        yield from _glibc(setup, minor(setup.neuronx.version))
        yield from _against_release(setup, setup.neuronx)
    if setup.stack != "inf1":
        yield from _against_runtime(setup)


def _against_torch(setup: _Setup, names: list[str]) -> Finding | None:
    present = [each for name in names if (each := setup.installed(name)) and release(each.version)]
    wrong = [each for each in present if setup.torch and minor(each.version) != minor(setup.torch)]
    if not wrong:
        return None
    wanted = minor(wrong[0].version)
    move = None
    if setup.stack == "inf1":
        fix: Fix | None = _INF1_STACK
    elif len(wrong) < len(present) and wrong[0].name == "torch-xla":
        again = Install((f"torch-neuronx=={present[0].version}",))
        fix = Fix("let torch-neuronx bring its own torch-xla", (Uninstall(("torch-xla",)), again))
    elif all(minor(each.version) == wanted for each in present):
        fix = _install_stack(setup, keep_torch=True)
        move = Fix(f"move to torch {wanted}", (ChangeTorch(within=f"=={wanted}.*"),))
    else:
        fix = _install_stack(setup)
    title = f"{wrong[0].name} is made for torch {wanted}, but torch is {setup.torch}"
    evidence = (f"{each}: the first two numbers are those of its torch" for each in wrong)
    return _unusable(title, evidence, fix, move, basis=setup.snapshot.basis, subjects=(*names, "torch"))


def _glibc(setup: _Setup, series: str) -> Iterator[Finding]:
    system = setup.system
    rows = [row for row in setup.matrix.package_releases("torch-neuronx") if minor(row.version) == series]
    floor = rows[0].glibc.get(system.platform) if rows else None
    if system.glibc and release(system.glibc) < release(floor):
        yield error(
            f"torch-neuronx {series} cannot be imported: its torch-xla needs glibc {floor}",
            f"{system.name or 'this system'} has glibc {system.glibc}",
            _install_stack(setup),
            Fix(f"or use a system with glibc {floor} or newer, such as Ubuntu 24.04"),
            id="glibc-too-old",
            basis="documented",
            blocks=("import", "device"),
            subjects=("torch-neuronx", "torch-xla"),
            predicts=_IMPORTS,
        )


def _against_release(setup: _Setup, neuronx: Distribution) -> Iterator[Finding]:
    snapshot, stack = setup.snapshot, setup.stack
    if stack == "xla" and (absent := [name for name in ("libneuronxla", "torch-xla") if snapshot.lacks(name)]):
        title = f"torch-neuronx cannot reach a chip without {' and '.join(absent)}"
        evidence = f"{neuronx} is the XLA stack; without libneuronxla, torch_xla quietly defaults to the CPU"
        yield _unusable(title, evidence, _install_stack(setup), blocks=("device",), subjects=(neuronx.name, *absent))
        return
    ours, plugins, compilers = map(setup.sdks_of, ("torch-neuronx", "libneuronxla", "neuronx-cc"))

    def apart(title: str, name: str, theirs: _Sdk) -> Finding:
        evidence = f"{setup.installed(name)} is of {theirs}, and {neuronx} of {ours[0]}"
        return _risk(title, evidence, _pin(name, ours[0]), subjects=(name,))

    if stack == "xla" and ours and plugins and not any(sdk in ours for sdk in plugins):
        yield apart("libneuronxla and torch-neuronx are of different Neuron releases", "libneuronxla", plugins[-1])
    if ours and compilers and compilers[-1] < ours[0]:
        yield apart("the compiler is older than torch-neuronx", "neuronx-cc", compilers[-1])
    if snapshot.lacks("neuronx-cc"):
        fix = _pin("neuronx-cc", ours[0]) if ours else _install_stack(setup)
        title, evidence = "only models that are compiled already can run", "neuronx-cc is not installed"
        blocks: tuple[Capability, ...] = ("compile", "device") if stack == "native" else ("compile",)
        yield warning(title, evidence, fix, blocks=blocks, subjects=("neuronx-cc",), explains=_ON_CHIP)


def _against_runtime(setup: _Setup) -> Iterator[Finding]:
    ours = setup.sdks_of(RUNTIME)
    # What is compiled on a machine with no chip is loaded by another machine's runtime.
    if not ours or (setup.snapshot.origin == "live" and not setup.chips):
        return
    sdk, has = ours[-1], f"{RUNTIME} {minor(setup.version_of(RUNTIME))} of {ours[-1]}"
    for name in ("neuronx-cc", "torch-neuronx"):
        if (theirs := setup.sdks_of(name)) and theirs[0] > sdk:
            versions = {part: theirs[0].newest(part) for part in (RUNTIME, COLLECTIVES)}
            fix = _install_system_packages(setup, f"install the runtime of {theirs[0]}", versions)
            title = f"the Neuron runtime is older than {name}, and may refuse what it makes"
            yield _risk(title, f"{setup.installed(name)} is of {theirs[0]}, and {has}", fix, subjects=(RUNTIME,))
            return
    collectives, shipped = setup.version_of(COLLECTIVES), sdk.newest(COLLECTIVES)
    fix = _install_system_packages(setup, f"install the collectives of {sdk}", {COLLECTIVES: shipped})
    if collectives and shipped and minor(collectives) != minor(shipped):
        title = "the collectives and the runtime are of different Neuron releases"
        yield _risk(title, f"{COLLECTIVES} is {minor(collectives)}, and {has}", fix, subjects=(COLLECTIVES,))
    elif not collectives and setup.facts:
        title, evidence = "work cannot be spread over several NeuronCores", f"{COLLECTIVES} is not installed"
        yield warning(title, evidence, fix, blocks=("distributed",), subjects=(COLLECTIVES,))


def _pin(name: str, sdk: _Sdk) -> Fix:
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


@check(
    "neuron-driver",
    what="The Neuron driver or runtime is absent, or the driver does not suit the chip or the runtime.",
    why="The runtime cannot start. A new driver serves older runtimes, but Inf1 needs 2.24 at most.",
    fix="Install aws-neuronx-dkms for the running kernel on the host, and aws-neuronx-runtime-lib beside torch.",
    leads_to=("xla-runtime",),
    sources=(f"{_SDK_SOURCE}/blob/master/neuron-runtime/nrt-troubleshoot.rst", f"{_SDK_SOURCE}/issues/415"),
    outranks=("library-missing",),
)
def neuron_driver(context: Context) -> Iterator[Finding]:
    setup = _Setup(context)
    if setup.stack is None or not setup.chips:
        return
    neuron, chip = setup.facts, setup.chips[0]
    # Inf1's torch-neuron carries its runtime inside.
    if neuron and setup.stack != "inf1" and not neuron.runtime_library and not setup.version_of(RUNTIME):
        yield _no_runtime(setup, neuron)
    if context.snapshot.target:
        return
    driver = neuron.driver if neuron else setup.version_of(DRIVER)
    last = context.matrix.rows("neuron-chips").get(chip.arch or "", {}).get("last_driver")
    # A module that is loaded stays in use until then.
    summary = "install the driver" if neuron and not neuron.driver_loaded else "install the driver, then reboot"
    install = _install_system_packages(setup, summary, {DRIVER: last})
    if last and release(driver)[:2] > release(last):
        yield _blocked(
            f"Neuron driver {driver} no longer supports {chip}", f"the last driver for it is {last}", install
        )
    elif neuron and not neuron.driver_loaded:
        yield _not_loaded(setup, install)
    elif neuron and (hidden := _not_exposed(setup, neuron)):
        yield hidden
    elif not last:
        yield from _older_than_runtime(setup, driver, install)


def _no_runtime(setup: _Setup, neuron: Neuron) -> Finding:
    title = "the Neuron runtime is not installed, so nothing can run on the chip"
    evidence = f"there is no {RUNTIME}, and no libnrt.so in /opt/aws/neuron/lib or on LD_LIBRARY_PATH"
    fix = _install_system_packages(setup, "install the runtime", {RUNTIME: None, COLLECTIVES: None})
    finding = _blocked(title, evidence, fix, subjects=(RUNTIME, "torch-neuronx", "libneuronxla"))
    # Without a package database to ask, it may be somewhere else that the loader looks.
    return replace(finding, severity="warning") if neuron.system_packages is None else finding


def _not_loaded(setup: _Setup, install: Fix) -> Finding:
    title = f"{setup.chips[0]} cannot be used: the Neuron driver is not loaded"
    if version := setup.version_of(DRIVER):
        load = Fix("load it", (as_root(setup.system, "modprobe neuron"),))
        evidence = f"{DRIVER} {version} is installed, but may not be built for the running kernel"
        return _blocked(title, evidence, load, install)
    retired = "; aws-neuron-dkms is retired: remove it" if setup.version_of("aws-neuron-dkms") else ""
    return _blocked(title, f"the chip is on the PCI bus, but there is no /sys/module/neuron{retired}", install)


def _not_exposed(setup: _Setup, neuron: Neuron) -> Finding | None:
    system, chip, chosen = setup.system, setup.chips[0], setup.snapshot.variable("PJRT_DEVICE")
    if not neuron.nodes and system.container:
        fix = by_hand("start the container with each chip that it needs", f"{_DOCKER} ...")
        if system.container == "kubernetes":
            fix = Fix("ask for the resource aws.amazon.com/neuron in the pod's limits")
        evidence = "the host's driver is loaded, but there is no /dev/neuron* here"
        return _unexposed(f"{chip} was not passed to this container", evidence, fix)
    if not neuron.nodes:
        reload = Fix("load the driver again", (as_root(system, "rmmod neuron"), as_root(system, "modprobe neuron")))
        return _blocked("the Neuron driver is loaded, but made no device", "there is no /dev/neuron*", reload)
    if neuron.denied == neuron.nodes:
        fix = Fix("give them the mode that the driver's udev rule sets", (as_root(system, "chmod 666 /dev/neuron*"),))
        files = closed_files(neuron.denied, neuron.refusals)
        fixes = ways_in(system, files, _DOCKER, fix, is_gpu=False)
        return _unexposed(f"this process may not use {chip}", refusal(files[0]), *fixes)
    if setup.stack == "xla" and chosen and chosen != "NEURON":
        fix = Fix("choose the chip", (SetVariable("PJRT_DEVICE", "NEURON"),))
        return _unexposed(f"torch_xla will not use {chip}", f"PJRT_DEVICE is {chosen}", fix)
    return None


def _older_than_runtime(setup: _Setup, driver: str | None, install: Fix) -> Iterator[Finding]:
    """AWS gives no minimum, and containers often run a newer runtime than their host's driver."""
    runtime, sdks = setup.version_of(RUNTIME), setup.sdks_of(RUNTIME)
    if release(driver) and sdks and release(driver)[:2] < release(shipped := sdks[0].newest(DRIVER))[:2]:
        title = "the Neuron driver is older than the runtime, which may refuse it"
        evidence = f"the driver is {minor(driver)}; runtime {minor(runtime)} was released with {minor(shipped)}"
        yield info(title, evidence, install, basis="documented", subjects=("neuron",), predicts=_ON_CHIP)


CHECKS = (neuron_placeholder, neuron_wrong_chip, neuron_version_mismatch, neuron_driver, neuron_cpu_fallback)
