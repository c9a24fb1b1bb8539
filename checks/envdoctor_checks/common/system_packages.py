"""How to get build tools from the system's own package manager."""

from typing import Literal, NamedTuple

from envdoctor.sdk.checking import Fix, InstallWithConda, Manual
from envdoctor.sdk.facts import Interpreter, Snapshot, System, known
from envdoctor.sdk.tables import catalogue
from envdoctor.sdk.versions import minor

BuildTool = Literal["c-compiler", "c++-compiler", "python-headers"]


class _Manager(NamedTuple):
    # os-release IDs.
    families: tuple[str, ...]
    commands: tuple[str, ...]
    packages: dict[BuildTool, str]


_NAMES: dict[BuildTool, str] = {
    "c-compiler": "a C compiler",
    "c++-compiler": "a C++ compiler",
    "python-headers": "Python's headers",
}
_MANAGERS = (
    _Manager(
        ("debian", "ubuntu"),
        ("apt-get update", "apt-get install -y {}"),
        {"c-compiler": "gcc libc6-dev", "c++-compiler": "g++", "python-headers": "python{python}-dev"},
    ),
    _Manager(
        ("fedora", "rhel", "centos", "amzn"),
        ("dnf install -y {}",),
        {"c-compiler": "gcc", "c++-compiler": "gcc-c++", "python-headers": "python{python}-devel"},
    ),
    _Manager(
        ("alpine",),
        ("apk add {}",),
        {"c-compiler": "gcc musl-dev", "c++-compiler": "g++", "python-headers": "python3-dev"},
    ),
    _Manager(
        ("arch",),
        ("pacman -S {}",),
        {"c-compiler": "gcc", "c++-compiler": "gcc", "python-headers": "python"},
    ),
    _Manager(
        ("suse", "opensuse", "sles"),
        ("zypper install -y {}",),
        {"c-compiler": "gcc", "c++-compiler": "gcc-c++", "python-headers": "python{digits}-devel"},
    ),
)
_VISUAL_STUDIO = (
    "winget install Microsoft.VisualStudio.2022.BuildTools "
    '--override "--passive --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended"'
)


def install_hint(snapshot: Snapshot, tool: BuildTool) -> Fix:
    """The fix that installs the tool here. It has no steps where the package manager is not known."""
    system, python = known(snapshot.system) or System("other"), known(snapshot.python)
    summary = f"install {_NAMES[tool]}"
    if tool == "python-headers":
        if python and python.kind == "conda":
            return _from_conda(python, tool)
        if python and python.embedded:
            return Fix(f"copy `include` and `libs` from a full Python {minor(python.version)} into {python.prefix}")
        if python and python.base_prefix not in (None, "/usr"):
            return Fix("reinstall this Python with its headers: it does not come from the system's package manager")
    elif system.os == "macos":
        return Fix("install Apple's command line tools", (Manual("xcode-select --install"),))
    elif system.os == "windows":
        summary = "install Visual Studio's C++ tools, and work in their x64 Native Tools prompt"
        return Fix(summary, (Manual(_VISUAL_STUDIO),))
    manager = next((entry for family in system.family for entry in _MANAGERS if family in entry.families), None)
    if python and python.kind == "conda" and not (manager and system.is_root):
        return _from_conda(python, tool)
    if manager is None:
        return Fix(f"{summary} with the system's package manager")
    version = minor(python.version) if python else "3"
    packages = manager.packages[tool].format(python=version, digits=version.replace(".", ""))
    return Fix(summary, tuple(as_root(system, command.format(packages)) for command in manager.commands))


def debian_package_of(library: str) -> str | None:
    listed = catalogue.library_of_file(library)
    return listed.system_package if listed else None


def library_hint(snapshot: Snapshot, library: str) -> Fix:
    package, system, apt = debian_package_of(library), known(snapshot.system), _MANAGERS[0]
    summary = f"install {package or f'what provides {library}'} with the system's package manager"
    if package and " " not in package and system and not set(system.family).isdisjoint(apt.families):
        return Fix(summary, tuple(as_root(system, command.format(package)) for command in apt.commands))
    return Fix(summary)


def as_root(system: System | None, command: str) -> Manual:
    return Manual(command if system and system.is_root else f"sudo {command}")


def _from_conda(python: Interpreter, tool: BuildTool) -> Fix:
    steps: dict[BuildTool, InstallWithConda] = {
        "c-compiler": InstallWithConda(("c-compiler",)),
        "c++-compiler": InstallWithConda(("cxx-compiler",)),
        "python-headers": InstallWithConda((f"python={minor(python.version)}",), channel=None, reinstall=True),
    }
    return Fix(f"install {_NAMES[tool]} into the conda environment, and activate it", (steps[tool],))
