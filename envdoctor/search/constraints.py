"""What a search may move, and what else has to move with it."""

import re
from collections.abc import Iterator
from functools import cached_property

from envdoctor.diagnosis import markers_of
from envdoctor.model.versions import satisfies
from envdoctor.probes.project import Stated, stated_requirements
from envdoctor.search.experiment import Changes, Experiment, removed_in

_TORCHS_BUILD = re.compile(r"torch|(pytorch-)?triton.*|nvidia-(?!ml-py|dali|modelopt).*|cuda-toolkit|rocm.*")


class Constraints:
    """Those of the scratch copy, once the ordinary plan's steps are made in it."""

    def __init__(self, experiment: Experiment) -> None:
        self.index, self._keep, self._site = experiment.index, experiment.options.keep, experiment.copy.site
        self.installed = experiment.providers().by_name
        self.markers = markers_of(experiment.request)
        self.stated = stated_requirements(experiment.index.host)
        # The packages that are released for one torch each.
        self._companions = experiment.doctor.matrix.package_names()

    def version(self, name: str) -> str | None:
        return self.installed[name].distribution.version if name in self.installed else None

    def why_held(self, name: str) -> str | None:
        """Completes "NAME stays, since ..."."""
        record = self.installed.get(name)
        if name in self._keep:
            return "you keep it"
        if _TORCHS_BUILD.fullmatch(name) or (record and name in self._companions):
            return "it is torch's build, or is made for that"
        if record is None:
            return None
        if record.about.is_editable:
            return "it is an editable install"
        if record.about.file("direct_url.json"):
            return "it was installed from a URL or a folder"
        if record.about.installer == "conda":
            return "conda installed it"
        if record.root != self._site:
            return "it lies outside this environment"
        pin = next((each for each in self._stated(name) if re.fullmatch(r"===?[^*,]+", each.specifier)), None)
        return f"{pin.file} pins it" if pin else None

    def limits_on(self, name: str) -> str:
        """What the project, and the packages that stay, ask of it."""
        limits = [each.specifier for each in self._stated(name)]
        limits += [specifier for holder, specifier in self.requirers(name).items() if self.why_held(holder)]
        return ",".join(filter(None, limits))

    def requirers(self, name: str) -> dict[str, str]:
        """With their specifiers. One that is violated already holds nothing back."""
        version = self.version(name)
        asking = self._requirements.get(name, {})
        return {holder: wanted for holder, wanted in asking.items() if version is None or satisfies(version, wanted)}

    def is_needed(self, name: str) -> bool:
        return bool(self._requirements.get(name)) or any(each.name == name and each.is_used for each in self.stated)

    def resolve(self, moves: Changes) -> Changes | None:
        """All that has to change. The installer is also asked for the packages whose requirements a change violates."""
        pins = [f"{name}=={version}" for name, version in moves.items() if version]
        removed = removed_in(moves)
        conflicting = set(self._conflicting_with(moves))
        while True:
            found = self.index.resolve([*pins, *sorted(conflicting)], self._constraint_lines()) if pins else {}
            leftovers: set[str] = set()
            if found is None and (leftovers := self._needed_only_by(conflicting | moves.keys()) & conflicting):
                # Unasked, the installer takes only those of them that the other releases still need.
                found = self.index.resolve([*pins, *sorted(conflicting - leftovers)], self._constraint_lines())
            if found is None:
                return None
            # An installer would also mend requirements of torch that were violated before, and that work.
            changes = {name: new for name, new in found.items() if not (name in self.installed and self.why_held(name))}
            if any(map(_TORCHS_BUILD.fullmatch, changes)) or removed & changes.keys():
                return None
            if not (more := set(self._conflicting_with(changes)) - conflicting - removed):
                break
            conflicting |= more
        # What was chosen, then what has to move for it, then what is new.
        names = [*changes, *sorted(removed | (leftovers - changes.keys()))]
        names.sort(key=lambda name: (name not in moves, name not in self.installed))
        return {name: changes.get(name) for name in names}

    def newest_that_fits(self, name: str, specifier: str, moves: Changes) -> str | None:
        """The newest such release for which nothing else has to move."""
        versions = {**{each: self.version(each) for each in self.installed}, **moves}
        others = [f"{each}=={version}" for each, version in versions.items() if version and each != name]
        limits = [name + wanted for wanted in (*self.requirers(name).values(), self.limits_on(name)) if wanted]
        return (self.index.resolve([name + specifier], [*filter(_is_valid, others), *limits]) or {}).get(name)

    def _needed_only_by(self, holders: set[str]) -> set[str]:
        """The packages that came with these, and that neither another nor the project asks for."""
        stated = {each.name for each in self.stated}
        theirs = (name for name, asking in self._requirements.items() if asking.keys() <= holders)
        return {name for name in theirs if name not in stated and not self.why_held(name)}

    def _conflicting_with(self, changes: Changes) -> Iterator[str]:
        for name, version in changes.items():
            for holder, specifier in self.requirers(name).items():
                if version and holder not in changes and satisfies(version, specifier) is False:
                    yield holder

    def _constraint_lines(self) -> Iterator[str]:
        held = (f"{name}=={self.version(name)}" for name in self.installed if self.why_held(name))
        yield from filter(_is_valid, held)
        for name in {each.name for each in self.stated}:
            yield from (name + each.specifier for each in self._stated(name))

    def _stated(self, name: str) -> Iterator[Stated]:
        """A limit that this environment is outside of was written for another."""
        version = self.version(name)
        own = (each for each in self.stated if each.name == name and each.specifier)
        return (each for each in own if satisfies(version or "0", each.specifier) or not version)

    @cached_property
    def _requirements(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for holder, record in self.installed.items():
            for declared in record.about.requirements(self.markers):
                earlier = found.setdefault(declared.name, {}).get(holder)
                found[declared.name][holder] = ",".join(filter(None, (earlier, declared.specifier)))
        return found


def _is_valid(pin: str) -> bool:
    name, _, version = pin.partition("==")
    return name[:1].isalnum() and satisfies(version, ">=0.dev0") is True
