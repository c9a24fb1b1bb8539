"""From a machine and what was asked for to a recommendation: its pins, its commands and what to know of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.compatibility.companions import triton_objection
from envdoctor.compatibility.drivers import driver_range
from envdoctor.compatibility.machine import Machine, machine_of
from envdoctor.errors import UsageError
from envdoctor.fixes import amd
from envdoctor.fixes.commands import Speller
from envdoctor.fixes.installers import Installer
from envdoctor.fixes.newest import newest_set
from envdoctor.fixes.shells import users_shell
from envdoctor.fixes.solver import Selection
from envdoctor.fixes.torch_change import for_its_triton, steps_to
from envdoctor.fixes.wishes import Wish, parse_wishes
from envdoctor.frozen import frozen
from envdoctor.matrix import Matrix
from envdoctor.matrix.traits import TRAITS, own_index
from envdoctor.model.fact import known
from envdoctor.model.fix import Install
from envdoctor.model.platforms.rocm import PCI_VENDOR as AMD
from envdoctor.model.python import Interpreter
from envdoctor.model.recommendation import Pinned, Recommendation
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.vendors import VENDORS
from envdoctor.model.versions import public, satisfies


@frozen
class Destination:
    """Where the packages are to run, as far as that differs from the examined environment."""

    python: str | None = None
    platform: str | None = None
    glibc: str | None = None


def recommend(packages: Sequence[str], snapshot: Snapshot, destination: Destination, matrix: Matrix) -> Recommendation:
    here = _machine_here(snapshot)
    implied = (VENDORS[gpu.vendor].platform for gpu in (snapshot.target.gpus if snapshot.target else ()))
    platform = destination.platform or next(filter(None, implied), here.platform)
    glibc = destination.glibc or (here.glibc if platform == here.platform else None)
    machine = replace(here, python=destination.python or here.python, platform=platform, glibc=glibc)
    wishes = parse_wishes([*packages, *map(_with_chip_extras, machine.chip_packages)], platform)
    if machine.backend == "cpu" and not platform.startswith("macos") and any(map(_needs_cuda, wishes)):
        machine = replace(machine, backend="cuda")
    if (machine.python, platform) != (here.python, here.platform):
        snapshot = _elsewhere(snapshot, machine, same_system=platform == here.platform)
    result = Recommendation(machine.python, platform, glibc, machine.gpus + machine.chips, machine.driver)
    system = known(snapshot.system)
    if system and system.musl and not glibc:
        return replace(result, collision="torch's wheels need glibc, and this Python is built for musl")
    choice = newest_set(wishes, machine, matrix)
    result = replace(result, passed_over=choice.passed_over, collision=choice.collision)
    if (selection := choice.selection) is None:
        return replace(result, notes=(*_chip_notes(machine), *amd.last_resort(machine.gpus, matrix)))
    pinned = tuple(_pinned(selection, wishes))
    overrides = amd.override_steps(machine, matrix)
    return replace(
        result,
        variant=selection.build.variant,
        packages=pinned,
        commands=(*_commands(selection, pinned, snapshot), *Speller.of(snapshot).spell(overrides)),
        minimum_driver=driver_range(selection.build.cuda, machine, matrix)[0],
        notes=(
            *_machine_notes(selection, machine, snapshot, matrix),
            *(f"no wheel has this GPU's own code: keep {step.name} set wherever torch runs" for step in overrides),
            *_package_notes(selection, wishes),
            *_environment_notes(selection, snapshot, matrix),
        ),
    )


def _machine_here(snapshot: Snapshot) -> Machine:
    """The hardware decides, not the installed torch, nor a variable that hides every GPU from this one shell."""
    if snapshot.target and len({gpu.vendor for gpu in snapshot.target.gpus}) > 1:
        raise UsageError("no build of torch serves GPUs of two vendors: ask for each apart")
    if not snapshot.target and not known(snapshot.gpus) and (nvidia := known(snapshot.nvidia)):
        unhidden = tuple(replace(gpu, visible=True) for gpu in nvidia.gpus)
        snapshot = replace(snapshot, nvidia=replace(nvidia, gpus=unhidden))
    if not snapshot.target and not known(snapshot.gpus) and (others := known(snapshot.other_gpus)):
        snapshot = replace(snapshot, other_gpus=tuple(replace(gpu, visible=True) for gpu in others))
    return machine_of(replace(snapshot, torch=None))


def _with_chip_extras(name: str) -> str:
    return f"{name}[{','.join(TRAITS[name].chip_extras)}]"


def _chip_notes(machine: Machine) -> Iterator[str]:
    return filter(None, (TRAITS[name].note for name in machine.chip_packages if not TRAITS[name].chip_extras))


def _needs_cuda(wish: Wish) -> bool:
    return "+cu" in wish.specifier if wish.name == "torch" else TRAITS[wish.name].backends == ("cuda",)


def _elsewhere(snapshot: Snapshot, machine: Machine, same_system: bool) -> Snapshot:
    """An environment that is yet to be made: nothing that is installed here bears on it."""
    program = "python" if machine.platform.startswith("windows") else f"python{machine.python or ''}"
    python = Interpreter(machine.python or "", program, modules={"pip": "", "setuptools": ""})
    empty = Snapshot(target=snapshot.target, python=python, torch=None)
    return replace(empty, system=snapshot.system, pci=snapshot.pci) if same_system else empty


def _pinned(selection: Selection, wishes: Sequence[Wish]) -> Iterator[Pinned]:
    extras = {wish.name: f"[{','.join(wish.extras)}]" for wish in wishes if wish.extras}
    for name, version in selection.versions.items():
        index = selection.build.index_url if selection.from_index(name) else own_index(name)
        yield Pinned(name, version, f"{name}{extras.get(name, '')}=={selection.full_version(name)}", index)
    for package in selection.packages:
        for pin in package.released_with:
            name, _, version = pin.partition("==")
            yield Pinned(name, version, pin, own_index(name))


def _commands(selection: Selection, pinned: Sequence[Pinned], snapshot: Snapshot) -> Iterator[str]:
    # The matrix lists wheels, and does not know which of them conda has.
    installer = replace(Installer.of(snapshot), condas=frozenset())
    shell, torch_index = users_shell(known(snapshot.system)), selection.build.index_url
    steps = steps_to(selection, snapshot, reinstall=False)
    clearing = [step for step in steps if not isinstance(step, Install) or step.reinstall]
    if installer.lacks_pip and not clearing:
        yield shell.command([installer.executable, "-m", "ensurepip"])
    yield from Speller(shell, installer).spell(clearing)
    from_torch = [each for each in pinned if torch_index and each.index_url == torch_index]
    others = [each for each in pinned if each not in from_torch]
    for group, options in ((from_torch, ["--index-url", torch_index or ""]), (others, [])):
        for command in installer.commands(Install(tuple(each.requirement for each in group))):
            yield shell.command([*command, *options])
    for step in for_its_triton(selection.build, snapshot):
        yield from map(shell.command, installer.commands(step))


def _machine_notes(selection: Selection, machine: Machine, snapshot: Snapshot, matrix: Matrix) -> Iterator[str]:
    build, system = selection.build, known(snapshot.system)
    if build.platform == "macos-arm64":
        yield "on Apple silicon this build also uses the GPU, as the `mps` device"
    elif machine.chips and not machine.gpus:
        yield f"{' and '.join(machine.chip_packages)} drives {machine.chips[0]}, so torch itself needs no GPU support"
    elif machine.backend == "cpu":
        yield "no GPU was found and no target given, so this is the CPU build; --target-gpu names a GPU"
        if any(device.vendor == AMD for device in known(snapshot.pci) or ()):
            yield "there is an AMD GPU on the PCI bus: name it with --target-gpu for a ROCm build"
    elif not machine.gpus and not machine.driver:
        yield "no GPU was found, but what was asked for needs a CUDA build; --target-gpu names a GPU"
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


def _package_notes(selection: Selection, wishes: Sequence[Wish]) -> Iterator[str]:
    named = {wish.name: wish for wish in wishes}
    if unnamed := [package.name for package in selection.packages if package.name not in named]:
        holders = [package.name for package in selection.packages if package.pins]
        yield f"{' and '.join(holders)} pins {', '.join(unnamed)}"
    for package in selection.packages:
        general = TRAITS[package.name].note if package.name in named and not named[package.name].extras else None
        yield from filter(None, (general, package.note))


def _environment_notes(selection: Selection, snapshot: Snapshot, matrix: Matrix) -> Iterator[str]:
    python, torch = known(snapshot.python), snapshot.distribution("torch")
    if python and python.externally_managed:
        yield "this Python is managed by the system, and its installer will refuse: make a virtual environment first"
    if python and python.uv_project:
        yield "`uv sync` would undo the commands: `--format uv` gives what to put in pyproject.toml"
    if torch and torch.installer == "conda":
        yield "the installed torch is conda's, and these are wheels: use a new environment, or remove it first"
    installed = known(snapshot.torch)
    keeps_variant = installed is None or installed.variant == selection.build.variant
    for name in matrix.package_names():
        found = snapshot.distribution(name) if name not in selection.versions else None
        row = matrix.package_release(name, found.version) if found else None
        if found and row and row.torch and not (satisfies(selection.build.version, row.torch) and keeps_variant):
            yield f"the installed {name} {public(found.version)} is made for another torch: name it too"
