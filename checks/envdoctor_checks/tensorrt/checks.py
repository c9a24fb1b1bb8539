"""TensorRT against Torch-TensorRT, itself, the driver and the GPU, and Torch-TensorRT against torch."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from envdoctor.sdk.checking import (
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Install,
    MatchTorch,
    Uninstall,
    check,
    error,
)
from envdoctor.sdk.facts import Distribution, Extension, Packages, Torch, known, tagged_build
from envdoctor.sdk.tables import driver_for_cuda, machine_of
from envdoctor.sdk.versions import is_older, major, minor, public, release, satisfies
from envdoctor_checks.loader.checks.demands import demands
from envdoctor_checks.tensorrt.facts import TensorRt

_PART = re.compile(r"tensorrt(?:-cu(?P<cuda>\d+))?(?P<role>-bindings|-libs)?")
_SUPPORT_MATRIX = "https://docs.nvidia.com/deeplearning/tensorrt/latest/getting-started/support-matrix.html"


class _Stack:
    def __init__(self, context: Context) -> None:
        self.snapshot, self.matrix = context.snapshot, context.matrix
        self.packages = known(self.snapshot.packages) or Packages(complete=False)
        files = known(self.snapshot.facts(TensorRt))
        self.files = files or TensorRt()
        self.torch = known(self.snapshot.torch)
        # Those pair builds of their own.
        self.is_nvidias_image = self.torch is not None and ".nv" in self.torch.version
        # Torch-TensorRT, and its requirements on TensorRT that are not met.
        self.front = self.packages.get("torch-tensorrt") or self.packages.get("torch-tensorrt-rtx")
        asked = [demand for demand in demands(self.snapshot) if demand.asker is self.front] if self.front else []
        self.unmet = [demand for demand in asked if _PART.fullmatch(demand.name) and demand.violated]
        self.pins = tuple(dict.fromkeys(demand.pin for demand in self.unmet))
        # TensorRT's distributions: the libraries first, then the bindings, then those that only require them.
        names = dict.fromkeys(each.name for each in self.packages.distributions if _PART.fullmatch(each.name))
        order = sorted(names, key=lambda name: (not name.endswith("-libs"), not name.endswith("-bindings")))
        self.parts = [part for name in order if (part := self.packages.get(name))]

    def fault(
        self, title: str, evidence: str | Iterable[str], *fixes: Fix | None, imports: bool = False, certain: bool = True
    ) -> Finding:
        """`imports` says that the import still succeeds, and only building an engine fails."""
        front = (self.front.name,) if self.front else ()
        finding = error(
            title,
            evidence,
            *fixes,
            basis="documented" if imports else self.snapshot.basis,
            blocks=("compile" if imports else "import",),
            subjects=(*front, *(part.name for part in self.parts)),
            predicts=("tensorrt-compile:*",),
            explains=() if imports else tuple(f"{test}:{name}" for name in front for test in ("import", "load")),
        )
        return finding if certain else replace(finding, severity="warning", blocks=())


def _against_torch(stack: _Stack) -> Iterator[Finding]:
    front, torch = stack.front, stack.torch
    if front is None or torch is None:
        return
    extensions = known(stack.snapshot.extensions)
    files = extensions.get(front.name) if extensions else None
    matching = Fix(
        f"install the {front.name} that is made for torch {torch.version}",
        (MatchTorch(front.name),),
        otherwise=f"no {front.name} is known for torch {torch.version}: build it from source, or change torch",
    )
    if known(torch.backend) not in (None, "cuda"):
        without_cuda = stack.fault(
            f"{front} will not load: it needs a CUDA build of torch",
            f"torch {torch.version} was built without CUDA",
            Fix(f"install a CUDA build of torch: `envdoctor recommend {front.name} --target-gpu GPU` names one"),
            Fix(f"do without {front.name}", (Uninstall((front.name,)),), gives_something_up=True),
        )
        yield replace(without_cuda, subjects=(*without_cuda.subjects, "torch"))
    elif wanted := _other_torch(stack, front, torch):
        title = f"{front} will not load: it is built for torch{wanted}"
        move = Fix(f"move to the torch that {front.name} is built for", (ChangeTorch(within=wanted),))
        yield stack.fault(title, f"torch is {torch.version}", matching, move)
    elif finding := _other_cuda(stack, front, torch, files):
        yield finding
    elif files and files.unlinkable:
        other = "the other C++ ABI" if files.unlinkable.difference == "cxx11-abi" else "another build of torch"
        yield stack.fault(f"{front} will not load: it is built for {other}", f"torch is {torch.version}", matching)


def _other_torch(stack: _Stack, front: Distribution, torch: Torch) -> str | None:
    """The torch that it wants, if that is of another minor."""
    declared, row = front.requirement_on("torch"), stack.matrix.package_release(front.name, front.version)
    wanted = (declared.specifier if declared else None) or (row.torch if row else None)
    if not wanted or stack.is_nvidias_image or minor(front.version) == minor(torch.version):
        return None
    return wanted if satisfies(".".join(map(str, release(torch.version))), wanted) is False else None


def _other_cuda(stack: _Stack, front: Distribution, torch: Torch, files: Extension | None) -> Finding | None:
    cuda = major((files.cuda if files else None) or stack.files.cuda or tagged_build(front.version)[1])
    if not (cuda and torch.cuda) or cuda == major(torch.cuda):
        return None
    runtimes = (each for each in stack.packages.distributions if each.name.startswith("nvidia-cuda-runtime"))
    has_runtime = any(major(each.version) == cuda for each in runtimes)
    certain = bool(files.unlinkable) if files else stack.packages.complete and not has_runtime
    outcome = f"nothing loads the libcudart.so.{cuda} that it needs" if certain else "two CUDA runtimes are mixed"
    # PyPI has one build of each release, and it need not be for the CUDA of PyPI's torch.
    own_build = Install((f"{front.name}=={public(front.version)}",), torch.variant, reinstall=True)
    return stack.fault(
        f"{front} {'will not load' if certain else 'may fail'}: it is built for CUDA {cuda}",
        (f"torch {torch.version} is built for CUDA {torch.cuda}", outcome),
        Fix(f"install its build for torch's CUDA, if PyTorch's {torch.variant} index has one", (own_build,)),
        Fix(f"install the build of torch {public(torch.version)} for CUDA {cuda}"),
        certain=certain,
    )


@check(
    "tensorrt-version-mismatch",
    what="Torch-TensorRT, torch, TensorRT's distributions, the GPU or a saved engine are not of matching releases.",
    why="Each Torch-TensorRT is built for one torch, one CUDA major and one TensorRT. Each TensorRT supports a range "
    "of GPUs, and an engine is for one TensorRT and GPU.",
    fix="Install the TensorRT that this was built for, or build the engine again here.",
    sources=("https://pypi.org/project/torch-tensorrt/", "https://github.com/NVIDIA/TensorRT/issues/3826"),
    outranks=("extension-abi", "library-missing", "requirement-unmet"),
)
def tensorrt_version_mismatch(context: Context) -> Iterator[Finding]:
    """One finding, led by the deepest cause: another Torch-TensorRT brings another TensorRT with it."""
    stack = _Stack(context)
    rules = (_against_torch, _against_front, _against_itself, _against_driver, _against_gpus)
    found = sorted((finding for rule in rules for finding in rule(stack)), key=lambda each: each.severity != "error")
    if found:
        evidence = (*found[0].evidence, *(f"also: {other.title}" for other in found[1:]))
        subjects = dict.fromkeys((*found[0].subjects, *(demand.name for demand in stack.unmet)))
        yield replace(found[0], evidence=evidence, subjects=tuple(subjects))


def _against_front(stack: _Stack) -> Iterator[Finding]:
    front = stack.front
    if front is None or front.name != "torch-tensorrt":
        return
    needed = major(stack.files.tensorrt)
    present = {str(part): part.version for part in stack.parts} or {
        f"{copy.path} (TensorRT {copy.version})": copy.version for copy in stack.files.system
    }
    summary = f"install the TensorRT that {front.name} is built for"
    fix = Fix(summary, (Install(stack.pins),)) if stack.pins else Fix(f"{summary}, {stack.files.tensorrt}")
    if needed and present and needed not in map(major, present.values()):
        title = f"{front} will not load: it is built for TensorRT {stack.files.tensorrt}"
        yield stack.fault(title, f"it needs libnvinfer {needed}, but what is here is {', '.join(present)}", fix)
    elif drifted := [demand for demand in stack.unmet if demand.installed and not stack.is_nvidias_image]:
        title = f"{front} may fail: it was released for another TensorRT"
        yield stack.fault(title, map(str, drifted), fix, certain=False)


def _against_itself(stack: _Stack) -> Iterator[Finding]:
    for bindings in (part for part in stack.parts if part.name.endswith("-bindings")):
        libs = stack.packages.get(bindings.name.replace("-bindings", "-libs"))
        if libs is None or minor(libs.version) == minor(bindings.version):
            continue
        certain = major(libs.version) != major(bindings.version)
        whole = stack.packages.get(bindings.name.removesuffix("-bindings")) or bindings
        own = (f"{part.name}=={whole.version}" for part in (bindings, libs) if part.version != whole.version)
        fix = Fix("install one release of all its parts", (Install(stack.pins or tuple(own)),))
        title = f"TensorRT {'will not load' if certain else 'may fail'}: its parts are of different releases"
        yield stack.fault(title, f"{bindings} is installed beside {libs}", fix, certain=certain)


def _against_driver(stack: _Stack) -> Iterator[Finding]:
    """Plain `pip install tensorrt` takes the newest CUDA, whatever torch has. For torch's own, its check speaks."""
    torch, driver = stack.torch, known(stack.snapshot.driver)
    builds = {found["cuda"] for part in stack.parts if (found := _PART.fullmatch(part.name)) and found["cuda"]}
    if not driver or len(builds) != 1 or (torch and (torch.cuda or "").partition(".")[0] in builds):
        return
    cuda, branch = builds.pop(), stack.matrix.driver_branch(driver)
    floor = driver_for_cuda(cuda, machine_of(stack.snapshot), stack.matrix)
    if floor and branch and is_older(driver, floor):
        older, part = branch.cuda.partition(".")[0], stack.parts[0]
        steps = (Uninstall(tuple(each.name for each in stack.parts)), Install((f"tensorrt-cu{older}=={part.version}",)))
        yield stack.fault(
            f"TensorRT cannot use the GPU: driver {driver} is too old for its CUDA {cuda} build",
            f"{part} is installed, and CUDA {cuda} needs driver {floor} or newer",
            Fix(f"install TensorRT's build for CUDA {older}", steps) if older == "12" else None,
            Fix(f"install driver {floor} or newer"),
            imports=True,
        )


def _against_gpus(stack: _Stack) -> Iterator[Finding]:
    snapshot, gpus = stack.snapshot, stack.snapshot.gpus_of("nvidia")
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
            dict.fromkeys(f"{each} needs TensorRT {bound}" for each, bound in needs.items()),
            Fix(f"install TensorRT {wanted}{beside}; see {_SUPPORT_MATRIX}"),
            imports=True,
            certain=bool(snapshot.target) or all(each in needs for each in gpus),
        )


CHECKS = (tensorrt_version_mismatch,)
