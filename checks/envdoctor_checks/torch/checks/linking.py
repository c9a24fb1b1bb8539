"""Packages that were compiled against another torch than the installed one."""

from collections.abc import Iterator
from typing import Literal

from envdoctor.sdk.checking import (
    Basis,
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Manual,
    MatchTorch,
    NotChecked,
    Rebuild,
    Severity,
    Uninstall,
    check,
)
from envdoctor.sdk.facts import (
    AbiDifference,
    BuiltFor,
    Distribution,
    Extension,
    Snapshot,
    Torch,
    Unknown,
    exact_pin,
    frozen,
    known,
    tagged_build,
    tagged_torch,
)
from envdoctor.sdk.tables import Matrix
from envdoctor.sdk.versions import BACKENDS, Backend, is_official, is_other_vendors, minor, public, release, satisfies
from envdoctor_checks.common.gpu_code import NO_SOURCE
from envdoctor_checks.loader.checks.demands import Demand
from envdoctor_checks.packages.checks.common import requirers

# Minor releases that number their dispatch keys alike, from c10/core/DispatchKey.h in the wheels of 2.0 to 2.16.
_SAME_DISPATCH_KEYS = (((2, 3), (2, 4)), ((2, 5), (2, 6)), ((2, 8), (2, 12)), ((2, 13), (2, 16)))
_COMPANIONS = ("torchvision", "torchaudio", "torchcodec", "torchtext")
# The matrix lists them, so their versions alone show a mismatch.
_LISTED = (*_COMPANIONS, "xformers", "vllm")
_ENDED = ("torchtext",)
_CONSEQUENCES = {"load": "will not load", "use": "will not work", "gpu": "will fail on the GPU"}


@frozen
class Mismatch:
    difference: AbiDifference
    # Completes "it is built for ...".
    built_for: str
    evidence: tuple[str, ...]
    # What fails: loading its library, using it anywhere, or using it on the GPU.
    fails: Literal["load", "use", "gpu"]
    severity: Severity = "error"
    basis: Basis = "inspected"


