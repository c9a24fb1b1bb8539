"""The installed parts of TensorRT, and Torch-TensorRT against torch."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import ChangeTorch, Finding, Fix, Install, MatchTorch, Uninstall
from envdoctor.sdk.facts import Distribution, Extension, Packages, Snapshot, Torch, frozen, known, tagged_build
from envdoctor.sdk.tables import Matrix
from envdoctor.sdk.versions import minor, public, release, satisfies
from envdoctor_checks.tensorrt.facts import TensorRt

ID = "tensorrt-version-mismatch"
PART = re.compile(r"tensorrt(?:-cu(?P<cuda>\d+))?(?P<role>-bindings|-libs)?")


@frozen
class TensorRtStack:
    snapshot: Snapshot
    matrix: Matrix
    packages: Packages

    @property
    def front(self) -> Distribution | None:
        """Torch-TensorRT."""
        return self.packages.get("torch-tensorrt") or self.packages.get("torch-tensorrt-rtx")

    @property
    def files(self) -> TensorRt:
        return known(self.snapshot.facts(TensorRt)) or TensorRt()

    @property
    def parts(self) -> list[Distribution]:
        """TensorRT's distributions: the libraries first, then the bindings, then those that only require them."""
        names = dict.fromkeys(each.name for each in self.packages.distributions if PART.fullmatch(each.name))
        order = sorted(names, key=lambda name: (not name.endswith("-libs"), not name.endswith("-bindings")))
        return [part for name in order if (part := self.packages.get(name))]

    def fault(self, title: str, evidence: tuple[str, ...], *fixes: Fix, imports: bool, certain: bool = True) -> Finding:
        """`imports` says that the import still succeeds, and only building an engine fails."""
        front = (self.front.name,) if self.front else ()
        loading = tuple(f"{test}:{name}" for name in front for test in ("import", "load"))
        return Finding(
            ID,
            "error" if certain else "warning",
            "inspected" if self.snapshot.origin == "live" and not imports else "documented",
            title,
            evidence,
            fixes,
            blocks=("compile" if imports else "import",) if certain else (),
            subjects=(*front, *(part.name for part in self.parts)),
            predicts=("tensorrt-compile:*",),
            explains=() if imports else loading,
        )


def cuda_of(part: Distribution) -> str | None:
    """The CUDA major in the name of one of TensorRT's distributions."""
    found = PART.fullmatch(part.name)
    return found["cuda"] if found else None


def against_torch(stack: TensorRtStack) -> Iterator[Finding]:
    front, torch = stack.front, known(stack.snapshot.torch)
    if front is None or torch is None:
        return
    extensions = known(stack.snapshot.extensions)
    files = next((each for each in extensions.packages if each.name == front.name), None) if extensions else None
    unlinkable = files.unlinkable if files else None
    if known(torch.backend) not in (None, "cuda"):
        yield _without_cuda(stack, front, torch)
    elif wanted := _other_torch(stack, front, torch):
        yield stack.fault(
            f"{front} will not load: it is built for torch{wanted}",
            (f"torch is {torch.version}",),
            _match(front, torch),
            Fix(f"move to the torch that {front.name} is built for", (ChangeTorch(within=wanted),)),
            imports=False,
        )
    elif finding := _other_cuda(stack, front, torch, files):
        yield finding
    elif unlinkable:
        other = "the other C++ ABI" if unlinkable.difference == "cxx11-abi" else "another build of torch"
        title = f"{front} will not load: it is built for {other}"
        yield stack.fault(title, (f"torch is {torch.version}",), _match(front, torch), imports=False)


def _without_cuda(stack: TensorRtStack, front: Distribution, torch: Torch) -> Finding:
    finding = stack.fault(
        f"{front} will not load: it needs a CUDA build of torch",
        (f"torch {torch.version} was built without CUDA",),
        Fix(f"install a CUDA build of torch: `envdoctor recommend {front.name} --target-gpu GPU` names one"),
        Fix(f"do without {front.name}", (Uninstall((front.name,)),), gives_something_up=True),
        imports=False,
    )
    return replace(finding, subjects=(*finding.subjects, "torch"))


def _other_torch(stack: TensorRtStack, front: Distribution, torch: Torch) -> str | None:
    """The torch that it wants, if that is of another minor. NVIDIA's images pair builds of their own."""
    declared, row = front.requirement_on("torch"), stack.matrix.package_release(front.name, front.version)
    wanted = (declared.specifier if declared else None) or (row.torch if row else None)
    if not wanted or ".nv" in torch.version or minor(front.version) == minor(torch.version):
        return None
    return wanted if satisfies(".".join(map(str, release(torch.version))), wanted) is False else None


def _other_cuda(stack: TensorRtStack, front: Distribution, torch: Torch, files: Extension | None) -> Finding | None:
    theirs = (files.cuda if files else None) or stack.files.cuda or tagged_build(front.version)[1]
    major = release(theirs)[:1]
    if not (major and torch.cuda) or major == release(torch.cuda)[:1]:
        return None
    runtimes = (each for each in stack.packages.distributions if each.name.startswith("nvidia-cuda-runtime"))
    has_runtime = any(release(each.version)[:1] == major for each in runtimes)
    certain = bool(files.unlinkable) if files else stack.packages.complete and not has_runtime
    outcome = f"nothing loads the libcudart.so.{major[0]} that it needs" if certain else "two CUDA runtimes are mixed"
    # PyPI has one build of each release, and it need not be for the CUDA of PyPI's torch.
    own_build = Install((f"{front.name}=={public(front.version)}",), torch.variant, reinstall=True)
    return stack.fault(
        f"{front} {'will not load' if certain else 'may fail'}: it is built for CUDA {major[0]}",
        (f"torch {torch.version} is built for CUDA {torch.cuda}", outcome),
        Fix(f"install its build for torch's CUDA, if PyTorch's {torch.variant} index has one", (own_build,)),
        Fix(f"install the build of torch {public(torch.version)} for CUDA {major[0]}"),
        imports=False,
        certain=certain,
    )


def _match(front: Distribution, torch: Torch) -> Fix:
    return Fix(
        f"install the {front.name} that is made for torch {torch.version}",
        (MatchTorch(front.name),),
        otherwise=f"no {front.name} is known for torch {torch.version}: build it from source, or change torch",
    )
