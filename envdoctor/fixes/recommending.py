"""The newest set of the packages asked for that suits a machine: its commands, and what stood against newer ones."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement

from envdoctor import catalogue
from envdoctor.catalogue import own_index, released_packages
from envdoctor.compatibility.builds import ask_vendors
from envdoctor.compatibility.companions import triton_objection
from envdoctor.compatibility.machine import Machine, driver_objection, driver_range, machine_of
from envdoctor.errors import UsageError, did_you_mean
from envdoctor.fixes.commands import CommandWriter
from envdoctor.fixes.solver import Pin, Selection, Solver
from envdoctor.fixes.torch_change import has_conda_torch, steps_to, undeclared_needs
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix
from envdoctor.matrix.rows import TorchBuild
from envdoctor.model.fact import known
from envdoctor.model.fix import WHEELS, Install, Step, Uninstall
from envdoctor.model.python import Interpreter, Packages
from envdoctor.model.recommendation import PassedOver, Pinned, Recommendation
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.variants import BACKENDS
from envdoctor.model.versions import release, release_order, satisfies
from envdoctor.phrases import span

# A specifier, which may be empty, for each package. torch comes first.
_Wanted = dict[str, str]
_Outcomes = dict[TorchBuild, Selection | str]


@frozen
class Destination:
    """Where the packages are to run, as far as that differs from the examined environment."""

    python: str | None = None
    platform: str | None = None
    glibc: str | None = None
    # The set is the whole environment, so what is installed now does not join it.
    is_empty: bool = False
    only_pypi: bool = False


@frozen
class _NewestSet:
    selection: Selection | None = None
    passed_over: tuple[PassedOver, ...] = ()
    collision: str | None = None


def recommend(packages: Sequence[str], snapshot: Snapshot, destination: Destination, matrix: Matrix) -> Recommendation:
    machine = _machine(snapshot, destination)
    for_chips = (f"{name}[{','.join(released_packages()[name].chip_extras)}]" for name in machine.chip_packages)
    wanted, extras = _parse([*packages, *for_chips], machine.platform)
    only_for_cuda = {name for name, package in released_packages().items() if package.backends == ("cuda",)}
    needs_cuda = "+cu" in wanted["torch"] or not only_for_cuda.isdisjoint(wanted)
    if machine.backend == "cpu" and not machine.platform.startswith("macos") and needs_cuda:
        machine = replace(machine, backend="cuda")
    snapshot = elsewhere(snapshot, machine.python, machine.platform)
    if destination.is_empty:
        snapshot = replace(snapshot, packages=Packages(), torch=None)
    gpus = machine.gpus + machine.chips
    result = Recommendation(machine.python, machine.platform, machine.glibc, gpus, machine.driver)
    if machine.musl:
        return replace(result, collision="torch's wheels need glibc, and this Python is built for musl")
    alone = _newest_set(wanted, machine, matrix, destination.only_pypi)
    if alone.selection is None:
        of_chips = (released_packages()[name] for name in machine.chip_packages)
        notes = tuple(each.note for each in of_chips if each.note and not each.chip_extras)
        notes += tuple(ask_vendors(machine, "last_resorts", matrix))
        return replace(result, passed_over=alone.passed_over, collision=alone.collision, notes=notes)
    choice, joined, stranded = _with_installed(alone, wanted, snapshot, machine, matrix)
    selection = choice.selection or alone.selection
    beside = undeclared_needs(selection.build, snapshot, machine, matrix)
    pinned = (*_pinned(selection, extras), *map(_as_pinned, beside))
    overrides = tuple(ask_vendors(machine, "settings", matrix))
    return replace(
        result,
        variant=selection.build.variant,
        packages=pinned,
        commands=(*_commands(selection, pinned, stranded, snapshot), *CommandWriter.of(snapshot).write(overrides)),
        minimum_driver=driver_range(selection.build.cuda, machine, matrix)[0],
        passed_over=choice.passed_over,
        notes=(
            *_machine_notes(selection, machine, snapshot, matrix),
            *(f"no wheel has this GPU's own code: keep {step.name} set wherever torch runs" for step in overrides),
            *_package_notes(selection, [*wanted, *joined], extras),
            *(f"this torch needs {pin}, and does not declare it" for pin in beside),
            *_environment_notes(snapshot),
            *_installed_notes(selection, alone.selection, joined, stranded),
        ),
    )


def _machine(snapshot: Snapshot, destination: Destination) -> Machine:
    """A variable that hides every GPU from this one shell does not count."""
    target = snapshot.target
    if target and len({gpu.vendor for gpu in target.gpus}) > 1:
        raise UsageError("no build of torch serves GPUs of two vendors: ask for each apart")
    if not target and not known(snapshot.gpus) and (nvidia := known(snapshot.nvidia)):
        unhidden = tuple(replace(gpu, visible=True) for gpu in nvidia.gpus)
        snapshot = replace(snapshot, nvidia=replace(nvidia, gpus=unhidden))
    if not target and not known(snapshot.gpus) and (others := known(snapshot.other_gpus)):
        snapshot = replace(snapshot, other_gpus=tuple(replace(gpu, visible=True) for gpu in others))
    here = machine_of(snapshot)
    implied = (catalogue.vendors()[gpu.vendor].platform for gpu in (target.gpus if target else ()))
    platform = destination.platform or next(filter(None, implied), here.platform)
    # The installed build tells what is wanted only for this system, and only where no hardware does.
    if platform != here.platform or here.chips:
        here = machine_of(replace(snapshot, torch=None, packages=Packages()))
    machine = replace(here, python=destination.python or here.python)
    if platform != here.platform:
        machine = replace(machine, platform=platform, glibc=None, musl=False, wsl=False, jetpack_cuda=None, macos=None)
    return replace(machine, glibc=destination.glibc, musl=False) if destination.glibc else machine


def _with_installed(
    choice: _NewestSet, wanted: _Wanted, snapshot: Snapshot, machine: Machine, matrix: Matrix
) -> tuple[_NewestSet, list[str], list[str]]:
    """Installed packages that are made for one torch join the set. Returns it, those, and the ones that cannot."""
    joined: list[str] = []
    stranded: list[str] = []
    for name in matrix.package_names():
        if name == "triton" or not snapshot.distribution(name) or name in wanted:
            continue
        wider = _newest_set(wanted | dict.fromkeys([*joined, name], ""), machine, matrix)
        if wider.selection:
            choice = wider
            joined.append(name)
        else:
            stranded.append(name)
    return choice, joined, stranded


def elsewhere(snapshot: Snapshot, python: str | None, platform: str) -> Snapshot:
    """For another Python or platform the environment is yet to be made, and nothing installed here bears on it."""
    here = machine_of(snapshot)
    if (python, platform) == (here.python, here.platform):
        return snapshot
    program = "python" if platform.startswith("windows") else f"python{python or ''}"
    empty = Snapshot(target=snapshot.target, python=Interpreter(python or "", program, modules={"pip": ""}), torch=None)
    return replace(empty, system=snapshot.system, pci=snapshot.pci) if platform == here.platform else empty


def _pinned(selection: Selection, extras: Mapping[str, set[str]]) -> Iterator[Pinned]:
    for name, version in selection.versions.items():
        index = selection.build.index_url if selection.from_index(name) else own_index(name)
        own = f"[{','.join(sorted(extras[name]))}]" if extras.get(name) else ""
        yield Pinned(name, version, f"{name}{own}=={selection.full_version(name)}", index)
    yield from (_as_pinned(pin) for package in selection.packages for pin in package.released_with)


def _as_pinned(pin: str) -> Pinned:
    name, _, version = pin.partition("==")
    return Pinned(name, version, pin, own_index(name))


def _commands(
    selection: Selection, pinned: Sequence[Pinned], stranded: Sequence[str], snapshot: Snapshot
) -> tuple[str, ...]:
    steps: list[Step] = [Uninstall(tuple(stranded))] if stranded else []
    steps += [step for step in steps_to(selection, snapshot, False) if not isinstance(step, Install) or step.reinstall]
    torch_index = selection.build.index_url
    from_torch = tuple(each.requirement for each in pinned if torch_index and each.index_url == torch_index)
    others = tuple(each.requirement for each in pinned if each.requirement not in from_torch)
    steps += [Install(from_torch, index_url=torch_index, channel=WHEELS), Install(others, channel=WHEELS)]
    return CommandWriter.of(snapshot).write(steps)


def _machine_notes(selection: Selection, machine: Machine, snapshot: Snapshot, matrix: Matrix) -> Iterator[str]:
    build, system = selection.build, known(snapshot.system)
    if build.platform == "macos-arm64":
        yield "on Apple silicon this build also uses the GPU, as the `mps` device"
    elif machine.chips and not machine.gpus:
        yield f"{' and '.join(machine.chip_packages)} drives {machine.chips[0]}, so torch itself needs no GPU support"
    elif machine.backend == "cpu":
        yield "no GPU was found and no target given, so this is the CPU build; --target-gpu names a GPU"
        on_bus = {device.vendor for device in known(snapshot.pci) or ()}
        for vendor in catalogue.vendors().values():
            if vendor.backend and vendor.card_pci_id in on_bus:
                kind = BACKENDS[vendor.backend].title
                yield f"there is an {vendor.title} GPU on the PCI bus: name it with --target-gpu for a {kind} build"
    elif not machine.gpus and not machine.driver:
        yield "no GPU was found, but the installed torch or what was asked for is a GPU build; --target-gpu names a GPU"
    if build.cuda and not (machine.gpus and all(gpu.arch for gpu in machine.gpus)):
        yield f"the GPU's architecture is not known; this build has code for {' '.join(build.archs) or 'unlisted ones'}"
    oldest, last = driver_range(build.cuda, machine, matrix)
    if oldest and not machine.driver:
        ceiling = f", up to branch {last}" if last else ""
        yield f"it needs NVIDIA driver {oldest} or newer{ceiling}; --target-driver names yours"
    if system and system.jetson and not snapshot.target:
        yield "on a Jetson, prefer NVIDIA's wheels for your JetPack, which the matrix does not list"
    if objection := triton_objection(build, machine, matrix):
        yield f"torch.compile will fail as installed, and no other choice avoids it: this torch {objection}"


def _package_notes(selection: Selection, named: Sequence[str], extras: Mapping[str, set[str]]) -> Iterator[str]:
    if unnamed := [package.name for package in selection.packages if package.name not in named]:
        holders = [package.name for package in selection.packages if package.pins]
        yield f"{' and '.join(holders)} pins {', '.join(unnamed)}"
    for package in selection.packages:
        is_plain = package.name in named and not extras.get(package.name)
        yield from filter(None, (released_packages()[package.name].note if is_plain else None, package.note))


def _environment_notes(snapshot: Snapshot) -> Iterator[str]:
    python = known(snapshot.python)
    if python and python.externally_managed:
        yield "this Python is managed by the system, and its installer will refuse: make a virtual environment first"
    if python and python.uv_project:
        yield "`uv sync` would undo the commands: `--format uv` gives what to put in pyproject.toml"
    if has_conda_torch(snapshot):
        yield "the installed torch is conda's, and these are wheels: the commands remove it first"


def _installed_notes(selection: Selection, alone: Selection, joined: list[str], stranded: list[str]) -> Iterator[str]:
    if joined:
        yield f"installed already, and made for one torch, so part of the set: {', '.join(joined)}"
    if selection.build.version != alone.build.version:
        yield f"without {' and '.join(joined)}, torch {alone.build.version} would suit"
    if stranded:
        yield f"no release of the installed {' or '.join(stranded)} suits this set, so the commands remove it"


def _parse(texts: Sequence[str], platform: str) -> tuple[_Wanted, dict[str, set[str]]]:
    """With each package's extras. What is said of one package twice holds together."""
    wanted = {"torch": ""}
    extras: dict[str, set[str]] = {}
    for text in texts:
        try:
            asked = Requirement(text)
        except InvalidRequirement:
            examples = "torchvision, 'torch<2.6' or 'torch-xla[tpu]'"
            raise UsageError(f"{text!r} is not a package, such as {examples}") from None
        if asked.url or asked.marker or "===" in text:
            raise UsageError(f"{text!r}: give a name, extras and versions, with no URL, marker or `===`")
        name = _name_in_matrix(asked.name, platform)
        wanted[name] = ",".join(filter(None, (wanted.get(name), str(asked.specifier))))
        extras.setdefault(name, set()).update(asked.extras)
    return wanted, extras


