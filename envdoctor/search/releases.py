"""Which releases of one distribution are worth a trial, best first."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from envdoctor.model.versions import public, release
from envdoctor.search.index import Index

_MOST_TRIED = 10
# Such a major drops names on its way too.
_MINORS_OF_A_LONG_MAJOR = 8
_FLOOR = re.compile(r"(?:>=|~=)(\d[\d.]*)")


@dataclass
class Releases:
    index: Index
    name: str
    # What the project and the packages that stay ask of it.
    limits: str = ""

    def newest(self, *clauses: str, day: str | None = None) -> str | None:
        return self.index.newest(self.name, ",".join(filter(None, (*clauses, self.limits))), day)

    def older(self, current: str, day: str | None, wanted: str) -> Iterator[str]:
        """First the one that its user was written for: that of the user's release day, or the oldest that it allows."""
        return islice(_once_each(self._older(current, day, wanted)), _MOST_TRIED)

    def _older(self, current: str, day: str | None, wanted: str) -> Iterator[str | None]:
        below = f"<{public(current)}"
        if day:
            yield self.newest(below, day=day)
        major, minor = _line(current)
        if floors := [_line(floor) for floor in _FLOOR.findall(f"{wanted},{self.limits}")]:
            yield self.newest(below, f"<{max(floors)[0]}.{max(floors)[1] + 1}")
        # Names go at a major release as a rule, so the ends of earlier majors come early, and ever further apart.
        yield self.newest(f"<{major}.{minor}")
        last_major = self.newest(f"<{major}") if major else None
        yield last_major
        majors = [_line(version) for version in (current, last_major) if version]
        for long_major, last_minor in sorted(majors, key=lambda line: line[1], reverse=True):
            if last_minor >= _MINORS_OF_A_LONG_MAJOR:
                yield from (self.newest(f"<{long_major}.{last_minor * quarters // 4}") for quarters in (3, 2, 1))
        yield from (self.newest(f"<{major - stride}") for stride in (1, 2, 3, 5, 8) if major > stride)
        previous: str | None = current
        while previous := self._before(previous or current):
            yield previous

    def _before(self, version: str) -> str | None:
        major, minor = _line(version)
        return self.newest(f"<{major}.{minor}") or self.newest(f"<{public(version)}")

    def newer(self, current: str, too_new: str | None = None) -> Iterator[str]:
        """The newest first. Below one that is known to be `too_new`, the search halves what is left."""
        if too_new:
            while found := self.between(current, too_new):
                yield (current := found)
            return
        above, (major, _) = f">{public(current)}", _line(current)
        newest = self.newest(above)
        rest = (self.newest(above, f"<{major + 1}"), self.between(current, newest)) if newest else ()
        yield from _once_each((newest, *rest))

    def between(self, low: str, high: str) -> str | None:
        """One about halfway, in a line of releases that is neither's.

        After the last of a major comes the first of the next, since that is where names go as a rule.
        """
        (low_major, low_minor), (high_major, high_minor) = _line(low), _line(high)
        above = f">={low_major}.{low_minor + 1}"
        top = self.newest(above, f"<{high_major}.{high_minor}")
        if top is None:
            return None
        top_major, top_minor = _line(top)
        if top_major > low_major:
            halfway_major = (low_major + top_major) // 2
            ceilings = [f"{halfway_major + 1}", f"{low_major + 1}.1", f"{top_major}.{top_minor // 2 + 1}"]
        else:
            ceilings = [f"{top_major}.{(low_minor + top_minor + 1) // 2 + 1}"]
        return next(filter(None, (self.newest(above, f"<{ceiling}") for ceiling in ceilings)), top)


def _line(version: str) -> tuple[int, int]:
    major, minor = (*release(version), 0, 0)[:2]
    return major, minor


def _once_each(versions: Iterable[str | None]) -> Iterator[str]:
    seen: set[str] = set()
    for version in versions:
        if version and version not in seen:
            seen.add(version)
            yield version
