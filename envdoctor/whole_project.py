"""One pinned set for a whole project. The matrix chooses torch's build, and uv or pip resolves the rest."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from envdoctor.catalogue import released_packages
from envdoctor.errors import UsageError
from envdoctor.fixes.commands import CommandWriter
from envdoctor.fixes.installers import Installer
from envdoctor.fixes.recommending import Destination, elsewhere, recommend
from envdoctor.frozen import frozen
from envdoctor.locks.lock import PYTHON, Lock, Setting
from envdoctor.matrix import Matrix
from envdoctor.model.fact import known
from envdoctor.model.lock import FileLine
from envdoctor.model.recommendation import Pinned, Recommendation
from envdoctor.model.snapshot import Snapshot
from envdoctor.model.variants import VENDOR_TRITONS, names_a_build, variant_of
from envdoctor.model.versions import minor, public, release
from envdoctor.phrases import span
from envdoctor.probes.host import Host
from envdoctor.probes.scratch import scratch_folder
from envdoctor.requirements import PYPI, Entry, parse_entry, refuse_unread
from envdoctor.search.index import Index, NoSolution

_MOST_TORCHES = 8
_TAG = re.compile(r"\+[\w.]+")
_FOR_CUDA = re.compile(r"nvidia-.*|cuda-.*|triton")
_UV_PLATFORMS = {
    "windows-x86_64": "x86_64-pc-windows-msvc",
    "macos-arm64": "aarch64-apple-darwin",
    "macos-x86_64": "x86_64-apple-darwin",
}
# The minor releases of glibc that uv has a name for.
_UV_GLIBCS = (17, 28, *range(31, 41))


def recommend_project(
    lock: Lock,
    options: Sequence[str],
    packages: Sequence[str],
    snapshot: Snapshot,
    destination: Destination,
    matrix: Matrix,
    host: Host,
) -> Recommendation:
    """`packages` are asked for beside the file's."""
    refuse_unread(lock.problems)
    if any(entry.conda for entry in lock.entries):
        raise UsageError(f"{lock.path} lists conda's packages, which uv and pip cannot resolve")
    destination = replace(destination, is_empty=True)
    machine = recommend([], snapshot, destination, matrix)
    setting = Setting(machine.platform, minor(machine.python), lock.chosen(options))
    if limit := lock.ruling_out_python(setting):
        raise UsageError(f"{limit.place}: it is for Python {limit.specifier}: choose one with --python-version")
    entries = [entry for entry in lock.select(setting) if entry.name != PYTHON]
    entries += [_given(text, lock) for text in packages]
    # What a folder, an archive or a repository requires shows only when it is built.
    wheels = [entry for entry in entries if entry.wheel or not entry.location]
    left_out = tuple(
        f"{entry.place} has to be built, so it and what it requires are left out: install it afterwards"
        for entry in entries
        if entry not in wheels
    )
    with scratch_folder() as folder:
        index = _index_for(snapshot, machine, host, folder)
        return _Resolution(wheels, _sources(lock, wheels), snapshot, destination, matrix, index, left_out).solved()


def _sources(lock: Lock, wheels: Sequence[Entry]) -> tuple[str, ...]:
    """The file's own, but for those of one build of torch."""
    sources = [(source.option, source.url) for source in lock.sources]
    sources += [("--extra-index-url", entry.index) for entry in wheels if entry.index]
    kept = ((option, url) for option, url in sources if url.rstrip("/") != PYPI and not names_a_build(url))
    return tuple(dict.fromkeys(f"{option} {url}".strip() for option, url in kept))


