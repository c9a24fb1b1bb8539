"""The drivers that suit the judged GPUs and the image, and the finding that all the NVIDIA checks share."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from envdoctor.sdk.checking import Basis, Context, Finding, Fix, Severity, by_hand, finding_of
from envdoctor.sdk.facts import Gpu, Runtime, Snapshot, Unknown, gpus_on_bus, known
from envdoctor.sdk.tables import Matrix, driver_for_cuda, has_dropped, last_branch, machine_of
from envdoctor.sdk.versions import is_older, is_other_vendors, parse_sm, release, satisfies, sm_number
from envdoctor_checks.common.devices import failing_gpu_tests, first_on_path, known_runtimes, names

FORWARD_COMPATIBILITY = "https://docs.nvidia.com/deploy/cuda-compatibility/forward-compatibility.html"
KEPLER, MAXWELL, TURING, BLACKWELL = 35, 50, 75, 100
REBOOT = "sudo reboot"
# Supported until June 2028, and the only branch that drives everything from Maxwell to Blackwell.
_LONG_TERM_BRANCH = 580
# In pciutils' pci.ids, the GPUs on either side of these ids do not mix.
_FIRST_MAXWELL_PCI_ID, _FIRST_TURING_PCI_ID = 0x1340, 0x1E00
_REQUIREMENTS = ("NVIDIA_REQUIRE_CUDA", "NVIDIA_REQUIRE_DRIVER", "NVIDIA_REQUIRE_ARCH", "NVIDIA_REQUIRE_BRAND")
_CONDITION = re.compile(r"([a-z]+)(!=|[<>]=?|=)(.+)")

# What each name in a condition may stand for on the target. A name that is absent could be anything.
Possible = Mapping[str, tuple[str, ...]]


def device_fault(
    snapshot: Snapshot,
    id: str,
    title: str,
    evidence: str | Iterable[str | None],
    *fixes: Fix | None,
    basis: Basis = "inspected",
) -> Finding:
    """A fault that keeps a runtime from the GPU: an error, unless none would have used the GPU anyway."""
    unused = all(isinstance(runtime, Runtime) and runtime.backend == "cpu" for runtime in snapshot.runtimes)
    severity: Severity = "warning" if unused or hidden_on_purpose(snapshot) else "error"
    finding = finding_of(severity, title, evidence, *fixes, id=id, basis=basis, blocks=("device",))
    return failing_gpu_tests(snapshot, finding)


def hidden_on_purpose(snapshot: Snapshot) -> bool:
    value = snapshot.variable("CUDA_VISIBLE_DEVICES")
    return not snapshot.target and value is not None and value.strip().lower() in ("", "-1", "none", "nodevfiles")


def for_another_vendor(snapshot: Snapshot) -> bool:
    """Whether NVIDIA's stack is beside the point: the runtimes, or the whole target, are another vendor's."""
    target, backends = snapshot.target, [runtime.backend for runtime in known_runtimes(snapshot)]
    if target and target.gpus and all(gpu.vendor != "nvidia" for gpu in target.gpus):
        return True
    return "cuda" not in backends and any(map(is_other_vendors, backends))


def has_no_gpu(snapshot: Snapshot) -> bool:
    """Known to have none. Pasted text may give a driver and omit its GPUs."""
    if isinstance(snapshot.gpus, Unknown) or snapshot.gpus_of("nvidia"):
        return False
    return not (snapshot.origin == "pasted" and isinstance(snapshot.driver, str) and not snapshot.host_gpus)


def generations(snapshot: Snapshot) -> list[int]:
    """The judged GPUs' sm numbers. Of an old GPU with no driver, the PCI id tells only its era."""
    gpus = snapshot.gpus_of("nvidia")
    numbers = [number for gpu in gpus if (number := sm_number(gpu.arch))]
    if snapshot.target or len(numbers) == len(gpus):
        return numbers
    old = [device.device for device in gpus_on_bus(snapshot.pci) if device.device < _FIRST_TURING_PCI_ID]
    return numbers + [KEPLER if device < _FIRST_MAXWELL_PCI_ID else MAXWELL for device in old]


