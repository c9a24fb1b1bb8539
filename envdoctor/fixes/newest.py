"""The newest set of the packages asked for that suits a machine, and what stood against each newer one."""

import re
from collections.abc import Iterable, Iterator, Sequence

from envdoctor.catalogue import released_packages
from envdoctor.compatibility.companions import triton_objection
from envdoctor.compatibility.drivers import driver_objection
from envdoctor.compatibility.machine import Machine
from envdoctor.errors import UsageError, did_you_mean
from envdoctor.fixes.solver import Pin, Selection, Solver
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.recommendation import PassedOver
from envdoctor.model.variants import BACKENDS
from envdoctor.model.versions import release, release_order, satisfies

_Outcomes = dict[TorchBuild, Selection | str]


@frozen
class Requested:
    name: str
    specifier: str = ""
    extras: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.name + self.specifier


def parse_requested(texts: Sequence[str], platform: str) -> tuple[Requested, ...]:
    """torch comes first, named or not. What is said of one package twice holds together."""
    requested = {"torch": Requested("torch")}
    for wanted in (_parse(text, platform) for text in texts):
        earlier = requested.get(wanted.name, Requested(wanted.name))
        specifier = ",".join(filter(None, (earlier.specifier, wanted.specifier)))
        requested[wanted.name] = Requested(wanted.name, specifier, tuple(sorted({*earlier.extras, *wanted.extras})))
    return tuple(requested.values())


def _parse(text: str, platform: str) -> Requested:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise UsageError(f"{text!r} is not a package, such as torchvision, 'torch<2.6' or 'torch-xla[tpu]'") from None
    if requirement.url or requirement.marker or "===" in text:
        raise UsageError(f"{text!r}: give a name, extras and versions, with no URL, marker or `===`")
    names = ("torch", *released_packages())
    spellings = {"pytorch": "torch", **{name.replace("-", ""): name for name in names}}
    name = spellings.get(re.sub(r"[-_.]", "", requirement.name).lower())
    if name is None:
        hint = did_you_mean(requirement.name.lower(), names) or f"; it knows {', '.join(names)}"
        raise UsageError(f"the matrix has no package {requirement.name!r}, so leave it to the installer{hint}")
    if platform.startswith("windows") and name in released_packages():
        name = released_packages()[name].name_on_windows or name
    return Requested(name, str(requirement.specifier), tuple(requirement.extras))


@frozen
class NewestSet:
    selection: Selection | None = None
    passed_over: tuple[PassedOver, ...] = ()
    collision: str | None = None


def newest_set(requested: Sequence[Requested], machine: Machine, matrix: Matrix, only_pypi: bool = False) -> NewestSet:
    """A working torch.compile counts most, then the newest of an application, then the newest torch."""
    pins = [Pin(wanted.name, wanted.specifier, "the command") for wanted in requested if wanted.specifier]
    solver = Solver(
        matrix, machine, [wanted.name for wanted in requested if wanted.name != "torch"], pins, adds_pinned=True
    )
    if collision := driver_objection(machine, matrix) or _never_released(requested, solver):
        return NewestSet(collision=collision)
    outcomes = {build: solver.broken_pin(build) or solver.attempt(build) for build in solver.candidates()}
    if only_pypi:
        elsewhere = (build for build, each in outcomes.items() if isinstance(each, Selection) and not build.on_pypi)
        outcomes |= dict.fromkeys(elsewhere, "is not on PyPI, and its own index did not serve")
    working = [outcome for outcome in outcomes.values() if isinstance(outcome, Selection)]
    if not working:
        return _collision(requested, solver, outcomes)

    def merit(selection: Selection) -> tuple[object, ...]:
        versions = map(release_order, _applications(selection).values())
        return not triton_objection(selection.build, machine, matrix), *versions

    best = max(working, key=merit)
    return NewestSet(best, _grouped(_newer(best, solver, outcomes)))