def _index_for(snapshot: Snapshot, machine: Recommendation, host: Host, folder: str) -> Index:
    """uv, where there is one: pip may download every wheel, and resolves only for the Python that runs it."""
    installer, system = Installer.of(snapshot), known(snapshot.system)
    here = (installer.python.tag, system and system.platform, system and system.glibc)
    is_elsewhere = (machine.python, machine.platform, machine.glibc) != here
    has_uv = "uv" in installer.python.installers
    if not has_uv and (is_elsewhere or "pip" not in installer.python.modules):
        why = "pip resolves only for its own Python and platform" if is_elsewhere else "this Python has no pip"
        raise UsageError(f"{why}: put uv on PATH")
    # torch's wheels are for a later macOS than the one that uv assumes.
    host = replace(host, environ={"MACOSX_DEPLOYMENT_TARGET": "15.0", "UV_PYTHON_DOWNLOADS": "never", **host.environ})
    options = [f"--python-version={machine.python}", f"--python-platform={_uv_platform(machine)}"]
    return Index(replace(installer, uses_uv=has_uv), host, folder, machine_options=options if is_elsewhere else ())


def _uv_platform(machine: Recommendation) -> str:
    if machine.platform in _UV_PLATFORMS:
        return _UV_PLATFORMS[machine.platform]
    named = [each for each in _UV_GLIBCS if machine.glibc is None or (2, each) <= release(machine.glibc)]
    return f"{machine.platform.removeprefix('linux-')}-manylinux_2_{max(named, default=_UV_GLIBCS[0])}"


def _given(text: str, lock: Lock) -> Entry:
    try:
        return parse_entry(text, FileLine(lock.path, 0))
    except ValueError:
        raise UsageError(f"{text!r} is not a package, such as torchvision or 'numpy<2'") from None


def _line(entry: Entry) -> str:
    """Without a build's tag, which the matrix decides on."""
    name = entry.name or ""
    extras = f"[{','.join(entry.extras)}]" if entry.extras and not entry.constraint else ""
    if _is_of_the_matrix(name):
        return name + extras + _TAG.sub("", entry.specifier)
    return f"{name}{extras} @ {entry.location}" if entry.location else name + extras + entry.specifier


def _is_of_the_matrix(name: str | None) -> bool:
    return name == "torch" or name in released_packages()