def dropped_by_driver(context: Context) -> Finding | None:
    snapshot = context.snapshot
    driver, numbers = _unproven_driver(snapshot), generations(snapshot)
    generation = min(numbers, default=0) if snapshot.target else max(numbers, default=0)
    if not (driver and generation and has_dropped(context.matrix, driver, generation)):
        return None
    last = last_branch(context.matrix, generation)
    gpus = names(gpu for gpu in snapshot.gpus_of("nvidia") if (sm_number(gpu.arch) or 0) <= generation)
    evidence = [f"the last driver branch for {gpus} is {last}"] if last else []
    fix = install_driver(context) or Fix("give this GPU a machine of its own, with an older driver")
    title = f"driver {driver} no longer supports this GPU"
    return device_fault(snapshot, "gpu-arch-unsupported", title, evidence, fix, basis="documented")


def newer_than_driver(context: Context, gpus: Iterable[Gpu]) -> Finding | None:
    driver = _unproven_driver(context.snapshot) or ""
    floors = {str(gpu): context.matrix.first_driver(gpu.arch) or "" for gpu in gpus}
    evidence = [f"{gpu} needs driver {floor} or newer" for gpu, floor in floors.items() if is_older(driver, floor)]
    if not evidence:
        return None
    fix = install_driver(context) or Fix("no one driver runs all these GPUs: put them in separate machines")
    title = f"driver {driver} is older than the GPU, and cannot run it"
    return device_fault(context.snapshot, "driver-too-old", title, evidence, fix, basis="documented")


def _unproven_driver(snapshot: Snapshot) -> str | None:
    """The driver, if something else named the GPUs; one that lists a GPU supports it."""
    is_unproven = snapshot.target or snapshot.known_nvidia.gpus_source in ("procfs", "pci")
    return known(snapshot.driver) if is_unproven else None


def driver_floor(context: Context, cuda: str | None) -> str | None:
    """The oldest driver that runs this CUDA on the judged machine."""
    return driver_for_cuda(cuda, machine_of(context.snapshot), context.matrix)


def first_branch_with(matrix: Matrix, cuda: str) -> str | None:
    branches = [row.branch for row in matrix.driver_branches() if not is_older(row.cuda, cuda)]
    return str(branches[-1]) if branches else None


def _driver_of_first_cuda(matrix: Matrix, gpu: Gpu) -> str | None:
    """Good enough to recommend, but no proof that an older driver fails."""
    releases = matrix.cuda_releases()
    knowing = [cuda for cuda in releases if gpu.arch in cuda.archs]
    return first_branch_with(matrix, knowing[-1].version) if knowing and knowing[-1] != releases[-1] else None


def allows_compat(matrix: Matrix, gpus: Sequence[Gpu]) -> bool | None:
    """Whether a libcuda that is newer than the kernel module works on all these GPUs; None if that is not known."""
    answers = [_is_datacenter(matrix, gpu) for gpu in gpus]
    return False if False in answers else (True if answers and None not in answers else None)


def compat_omits(matrix: Matrix, compat: str, driver: str) -> bool:
    """Whether the kernel branches for this cuda-compat libcuda are known, and the driver's is not among them."""
    row = matrix.driver_branch(compat)
    return bool(row and row.compat_on and driver.partition(".")[0] not in row.compat_on)


def _is_datacenter(matrix: Matrix, gpu: Gpu) -> bool | None:
    models = [model for model in matrix.find_gpus(gpu.name) if model.name != model.arch]
    if not models and "GeForce" in gpu.name:
        return False
    answers = {model.datacenter for model in models or matrix.gpus() if models or model.arch == gpu.arch}
    return answers.pop() if len(answers) == 1 else None


