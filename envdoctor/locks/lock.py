"""What every format is read into, and the choice of its entries for one platform, Python and set of options."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from packaging.markers import Marker

from envdoctor.catalogue import in_stack
from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.model.lock import FileLine, LockFormat
from envdoctor.model.versions import canonical_name, satisfies
from envdoctor.requirements import Entry, Requirements, Source, UnreadLine

# The name of the entry that says which Pythons a file is for.
PYTHON = "python"
_SYSTEM_MARKERS = {
    "linux": {"os_name": "posix", "sys_platform": "linux", "platform_system": "Linux"},
    "macos": {"os_name": "posix", "sys_platform": "darwin", "platform_system": "Darwin"},
    "windows": {"os_name": "nt", "sys_platform": "win32", "platform_system": "Windows"},
}
_WHEEL_PLATFORMS = {
    r"linux\w*_x86_64": "linux-x86_64",
    r"linux\w*_aarch64": "linux-aarch64",
    r"win_amd64": "windows-x86_64",
    r"macosx\w*_(arm64|universal2)": "macos-arm64",
    r"macosx\w*_(x86_64|universal2)": "macos-x86_64",
}
_OPERAND = r"""(?:\w+|"[^"]*"|'[^']*')"""
_COMPARISON = re.compile(rf"({_OPERAND}) *([<>=!~]+|(?<= )(?:not +)?in(?= )) *({_OPERAND})")
_TRUE, _FALSE = "os_name != ''", "os_name == ''"
_MOST_PATCHES = 30


class Setting(NamedTuple):
    platform: str
    # `3.12`.
    python: str
    # The extras, dependency groups or environment that are asked for.
    options: frozenset[str] = frozenset()


@frozen
class Lock:
    format: LockFormat
    path: str
    # Those that apply in a setting.
    select: Callable[[Setting], list[Entry]]
    # All that it lists, whatever the setting.
    entries: tuple[Entry, ...] = ()
    sources: tuple[Source, ...] = ()
    # What it leaves open, though it is well formed.
    problems: tuple[UnreadLine, ...] = ()
    # The names of its extras, dependency groups and environments.
    options: tuple[str, ...] = ()

    @property
    def is_resolved(self) -> bool:
        """Whether a resolver wrote it, so that it names each package once, and all of them."""
        return self.format.endswith(".lock") or self.format == "pylock.toml"

    def chosen(self, names: Iterable[str]) -> frozenset[str]:
        """Raises UsageError for an option that the file lacks."""
        options = frozenset(map(canonical_name, names))
        if unknown := options - set(self.options):
            others = f"; it has {', '.join(self.options)}" if self.options else ""
            raise UsageError(f"{self.path} has no extra, group or environment named {min(unknown)}{others}")
        return options

    def ruling_out_python(self, setting: Setting) -> Entry | None:
        """The entry by which the file is for other Pythons."""
        patches = [f"{setting.python}.{patch}" for patch in range(_MOST_PATCHES)]
        for entry in self.select(setting):
            if entry.name == PYTHON and all(satisfies(patch, entry.specifier) is False for patch in patches):
                return entry
        return None


def lock_of_requirements(requirements: Requirements, path: str) -> Lock:
    entries = tuple(requirements.entries)
    sources, problems = tuple(requirements.sources), tuple(requirements.problems)
    return Lock("requirements", path, by_markers(entries), entries, sources, problems)


def overridden_libraries(overrides: Iterable[tuple[str, FileLine]]) -> Iterator[UnreadLine]:
    """No resolver has vouched for these, and only the files show whether torch loads with them."""
    for name, place in overrides:
        if name.startswith("nvidia-") and in_stack(name) and name != "nvidia-ml-py":
            yield UnreadLine(place, f"an override replaces the {name} that torch asks for")


def by_markers(entries: Iterable[Entry]) -> Callable[[Setting], list[Entry]]:
    conditions = [(entry, str(entry.marker or "")) for entry in entries]
    return lambda setting: [entry for entry, marker in conditions if holds(marker, setting)]


@cache
def parse_marker(*conditions: str | None) -> Marker | None:
    """All of them together. Raises ValueError."""
    text = " and ".join(f"({condition})" for condition in conditions if condition)
    return Marker(text) if text else None


def only_with(option: str) -> str:
    return f'extra == "{canonical_name(option)}"'


@cache
def holds(marker: str, setting: Setting) -> bool:
    """A marker that cannot be judged from here may hold."""

    def decided(comparison: re.Match[str]) -> str:
        left, operator, right = comparison.groups()
        # The kernel of the machine in question is not known.
        if {left, right} & {"platform_release", "platform_version"}:
            return _TRUE
        # packaging knows one extra at a time, and lock files ask about several.
        if "extra" in (left, right) and operator in ("==", "!="):
            option = canonical_name((right if left == "extra" else left)[1:-1])
            return _TRUE if (option in setting.options) == (operator == "==") else _FALSE
        return comparison[0]

    try:
        parsed = parse_marker(_COMPARISON.sub(decided, marker))
        return parsed is None or parsed.evaluate(_marker_values(setting))
    except (ValueError, KeyError):
        return True


def _marker_values(setting: Setting) -> Mapping[str, str]:
    """All that packaging would otherwise take from this machine, which is not the one in question."""
    system, machine = setting.platform.split("-")
    # A late patch release, since markers exclude early ones.
    full_version = f"{setting.python}.99"
    return _SYSTEM_MARKERS[system] | {
        "platform_machine": "AMD64" if system == "windows" else machine,
        "platform_python_implementation": "CPython",
        "implementation_name": "cpython",
        "implementation_version": full_version,
        "python_full_version": full_version,
        "python_version": setting.python,
        "extra": "",
    }


def platforms_of_wheel(name: str) -> Iterator[str]:
    return (platform for tag, platform in _WHEEL_PLATFORMS.items() if re.search(tag, name))


def wheel_suits(name: str, setting: Setting) -> bool:
    if not (name.endswith("-any.whl") or setting.platform in platforms_of_wheel(name)):
        return False
    built_for = re.search(r"-cp3(\d+)-(abi3)?", name)
    if built_for is None:
        return True
    wanted = int(setting.python.split(".")[1])
    return int(built_for[1]) <= wanted if built_for[2] else int(built_for[1]) == wanted