@frozen
class Pair:
    """A package beside torch. `files` is what its libraries show, if they were read."""

    package: Distribution
    files: Extension | None
    torch: Torch
    snapshot: Snapshot
    matrix: Matrix

    def mismatch(self) -> Mismatch | None:
        """The surest of the ways in which they disagree."""
        return self._unlinkable() or self._refused_cuda() or self._other_minor() or self._other_backend()

    @property
    def built_for(self) -> BuiltFor | None:
        """The torch that it was compiled against, when that is not of the installed minor and the difference counts."""
        files = self.files
        if files and files.stable_abi:
            return None
        stated = files.built_for if files else tagged_torch(self.package.version, "its version") or self._pinned()
        stated = stated or self._listed()
        return stated if stated and minor(stated.torch) != minor(self.torch.version) else None

    def _pinned(self) -> BuiltFor | None:
        requirement = self.package.requirement_on("torch")
        return exact_pin(requirement.specifier, "its requirement") if requirement else None

    def _listed_requirement(self) -> str | None:
        """The matrix describes the official wheels, so it says nothing of conda's builds or anyone's own."""
        package = self.package
        if package.editable or package.installer == "conda":
            return None
        if not (is_official(package.version) and is_official(self.torch.version)):
            return None
        is_pasted = self.snapshot.origin == "pasted"
        if is_pasted and is_other_vendors(self.torch.backend) and not package.name.startswith("torch"):
            return None
        row = self.matrix.package_release(package.name, package.version)
        return row.torch if row and not (row.declared and package.metadata) else None

    def _listed(self) -> BuiltFor | None:
        return exact_pin(self._listed_requirement() or "", "the compatibility table")

    def _unlinkable(self) -> Mismatch | None:
        if not (self.files and (fault := self.files.unlinkable)):
            return None
        library = fault.library.replace("\\", "/").rpartition("-packages/")[2]
        more = f" and {fault.more_missing} more" if fault.more_missing else ""
        evidence = [f"{library} needs {fault.missing}{more}, which this torch does not provide"]
        stated = self.built_for
        if fault.difference == "variant":
            built_for = _build(self.files.backend, self.files.cuda)
            evidence.append(f"torch {self.torch.version} is built for {self._torch_build}")
        elif fault.difference == "cxx11-abi":
            built_for = f"torch {stated.torch}" if stated else "the other C++ ABI"
            theirs = int("cxx11" in fault.missing)
            evidence.append(f"it was compiled with _GLIBCXX_USE_CXX11_ABI={theirs}, and torch with {1 - theirs}")
        else:
            built_for = f"torch {stated.torch}" if stated else "another torch"
        if stated:
            evidence.append(self._says(stated))
        severity = self._severity(certain=True)
        if self.files.optional:
            evidence.append("the package can be imported without that library")
            # GPU kernels would be of no use to this torch anyway.
            severity = "info" if fault.difference == "variant" and self.torch.backend == "cpu" else severity
        return Mismatch(fault.difference, built_for, tuple(evidence), "load", severity)

    def _refused_cuda(self) -> Mismatch | None:
        files, theirs = self.files, self._own_build[1]
        if files:
            compared = files.cuda_check
        elif self.package.name in ("torchvision", "torchaudio"):
            row = self.matrix.package_release(self.package.name, self.package.version)
            compared = "minor" if row and row.exact_cuda else "major"
        else:
            return None
        parts = 2 if compared == "minor" and len(release(theirs)) > 1 else 1
        if not (compared and theirs and self.torch.cuda) or release(theirs)[:parts] == release(self.torch.cuda)[:parts]:
            return None
        evidence = [f"its import refuses a torch of another CUDA {compared}, and torch has CUDA {self.torch.cuda}"]
        built_for = f"CUDA {theirs}"
        if stated := self.built_for:
            evidence.append(self._says(stated))
            built_for = f"torch {stated.torch} and {built_for}"
        return Mismatch("variant", built_for, tuple(evidence), "load", basis=self._basis)

    def _other_minor(self) -> Mismatch | None:
        files = self.files
        if stated := self.built_for:
            evidence = [self._says(stated)]
            shifted = files is not None and files.registers_kernels and not _same_keys(stated.torch, self.torch.version)
            if shifted:
                evidence.append("every symbol resolves, but torch has renumbered the devices that its kernels are for")
            elif files:
                evidence.append("every symbol resolves, but torch keeps its C++ interface only within a minor release")
            basis: Basis = "documented" if stated == self._listed() else self._basis
            severity = self._severity(files is None or shifted)
            return Mismatch("version", f"torch {stated.torch}", tuple(evidence), "use", severity, basis)
        # A violated requirement that the package declares itself has a check of its own.
        floor = self._listed_requirement() or ""
        if floor.startswith(">=") and satisfies(public(self.torch.version), floor) is False:
            line = f"{self.package} needs torch{floor}, but torch is {self.torch.version}"
            return Mismatch("version", f"torch{floor}", (line,), "use", self._severity(files is None), "documented")
        return None

    def _other_backend(self) -> Mismatch | None:
        (backend, cuda), ours = self._own_build, known(self.torch.backend)
        if not (backend and ours) or backend == ours:
            return None
        evidence = (f"torch {self.torch.version} is built for {self._torch_build}",)
        # Where the files were read, the loader's verdict stands.
        if backend != "cpu" and not self.files:
            return Mismatch("variant", _build(backend, cuda), evidence, "load", basis=self._basis)
        runs_on_gpus = self.package.name not in ("torchaudio", "torchcodec") and ours in ("cuda", "rocm")
        if backend != "cpu" or not runs_on_gpus or not known(self.snapshot.gpus):
            return None
        return Mismatch("variant", _build("cpu", None), evidence, "gpu", basis=self._basis)

    @property
    def _own_build(self) -> tuple[Backend | None, str | None]:
        return (self.files.backend, self.files.cuda) if self.files else tagged_build(self.package.version)

    @property
    def _torch_build(self) -> str:
        return _build(known(self.torch.backend), self.torch.cuda)

    @property
    def _basis(self) -> Basis:
        return "inspected" if self.package.metadata else "documented"

    def _severity(self, certain: bool) -> Severity:
        return "error" if certain and not (self.files and self.files.optional) else "warning"

    def _says(self, stated: BuiltFor) -> str:
        requirement, torch = self.package.requirement_on("torch"), self.snapshot.distribution("torch")
        if requirement and torch and stated == self._pinned():
            # Worded as the violated requirement is, so that the two lines fold into one.
            return str(Demand(self.package, requirement, torch))
        return f"{self.package} is for torch {stated.torch}, says {stated.source}, but torch is {self.torch.version}"


def _same_keys(*versions: str) -> bool:
    return any(all(first <= release(each)[:2] <= last for each in versions) for first, last in _SAME_DISPATCH_KEYS)


def _build(backend: Backend | None, cuda: str | None) -> str:
    if backend is None:
        return "another accelerator"
    if backend == "cpu":
        return "the CPU only"
    return f"CUDA {cuda}" if backend == "cuda" and cuda else BACKENDS[backend].title


