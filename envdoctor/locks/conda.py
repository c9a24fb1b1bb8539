"""pixi.lock and environment.yml, which list conda's packages and wheels side by side."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import unquote

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from envdoctor.catalogue import in_stack, released_packages
from envdoctor.errors import UsageError
from envdoctor.locks.documents import YamlNode
from envdoctor.locks.lock import Lock, Setting, by_markers
from envdoctor.model.fix import CONDA_FORGE
from envdoctor.model.lock import CONDA_PLATFORMS, FileLine
from envdoctor.model.versions import canonical_name
from envdoctor.requirements import (
    CondaBuild,
    Entry,
    Requirements,
    UnreadLine,
    parse_entry,
    parse_requirements,
    refuse_unread,
)

_DISTRIBUTIONS = {"pytorch": "torch", "torchtriton": "triton"}
_ARCHIVE = re.compile(r"(?P<channel>.*)/[^/]+/(?P<name>[^/]+)-(?P<version>[^/-]+)-(?P<build>[^/-]+)\.(conda|tar\.bz2)")
# https://docs.conda.io/projects/conda/en/latest/user-guide/concepts/pkg-specs.html#package-match-specifications
_SPEC = re.compile(r"(?:(?P<channel>\S+)::)?(?P<name>\w[\w.-]*)\s*(?P<rest>[^\[]*)(?:\[(?P<keys>.*)\])?")
_VERSION_AND_BUILD = re.compile(r"(?P<version>[=<>!~]*[^=, ]*(?:,[=<>!~]*[^=, ]+)*)(?:[= ]+(?P<build>[^= ]+))?")
_KEY = re.compile(r"""(\w+)\s*=\s*(?:["']([^"']*)["']|([^,\s]*))""")
_HAS_TORCH = re.compile(r"conda-forge|pytorch|^defaults$|^anaconda$|pkgs/main")
_BUILD_CUDA = re.compile(r"cuda(\d\d)\.?(\d)(?!\d)")
_TORCHES = ("pytorch", "pytorch-gpu", "pytorch-cpu")
_CUDA_SELECTORS = ("pytorch-cuda", "cuda-version", "cudatoolkit")


class _Spec(NamedTuple):
    place: FileLine
    name: str
    # In pip's terms; None where those cannot say it.
    specifier: str | None
    build: str
    channel: str | None


def read_pixi_lock(document: YamlNode) -> Lock:
    """The address of a package says all that is needed of it."""
    subdirs = {each.get("name").text(): each.get("subdir").text() for each in document.get("platforms").elements()}
    listed: dict[tuple[str, str], list[Entry]] = {}
    environments = document.get("environments").items()
    for name, environment in environments.items():
        for platform, packages in environment.get("packages").items().items():
            key = (canonical_name(name), subdirs.get(platform) or platform)
            listed.setdefault(key, []).extend(map(_locked, packages.elements()))

    def select(setting: Setting) -> list[Entry]:
        names, subdir = setting.options or {"default"}, CONDA_PLATFORMS.get(setting.platform, setting.platform)
        return [entry for name in names for entry in listed.get((name, subdir), [])]

    if "packages" not in document.items():
        raise UsageError(f"{document.path}:{document.node.end_mark.line}: the file ends before its list of packages")
    entries = tuple(entry for each in listed.values() for entry in each)
    return Lock("pixi.lock", document.path, select, entries, options=tuple(map(canonical_name, environments)))


def _locked(package: YamlNode) -> Entry:
    if found := _ARCHIVE.fullmatch(unquote(package.get("conda").text())):
        name = _DISTRIBUTIONS.get(found["name"], canonical_name(found["name"]))
        build = _build(found["channel"], found["build"])
        return Entry(package.place, name, _specifier(f"=={found['version']}") or "", conda=build)
    address = package.get("pypi").text().removeprefix("direct+")
    if not address.partition("#")[0].endswith(".whl"):
        return Entry(package.place, None, location=address)
    try:
        wheel = parse_entry(address, package.place)
    except ValueError as error:
        raise UsageError(f"{package.place}: this is not the address of a wheel") from error
    return replace(wheel, location=None, index=address.rpartition("/")[0])


def read_environment(document: YamlNode) -> Lock:
    channels = [each.text() for each in document.get("channels").elements()]
    specs, pip = [], Requirements({})
    for dependency in document.get("dependencies").elements():
        if dependency.is_mapping:
            for line in dependency.get("pip").elements():
                pip.take(replace(item, place=line.place) for item in parse_requirements(line.text(), line.path, {}))
        else:
            specs.append(_spec(dependency))
    refuse_unread(pip.problems)
    by_name = {spec.name: spec for spec in specs}
    # pip runs last, and replaces what conda installed if its own pin says so.
    pinned_by_pip = {entry.name for entry in pip.entries if entry.specifier.startswith("==") and not entry.constraint}
    from_conda = (entry for entry in _conda_entries(by_name, channels) if entry.name not in pinned_by_pip)
    entries = (*from_conda, *pip.entries)
    problems = tuple(
        UnreadLine(spec.place, "this form of version is not read: pin one version, or a plain range")
        for spec in specs
        if spec.specifier is None and (spec.name in _TORCHES or in_stack(spec.name))
    )
    return Lock("environment.yml", document.path, by_markers(entries), entries, tuple(pip.sources), problems)


def _spec(node: YamlNode) -> _Spec:
    found = _SPEC.fullmatch(node.text().strip())
    rest = found and _VERSION_AND_BUILD.fullmatch(re.sub(r"(?<=[=<>,|]) +| +(?=[,|])", "", found["rest"].strip()))
    if not (found and rest):
        raise UsageError(f"{node.place}: conda would not take it for a package")
    keys = {"version": rest["version"], "build": rest["build"] or ""}
    keys |= {key: quoted or bare for key, quoted, bare in _KEY.findall(found["keys"] or "")}
    return _Spec(node.place, found["name"].lower(), _specifier(keys["version"]), keys["build"], found["channel"])


def _specifier(version: str) -> str | None:
    """To conda, `=2.5` and `2.5*` mean `2.5.*`."""
    if plain := re.fullmatch(r"=?([\d.]*?)(\.?\*)?", version):
        is_whole = plain[1].count(".") >= 2
        return plain[1] and (f"=={plain[1]}" if is_whole else f"=={plain[1]}.*")
    try:
        return str(SpecifierSet(re.sub(r"^=(?!=)", "==", version)))
    except InvalidSpecifier:
        return None


def _conda_entries(specs: Mapping[str, _Spec], channels: Sequence[str]) -> Iterator[Entry]:
    """The packages that only select a build of torch become part of its entry."""
    torches = [specs[name] for name in _TORCHES if name in specs]
    named = [spec.channel for spec in torches if spec.channel]
    # Channels such as nvidia's have no torch.
    channel = next(iter(named or [each for each in channels if _HAS_TORCH.search(each)]), "defaults")
    build = _selected(_build(channel, "".join(spec.build for spec in torches)), specs)
    for spec in specs.values():
        name = "torch" if spec in torches else _DISTRIBUTIONS.get(spec.name, canonical_name(spec.name))
        yield Entry(spec.place, name, spec.specifier or "", conda=build)
        if not torches and name in released_packages() and name != "triton":
            yield Entry(spec.place, "torch", conda=build)


def _build(channel: str, build: str) -> CondaBuild:
    name = CONDA_FORGE if CONDA_FORGE in channel else channel.rstrip("/").rpartition("/")[2]
    if cuda := _BUILD_CUDA.search(build):
        return CondaBuild(name, "cuda", f"{cuda[1]}.{cuda[2]}")
    return CondaBuild(name, "cuda" if re.search("cuda|gpu", build) else "cpu" if "cpu" in build else None)


def _selected(build: CondaBuild, specs: Mapping[str, _Spec]) -> CondaBuild:
    if build.cuda or build.backend == "cpu":
        return build
    if "cpuonly" in specs or "pytorch-cpu" in specs:
        return replace(build, backend="cpu")
    # Another channel's torch takes no notice of pytorch-cuda.
    if "pytorch-gpu" in specs or ("pytorch-cuda" in specs and build.channel == "pytorch"):
        build = replace(build, backend="cuda")
    for name in filter(specs.__contains__, _CUDA_SELECTORS):
        if pin := re.fullmatch(r"==(\d+\.\d+)[\d.*]*", specs[name].specifier or ""):
            return replace(build, cuda=pin[1], may_be_older=build.channel == CONDA_FORGE)
    return build
