"""What lies between an installed stack and the chip: the driver, the device nodes and the runtime."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from envdoctor.sdk.checking import Context, Finding, Fix, SetVariable, by_hand, check, error, info
from envdoctor.sdk.facts import Snapshot, closed_files, known
from envdoctor.sdk.versions import minor, release
from envdoctor_checks.common.device_access import refusal, ways_in
from envdoctor_checks.common.system_packages import as_root
from envdoctor_checks.neuron.checks.releases import (
    IMPORTS,
    ON_CHIP,
    SDK_SOURCE,
    chips,
    install_system_packages,
    sdks_of,
    version_of,
)
from envdoctor_checks.neuron.facts import COLLECTIVES, DRIVER, RUNTIME, Neuron, stack_of

_DOCKER = "docker run --device /dev/neuron0"
_blocked = partial(error, blocks=("device", "distributed"), subjects=("neuron",), predicts=ON_CHIP, explains=IMPORTS)
_unexposed = partial(_blocked, id="gpu-not-exposed")


@check(
    "neuron-driver",
    what="The Neuron driver or runtime is absent, or the driver does not suit the chip or the runtime.",
    why="The runtime cannot start. A new driver serves older runtimes, but Inf1 needs 2.24 at most.",
    fix="Install aws-neuronx-dkms for the running kernel on the host, and aws-neuronx-runtime-lib beside torch.",
    leads_to=("xla-runtime",),
    sources=(f"{SDK_SOURCE}/blob/master/neuron-runtime/nrt-troubleshoot.rst", f"{SDK_SOURCE}/issues/415"),
    outranks=("library-missing",),
)
def neuron_driver(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    stack, neuron = stack_of(known(snapshot.packages)), known(snapshot.facts(Neuron))
    if stack is None or not chips(snapshot):
        return
    # Inf1's torch-neuron carries its runtime inside.
    if neuron and stack != "inf1" and not neuron.runtime_library and not version_of(snapshot, RUNTIME):
        yield _no_runtime(snapshot, neuron)
    if snapshot.target:
        return
    row = context.matrix.rows("neuron-chips").get(chips(snapshot)[0].arch or "", {})
    driver, last = neuron.driver if neuron else version_of(snapshot, DRIVER), row.get("last_driver")
    # A module that is loaded stays in use until then.
    summary = "install the driver" if neuron and not neuron.driver_loaded else "install the driver, then reboot"
    install = install_system_packages(snapshot, summary, {DRIVER: last})
    if last and release(driver)[:2] > release(last):
        evidence = f"the last driver for it is {last}"
        yield _blocked(f"Neuron driver {driver} no longer supports {chips(snapshot)[0]}", evidence, install)
    elif neuron and not neuron.driver_loaded:
        yield _not_loaded(snapshot, install)
    elif neuron and (hidden := _not_exposed(snapshot, neuron, stack)):
        yield hidden
    elif not last:
        yield from _older_than_runtime(context, driver, install)


def _no_runtime(snapshot: Snapshot, neuron: Neuron) -> Finding:
    title = "the Neuron runtime is not installed, so nothing can run on the chip"
    evidence = f"there is no {RUNTIME}, and no libnrt.so in /opt/aws/neuron/lib or on LD_LIBRARY_PATH"
    fix = install_system_packages(snapshot, "install the runtime", {RUNTIME: None, COLLECTIVES: None})
    finding = _blocked(title, evidence, fix, subjects=(RUNTIME, "torch-neuronx", "libneuronxla"))
    # Without a package database to ask, it may be somewhere else that the loader looks.
    return replace(finding, severity="warning") if neuron.system_packages is None else finding


def _not_loaded(snapshot: Snapshot, install: Fix) -> Finding:
    title = f"{chips(snapshot)[0]} cannot be used: the Neuron driver is not loaded"
    if version := version_of(snapshot, DRIVER):
        load = Fix("load it", (as_root(snapshot.known_system, "modprobe neuron"),))
        evidence = f"{DRIVER} {version} is installed, but may not be built for the running kernel"
        return _blocked(title, evidence, load, install)
    retired = "; aws-neuron-dkms is retired: remove it" if version_of(snapshot, "aws-neuron-dkms") else ""
    return _blocked(title, f"the chip is on the PCI bus, but there is no /sys/module/neuron{retired}", install)


def _not_exposed(snapshot: Snapshot, neuron: Neuron, stack: str) -> Finding | None:
    system, chip, chosen = snapshot.known_system, chips(snapshot)[0], snapshot.variable("PJRT_DEVICE")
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
    if stack == "xla" and chosen and chosen != "NEURON":
        fix = Fix("choose the chip", (SetVariable("PJRT_DEVICE", "NEURON"),))
        return _unexposed(f"torch_xla will not use {chip}", f"PJRT_DEVICE is {chosen}", fix)
    return None


def _older_than_runtime(context: Context, driver: str | None, install: Fix) -> Iterator[Finding]:
    """AWS gives no minimum, and containers often run a newer runtime than their host's driver."""
    runtime, sdks = version_of(context.snapshot, RUNTIME), sdks_of(context, RUNTIME)
    if release(driver) and sdks and release(driver)[:2] < release(shipped := sdks[0].newest(DRIVER))[:2]:
        title = "the Neuron driver is older than the runtime, which may refuse it"
        evidence = f"the driver is {minor(driver)}; runtime {minor(runtime)} was released with {minor(shipped)}"
        yield info(title, evidence, install, basis="documented", subjects=("neuron",), predicts=ON_CHIP)
