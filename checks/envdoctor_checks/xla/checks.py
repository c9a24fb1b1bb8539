"""torch_xla against torch and libtpu, and what keeps it from its device."""

from collections.abc import Iterator
from functools import partial

from envdoctor.sdk.checking import (
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Install,
    MatchTorch,
    SetVariable,
    UnsetVariable,
    by_hand,
    check,
    error,
    info,
    warning,
)
from envdoctor.sdk.facts import Distribution, Gpu, Snapshot, Torch, Unknown, closed_files, known
from envdoctor.sdk.tables import Matrix
from envdoctor.sdk.versions import is_official, minor, public, release
from envdoctor_checks.common.devices import refusal, ways_in
from envdoctor_checks.common.system_packages import as_root
from envdoctor_checks.xla.facts import Xla, drives_another_chip

_NIGHTLIES = "https://storage.googleapis.com/libtpu-releases/index.html"
_blocked = partial(error, blocks=("device",), subjects=("tpu",), explains=("xla-*",))
_hindered = partial(warning, blocks=("device",), subjects=("tpu",))


def _libtpu_pin(matrix: Matrix, xla_version: str) -> str | None:
    return matrix.rows("libtpu").get(minor(xla_version), {}).get("libtpu")


def _install_libtpu(pin: str) -> Fix:
    return Fix("install the libtpu that torch_xla pins", (Install((f"libtpu=={pin}",)),))


@check(
    "xla-version-mismatch",
    what="torch_xla, torch and libtpu are not of matching releases.",
    why="torch_xla needs the torch of its own minor version but does not say so. jax can bring another libtpu.",
    fix="Install torch_xla[tpu] and torch of the same minor version.",
    leads_to=("xla-runtime",),
    sources=("https://github.com/pytorch/xla/issues/6949",),
    outranks=("extension-abi", "requirement-unmet"),
)
def xla_version_mismatch(context: Context) -> Iterator[Finding]:
    package, torch = context.snapshot.distribution("torch-xla"), known(context.snapshot.torch)
    if package is None or drives_another_chip(known(context.snapshot.packages)):
        return
    if finding := (torch and _other_torch(context, package, torch)) or _other_libtpu(context, package):
        yield finding


def _other_torch(context: Context, package: Distribution, torch: Torch) -> Finding | None:
    extensions = known(context.snapshot.extensions)
    fault = files.unlinkable if extensions and (files := extensions.get(package.name)) else None
    wanted = minor(package.version)
    differs = wanted != minor(torch.version)
    released = not package.editable and _is_released(package.version) and _is_released(torch.version)
    if not (fault or (differs and released)):
        return None
    pin = _libtpu_pin(context.matrix, torch.version) if context.snapshot.distribution("libtpu") else None
    steps = (MatchTorch("torch-xla"), *(_install_libtpu(pin).steps if pin else ()))
    match = Fix(f"install the torch_xla that is made for torch {torch.version}", steps)
    if differs:
        evidence = f"{package} needs torch {wanted}, but torch is {torch.version}; it does not tell the installer so"
        move = Fix("move to the torch that torch_xla is built for", (ChangeTorch(within=f"=={wanted}.*"),))
        fixes = [match, move]
    elif fault and fault.difference == "cxx11-abi":
        evidence = f"{package} and torch {torch.version} were compiled with different C++ ABIs"
        fixes = [Fix("install both from PyPI, or torch_xla's +cxx11 build beside a torch of that ABI")]
    else:
        evidence = f"{package} was compiled against another build of torch than {torch.version}"
        fixes = [match, Fix("install nightlies of torch and torch_xla from the same day")]
    return error(
        f"torch_xla cannot be imported: it is built for {f'torch {wanted}' if differs else 'another torch'}",
        evidence,
        *fixes,
        basis="inspected" if package.metadata else "documented",
        blocks=("import", "device"),
        subjects=("torch-xla",),
        predicts=("import:torch-xla", "xla-*"),
    )


def _other_libtpu(context: Context, package: Distribution) -> Finding | None:
    snapshot = context.snapshot
    libtpu, xla = snapshot.distribution("libtpu"), known(snapshot.facts(Xla))
    pin = _libtpu_pin(context.matrix, package.version) if _is_released(package.version) else None
    is_used = xla is None or (not xla.own_libtpu and snapshot.gpus_of("google"))
    if not (libtpu and pin and is_used) or public(libtpu.version) == pin:
        return None
    jax = snapshot.distribution("jax")
    title = "torch_xla may fail to start the TPU: libtpu is not the release that it was built for"
    evidence = f"{package} pins libtpu {pin}, but {libtpu} is installed", f"{jax} may have brought it" if jax else None
    fix = _install_libtpu(pin)
    return warning(title, evidence, fix, basis="documented", subjects=("libtpu",), predicts=("xla-*:xla:TPU",))


def _is_released(version: str) -> bool:
    return is_official(version.removesuffix("+cxx11").removesuffix("+libtpu"))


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
    tpus = snapshot.gpus_of("google")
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


