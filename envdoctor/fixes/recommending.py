"""From a machine and what was asked for to a recommendation: its pins, its commands and what to know of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor import catalogue
from envdoctor.catalogue import own_index, released_packages
from envdoctor.compatibility.builds import ask_vendors
from envdoctor.compatibility.companions import triton_objection
from envdoctor.compatibility.drivers import driver_range
from envdoctor.compatibility.machine import Machine, machine_of
from envdoctor.errors import UsageError
from envdoctor.fixes.commands import CommandWriter
from envdoctor.fixes.newest import NewestSet, Requested, newest_set, parse_requested
from envdoctor.fixes.solver import Selection
from envdoctor.fixes.torch_change import has_conda_torch, steps_to, undeclared_needs
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix
from envdoctor.model.fact import known
from envdoctor.model.fix import WHEELS, Install, Step, Uninstall
from envdoctor.model.python import Interpreter, Packages
from envdoctor.model.recommendation import Pinned, Recommendation
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.variants import BACKENDS


@frozen
class Destination:
    """Where the packages are to run, as far as that differs from the examined environment."""

    python: str | None = None
    platform: str | None = None
    glibc: str | None = None
    # The set is the whole environment, so what is installed now does not join it.
    is_empty: bool = False
    only_pypi: bool = False


def recommend(packages: Sequence[str], snapshot: Snapshot, destination: Destination, matrix: Matrix) -> Recommendation:
    machine = _machine(snapshot, destination)
    requested = parse_requested([*packages, *map(_with_chip_extras, machine.chip_packages)], machine.platform)
    if machine.backend == "cpu" and not machine.platform.startswith("macos") and any(map(_needs_cuda, requested)):
        machine = replace(machine, backend="cuda")
    snapshot = elsewhere(snapshot, machine.python, machine.platform)
    if destination.is_empty:
        snapshot = replace(snapshot, packages=Packages(), torch=None)
    gpus = machine.gpus + machine.chips
    result = Recommendation(machine.python, machine.platform, machine.glibc, gpus, machine.driver)
    if machine.musl:
        return replace(result, collision="torch's wheels need glibc, and this Python is built for musl")
    alone = newest_set(requested, machine, matrix, destination.only_pypi)
    if alone.selection is None:
        notes = (*_chip_notes(machine), *ask_vendors(machine, "last_resorts", matrix))
        return replace(result, passed_over=alone.passed_over, collision=alone.collision, notes=notes)
    choice, joined, stranded = _with_installed(alone, requested, snapshot, machine, matrix)
    selection = choice.selection or alone.selection
    beside = undeclared_needs(selection.build, snapshot, machine, matrix)
    pinned = (*_pinned(selection, requested), *map(_as_pinned, beside))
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
            *_package_notes(selection, [*requested, *map(Requested, joined)]),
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
    choice: NewestSet, requested: Sequence[Requested], snapshot: Snapshot, machine: Machine, matrix: Matrix
) -> tuple[NewestSet, list[str], list[str]]:
    """Installed packages that are made for one torch join the set. Returns it, those, and the ones that cannot."""
    joined: list[str] = []
    stranded: list[str] = []
    for name in matrix.package_names():
        if name == "triton" or not snapshot.distribution(name) or any(wanted.name == name for wanted in requested):
            continue
        wider = newest_set([*requested, *map(Requested, (*joined, name))], machine, matrix)
        if wider.selection:
            choice = wider
            joined.append(name)
        else:
            stranded.append(name)
    return choice, joined, stranded


def _with_chip_extras(name: str) -> str:
    return f"{name}[{','.join(released_packages()[name].chip_extras)}]"


def _chip_notes(machine: Machine) -> list[str]:
    traits = (released_packages()[name] for name in machine.chip_packages)
    return [each.note for each in traits if each.note and not each.chip_extras]


def _needs_cuda(wanted: Requested) -> bool:
    if wanted.name == "torch":
        return "+cu" in wanted.specifier
    return released_packages()[wanted.name].backends == ("cuda",)


def elsewhere(snapshot: Snapshot, python: str | None, platform: str) -> Snapshot:
    """For another Python or platform the environment is yet to be made, and nothing installed here bears on it."""
    here = machine_of(snapshot)
    if (python, platform) == (here.python, here.platform):
        return snapshot
    program = "python" if platform.startswith("windows") else f"python{python or ''}"
    empty = Snapshot(target=snapshot.target, python=Interpreter(python or "", program, modules={"pip": ""}), torch=None)
    return replace(empty, system=snapshot.system, pci=snapshot.pci) if platform == here.platform else empty


def _pinned(selection: Selection, requested: Sequence[Requested]) -> Iterator[Pinned]:
    extras = {wanted.name: f"[{','.join(wanted.extras)}]" for wanted in requested if wanted.extras}
    for name, version in selection.versions.items():
        index = selection.build.index_url if selection.from_index(name) else own_index(name)
        yield Pinned(name, version, f"{name}{extras.get(name, '')}=={selection.full_version(name)}", index)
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


def _package_notes(selection: Selection, requested: Sequence[Requested]) -> Iterator[str]:
    named = {wanted.name: wanted for wanted in requested}
    if unnamed := [package.name for package in selection.packages if package.name not in named]:
        holders = [package.name for package in selection.packages if package.pins]
        yield f"{' and '.join(holders)} pins {', '.join(unnamed)}"
    for package in selection.packages:
        is_plain = package.name in named and not named[package.name].extras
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
