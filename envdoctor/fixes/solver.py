"""Chooses a torch build, and releases of other packages, that suit a machine and one another."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from envdoctor.compatibility.builds import Objection, builds_for, objections
from envdoctor.compatibility.companions import package_objection, triton_objection
from envdoctor.compatibility.machine import Machine
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import PackageRelease, TorchBuild
from envdoctor.model.fix import TORCH_INDEX, Install
from envdoctor.model.variants import release_of_variant
from envdoctor.model.versions import release, satisfies

# Where the index's wheels of these carry the variant in their version. Naming it keeps pip from taking an installed
# `+cpu` build as satisfying `==2.5.1`.
_TAGGED_PLATFORMS = ("linux-x86_64", "windows-x86_64")
_TAGGED_PACKAGES = ("torch", "torchvision", "torchaudio")


@frozen
class Pin:
    """A specifier that has to hold, and who says so."""

    name: str
    specifier: str
    held_by: str


@frozen
class Selection:
    build: TorchBuild
    packages: tuple[PackageRelease, ...] = ()

    @property
    def versions(self) -> dict[str, str]:
        return {"torch": self.build.version, **{package.name: package.version for package in self.packages}}

    def from_index(self, name: str) -> bool:
        """Whether this one comes from the variant's own index and not from PyPI."""
        if self.build.channel or name == "torch":
            return not self.build.on_pypi
        package = next(package for package in self.packages if package.name == name)
        return not self.build.on_pypi and self.build.variant in package.variants

    def full_version(self, name: str) -> str:
        if any(package.any_build for package in self.packages if package.name == name):
            return f"{self.versions[name]}.*"
        may_be_tagged = name in _TAGGED_PACKAGES and self.build.platform in _TAGGED_PLATFORMS and not self.build.channel
        return self.versions[name] + (f"+{self.build.variant}" if may_be_tagged and self.from_index(name) else "")

    def installs(self, names: Iterable[str], reinstall: bool = False, channel: str | None = None) -> list[Install]:
        """One step for the variant's index or channel, then one for PyPI."""
        groups: dict[str | None, list[str]] = {self.build.variant: [], None: []}
        for name in names:
            groups[self.build.variant if self.from_index(name) else None].append(f"{name}=={self.full_version(name)}")
        url = self.build.index_url
        own = None if url == f"{TORCH_INDEX}/{self.build.variant}" else url
        return [
            Install(tuple(pins), variant, reinstall, variant and own, self.build.channel or channel)
            for variant, pins in groups.items()
            if pins
        ]


