"""What installed distributions ask of one another, and which of those requirements are not met."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.sdk.checking import ChangeTorch, Context, Finding, Fix, Install, MatchTorch, check
from envdoctor.sdk.facts import Distribution, Requirement, Snapshot, frozen, known
from envdoctor.sdk.tables import catalogue, in_stack
from envdoctor.sdk.versions import release, satisfies
from envdoctor_checks.loader.checks.faults import (
    evidence,
    finding,
    grouped,
    is_of_python,
    known_faults_of,
    violation_behind,
)
from envdoctor_checks.loader.checks.modules import provider_of, unmet_import
from envdoctor_checks.packages.checks.common import requirers

# NVIDIA's wheels are named after their library, but for these.
_WHEELS = {
    "cublaslt": "cublas",
    "cudart": "cuda-runtime",
    "cupti": "cuda-cupti",
    "nvrtc": "cuda-nvrtc",
    "nvtoolsext": "nvtx",
}
_TRITON = re.compile(r"(pytorch-)?triton(-\w+)?")
# Other checks report these where their absence matters.
_ABSENCE_IS_OTHERS = ("torch", "setuptools", "ninja")
_MOST_SHOWN = 4


@frozen
class Demand:
    asker: Distribution
    requirement: Requirement
    installed: Distribution | None

    @property
    def name(self) -> str:
        return self.requirement.name

    @property
    def exact(self) -> str | None:
        """The one version that it names. cuda-toolkit puts `.*` after whole versions."""
        for clause in self.requirement.specifier.split(","):
            if found := re.fullmatch(r"==([^*=]+)|==(\d+(?:\.\d+){2,})\.\*", clause):
                return found[1] or found[2]
        return None

    @property
    def pin(self) -> str:
        """What to install. For a range that names no release, the asker itself: the installer then meets it."""
        floor = re.search(r">=(\d+(?:\.\d+){2,})", self.requirement.specifier) if "nvidia" in self.name else None
        version = self.exact or (floor[1] if floor else None)
        return f"{self.name}=={version}" if version else f"{self.asker.name}=={self.asker.version}"

    @property
    def violated(self) -> bool:
        if self.installed is None:
            return True
        # Indexes differ in the local part of one release, and conda-forge adds a `.post` part.
        specifier = re.sub(r"\+[^,]*", "", self.requirement.specifier)
        versions = (self.installed.version, ".".join(map(str, release(self.installed.version))))
        return all(satisfies(version, specifier) is False for version in versions)

    def __str__(self) -> str:
        state = f"{self.installed.version} is installed" if self.installed else "it is not installed"
        return f"{self.asker} requires {self.requirement}" + (f", but {state}" if self.violated else "")


def demands(snapshot: Snapshot) -> Iterator[Demand]:
    """torch's come first. Those whose state the snapshot does not show are left out."""
    packages = known(snapshot.packages)
    if packages is None:
        return
    askers = [each for each in packages.distributions if each.requires and packages.get(each.name) is each]
    has_triton = any(_TRITON.fullmatch(each.name) for each in packages.distributions)
    for asker in sorted(askers, key=lambda each: each.name != "torch"):
        for requirement in asker.requires:
            installed = packages.get(requirement.name)
            if installed or (packages.complete and not (has_triton and _TRITON.fullmatch(requirement.name))):
                yield Demand(asker, requirement, installed)


def demand_for_library(snapshot: Snapshot, package: str, library: str | None) -> Demand | None:
    """The requirement on the wheel that ships a library such as `libcudnn.so.9`."""
    stem = re.match(r"lib([A-Za-z]+)", library or "")
    if stem is None:
        return None
    wheel = re.compile(rf"nvidia-{_WHEELS.get(stem[1].lower(), stem[1].lower())}(-cu\d+)?")
    if (listed := catalogue.library_of_file(stem[0])) and listed.wheels:
        wheel = re.compile(listed.wheels)
    found = [demand for demand in demands(snapshot) if wheel.fullmatch(demand.name)]
    own = [demand for demand in found if demand.asker.name == package]
    # Another package may want another CUDA than torch's wheels bring.
    inherited = [demand for demand in found if package == "torch" and demand.asker.name.startswith("nvidia-")]
    return next(iter(own + inherited), None)


