"""What keeps torch_xla from its device."""

from collections.abc import Iterator

from envdoctor.sdk.checking import (
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Install,
    Manual,
    SetVariable,
    Severity,
    UnsetVariable,
    check,
)
from envdoctor.sdk.facts import Distribution, Gpu, Snapshot, Unknown, closed_files, known
from envdoctor.sdk.versions import minor, public, release
from envdoctor_checks.common.certainty import is_absent
from envdoctor_checks.common.device_access import refusal, ways_in
from envdoctor_checks.common.system_packages import as_root
from envdoctor_checks.xla.checks.versions import libtpu_pin, xla_version_mismatch
from envdoctor_checks.xla.facts import Xla, drives_another_chip

_NIGHTLIES = "https://storage.googleapis.com/libtpu-releases/index.html"


@check(
    "xla-runtime",
    what="XLA has no device: PJRT_DEVICE or libtpu is missing, or the TPU cannot be opened.",
    why="The program fails, or quietly runs on the CPU.",
    fix="Install torch_xla[tpu], set PJRT_DEVICE, and end any other process that holds the TPU.",
    sources=("https://github.com/pytorch/xla/issues/7731",),
)
def xla_runtime(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    package, xla = snapshot.distribution("torch-xla"), known(snapshot.facts(Xla))
    tpus = [gpu for gpu in known(snapshot.gpus) or () if gpu.vendor == "google"]
    if not (package or tpus) or drives_another_chip(known(snapshot.packages)):
        return
    if package is None:
        yield from _no_package(context, tpus[0])
        return
    if not isinstance(snapshot.variables, Unknown):
        yield from _device_choice(context, package, tpus)
    if tpus:
        yield from _no_libtpu(context, package, xla)
    if xla and xla.gpus and not snapshot.target:
        yield from _no_access(snapshot, xla)


def _finding(severity: Severity, title: str, evidence: str, *fixes: Fix, subject: str = "tpu") -> Finding:
    explains = ("xla-*",) if severity == "error" else ()
    return Finding(
        "xla-runtime", severity, "inspected", title, (evidence,), fixes, ("device",), (subject,), explains=explains
    )


def _no_package(context: Context, tpu: Gpu) -> Iterator[Finding]:
    snapshot, torch = context.snapshot, known(context.snapshot.torch)
    if torch is None or not is_absent(snapshot, "torch-xla", "torch-tpu", "torchax"):
        return
    python, releases = known(snapshot.python), context.matrix.package_releases("torch-xla")
    glibc = system.glibc if (system := known(snapshot.system)) else None
    usable = [row for row in releases if not python or row.supports(python.tag, "linux-x86_64", glibc)]
    row = next((row for row in usable if minor(row.version) == minor(torch.version)), usable[0] if usable else None)
    fix = Fix("see which Python and torch a TPU needs", (Manual(f"envdoctor recommend --target-gpu {tpu.arch}"),))
    if row and (pin := libtpu_pin(context.matrix, row.version)):
        move = [ChangeTorch(within=row.torch)] * (minor(row.version) != minor(torch.version))
        fix = Fix("install torch_xla and libtpu", (*move, Install((f"torch-xla=={row.version}", f"libtpu=={pin}"))))
    # JAX programs often use torch only to load their data.
    severity: Severity = "info" if snapshot.distribution("jax") and not snapshot.target else "error"
    yield _finding(severity, f"torch cannot use the {tpu.name}", "neither torch_xla nor torch-tpu is installed", fix)


def _device_choice(context: Context, package: Distribution, tpus: list[Gpu]) -> Iterator[Finding]:
    snapshot = context.snapshot
    chosen, right = snapshot.variable("PJRT_DEVICE"), "TPU" if tpus else "CPU"
    fix = Fix(f"choose the {right}", (SetVariable("PJRT_DEVICE", right),))
    is_live = isinstance(snapshot.facts(Xla), Xla)
    if chosen is None:
        if snapshot.variable("PJRT_SELECT_DEFAULT_DEVICE") == "0" and is_live:
            evidence = "PJRT_DEVICE is not set, and PJRT_SELECT_DEFAULT_DEVICE=0 forbids a default"
            yield _finding("error", "torch_xla has no device", evidence, fix)
        elif (
            is_live and not tpus and not any(found.severity == "error" for found in xla_version_mismatch.rule(context))
        ):
            evidence = "PJRT_DEVICE is not set and there is no TPU, so it falls back with no more than a log line"
            yield Finding("xla-runtime", "info", "inspected", "torch_xla will run on the CPU", (evidence,), (fix,))
    elif chosen in ("", "GPU", "CUDA") and release(package.version) >= (2, 9):
        evidence = f"PJRT_DEVICE={chosen} names no device of {package}" + ": CUDA ended with 2.8" * bool(chosen)
        yield _finding("error", "torch_xla has no device", evidence, fix)
    elif chosen != chosen.upper() and chosen.upper() in ("TPU", "CPU"):
        fix = Fix("spell it in capitals", (SetVariable("PJRT_DEVICE", chosen.upper()),))
        yield _finding("error", "torch_xla has no device", f"PJRT_DEVICE={chosen} is not a name that it knows", fix)
    elif chosen == "CPU" and tpus:
        yield _finding("warning", f"torch_xla will leave the {tpus[0].name} unused", "PJRT_DEVICE=CPU is set", fix)
    elif chosen == "TPU" and is_live and not (tpus or snapshot.target or isinstance(snapshot.pci, Unknown)):
        evidence = "PJRT_DEVICE=TPU is set, but the PCI bus has no TPU that is known"
        elsewhere = Fix("to judge this environment for a TPU host, pass --target-gpu")
        yield _finding("error", "torch_xla will fail to start its device", evidence, fix, elsewhere)


def _no_libtpu(context: Context, package: Distribution, xla: Xla | None) -> Iterator[Finding]:
    snapshot = context.snapshot
    if xla and xla.own_libtpu:
        if not xla.own_libtpu_exists and snapshot.variable("TPU_LIBRARY_PATH"):
            fix = Fix("let torch_xla find libtpu by itself", (UnsetVariable("TPU_LIBRARY_PATH"),))
            evidence = f"TPU_LIBRARY_PATH names {xla.own_libtpu}, which does not exist"
            yield _finding("error", "torch_xla cannot load libtpu", evidence, fix, subject="libtpu")
    elif xla and is_absent(snapshot, "libtpu", "libtpu-nightly"):
        pin = libtpu_pin(context.matrix, package.version)
        fix = Fix(f"install 'torch_xla[tpu]=={public(package.version)}' with `-f {_NIGHTLIES}`")
        fix = Fix("install the libtpu that torch_xla pins", (Install((f"libtpu=={pin}",)),)) if pin else fix
        outcome = "fail to start" if snapshot.variable("PJRT_DEVICE") == "TPU" else "quietly run on the CPU, and not"
        evidence = "libtpu is not installed: it comes only with the extra, as torch_xla[tpu]"
        yield _finding("error", f"torch_xla will {outcome} the TPU", evidence, fix, subject="libtpu")


def _no_access(snapshot: Snapshot, xla: Xla) -> Iterator[Finding]:
    system, title = known(snapshot.system), f"the {xla.gpus[0].name} cannot be opened"
    if not xla.nodes:
        in_container = system and system.container
        fix = Fix(
            "start the container with --privileged --net=host, or request google.com/tpu for the pod"
            if in_container
            else "boot a TPU VM image, which loads the chips' kernel driver"
        )
        yield _finding("error", title, "it is on the PCI bus, but has no node in /dev/accel* or /dev/vfio", fix)
    elif xla.closed_nodes == xla.nodes:
        fix = Fix("open its nodes to this user", (as_root(system, f"chmod a+rw {' '.join(xla.nodes)}"),))
        files = closed_files(xla.closed_nodes, xla.refusals)
        fixes = ways_in(system, files, "docker run --privileged --net=host", fix, is_gpu=False)
        yield _finding("error", title, refusal(files[0]), *fixes)
    elif xla.holders:
        pids = ",".join(map(str, xla.holders))
        fix = Fix("wait for that process, or end it if it is a leftover", (Manual(f"ps -f -p {pids}"),))
        evidence = f"process {pids} has it open, and a chip serves one process at a time"
        yield _finding("warning", f"the {xla.gpus[0].name} is in use", evidence, fix)
