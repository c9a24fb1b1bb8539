"""Expanding the compact rows of torch and its companions into releases and builds."""

import re
from collections.abc import Iterator, Sequence

from envdoctor import catalogue
from envdoctor.matrix.archs import expand_archs
from envdoctor.matrix.rows import PackageRelease, TorchBuild, TorchRelease
from envdoctor.matrix.schema import PLATFORMS
from envdoctor.matrix.store import Row, Rows
from envdoctor.model.fix import CONDA_FORGE, TORCH_INDEX
from envdoctor.model.variants import release_of_variant
from envdoctor.model.versions import base_version, minor, release, release_satisfies
from envdoctor.validation import words

# pytorch/pytorch#107302 and #132179
_NUMPY2_FROM = (2, 3)
_NUMPY2_ON_WINDOWS_FROM = (2, 4, 1)
# PyPI's aarch64 wheel was a CPU build until its METADATA began to ask for NVIDIA's libraries.
_PYPI_AARCH64_HAS_CUDA_FROM = (2, 11)


def _pythons(row: Row) -> dict[str, tuple[str, ...]]:
    return {platform: words(pythons) for platform, pythons in row.get("pythons", {}).items()}


def torch_release_of(version: str, row: Row) -> TorchRelease:
    return TorchRelease(
        version=version,
        cuda=row.get("cuda"),
        triton=row.get("triton"),
        triton_pythons=row.get("triton_pythons"),
        numpy2=release(version) >= _NUMPY2_FROM,
        numpy2_windows=release(version) >= _NUMPY2_ON_WINDOWS_FROM,
        pythons=_pythons(row),
        glibc=row.get("glibc", {}),
        source=row["source"],
    )


def builds_of(torch: TorchRelease, table: Rows) -> Iterator[TorchBuild]:
    """The CPU build and PyPI's build on each platform, and the variants listed for this minor or this patch."""
    variants: Rows = {}
    for prefix in (f"{minor(torch.version)}+", f"{torch.version}+"):
        for key, row in table.items():
            if key.startswith(prefix):
                variant = key.removeprefix(prefix)
                variants[variant] = {**variants.get(variant, {}), **row}
    for platform in PLATFORMS:
        if platform in torch.pythons:
            on_pypi = _variant_on_pypi(torch, platform)
            listed = [variant for variant, row in variants.items() if platform in row]
            for variant in dict.fromkeys(["cpu", *listed, on_pypi]):
                yield _build(torch, platform, variant, variants.get(variant, {}), variant == on_pypi)


def _variant_on_pypi(torch: TorchRelease, platform: str) -> str:
    has_cuda = platform == "linux-x86_64" or (
        platform == "linux-aarch64" and release(torch.version) >= _PYPI_AARCH64_HAS_CUDA_FROM
    )
    return f"cu{torch.cuda.replace('.', '')}" if has_cuda and torch.cuda else "cpu"


def _build(torch: TorchRelease, platform: str, variant: str, row: Row, on_pypi: bool) -> TorchBuild:
    pythons = torch.pythons[platform]
    if "pythons" in row:
        pythons = tuple(python for python in pythons if release_satisfies(python, row["pythons"]))
    return TorchBuild(
        version=torch.version,
        variant=variant,
        platform=platform,
        pythons=pythons,
        glibc=row.get("glibc", torch.glibc.get(platform)) if platform.startswith("linux") else None,
        archs=expand_archs(words(row.get(platform))),
        on_pypi=on_pypi,
        index_url=None if on_pypi else row.get("index_url", f"{TORCH_INDEX}/{variant}"),
        cuda=release_of_variant(variant, "cuda"),
        verified=platform not in words(row.get("unverified")),
        source=row.get("source", torch.source),
    )


def conda_forge_builds(table: Rows) -> Iterator[TorchBuild]:
    for key, row in table.items():
        version, _, variant = key.partition("+")
        for platform in (platform for platform in PLATFORMS if platform in row):
            yield TorchBuild(
                version=version,
                variant=variant,
                platform=platform,
                pythons=words(row["pythons"]),
                glibc=row.get("glibc") if platform.startswith("linux") else None,
                archs=expand_archs(words(row[platform])),
                on_pypi=False,
                index_url=None,
                cuda=release_of_variant(variant, "cuda"),
                verified=True,
                source=row["source"],
                channel=CONDA_FORGE,
            )


def companion_rule(name: str, version: str, rules: Rows) -> Row:
    """The hand-kept rule for this very release, or else for its minor."""
    return rules.get(f"{name} {base_version(version)}") or rules.get(f"{name} {minor(version)}") or {}


def built_with(row: Row, rule: Row) -> str:
    """The torch that a package was released beside: unless a rule says otherwise, the oldest that it accepts."""
    oldest = re.search(r"(?:==|>=|~=) ?([0-9]+(?:\.[0-9]+)*)", row.get("torch") or rule.get("torch", ""))
    return str(rule.get("built_with", oldest[1] if oldest else ""))


def package_release_of(name: str, version: str, row: Row, rule: Row, torch: Sequence[TorchBuild]) -> PackageRelease:
    """`torch` holds the builds of the release that the package was built with."""
    traits = catalogue.released_packages()[name]
    # A Linux wheel that names no glibc is pure Python: one file serves every variant.
    is_pure = "glibc" not in row and any(python.endswith("+") for python in _pythons(row).get("linux-x86_64", ()))
    kinds = () if is_pure else traits.indexed
    pypi_cuda = next((build.cuda for build in torch if build.on_pypi and build.cuda), None)
    return PackageRelease(
        name=name,
        version=version,
        torch=rule.get("torch", row.get("torch")),
        declared="torch" in row and "torch" not in rule,
        pythons=_pythons(row),
        requires_python=row.get("requires_python"),
        glibc={platform: rule.get("glibc", tagged) for platform, tagged in row.get("glibc", {}).items()},
        pins=row.get("pins", {}),
        per_variant=bool(kinds),
        variants=tuple(dict.fromkeys(b.variant for b in torch if b.verified and b.backend in kinds)),
        cuda=rule.get("cuda", row.get("cuda", pypi_cuda if traits.follows_pypi_cuda and not is_pure else None)),
        exact_cuda=rule.get("exact_cuda", False),
        oldest_arch=rule.get("oldest_arch", traits.oldest_arch),
        newest_arch=rule.get("newest_arch"),
        released_with=words(row.get("released_with")),
        note=rule.get("note"),
        chips=words(row.get("chips")),
        any_build=row.get("any_build", False),
        source=f"{row['source']}; {rule['source']}" if rule else row["source"],
    )
