"""TensorRT against Torch-TensorRT, itself, the driver and the GPU."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, Install, Uninstall, check
from envdoctor.sdk.facts import Packages, known
from envdoctor.sdk.tables import driver_for_cuda, machine_of
from envdoctor.sdk.versions import is_older, release
from envdoctor_checks.loader.checks.demands import Demand, demands
from envdoctor_checks.nvidia.checks.common import judged_gpus
from envdoctor_checks.tensorrt.checks.stack import ID, PART, TensorRtStack, against_torch, cuda_of

_SUPPORT_MATRIX = "https://docs.nvidia.com/deeplearning/tensorrt/latest/getting-started/support-matrix.html"


@check(
    ID,
    what="Torch-TensorRT, torch, TensorRT's distributions, the GPU or a saved engine are not of matching releases.",
    why="Each Torch-TensorRT is built for one torch, one CUDA major and one TensorRT. Each TensorRT supports a range "
    "of GPUs, and an engine is for one TensorRT and GPU.",
    fix="Install the TensorRT that this was built for, or build the engine again here.",
    sources=("https://pypi.org/project/torch-tensorrt/", "https://github.com/NVIDIA/TensorRT/issues/3826"),
    outranks=("extension-abi", "library-missing", "requirement-unmet"),
)
def tensorrt_version_mismatch(context: Context) -> Iterator[Finding]:
    """One finding, led by the deepest cause: another Torch-TensorRT brings another TensorRT with it."""
    stack = TensorRtStack(
        context.snapshot, context.matrix, known(context.snapshot.packages) or Packages(complete=False)
    )
    rules = (against_torch, _against_front, _against_itself, _against_driver, _against_gpus)
    found = sorted((finding for rule in rules for finding in rule(stack)), key=lambda each: each.severity != "error")
    if not found:
        return
    yield replace(
        found[0],
        evidence=(*found[0].evidence, *(f"also: {other.title}" for other in found[1:])),
        subjects=tuple(dict.fromkeys((*found[0].subjects, *(demand.name for demand in _unmet(stack))))),
    )


def _unmet(stack: TensorRtStack) -> list[Demand]:
    """Torch-TensorRT's requirements on TensorRT."""
    asked = (demand for demand in demands(stack.snapshot) if demand.asker is stack.front)
    return [demand for demand in asked if PART.fullmatch(demand.name) and demand.violated]


def _against_front(stack: TensorRtStack) -> Iterator[Finding]:
    front, unmet = stack.front, _unmet(stack)
    if front is None or front.name != "torch-tensorrt":
        return
    major = release(stack.files.tensorrt)[:1]
    present = {str(part): part.version for part in stack.parts} or {
        f"{copy.path} (TensorRT {copy.version})": copy.version for copy in stack.files.system
    }
    pins = tuple(dict.fromkeys(demand.pin for demand in unmet))
    summary = f"install the TensorRT that {front.name} is built for"
    fix = Fix(summary, (Install(pins),)) if pins else Fix(f"{summary}, {stack.files.tensorrt}")
    if major and present and all(release(version)[:1] != major for version in present.values()):
        title = f"{front} will not load: it is built for TensorRT {stack.files.tensorrt}"
        evidence = (f"it needs libnvinfer {major[0]}, but what is here is {', '.join(present)}",)
        yield stack.fault(title, evidence, fix, imports=False)
    elif drifted := [demand for demand in unmet if demand.installed and ".nv" not in _torch_version(stack)]:
        title = f"{front} may fail: it was released for another TensorRT"
        yield stack.fault(title, tuple(map(str, drifted)), fix, imports=False, certain=False)


def _torch_version(stack: TensorRtStack) -> str:
    torch = known(stack.snapshot.torch)
    return torch.version if torch else ""


def _against_itself(stack: TensorRtStack) -> Iterator[Finding]:
    for bindings in (part for part in stack.parts if part.name.endswith("-bindings")):
        libs = stack.packages.get(bindings.name.replace("-bindings", "-libs"))
        if libs is None or release(libs.version)[:2] == release(bindings.version)[:2]:
            continue
        certain = release(libs.version)[:1] != release(bindings.version)[:1]
        whole = stack.packages.get(bindings.name.removesuffix("-bindings")) or bindings
        own = (f"{part.name}=={whole.version}" for part in (bindings, libs) if part.version != whole.version)
        pins = tuple(dict.fromkeys(demand.pin for demand in _unmet(stack))) or tuple(own)
        yield stack.fault(
            f"TensorRT {'will not load' if certain else 'may fail'}: its parts are of different releases",
            (f"{bindings} is installed beside {libs}",),
            Fix("install one release of all its parts", (Install(pins),)),
            imports=False,
            certain=certain,
        )


def _against_driver(stack: TensorRtStack) -> Iterator[Finding]:
    """Plain `pip install tensorrt` takes the newest CUDA, whatever torch has. For torch's own, its check speaks."""
    snapshot = stack.snapshot
    torch, driver, builds = known(snapshot.torch), known(snapshot.driver), set(filter(None, map(cuda_of, stack.parts)))
    if not driver or len(builds) != 1 or (torch and (torch.cuda or "").partition(".")[0] in builds):
        return
    cuda, branch = builds.pop(), stack.matrix.driver_branch(driver)
    floor = driver_for_cuda(cuda, machine_of(snapshot), stack.matrix)
    if floor and branch and is_older(driver, floor):
        older, part = branch.cuda.partition(".")[0], stack.parts[0]
        steps = (Uninstall(tuple(each.name for each in stack.parts)), Install((f"tensorrt-cu{older}=={part.version}",)))
        yield stack.fault(
            f"TensorRT cannot use the GPU: driver {driver} is too old for its CUDA {cuda} build",
            (f"{part} is installed, and CUDA {cuda} needs driver {floor} or newer",),
            *([Fix(f"install TensorRT's build for CUDA {older}", steps)] if older == "12" else []),
            Fix(f"install driver {floor} or newer"),
            imports=True,
        )


def _against_gpus(stack: TensorRtStack) -> Iterator[Finding]:
    snapshot, gpus = stack.snapshot, judged_gpus(stack.snapshot)
    version = next(iter([part.version for part in stack.parts] or [copy.version for copy in stack.files.system]), "")
    # TensorRT's own refusal has been read already.
    if len(have := release(version)) < 2 or any(each.signature == "tensorrt-arch" for each in snapshot.symptoms):
        return
    needs = {}
    for gpu in gpus:
        row = stack.matrix.rows("tensorrt-gpus").get(gpu.arch or "", {})
        first, last = release(row.get("first")), release(row.get("last"))
        if have < first or have[: len(last)] > last:
            needs[gpu] = f"{row['first']} or newer" if have < first else f"{row['last']} or older"
    if needs:
        gpu, wanted = next(iter(needs.items()))
        beside = f", with a {stack.front.name} and a torch that are made for it" if stack.front else ""
        yield stack.fault(
            f"TensorRT {version} cannot build engines for {gpu}",
            tuple(dict.fromkeys(f"{each} needs TensorRT {bound}" for each, bound in needs.items())),
            Fix(f"install TensorRT {wanted}{beside}; see {_SUPPORT_MATRIX}"),
            imports=True,
            certain=bool(snapshot.target) or all(each in needs for each in gpus),
        )


CHECKS = (tensorrt_version_mismatch,)