@check(
    "torch-companion-mismatch",
    what="torchvision, torchaudio, torchcodec or torchtext was built for another torch version, variant or C++ ABI.",
    why="It fails to import, as in `operator torchvision::nms does not exist`, or runs the wrong kernels.",
    fix="Install the release that is made for this torch, from the same index.",
    advice=Fix(
        "install torch and its companions together, from one index",
        (Manual("envdoctor recommend torchvision torchaudio"),),
    ),
    sources=(
        "https://github.com/pytorch/vision#installation",
        "https://github.com/pytorch/torchcodec#installing-torchcodec",
    ),
    guards=("import",),
    outranks=("extension-abi", "requirement-unmet", "library-missing"),
)
def companion_mismatch(context: Context) -> Iterator[Finding]:
    return _findings(context, "torch-companion-mismatch", companions=True)


@check(
    "extension-abi",
    what="A compiled package that links to torch was built for another torch version, variant or C++ ABI.",
    why="It fails with `undefined symbol`, or loads and puts its kernels on the wrong device.",
    fix="Install the release that is made for this torch, or rebuild the package against it.",
    advice=Fix("rebuild the extension against the installed torch, after deleting its cached build"),
    sources=("https://docs.pytorch.org/docs/stable/cpp_extension.html",),
    guards=("import",),
    outranks=("requirement-unmet", "library-missing"),
)
def extension_abi(context: Context) -> Iterator[Finding]:
    return _findings(context, "extension-abi", companions=False)


def _findings(context: Context, finding_id: str, *, companions: bool) -> Iterator[Finding]:
    snapshot = context.snapshot
    torch = context.need(snapshot.torch)
    if torch is None:
        return
    packages, extensions = context.need(snapshot.packages), known(snapshot.extensions)
    read = {files.name: files for files in extensions.packages} if extensions else {}
    tagged = [] if extensions else [found.name for found in packages.distributions if _names_its_torch(found)]
    for name in dict.fromkeys((*_LISTED, *read, *tagged)):
        if (name in _COMPANIONS) == companions and (package := packages.get(name)):
            pair = Pair(package, read.get(name), torch, snapshot, context.matrix)
            if mismatch := pair.mismatch():
                yield _finding(finding_id, pair, mismatch)
    if isinstance(snapshot.extensions, Unknown) and not companions:
        raise NotChecked(f"only versions were compared: {snapshot.extensions.reason}", essential=False)


def _names_its_torch(package: Distribution) -> bool:
    return "+" in package.version and tagged_torch(package.version, "") is not None


def _finding(finding_id: str, pair: Pair, mismatch: Mismatch) -> Finding:
    name, certain = pair.package.name, mismatch.severity == "error"
    consequence = _CONSEQUENCES[mismatch.fails]
    if not certain:
        consequence = "will lack its compiled kernels" if mismatch.fails == "load" else "may misbehave"
    # Some packages only warn when their library fails, so a passing import proves nothing.
    predicts = {"load": ("op", "load"), "use": ("op",), "gpu": ()}[mismatch.fails]
    return Finding(
        finding_id,
        mismatch.severity,
        mismatch.basis,
        f"{pair.package} {consequence}: it is built for {mismatch.built_for}",
        mismatch.evidence,
        () if mismatch.severity == "info" else tuple(_fixes(pair, mismatch)),
        blocks=() if pair.files and pair.files.optional else ("import",),
        subjects=(name,),
        predicts=tuple(f"{test}:{name}" for test in predicts),
        explains=(f"import:{name}", f"op:{name}", f"load:{name}"),
    )


def _fixes(pair: Pair, mismatch: Mismatch) -> Iterator[Fix]:
    name, torch = pair.package.name, pair.torch.version
    if name in _LISTED:
        yield Fix(
            f"install the {name} that is made for torch {torch}",
            (MatchTorch(name),),
            otherwise=f"get a build of {name} for torch {torch} from where torch came from, or build it yourself",
        )
    elif pair.package.installer == "conda":
        yield Fix(f"install {name} and torch from the same conda channel, in one command")
    elif pair.package.editable:
        yield Fix(f"delete the build folder in {name}'s checkout, and install it again with --no-build-isolation")
    elif name in NO_SOURCE:
        yield Fix(f"install the {name} that its makers list for torch {torch}, or build it from its repository")
    else:
        yield Fix(f"rebuild {name} against torch {torch}", (Rebuild(name, public(pair.package.version)),))
    if stated := pair.built_for:
        yield Fix(f"move to the torch that {name} is built for", (ChangeTorch(within=f"=={minor(stated.torch)}.*"),))
    elif mismatch.difference == "variant" and mismatch.fails == "load":
        yield Fix(f"install a torch that is built for {mismatch.built_for}, as {name} is")
    if name in _ENDED and not requirers(pair.snapshot, name):
        summary = f"if you do not use {name}, remove it: it is no longer developed"
        yield Fix(summary, (Uninstall((name,)),), gives_something_up=True)