@check(
    "requirement-unmet",
    what="A package of the accelerator stack is absent, or not at the version that another requires.",
    why="Many violated pins work, and are warnings. It is an error where the files show that something will fail.",
    fix="Install the version that is required.",
    sources=("https://packaging.python.org/en/latest/specifications/dependency-specifiers/",),
    guards=("import",),
)
def requirement_unmet(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    context.need(snapshot.packages)
    own, reported = known_faults_of(snapshot, "requirement-unmet"), set()
    for fault in filter(is_of_python, own):
        reported.add(provider_of(fault))
        yield unmet_import(snapshot, fault)
    of_libraries = (fault for fault in own if not is_of_python(fault))
    for faults in grouped(of_libraries, lambda each: violation_behind(snapshot, each)):
        if demand := violation_behind(snapshot, faults[0]):
            reported.add(demand.name)
            lines = (*(line for fault in faults for line in evidence(fault)), str(demand))
            subjects = (demand.name, *(faults[0].winner.owners if faults[0].winner else ()))
            yield finding("requirement-unmet", snapshot, faults, _headline(demand), lines, [_install(demand)], subjects)
    unmet = [demand for demand in demands(snapshot) if demand.name not in reported and _matters(snapshot, demand)]
    # A package that is made for another torch also pins that torch's companions.
    for_other_torch = {demand.asker.name for demand in unmet if demand.name == "torch"}
    by_subject: dict[str, list[Demand]] = {}
    for demand in unmet:
        subject = demand.asker.name if demand.asker.name in for_other_torch else demand.name
        by_subject.setdefault(subject, []).append(demand)
    for subject, group in by_subject.items():
        yield _unmet(snapshot, subject, sorted(group, key=lambda demand: demand.name != "torch"))


def _matters(snapshot: Snapshot, demand: Demand) -> bool:
    asker = demand.asker
    if not demand.violated or not (in_stack(asker.name) or demand.name == "torch"):
        return False
    if demand.installed is None and demand.name in _ABSENCE_IS_OTHERS:
        return False
    # Nothing loads a library wheel that nobody requires, and completing it could overwrite torch's own.
    if asker.name.startswith("nvidia-") and demand.name.startswith("nvidia-") and not requirers(snapshot, asker.name):
        return False
    # conda and NVIDIA's images solve by rules of their own, and leave upstream's metadata as it was.
    torch = known(snapshot.torch)
    from_nvidia = torch is not None and ".nv" in torch.version.partition("+")[2]
    return asker.installer != "conda" and not from_nvidia


def _headline(demand: Demand) -> str:
    if demand.installed:
        return f"{demand.installed} is not the version that {demand.asker.name} requires"
    return f"{demand.name} is not installed, though {demand.asker.name} requires it"


def _install(demand: Demand) -> Fix:
    return Fix(f"install the {demand.name} that {demand.asker.name} requires", (Install((demand.pin,)),))


def _fixes(demand: Demand) -> tuple[Fix, ...]:
    if demand.name != "torch":
        return (_install(demand),)
    name = demand.asker.name
    summary = f"install the release of {name} that is made for this torch"
    return (
        Fix(summary, (MatchTorch(name),), otherwise=summary),
        Fix(f"move to the torch that {name} requires", (ChangeTorch(within=demand.requirement.specifier),)),
    )


def _unmet(snapshot: Snapshot, subject: str, group: Sequence[Demand]) -> Finding:
    first = group[0]
    asker = first.asker.name
    lines = tuple(map(str, group[:_MOST_SHOWN]))
    warning = Finding(
        "requirement-unmet",
        "warning",
        "inspected",
        _headline(first),
        (*lines, "nothing in the files shows that this will fail, but it is not what was tested"),
        _fixes(first),
        subjects=(subject,),
        explains=() if asker == "torch" else (f"import:{asker}", f"op:{asker}"),
    )
    if _is_older_cudnn(first):
        # As `_init` in torch/backends/cudnn/__init__.py has it.
        refusal = "torch refuses a cuDNN older than the one that it was built with"
        severity = "error" if snapshot.target or known(snapshot.gpus) else warning.severity
        return replace(warning, severity=severity, evidence=(*lines, refusal), blocks=("device",))
    return warning


def _is_older_cudnn(demand: Demand) -> bool:
    if demand.asker.name != "torch" or not demand.name.startswith("nvidia-cudnn") or demand.installed is None:
        return False
    return release(demand.installed.version)[:2] < release(demand.exact)[:2]