def install_driver(context: Context, at_least: str | None = None) -> Fix | None:
    """None when no driver that new drives these GPUs."""
    snapshot, matrix = context.snapshot, context.matrix
    numbers = generations(snapshot)
    gpus = snapshot.gpus_of("nvidia")
    floors = [at_least, *(matrix.first_driver(gpu.arch) for gpu in gpus)]
    floors += [_driver_of_first_cuda(matrix, gpu) for gpu in gpus]
    floor = max((release(version)[0] for version in floors if version), default=0)
    ceiling = last_branch(matrix, min(numbers)) if numbers else None
    if ceiling and floor > ceiling:
        return None
    branch = ceiling or max(floor, _LONG_TERM_BRANCH)
    summary = f"install NVIDIA driver {branch}" + (", the last branch for this GPU," if ceiling else "")
    system, needs_open = snapshot.known_system, any(number >= BLACKWELL for number in numbers)
    machine = machine_of(snapshot)
    if machine.has_windows_driver:
        return Fix(f"{summary} in Windows, never inside WSL" if machine.wsl else f"{summary} in Windows")
    if needs_open or ceiling:
        summary += f" with the {'open' if needs_open else 'proprietary'} kernel modules"
    if snapshot.target or system.container:
        return Fix(f"{summary} on the {'target machine' if snapshot.target else 'host of this container'}")
    commands = (f"sudo apt install nvidia-driver-{branch}{'-open' if needs_open else ''}", REBOOT)
    return by_hand(f"{summary} and reboot", *(commands if "ubuntu" in system.family else ()))


def put_on_path(snapshot: Snapshot, folder: str) -> Fix:
    return Fix(f"put {folder} first on the loader's path", (first_on_path(snapshot, folder),))


def unmet_by_target(context: Context, driver: str) -> Iterator[Finding]:
    """Each NVIDIA_REQUIRE_* that the target is sure to fail. Without a target, the container has evidently started."""
    snapshot, matrix = context.snapshot, context.matrix
    if not snapshot.target or (snapshot.variable("NVIDIA_DISABLE_REQUIRE") or "").lower() in ("1", "t", "true"):
        return
    branch = matrix.driver_branch(driver)
    machine: dict[str, tuple[str, ...]] = {
        "driver": (driver,) if "." in driver else (f"{driver}.0.1", f"{driver}.999"),
        "cuda": (branch.cuda,) if branch else (),
    }
    devices = [{**machine, **_of_gpu(matrix, gpu)} for gpu in snapshot.gpus_of("nvidia")] or [machine]
    for name in _REQUIREMENTS:
        alternatives = (snapshot.variable(name) or "").split()
        if not alternatives or all(_any_may_hold(alternatives, possible) for possible in devices):
            continue
        first, *others = alternatives
        cuda = re.match(r"cuda>=([0-9.]+)", first)
        yield device_fault(
            snapshot,
            "driver-too-old",
            f"the container will not start on driver {driver}",
            f"the target fails {name}={first}" + (f" and its {len(others)} alternatives" if others else ""),
            Fix(f"build on a base image for CUDA {branch.cuda} or older") if branch and cuda else None,
            install_driver(context, first_branch_with(matrix, cuda[1])) if cuda else None,
            Fix(f'if nothing in the image needs it, end the Dockerfile with ENV {name}=""'),
        )


def _any_may_hold(alternatives: list[str], possible: Possible) -> bool:
    """Spaces separate alternatives, and commas the conditions of one (libnvidia-container, src/cli/dsl.c)."""
    return any(all(_may_hold(condition, possible) for condition in each.lower().split(",")) for each in alternatives)


def _may_hold(condition: str, possible: Possible) -> bool:
    found = _CONDITION.fullmatch(condition)
    if not found or not (values := possible.get(found[1])):
        return True
    name, comparison, wanted = found.groups()
    if name == "brand":
        return wanted in values if comparison == "=" else values != (wanted,)
    specifier = ("==" if comparison == "=" else comparison) + wanted
    return any(satisfies(value, specifier) is not False for value in values)


def _of_gpu(matrix: Matrix, gpu: Gpu) -> Possible:
    """NVML's brand for a product varies with the driver, so each family has several.

    They are nvml.h's NVML_BRAND_* names, as nvidia/cuda images write them. A data-centre GPU may be a virtual one.
    """
    brands = {
        True: ("tesla", "nvidia", "grid", "vapps", "vpc", "vcs", "vws", "cloudgaming"),
        False: ("titan", "titanrtx") if "titan" in gpu.name.lower() else ("geforce", "geforcertx"),
        None: (),
    }[allows_compat(matrix, [gpu])]
    sm = parse_sm(gpu.arch or "")
    return {"brand": brands, "arch": (f"{sm.major}.{sm.minor}",) if sm else ()}
