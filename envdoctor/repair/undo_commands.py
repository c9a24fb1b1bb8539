"""The installer commands that put exact releases back, and resolve nothing."""

from collections.abc import Sequence
from dataclasses import replace

from envdoctor.fixes.conda import Conda
from envdoctor.fixes.installers import Command, Installer, with_cuda_override
from envdoctor.model.fix import Install, Uninstall
from envdoctor.repair.changes import Installed
from envdoctor.repair.restoration import Moves


def commands_for(moves: Moves, installer: Installer) -> list[Command]:
    # Removals first, since they delete shared files. A pip that the repair brought is needed to the end.
    pip = [package for package in moves.remove if package.key == "pip"]
    others = [package for package in moves.remove if package.key != "pip"]
    return [*_removals(others, installer), *installs(moves, installer), *_removals(pip, installer)]


def installs(moves: Moves, installer: Installer) -> list[Command]:
    # Two commands: told to reinstall, micromamba keeps the installed version, whichever was asked for.
    commands = [
        *_conda_installs(moves.install, [], installer),
        *_conda_installs(moves.reinstall, ["--force-reinstall"], installer),
    ]
    wheels = [package for package in (*moves.reinstall, *moves.install) if not package.conda_build]
    for variant in dict.fromkeys(package.variant for package in wheels):
        pins = tuple(f"{package.name}=={package.version}" for package in wheels if package.variant == variant)
        commands += _for_wheels(installer).commands(Install(pins, variant, reinstall=True))
    return commands


def _conda_installs(packages: Sequence[Installed], options: list[str], installer: Installer) -> list[Command]:
    condas = [package for package in packages if package.conda_build]
    if not condas:
        return []
    names = dict.fromkeys(package.conda_channel or installer.python.conda_channel for package in condas)
    channels = [word for name in names if name for word in ("-c", name)]
    exact = [f"{package.name}={package.version}={package.conda_build}" for package in condas]
    command = [*_conda("install", installer), *channels, "--no-deps", *options, *exact]
    return [with_cuda_override(command, _cuda_override(condas, installer.conda))]


def _cuda_override(returning: Sequence[Installed], conda: Conda) -> str | None:
    """conda solves even with --no-deps, and without a driver it would refuse the CUDA builds that were there."""
    if conda.sees_driver:
        return None
    versions = {name: version for name, (version, _) in conda.records.items()}
    versions |= {package.name: package.version for package in returning}
    return versions.get("cuda-version") or versions.get("cudatoolkit") or conda.cuda


def _removals(packages: Sequence[Installed], installer: Installer) -> list[Command]:
    condas = [package.name for package in packages if package.conda_build]
    wheels = tuple(package.name for package in packages if not package.conda_build)
    commands = _for_wheels(installer).commands(Uninstall(wheels)) if wheels else []
    if condas:
        commands.append([*_conda("remove", installer), "--force", *condas])
    return commands


def _for_wheels(installer: Installer) -> Installer:
    return replace(installer, conda=Conda())


def _conda(verb: str, installer: Installer) -> Command:
    found = (name for name in ("conda", "mamba", "micromamba") if name in installer.python.installers)
    return [next(found, "conda"), verb, "--yes", "--prefix", installer.python.prefix or ""]