@frozen
class _Resolution:
    wheels: Sequence[Entry]
    sources: tuple[str, ...]
    snapshot: Snapshot
    destination: Destination
    matrix: Matrix
    index: Index
    notes: tuple[str, ...]

    def solved(self) -> Recommendation:
        best = self._choose()
        if best.collision:
            pinned = (each for each in self.wheels if _is_of_the_matrix(each.name) and each.specifier)
            demands = (f"{each.place} asks for {each.name}{each.specifier}" for each in pinned if each.place.line)
            return replace(best, notes=(*demands, *best.notes))
        releases = (each.version for each in self.matrix.torch_releases())
        suiting = [version for version in releases if not self._choose(f"torch=={version}").collision]
        try:
            return self._first_of(list(suiting))
        except NoSolution as refusal:
            taken = span(suiting[-1], suiting[0])
            why = f"the machines and the file's own pins take torch {taken}, and {self.index.program} says: {refusal}"
            return replace(best, variant=None, packages=(), commands=(), minimum_driver=None, notes=(), collision=why)

    def _choose(self, *more: str) -> Recommendation:
        """By the matrix alone."""
        of_torch = [f"torch{entry.specifier}" for entry in self.wheels if entry.name == "torch"]
        others = (entry for entry in self.wheels if entry.name in released_packages() and not entry.constraint)
        return recommend([*of_torch, *map(_line, others), *more], self.snapshot, self.destination, self.matrix)

    def _first_of(self, versions: list[str]) -> Recommendation:
        """The resolver picks among these releases, and so shows which companions the other packages bring."""
        refusal = NoSolution("no release is left")
        for _ in range(min(_MOST_TORCHES, len(versions))):
            plain = self._resolve([f"torch{self._only(versions)}"])
            version = public(plain["torch"])
            brought = [name for name in plain if name in released_packages() and not name.startswith("triton")]
            choice = self._choose(f"torch=={version}", *(f"{name}=={public(plain[name])}" for name in brought))
            if choice.collision:
                choice = self._choose(f"torch=={version}", *brought)
            try:
                return self._completed(choice)
            except NoSolution as error:
                refusal = error
            if version not in versions:
                break
            versions.remove(version)
        raise refusal

    def _only(self, versions: Sequence[str]) -> str:
        listed = (each.version for each in self.matrix.torch_releases() if each.version not in versions)
        gaps = (version for version in listed if release(versions[-1]) < release(version) < release(versions[0]))
        return ",".join([f">={versions[-1]}", f"<={versions[0]}", *(f"!={version}" for version in gaps)])

    def _resolve(self, first: Sequence[str]) -> dict[str, str]:
        lines = [_line(entry) for entry in self.wheels if not entry.constraint]
        limits = [_line(entry) for entry in self.wheels if entry.constraint and entry.specifier]
        return self.index.pin_all([*self.sources, *first, *lines], limits)

    def _completed(self, choice: Recommendation) -> Recommendation:
        if choice.collision:
            raise NoSolution(choice.collision)
        # What torch needs and does not declare is a ceiling.
        pins = [
            each.requirement if _is_of_the_matrix(each.name) or each.index_url else f"{each.name}<={each.version}"
            for each in choice.packages
        ]
        try:
            resolved = self._resolve([*(f"--extra-index-url {url}" for url in choice.indexes), *pins])
        except (NoSolution, UsageError) as error:
            if choice.packages[0].index_url is None:
                raise
            # This fails too, unless the index is to blame.
            plain = self._resolve([_TAG.sub("", pin) for pin in pins])
            return self._without_the_index(choice, plain, f"{choice.packages[0].requirement} was not resolved: {error}")
        if (tag := variant_of(resolved["torch"])) and tag.name != choice.variant:
            raise NoSolution(f"an index puts torch {resolved['torch']} before the {choice.variant} build")
        return self._result(choice, resolved)

    def _without_the_index(self, choice: Recommendation, plain: Mapping[str, str], reason: str) -> Recommendation:
        """`plain` is the project with PyPI's build of this torch."""
        on_pypi = replace(self, destination=replace(self.destination, only_pypi=True), notes=(reason, *self.notes))
        if not (result := on_pypi.solved()).collision:
            return result
        if pinned := [entry for entry in self.wheels if _FOR_CUDA.fullmatch(entry.name or "") and entry.specifier]:
            raise NoSolution(f"{reason}; {pinned[0].place} pins {pinned[0].name}, which goes with one build of torch")
        others = {name: version for name, version in plain.items() if not _FOR_CUDA.fullmatch(name)}
        chosen = {each.name: each.requirement.partition("==")[2] for each in choice.packages if each.index_url}
        unlisted = "so the libraries of this build are not listed: the installer takes those that it pins"
        return self._result(choice, others | chosen, reason, unlisted)

    def _result(self, choice: Recommendation, resolved: Mapping[str, str], *notes: str) -> Recommendation:
        indexes = dict.fromkeys(VENDOR_TRITONS, choice.packages[0].index_url)
        indexes |= {each.name: each.index_url for each in choice.packages}
        pinned = {name: Pinned(name, public(v), f"{name}=={v}", indexes.get(name)) for name, v in resolved.items()}
        for entry in self.wheels:
            if entry.name and entry.wheel and not _is_of_the_matrix(entry.name):
                version = public(entry.specifier.removeprefix("=="))
                pinned[entry.name] = Pinned(entry.name, version, _line(entry), indexes.get(entry.name))
        torch, best = pinned.pop("torch"), self._choose()
        if release(torch.version) < release(best.packages[0].version):
            notes = (f"torch {best.packages[0].version} suits the machines, but the resolver could not take it", *notes)
        result = replace(
            choice,
            packages=(torch, *(pinned[name] for name in sorted(pinned))),
            sources=self.sources,
            resolver=self.index.program,
            notes=(*notes, *self.notes, *choice.notes),
            passed_over=best.passed_over,
        )
        return replace(result, commands=(self._command(result),))

    def _command(self, result: Recommendation) -> str:
        writer = CommandWriter.of(elsewhere(self.snapshot, result.python, result.platform))
        options = [word for line in result.sources for word in shlex.split(line)]
        options += [word for url in result.indexes for word in ("--extra-index-url", url)]
        options += writer.installer.index_strategy(options)
        pins = (each.requirement for each in result.packages)
        return writer.shell.command([*writer.installer.pip("install"), *options, *pins])
