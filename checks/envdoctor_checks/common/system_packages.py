"""How to get build tools from the system's own package manager."""

from typing import Literal, NamedTuple

from envdoctor.sdk.checking import Fix, InstallWithConda, Manual, by_hand
from envdoctor.sdk.facts import Interpreter, Snapshot, System
from envdoctor.sdk.tables import catalogue
from envdoctor.sdk.versions import minor

BuildTool = Literal["c-compiler", "c++-compiler", "python-headers"]


class _Manager(NamedTuple):
    commands: tuple[str, ...]
    c_compiler: str
    cxx_compiler: str
    python_headers: str

    def install(self, system: System, packages: str) -> tuple[Manual, ...]:
        return tuple(as_root(system, command.format(packages)) for command in self.commands)


_APT = _Manager(("apt-get update", "apt-get install -y {}"), "gcc libc6-dev", "g++", "python{python}-dev")
# By os-release IDs.
_MANAGERS = {
    ("debian", "ubuntu"): _APT,
    ("fedora", "rhel", "centos", "amzn"): _Manager(("dnf install -y {}",), "gcc", "gcc-c++", "python{python}-devel"),
    ("alpine",): _Manager(("apk add {}",), "gcc musl-dev", "g++", "python3-dev"),
    ("arch",): _Manager(("pacman -S {}",), "gcc", "gcc", "python"),
    ("suse", "opensuse", "sles"): _Manager(("zypper install -y {}",), "gcc", "gcc-c++", "python{digits}-devel"),
}
_BY_SYSTEM = " with the system's package manager"
_IN_CONDA = " into the conda environment, and activate it"
_VISUAL_STUDIO = (
    "winget install Microsoft.VisualStudio.2022.BuildTools "
    '--override "--passive --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended"'
)


def install_hint(snapshot: Snapshot, tool: BuildTool) -> Fix:
    """The fix that installs the tool here. It has no steps where the package manager is not known."""
    system, python = snapshot.known_system, snapshot.known_python
    if tool == "python-headers":
        return _headers(system, python)
    if system.os == "macos":
        return by_hand("install Apple's command line tools", "xcode-select --install")
    if system.os == "windows":
        return by_hand("install Visual Studio's C++ tools, and work in their x64 Native Tools prompt", _VISUAL_STUDIO)
    manager, is_c = _manager_of(system), tool == "c-compiler"
    summary = f"install a {'C' if is_c else 'C++'} compiler"
    if python.kind == "conda" and not (manager and system.is_root):
        return Fix(summary + _IN_CONDA, (InstallWithConda(("c-compiler" if is_c else "cxx-compiler",)),))
    if manager is None:
        return Fix(summary + _BY_SYSTEM)
    return Fix(summary, manager.install(system, manager.c_compiler if is_c else manager.cxx_compiler))


def _headers(system: System, python: Interpreter) -> Fix:
    summary, version, manager = "install Python's headers", minor(python.version) or "3", _manager_of(system)
    if python.kind == "conda":
        return Fix(summary + _IN_CONDA, (InstallWithConda((f"python={version}",), channel=None, reinstall=True),))
    if python.embedded:
        return Fix(f"copy `include` and `libs` from a full Python {version} into {python.prefix}")
    if python.base_prefix not in (None, "/usr"):
        return Fix("reinstall this Python with its headers: it does not come from the system's package manager")
    if manager is None:
        return Fix(summary + _BY_SYSTEM)
    package = manager.python_headers.format(python=version, digits=version.replace(".", ""))
    return Fix(summary, manager.install(system, package))


def library_hint(snapshot: Snapshot, library: str) -> Fix:
    listed, system = catalogue.library_of_file(library), snapshot.known_system
    package = listed.system_package if listed else None
    steps = _APT.install(system, package) if package and " " not in package and _manager_of(system) is _APT else ()
    return Fix(f"install {package or f'what provides {library}'}{_BY_SYSTEM}", steps)


def _manager_of(system: System) -> _Manager | None:
    return next((manager for family in system.family for ids, manager in _MANAGERS.items() if family in ids), None)


def as_root(system: System | None, command: str) -> Manual:
    return Manual(command if system and system.is_root else f"sudo {command}")
