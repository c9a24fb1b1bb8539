"""Packages that were compiled against another torch than the installed one."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import (
    Basis,
    ChangeTorch,
    Context,
    Finding,
    Fix,
    MatchTorch,
    NotChecked,
    Rebuild,
    Severity,
    Uninstall,
    by_hand,
    check,
    finding_of,
)
from envdoctor.sdk.facts import (
    BuiltFor,
    Distribution,
    Extension,
    Torch,
    Unknown,
    exact_pin,
    known,
    tagged_build,
    tagged_torch,
)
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
# What follows from a mismatch: how grave it is, in which words, and the smoke tests that will fail.
# Some packages only warn when their library fails, so a passing import proves nothing.
_Consequence = tuple[Severity, str, tuple[str, ...]]
_LOAD: _Consequence = ("error", "will not load", ("op", "load"))
_NO_KERNELS: _Consequence = ("warning", "will lack its compiled kernels", ("op", "load"))
_USE: _Consequence = ("error", "will not work", ("op",))
_RISK: _Consequence = ("warning", "may misbehave", ("op",))
_ON_THE_GPU: _Consequence = ("error", "will fail on the GPU", ())


class Pair:
    """A package beside torch. `files` is what its libraries show, if they were read."""

    def __init__(self, package: Distribution, files: Extension | None, torch: Torch, context: Context) -> None:
        self.package, self.files, self.torch, self.context = package, files, torch, context
        self._basis: Basis = "inspected" if package.metadata else "documented"
        self._backend, self._cuda = (files.backend, files.cuda) if files else tagged_build(package.version)
        self._torch_build = f"torch {torch.version} is built for {_build(known(torch.backend), torch.cuda)}"
        requirement = package.requirement_on("torch")
        self._pinned = exact_pin(requirement.specifier, "its requirement") if requirement else None
        self._listed = exact_pin(self._listed_requirement() or "", "the compatibility table")
        own = files.built_for if files else tagged_torch(package.version, "its version") or self._pinned
        stated = None if files and files.stable_abi else own or self._listed
        # The torch that it was compiled against, when that is not of the installed minor and the difference counts.
        self.built_for = stated if stated and minor(stated.torch) != minor(torch.version) else None

    def mismatch(self) -> Finding | None:
        """The surest of the ways in which they disagree."""
        return self._unlinkable() or self._refused_cuda() or self._other_minor() or self._other_backend()

    def _listed_requirement(self) -> str | None:
        """The matrix describes the official wheels, so it says nothing of conda's builds or anyone's own."""
        package = self.package
        if package.editable or package.installer == "conda":
            return None
        if not (is_official(package.version) and is_official(self.torch.version)):
            return None
        is_pasted = self.context.snapshot.origin == "pasted"
        if is_pasted and is_other_vendors(self.torch.backend) and not package.name.startswith("torch"):
            return None
        row = self.context.matrix.package_release(package.name, package.version)
        return row.torch if row and not (row.declared and package.metadata) else None

    def _unlinkable(self) -> Finding | None:
        if not (self.files and (fault := self.files.unlinkable)):
            return None
        library = fault.library.replace("\\", "/").rpartition("-packages/")[2]
        more = f" and {fault.more_missing} more" if fault.more_missing else ""
        evidence = [f"{library} needs {fault.missing}{more}, which this torch does not provide"]
        stated, is_variant = self.built_for, fault.difference == "variant"
        if is_variant:
            built_for = _build(self._backend, self._cuda)
            evidence.append(self._torch_build)
        elif fault.difference == "cxx11-abi":
            built_for = f"torch {stated.torch}" if stated else "the other C++ ABI"
            theirs = int("cxx11" in fault.missing)
            evidence.append(f"it was compiled with _GLIBCXX_USE_CXX11_ABI={theirs}, and torch with {1 - theirs}")
        else:
            built_for = f"torch {stated.torch}" if stated else "another torch"
        if stated:
            evidence.append(self._says(stated))
        if not self.files.optional:
            return self._finding(_LOAD, built_for, evidence, is_variant=is_variant)
        evidence.append("the package can be imported without that library")
        finding = self._finding(_NO_KERNELS, built_for, evidence, is_variant=is_variant)
        # GPU kernels would be of no use to this torch anyway.
        return replace(finding, severity="info", fixes=()) if is_variant and self.torch.backend == "cpu" else finding

    def _refused_cuda(self) -> Finding | None:
        files, theirs = self.files, self._cuda
        if files:
            compared = files.cuda_check
        elif self.package.name in ("torchvision", "torchaudio"):
            row = self.context.matrix.package_release(self.package.name, self.package.version)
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
        return self._finding(_LOAD, built_for, evidence, self._basis, is_variant=True)

    def _other_minor(self) -> Finding | None:
        files = self.files
        if stated := self.built_for:
            evidence = [self._says(stated)]
            shifted = files is not None and files.registers_kernels and not _same_keys(stated.torch, self.torch.version)
            if shifted:
                evidence.append("every symbol resolves, but torch has renumbered the devices that its kernels are for")
            elif files:
                evidence.append("every symbol resolves, but torch keeps its C++ interface only within a minor release")
            basis: Basis = "documented" if stated == self._listed else self._basis
            is_certain = files is None or (shifted and not files.optional)
            return self._finding(_USE if is_certain else _RISK, f"torch {stated.torch}", evidence, basis)
        # A violated requirement that the package declares itself has a check of its own.
        floor = self._listed_requirement() or ""
        if floor.startswith(">=") and satisfies(public(self.torch.version), floor) is False:
            line = f"{self.package} needs torch{floor}, but torch is {self.torch.version}"
            return self._finding(_RISK if files else _USE, f"torch{floor}", [line], "documented")
        return None

    def _other_backend(self) -> Finding | None:
        backend, ours = self._backend, known(self.torch.backend)
        if not (backend and ours) or backend == ours:
            return None
        # Where the files were read, the loader's verdict stands.
        if backend != "cpu" and not self.files:
            return self._finding(_LOAD, _build(backend, self._cuda), [self._torch_build], self._basis, is_variant=True)
        runs_on_gpus = self.package.name not in ("torchaudio", "torchcodec") and ours in ("cuda", "rocm")
        if backend != "cpu" or not runs_on_gpus or not known(self.context.snapshot.gpus):
            return None
        return self._finding(_ON_THE_GPU, _build("cpu", None), [self._torch_build], self._basis)

    def _says(self, stated: BuiltFor) -> str:
        requirement, torch = self.package.requirement_on("torch"), self.context.snapshot.distribution("torch")
        if requirement and torch and stated == self._pinned:
            # Worded as the violated requirement is, so that the two lines fold into one.
            return str(Demand(self.package, requirement, torch))
        return f"{self.package} is for torch {stated.torch}, says {stated.source}, but torch is {self.torch.version}"

    def _finding(
        self, what: _Consequence, built: str, evidence: list[str], basis: Basis = "inspected", is_variant: bool = False
    ) -> Finding:
        name, (severity, words, tests) = self.package.name, what
        fixes = [self._other_build()]
        if stated := self.built_for:
            move = ChangeTorch(within=f"=={minor(stated.torch)}.*")
            fixes.append(Fix(f"move to the torch that {name} is built for", (move,)))
        elif is_variant:
            fixes.append(Fix(f"install a torch that is built for {built}, as {name} is"))
        if name in _ENDED and not requirers(self.context.snapshot, name):
            summary = f"if you do not use {name}, remove it: it is no longer developed"
            fixes.append(Fix(summary, (Uninstall((name,)),), gives_something_up=True))
        return finding_of(
            severity,
            f"{self.package} {words}: it is built for {built}",
            evidence,
            *fixes,
            basis=basis,
            blocks=() if self.files and self.files.optional else ("import",),
            subjects=(name,),
            predicts=tuple(f"{test}:{name}" for test in tests),
            explains=(f"import:{name}", f"op:{name}", f"load:{name}"),
        )

    def _other_build(self) -> Fix:
        name, torch = self.package.name, self.torch.version
        if name in _LISTED:
            advice = f"get a build of {name} for torch {torch} from where torch came from, or build it yourself"
            return Fix(f"install the {name} that is made for torch {torch}", (MatchTorch(name),), otherwise=advice)
        if self.package.installer == "conda":
            return Fix(f"install {name} and torch from the same conda channel, in one command")
        if self.package.editable:
            return Fix(f"delete the build folder in {name}'s checkout, and install it again with --no-build-isolation")
        if name in NO_SOURCE:
            return Fix(f"install the {name} that its makers list for torch {torch}, or build it from its repository")
        return Fix(f"rebuild {name} against torch {torch}", (Rebuild(name, public(self.package.version)),))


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
    advice=by_hand(
        "install torch and its companions together, from one index", "envdoctor recommend torchvision torchaudio"
    ),
    sources=(
        "https://github.com/pytorch/vision#installation",
        "https://github.com/pytorch/torchcodec#installing-torchcodec",
    ),
    guards=("import",),
    outranks=("extension-abi", "requirement-unmet", "library-missing"),
)
def companion_mismatch(context: Context) -> Iterator[Finding]:
    return _findings(context, companions=True)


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
    return _findings(context, companions=False)


def _findings(context: Context, *, companions: bool) -> Iterator[Finding]:
    snapshot = context.snapshot
    torch = context.need(snapshot.torch)
    if torch is None:
        return
    packages, extensions = context.need(snapshot.packages), known(snapshot.extensions)
    read = {files.name: files for files in extensions.packages} if extensions else {}
    tagged = [] if extensions else [found.name for found in packages.distributions if tagged_torch(found.version, "")]
    for name in dict.fromkeys((*_LISTED, *read, *tagged)):
        package = packages.get(name) if (name in _COMPANIONS) == companions else None
        if package and (mismatch := Pair(package, read.get(name), torch, context).mismatch()):
            yield mismatch
    if isinstance(snapshot.extensions, Unknown) and not companions:
        raise NotChecked(f"only versions were compared: {snapshot.extensions.reason}", essential=False)