def _name_in_matrix(written: str, platform: str) -> str:
    names = ("torch", *released_packages())
    spellings = {"pytorch": "torch", **{name.replace("-", ""): name for name in names}}
    name = spellings.get(re.sub(r"[-_.]", "", written).lower())
    if name is None:
        hint = did_you_mean(written.lower(), names) or f"; it knows {', '.join(names)}"
        raise UsageError(f"the matrix has no package {written!r}, so leave it to the installer{hint}")
    if platform.startswith("windows") and name in released_packages():
        return released_packages()[name].name_on_windows or name
    return name


def _newest_set(wanted: _Wanted, machine: Machine, matrix: Matrix, only_pypi: bool = False) -> _NewestSet:
    """A working torch.compile counts most, then the newest of an application, then the newest torch."""
    pins = [Pin(name, specifier, "the command") for name, specifier in wanted.items() if specifier]
    solver = Solver(matrix, machine, list(wanted)[1:], pins, adds_pinned=True)
    if collision := driver_objection(machine, matrix) or _never_released(wanted, solver):
        return _NewestSet(collision=collision)
    outcomes = {build: solver.broken_pin(build) or solver.attempt(build) for build in solver.candidates()}
    if only_pypi:
        elsewhere = (build for build, each in outcomes.items() if isinstance(each, Selection) and not build.on_pypi)
        outcomes |= dict.fromkeys(elsewhere, "is not on PyPI, and its own index did not serve")
    working = [outcome for outcome in outcomes.values() if isinstance(outcome, Selection)]
    if not working:
        return _collision(wanted, solver, outcomes)

    def merit(selection: Selection) -> tuple[object, ...]:
        versions = map(release_order, _applications(selection).values())
        return not triton_objection(selection.build, machine, matrix), *versions

    best = max(working, key=merit)
    return _NewestSet(best, _grouped(_newer(best, solver, outcomes)))