def _no_package(context: Context, tpu: Gpu) -> Iterator[Finding]:
    snapshot, torch = context.snapshot, known(context.snapshot.torch)
    if torch is None or not snapshot.lacks("torch-xla", "torch-tpu", "torchax"):
        return
    python, glibc = known(snapshot.python), snapshot.known_system.glibc
    releases = context.matrix.package_releases("torch-xla")
    usable = [row for row in releases if not python or row.supports(python.tag, "linux-x86_64", glibc)]
    row = next((row for row in usable if minor(row.version) == minor(torch.version)), usable[0] if usable else None)
    fix = by_hand("see which Python and torch a TPU needs", f"envdoctor recommend --target-gpu {tpu.arch}")
    if row and (pin := _libtpu_pin(context.matrix, row.version)):
        move = [ChangeTorch(within=row.torch)] if minor(row.version) != minor(torch.version) else []
        fix = Fix("install torch_xla and libtpu", (*move, Install((f"torch-xla=={row.version}", f"libtpu=={pin}"))))
    # JAX programs often use torch only to load their data.
    is_for_jax = snapshot.distribution("jax") and not snapshot.target
    finding = partial(info, blocks=("device",), subjects=("tpu",)) if is_for_jax else _blocked
    yield finding(f"torch cannot use the {tpu.name}", "neither torch_xla nor torch-tpu is installed", fix)


def _device_choice(context: Context, package: Distribution, tpus: tuple[Gpu, ...]) -> Iterator[Finding]:
    snapshot, torch = context.snapshot, known(context.snapshot.torch)
    chosen, right = snapshot.variable("PJRT_DEVICE"), "TPU" if tpus else "CPU"
    fix = Fix(f"choose the {right}", (SetVariable("PJRT_DEVICE", right),))
    is_live = isinstance(snapshot.facts(Xla), Xla)
    if chosen is None:
        if snapshot.variable("PJRT_SELECT_DEFAULT_DEVICE") == "0" and is_live:
            evidence = "PJRT_DEVICE is not set, and PJRT_SELECT_DEFAULT_DEVICE=0 forbids a default"
            yield _blocked("torch_xla has no device", evidence, fix)
        elif is_live and not tpus and not (torch and _other_torch(context, package, torch)):
            evidence = "PJRT_DEVICE is not set and there is no TPU, so it falls back with no more than a log line"
            yield info("torch_xla will run on the CPU", evidence, fix)
    elif chosen in ("", "GPU", "CUDA") and release(package.version) >= (2, 9):
        evidence = f"PJRT_DEVICE={chosen} names no device of {package}" + (": CUDA ended with 2.8" if chosen else "")
        yield _blocked("torch_xla has no device", evidence, fix)
    elif chosen != chosen.upper() and chosen.upper() in ("TPU", "CPU"):
        fix = Fix("spell it in capitals", (SetVariable("PJRT_DEVICE", chosen.upper()),))
        yield _blocked("torch_xla has no device", f"PJRT_DEVICE={chosen} is not a name that it knows", fix)
    elif chosen == "CPU" and tpus:
        yield _hindered(f"torch_xla will leave the {tpus[0].name} unused", "PJRT_DEVICE=CPU is set", fix)
    elif chosen == "TPU" and is_live and not (tpus or snapshot.target or isinstance(snapshot.pci, Unknown)):
        evidence = "PJRT_DEVICE=TPU is set, but the PCI bus has no TPU that is known"
        elsewhere = Fix("to judge this environment for a TPU host, pass --target-gpu")
        yield _blocked("torch_xla will fail to start its device", evidence, fix, elsewhere)


def _no_libtpu(context: Context, package: Distribution, xla: Xla | None) -> Iterator[Finding]:
    snapshot = context.snapshot
    if xla and xla.own_libtpu:
        if not xla.own_libtpu_exists and snapshot.variable("TPU_LIBRARY_PATH"):
            fix = Fix("let torch_xla find libtpu by itself", (UnsetVariable("TPU_LIBRARY_PATH"),))
            evidence = f"TPU_LIBRARY_PATH names {xla.own_libtpu}, which does not exist"
            yield _blocked("torch_xla cannot load libtpu", evidence, fix, subjects=("libtpu",))
    elif xla and snapshot.lacks("libtpu", "libtpu-nightly"):
        pin = _libtpu_pin(context.matrix, package.version)
        fix = Fix(f"install 'torch_xla[tpu]=={public(package.version)}' with `-f {_NIGHTLIES}`")
        fix = _install_libtpu(pin) if pin else fix
        outcome = "fail to start" if snapshot.variable("PJRT_DEVICE") == "TPU" else "quietly run on the CPU, and not"
        evidence = "libtpu is not installed: it comes only with the extra, as torch_xla[tpu]"
        yield _blocked(f"torch_xla will {outcome} the TPU", evidence, fix, subjects=("libtpu",))


def _no_access(snapshot: Snapshot, xla: Xla) -> Iterator[Finding]:
    system, title = snapshot.known_system, f"the {xla.gpus[0].name} cannot be opened"
    if not xla.nodes:
        fix = Fix("boot a TPU VM image, which loads the chips' kernel driver")
        if system.container:
            fix = Fix("start the container with --privileged --net=host, or request google.com/tpu for the pod")
        yield _blocked(title, "it is on the PCI bus, but has no node in /dev/accel* or /dev/vfio", fix)
    elif xla.closed_nodes == xla.nodes:
        fix = Fix("open its nodes to this user", (as_root(system, f"chmod a+rw {' '.join(xla.nodes)}"),))
        files = closed_files(xla.closed_nodes, xla.refusals)
        fixes = ways_in(system, files, "docker run --privileged --net=host", fix, is_gpu=False)
        yield _blocked(title, refusal(files[0]), *fixes)
    elif xla.holders:
        pids = ",".join(map(str, xla.holders))
        fix = by_hand("wait for that process, or end it if it is a leftover", f"ps -f -p {pids}")
        evidence = f"process {pids} has it open, and a chip serves one process at a time"
        yield _hindered(f"the {xla.gpus[0].name} is in use", evidence, fix)


CHECKS = (xla_version_mismatch, xla_runtime)
