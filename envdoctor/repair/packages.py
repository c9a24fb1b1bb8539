"""Comparing installed packages, with each other and with what others require of them."""

import fnmatch
import re
from collections.abc import Iterable, Mapping

from envdoctor.catalogue import own_index
from envdoctor.fixes.steps import is_valid
from envdoctor.model.fix import Install, Uninstall
from envdoctor.model.versions import satisfies
from envdoctor.repair.changes import Installed, Need

InstalledByName = Mapping[str, Installed]
_SECOND = 10**9


def by_key(packages: Iterable[Installed]) -> dict[str, Installed]:
    return {package.key: package for package in packages}


def pick(packages: InstalledByName, keys: Iterable[str]) -> tuple[Installed, ...]:
    return tuple(packages[key] for key in sorted(keys) if key in packages)


def same_release(one: Installed | None, other: Installed | None) -> bool:
    """None stands for a package that is not installed."""
    return str(one) == str(other)


def same_installation(recorded: Installed | None, now: Installed | None) -> bool:
    """The same release, which nobody has installed again."""
    if not same_release(recorded, now):
        return False
    if recorded is None or now is None or recorded.mtime is None or now.mtime is None:
        return True
    return same_time(recorded.mtime, now.mtime)


def same_time(recorded: int, now: int) -> bool:
    # An archive, such as a layer of an image, keeps whole seconds only.
    return now == recorded or (now % _SECOND == 0 and abs(now - recorded) < _SECOND)


def meets(package: Installed | None, need: Need) -> bool | None:
    """None if the versions cannot be compared."""
    if package is None or not fnmatch.fnmatchcase(package.conda_build or "", need.build):
        return False
    if not need.versions:
        return True
    answers = [satisfies(package.version, option) for option in need.versions.split("|")]
    if True in answers:
        return True
    return None if None in answers else False


def is_installable(package: Installed, removing: bool = False) -> bool:
    """Whether an installer can be asked for exactly this, by name."""
    if package.conda_build:
        words = (package.name, package.version, package.conda_build, package.conda_channel or "defaults")
        return all(re.fullmatch(r"\w[\w.+!-]{0,99}", word, re.ASCII) for word in words)
    if removing:
        return is_valid(Uninstall((package.name,)))
    is_indexed = package.variant or own_index(package.name)
    is_own_build = "+" in package.version and (not is_indexed or ".dev" in package.version)
    step = Install((f"{package.name}=={package.version}",), package.variant)
    return not package.origin and not is_own_build and is_valid(step)