@dataclass
class Solver:
    matrix: Matrix
    machine: Machine
    # The packages to choose a release of, beside torch.
    packages: Sequence[str] = ()
    pins: Sequence[Pin] = ()
    # Versions to stay on where they suit.
    installed: Mapping[str, str] = field(default_factory=dict)
    # Also choose a release of whatever a chosen package pins, so that it comes from the right index.
    adds_pinned: bool = False

    def candidates(self, from_conda_forge: bool = False) -> list[TorchBuild]:
        """Newest first; within a release PyPI's build, then the newest variant."""
        listed = self.matrix.conda_forge_builds() if from_conda_forge else self.matrix.torch_builds()
        return sorted(builds_for(self.machine, listed), key=_newness, reverse=True)

    def solutions(self, builds: Sequence[TorchBuild]) -> Iterator[Selection]:
        """The builds that work, in their order, except that those that torch.compile fails with come last."""
        compiling_first = sorted(builds, key=lambda build: bool(triton_objection(build, self.machine, self.matrix)))
        return (outcome for outcome in map(self.attempt, compiling_first) if isinstance(outcome, Selection))

    def attempt(self, build: TorchBuild) -> Selection | str:
        """The selection with this build, or why there is none, to follow the build's name."""
        if against := self._objections(build):
            return against[0].reason
        return self.broken_pin(build) or self.select(build)

    def why_none(self, builds: Sequence[TorchBuild]) -> str:
        """The constraints that collide, shown on the builds that come nearest to meeting them."""
        if not builds:
            return f"no other {self.machine.backend} build of torch is known for {self.machine.platform}"
        runs_here = [build for build in builds if not self._objections(build)]
        meets_pins = [build for build in builds if not self.broken_pin(build)]
        knows_gpus = [build for build in builds if not any(each.gpu for each in self._objections(build))]
        if not knows_gpus:
            return f"no known build of torch has code for {' and '.join(map(str, dict.fromkeys(self.machine.gpus)))}"
        nearest = [group[0] for group in (runs_here, meets_pins, knows_gpus) if group]
        reasons = {str(self.attempt(build)): build for build in reversed(nearest)}
        return "; ".join(f"torch {build.name} {reason}" for reason, build in reversed(reasons.items()))

    def select(self, build: TorchBuild) -> Selection | str:
        """The packages' releases for this build, or why there are none."""
        # A package that pins others goes first, so that its pins are known when their turn comes.
        names = sorted(self.packages, key=lambda name: not any(r.pins for r in self.matrix.package_releases(name)))
        for chosen in self._combinations(build, names, self.pins):
            order = [*self.packages, *(package.name for package in chosen)]
            return Selection(build, tuple(sorted(chosen, key=lambda package: order.index(package.name))))
        lacking = next((name for name in names if not self._suitable(name, build, self.pins)), None)
        if lacking and (unfit := self.made_for(lacking, build, self.pins)):
            return f"has no {lacking} to match: the one for it {package_objection(unfit[0], build, self.machine)}"
        if not lacking and self.adds_pinned:
            return f"has no match for what {names[0]} pins"
        pins = [f" ({pin.held_by} asks for {pin.specifier})" for pin in self.pins if pin.name == lacking]
        return f"has no {lacking or ' with '.join(names)} to match{''.join(pins)}"

    def broken_pin(self, build: TorchBuild) -> str | None:
        for pin in self.pins:
            if pin.name == "torch" and not satisfies(build.name, pin.specifier):
                return f"is not torch{pin.specifier}, which {pin.held_by} asks for"
        return None

    def _objections(self, build: TorchBuild) -> list[Objection]:
        return objections(build, self.machine, self.matrix)

    def _combinations(self, build: TorchBuild, names: list[str], pins: Sequence[Pin]) -> Iterator[list[PackageRelease]]:
        if not names:
            yield []
            return
        for package in self._suitable(names[0], build, pins):
            own = [Pin(name, specifier, package.name) for name, specifier in package.pins.items()]
            brought = [pin.name for pin in own if pin.name not in self.packages and self._is_brought(pin)]
            for rest in self._combinations(build, [*names[1:], *brought], [*pins, *own]):
                yield [package, *rest]

    def _is_brought(self, pin: Pin) -> bool:
        """Pins are those of the x86_64 wheel, and do not hold where there is no such wheel. torch brings its Triton."""
        releases = self.matrix.package_releases(pin.name) if self.adds_pinned else ()
        return any(
            r.torch and self.machine.platform in r.pythons and satisfies(r.version, pin.specifier) for r in releases
        )

    def made_for(self, name: str, build: TorchBuild, pins: Sequence[Pin]) -> list[PackageRelease]:
        """The releases that accept this torch and meet the pins, whatever the machine."""
        releases = self.matrix.package_releases(name)
        if name == "triton":
            torch = self.matrix.torch_release(build.version)
            paired = [r for r in releases if torch and torch.triton and satisfies(r.version, torch.triton)]
        else:
            paired = [r for r in releases if r.torch and satisfies(build.version, r.torch)]
        return [r for r in paired if all(satisfies(r.version, pin.specifier) for pin in pins if pin.name == name)]

    def _suitable(self, name: str, build: TorchBuild, pins: Sequence[Pin]) -> list[PackageRelease]:
        suitable = [r for r in self.made_for(name, build, pins) if not package_objection(r, build, self.machine)]
        return sorted(suitable, key=lambda package: package.version != self.installed.get(name))


def _newness(build: TorchBuild) -> tuple[object, ...]:
    return release(build.version), build.on_pypi, release(release_of_variant(build.variant, build.backend))
