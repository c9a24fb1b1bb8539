"""Repairs. A check says what must change, as steps; `envdoctor.fixes` writes them for this installer and shell."""

from typing import ClassVar, TypeAlias

from envdoctor.frozen import frozen

TORCH_INDEX = "https://download.pytorch.org/whl"
CONDA_FORGE = "conda-forge"
# As conda itself names the channel of what pip installs.
WHEELS = "pypi"


@frozen
class SetVariable:
    KIND: ClassVar[str] = "set-variable"
    name: str
    value: str


@frozen
class UnsetVariable:
    KIND: ClassVar[str] = "unset-variable"
    name: str


@frozen
class Install:
    """Install exact versions (`name==version`). `variant` names a PyTorch index.

    Without one they come from PyPI, or from their maker's own index where the matrix names one.
    """

    KIND: ClassVar[str] = "install"
    pins: tuple[str, ...]
    variant: str | None = None
    reinstall: bool = False
    # An index other than PyTorch's.
    index_url: str | None = None
    # CONDA_FORGE, whose own variants `variant` then names, or WHEELS. With None, a package stays with its installer.
    channel: str | None = None
    # The pins are the whole change, so the installer resolves nothing.
    exact: bool = False

    @property
    def index(self) -> str | None:
        if self.index_url or self.variant is None or self.channel == CONDA_FORGE:
            return self.index_url
        return f"{TORCH_INDEX}/{self.variant}"

    @property
    def versions(self) -> dict[str, str]:
        """By name, with any extras."""
        return {name: version for name, _, version in (pin.partition("==") for pin in self.pins)}


@frozen
class Uninstall:
    KIND: ClassVar[str] = "uninstall"
    names: tuple[str, ...]


@frozen
class ChangeTorch:
    """Move to the nearest torch that suits the machine, with its companions. The planner chooses the versions.

    A fix with this step is dropped when no such torch exists.
    """

    KIND: ClassVar[str] = "change-torch"
    at_least: str | None = None
    # A specifier that the new version must meet: `==2.4.*`.
    within: str | None = None
    # The installed version and variant will do if they suit, and are then installed anew.
    reinstall: bool = False


@frozen
class MatchTorch:
    """Move a package to the release that is made for the installed torch. The planner chooses version and index."""

    KIND: ClassVar[str] = "match-torch"
    name: str


@frozen
class Rebuild:
    """Compile a package from source, against the installed torch."""

    KIND: ClassVar[str] = "rebuild"
    name: str
    version: str
    # The variable that names the GPUs to compile for, as `NAME=value`.
    archs: str | None = None


@frozen
class Rename:
    """Move a file or folder out of the way, to a name that is free."""

    KIND: ClassVar[str] = "rename"
    path: str
    to: str


@frozen
class Patch:
    KIND: ClassVar[str] = "patch"
    id: str


@frozen
class Manual:
    """A command that only the user can run: it needs root, a reboot or another machine. Never applied for them."""

    KIND: ClassVar[str] = "manual"
    command: str


@frozen
class InstallWithConda:
    """Conda packages that are no Python distributions, such as `ffmpeg=7`. As with `Manual`, the user runs it."""

    KIND: ClassVar[str] = "install-with-conda"
    specs: tuple[str, ...]
    # None for the environment's own channels.
    channel: str | None = CONDA_FORGE
    reinstall: bool = False


@frozen
class Search:
    """No version is known to help, so the user lets `fix --trial` find one."""

    KIND: ClassVar[str] = "search"


@frozen
class Run:
    """A plugin's own command. A plan takes it as it is, but `--apply` leaves it to the user: it has no undo."""

    KIND: ClassVar[str] = "run"
    command: str


# Cheapest first. From Manual on, they are never part of a plan.
Step: TypeAlias = (
    UnsetVariable
    | SetVariable
    | Rename
    | Uninstall
    | Install
    | MatchTorch
    | Rebuild
    | ChangeTorch
    | Patch
    | Run
    | Manual
    | InstallWithConda
    | Search
)


@frozen
class Fix:
    summary: str
    steps: tuple[Step, ...] = ()
    commands: tuple[str, ...] = ()
    # What to advise instead when the planner finds no versions for the steps.
    otherwise: str | None = None
    # It avoids the fault at a price, such as a GPU left unused, so a plan takes it only as a last resort.
    gives_something_up: bool = False


def by_hand(summary: str, *commands: str) -> Fix:
    return Fix(summary, tuple(map(Manual, commands)))