def _applications(selection: Selection) -> dict[str, str]:
    return {each.name: each.version for each in selection.packages if released_packages()[each.name].application}


def _never_released(wanted: _Wanted, solver: Solver) -> str | None:
    machine, backend = solver.machine, BACKENDS[solver.machine.backend].title
    for name, specifier in wanted.items():
        if name == "torch":
            versions, what = [build.name for build in solver.candidates()], f"{backend} build"
        elif (backends := released_packages()[name].backends) and machine.backend not in backends:
            return f"the known wheels of {name} are not for a {backend} build of torch"
        else:
            releases = solver.matrix.package_releases(name)
            versions, what = [each.version for each in releases if machine.platform in each.pythons], "wheel"
        if not any(satisfies(version, specifier) for version in versions):
            others = f"; it has {versions[-1]} to {versions[0]}" if versions else ""
            return f"the matrix knows no {what} of {name}{specifier} for {machine.platform}{others}"
    return None


def _collision(wanted: _Wanted, solver: Solver, outcomes: _Outcomes) -> _NewestSet:
    """Told on the builds that everything asked for accepts: the others would only be noise."""
    accepted: dict[str, list[TorchBuild]] = {}
    if wanted["torch"]:
        accepted[f"torch{wanted['torch']}"] = [build for build in outcomes if not solver.broken_pin(build)]
    for name in solver.packages:
        accepted[name + wanted[name]] = [build for build in outcomes if solver.made_for(name, build, solver.pins)]
    if shared := [build for build in outcomes if all(build in builds for builds in accepted.values())]:
        reasons = _grouped((build.name, str(outcomes[build])) for build in shared)
        demands = f"both this machine and {', '.join(accepted)}" if accepted else "this machine"
        return _NewestSet(None, reasons, f"no build of torch suits {demands}")
    spans = []
    for asked, builds in accepted.items():
        taken = f"torch {span(builds[-1].version, builds[0].version)}" if builds else "no known torch"
        spans.append(f"{asked} takes {taken}")
    return _NewestSet(collision=f"no torch is common to what was asked for: {'; '.join(spans)}")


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
            yield build.name, outcome if isinstance(outcome, str) else _why_second(outcome, best, solver)
        if torch.version == chosen.version:
            return


def _why_second(selection: Selection, best: Selection, solver: Solver) -> str:
    older = [name for name, version in _applications(selection).items() if version != best.versions[name]]
    otherwise = f"takes only an older {older[0]}" if older else "would work too, but is not on PyPI"
    return triton_objection(selection.build, solver.machine, solver.matrix) or otherwise


def _grouped(reasons: Iterable[tuple[str, str]]) -> tuple[PassedOver, ...]:
    groups: dict[str, list[str]] = {}
    for name, reason in reasons:
        groups.setdefault(reason, []).append(name)
    return tuple(PassedOver(tuple(names), reason) for reason, names in groups.items())