def _applications(selection: Selection) -> dict[str, str]:
    return {
        package.name: package.version for package in selection.packages if released_packages()[package.name].application
    }


def _never_released(requested: Sequence[Requested], solver: Solver) -> str | None:
    machine, matrix = solver.machine, solver.matrix
    for wanted in requested:
        if wanted.name == "torch":
            versions = [f"{build.version}+{build.variant}" for build in solver.candidates()]
            what = f"{BACKENDS[machine.backend].title} build of {wanted}"
        else:
            backends = released_packages()[wanted.name].backends
            if backends and machine.backend not in backends:
                return (
                    f"the known wheels of {wanted.name} are not for a {BACKENDS[machine.backend].title} build of torch"
                )
            versions = [r.version for r in matrix.package_releases(wanted.name) if machine.platform in r.pythons]
            what = f"wheel of {wanted}"
        if not any(satisfies(version, wanted.specifier) for version in versions):
            span = f"; it has {versions[-1]} to {versions[0]}" if versions else ""
            return f"the matrix knows no {what} for {machine.platform}{span}"
    return None


def _collision(requested: Sequence[Requested], solver: Solver, outcomes: _Outcomes) -> NewestSet:
    """Told on the builds that everything asked for accepts: the others would only be noise."""
    accepted = {
        str(wanted): [
            build
            for build in outcomes
            if (
                not solver.broken_pin(build)
                if wanted.name == "torch"
                else solver.made_for(wanted.name, build, solver.pins)
            )
        ]
        for wanted in requested
    }
    asked = [str(wanted) for wanted in requested if wanted.specifier or wanted.name != "torch"]
    if shared := [build for build in outcomes if all(build in builds for builds in accepted.values())]:
        reasons = _grouped((_name(build), str(outcomes[build])) for build in shared)
        demands = f"both this machine and {', '.join(asked)}" if asked else "this machine"
        return NewestSet(None, reasons, f"no build of torch suits {demands}")
    spans = (f"{wanted} takes {_span(accepted[wanted])}" for wanted in asked)
    return NewestSet(collision=f"no torch is common to what was asked for: {'; '.join(spans)}")


def _span(builds: Sequence[TorchBuild]) -> str:
    ends = dict.fromkeys(build.version for build in (*builds[-1:], *builds[:1]))
    return f"torch {' to '.join(ends)}" if ends else "no known torch"


def _newer(best: Selection, solver: Solver, outcomes: _Outcomes) -> Iterator[tuple[str, str]]:
    machine, chosen = solver.machine, best.build
    for torch in solver.matrix.torch_releases():
        builds = [build for build in outcomes if build.version == torch.version]
        if torch.version == chosen.version:
            ahead = builds[: builds.index(chosen)]
            builds = [build for build in builds if build in ahead or release(build.cuda) > release(chosen.cuda)]
        elif not builds:
            yield torch.version, f"has no known {BACKENDS[machine.backend].title} build for {machine.platform}"
        for build in builds:
            outcome = outcomes[build]
            yield _name(build), outcome if isinstance(outcome, str) else _why_second(outcome, best, solver)
        if torch.version == chosen.version:
            return


def _why_second(selection: Selection, best: Selection, solver: Solver) -> str:
    older = [name for name, version in _applications(selection).items() if version != best.versions[name]]
    otherwise = f"takes only an older {older[0]}" if older else "would work too, but is not on PyPI"
    return triton_objection(selection.build, solver.machine, solver.matrix) or otherwise


def _name(build: TorchBuild) -> str:
    return f"{build.version}+{build.variant}"


def _grouped(reasons: Iterable[tuple[str, str]]) -> tuple[PassedOver, ...]:
    groups: dict[str, list[str]] = {}
    for name, reason in reasons:
        groups.setdefault(reason, []).append(name)
    return tuple(PassedOver(tuple(names), reason) for reason, names in groups.items())
