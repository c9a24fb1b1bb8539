"""Decides which of a repair's packages an undo may move back and why the others stay, and writes the commands."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from envdoctor.fixes.installers import Command, Conda, Installer, with_cuda_override
from envdoctor.frozen import frozen
from envdoctor.model.fix import WHEELS, Install, Uninstall
from envdoctor.repair.changes import Installed, PackageChange, by_key, pick, same_installation, same_release
from envdoctor.repair.inventory import Inventory


@frozen
class Moves:
    remove: tuple[Installed, ...] = ()
    install: tuple[Installed, ...] = ()
    # Those that are at the right release, but lack files or are about to.
    reinstall: tuple[Installed, ...] = ()

    @property
    def packages(self) -> tuple[Installed, ...]:
        return (*self.remove, *self.install, *self.reinstall)


def unrecorded_differences(change: PackageChange, now: Inventory) -> tuple[list[str], Moves]:
    """Where nobody saw the installer end: what differs, and the moves that would take back what it may have done."""
    before, differing, incomplete = by_key(change.before), {}, {}
    for key in sorted(before.keys() | now.packages.keys()):
        old, new = before.get(key), now.packages.get(key)
        if not (old and new):
            differing[key] = f"{new} is new" if new else f"{old} is gone"
        elif not same_release(old, new):
            differing[key] = f"{old} has become {new}"
        elif old.name in change.named and now.lacks_files(key):
            incomplete[key] = f"{old} has files missing"
    found = differing | incomplete
    return list(found.values()), _moves(found.keys() & _with_requirements(change.named, now), before, now.packages)


def _with_requirements(names: tuple[str, ...], now: Inventory) -> set[str]:
    found: set[str] = set()
    waiting = [key for name in names for key in (name, f"conda:{name}", now.key_of(name))]
    while waiting:
        key = waiting.pop()
        if key not in found:
            found.add(key)
            waiting += [need.key for need in now.needs.get(key, ())]
    return found


def _moves(keys: set[str], before: Mapping[str, Installed], now: Mapping[str, Installed]) -> Moves:
    remove = (package for package in pick(now, keys - before.keys()) if package.is_removable)
    wanted = [package for package in pick(before, keys) if package.is_installable]
    reinstall = [package for package in wanted if same_release(package, now.get(package.key))]
    install = [package for package in wanted if package not in reinstall]
    return Moves(tuple(remove), tuple(install), tuple(reinstall))


class WayBack:
    """For a change whose end was recorded."""

    def __init__(self, change: PackageChange, now: Inventory) -> None:
        self._change, self._inventory = change, now
        self._before, self._after, self._now = by_key(change.before), by_key(change.after or ()), now.packages
        self._moving = set(filter(self._is_not_back, self._before.keys() | self._after.keys()))
        self._sharers = {key: now.sharing_files_with(key) for key in self._moving}
        # A sentence for each package that will not be as it was.
        self.left: dict[str, str] = {}
        for key in sorted(self._moving):
            self._leave(key, self._own_reason(key))
        # A package that stays can keep others from moving, and those others still more.
        staying = None
        while staying != len(self.left):
            staying = len(self.left)
            for key in sorted(self._moving):
                self._leave(key, next(self._conflicts(key), None))
        moves = _moves(self._moving, self._before, self._now)
        # An uninstall deletes the files that a package shares with others, so those are installed again.
        sharing = {other for key in self._moving for other in self._sharers[key]} - self._moving
        self.moves = replace(moves, reinstall=(*moves.reinstall, *pick(self._now, sharing)))
        # What would put the others back too, for a user who wants that.
        self.withheld = _moves(set(self.left), self._before, self._now)

    def _is_not_back(self, key: str) -> bool:
        earlier, now = self._before.get(key), self._now.get(key)
        if not (earlier and now and same_release(earlier, now)):
            return earlier != now
        is_half_installed = bool(earlier.mtime) and now.mtime == 0
        return is_half_installed or (key in self._change.damaged and self._is_as_we_left_it(key))

    def _is_as_we_left_it(self, key: str) -> bool:
        return same_installation(self._after.get(key), self._now.get(key))

    def _leave(self, key: str, reason: str | None) -> None:
        if reason is not None:
            subject = f"{self._now[key]} stays" if key in self._now else f"{self._before[key]} stays removed"
            self.left[key] = f"{subject}: {reason}"
            self._moving.remove(key)

    def _own_reason(self, key: str) -> str | None:
        earlier, now = self._before.get(key), self._now.get(key)
        if not self._is_as_we_left_it(key):
            return f"it was {'installed' if now else 'uninstalled'} after the repair"
        if earlier and not earlier.is_installable:
            return f"{earlier} cannot be had from an index; install it again yourself"
        if now and not earlier and not now.is_removable:
            return "its name cannot be given to an installer"
        if key in self._change.adopted:
            return "removing it would delete files that were there before the repair"
        edited = self._inventory.edited_file(key) if now else None
        return f"{edited} has been edited since it was installed" if edited else None

    def _conflicts(self, key: str) -> Iterator[str]:
        """Why moving this package back would break one that stays, or itself."""
        earlier, now = self._before.get(key), self._now.get(key)
        returning = set(map(self._inventory.environment.absolute, earlier.files if earlier else ()))
        for holder in pick(self._now, self._now.keys() - self._moving):
            if same_release(earlier, now) or str(holder) in (self._change.dependents or ()):
                continue
            for need in self._inventory.needs[holder.key]:
                if need.key == key and need.is_met_by(now) is not False and not need.is_met_by(earlier):
                    yield f"{holder} requires it"
            if returning and not returning.isdisjoint(self._inventory.contents(holder.key)):
                yield f"it would overwrite files of {holder}"
        for need in earlier.needs if earlier else ():
            staying = self._now.get(need.key)
            if need.key not in self._moving and need.is_met_by(staying) is False:
                found = f"{staying} stays" if staying else "that is not installed"
                yield f"{earlier} requires {need.key.removeprefix('conda:')}{need.versions}, and {found}"
        for other in pick(self._now, self._sharers[key] - self._moving):
            if other.key in self.left or not other.is_installable or self._inventory.edited_file(other.key):
                yield f"it shares files with {other}, which would be damaged"


def commands_for(moves: Moves, installer: Installer) -> list[Command]:
    """They put exact releases back, and resolve nothing."""
    # Removals first, since they delete shared files. A pip that the repair brought is needed to the end.
    pip = [package for package in moves.remove if package.key == "pip"]
    others = [package for package in moves.remove if package.key != "pip"]
    return [*_removals(others, installer), *install_commands(moves, installer), *_removals(pip, installer)]


def install_commands(moves: Moves, installer: Installer) -> list[Command]:
    commands = []
    # Two commands: told to reinstall, micromamba keeps the installed version, whichever was asked for.
    for packages, options in ((moves.install, []), (moves.reinstall, ["--force-reinstall"])):
        if condas := [package for package in packages if package.conda_build]:
            names = dict.fromkeys(package.conda_channel or installer.python.conda_channel for package in condas)
            channels = [word for name in names if name for word in ("-c", name)]
            exact = [f"{package.name}={package.version}={package.conda_build}" for package in condas]
            command = [*_conda("install", installer), *channels, "--no-deps", *options, *exact]
            commands.append(with_cuda_override(command, _cuda_override(condas, installer.conda)))
    wheels = [package for package in (*moves.reinstall, *moves.install) if not package.conda_build]
    for variant in dict.fromkeys(package.variant for package in wheels):
        pins = tuple(f"{package.name}=={package.version}" for package in wheels if package.variant == variant)
        commands += installer.commands(Install(pins, variant, reinstall=True, channel=WHEELS))
    return commands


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
    commands = replace(installer, conda=Conda()).commands(Uninstall(wheels))
    if condas:
        commands.append([*_conda("remove", installer), "--force", *condas])
    return commands


def _conda(verb: str, installer: Installer) -> Command:
    found = (name for name in ("conda", "mamba", "micromamba") if name in installer.python.installers)
    return [next(found, "conda"), verb, "--yes", "--prefix", installer.python.prefix or ""]
