"""What installed distributions ask of one another."""

import re
from collections.abc import Iterator

from envdoctor.sdk.facts import Distribution, Requirement, Snapshot, frozen, known
from envdoctor.sdk.tables import catalogue
from envdoctor.sdk.versions import release, satisfies

# NVIDIA's wheels are named after their library, but for these.
_WHEELS = {
    "cublaslt": "cublas",
    "cudart": "cuda-runtime",
    "cupti": "cuda-cupti",
    "nvrtc": "cuda-nvrtc",
    "nvtoolsext": "nvtx",
}
_TRITON = re.compile(r"(pytorch-)?triton(-\w+)?")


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
    name, listed = stem[1].lower(), catalogue.library_of_file(stem[0])
    wheels = listed.wheels if listed and listed.wheels else rf"nvidia-{_WHEELS.get(name, name)}(-cu\d+)?"
    found = [demand for demand in demands(snapshot) if re.fullmatch(wheels, demand.name)]
    own = [demand for demand in found if demand.asker.name == package]
    # Another package may want another CUDA than torch's wheels bring.
    inherited = [demand for demand in found if package == "torch" and demand.asker.name.startswith("nvidia-")]
    return next(iter(own + inherited), None)
