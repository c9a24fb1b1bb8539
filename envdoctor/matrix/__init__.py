"""The compatibility matrix: typed questions to the packs' tables. What they do not know is None or empty."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache

from envdoctor import catalogue
from envdoctor.matrix.archs import expand_archs, parse_sm
from envdoctor.matrix.gpu_names import GpuNames
from envdoctor.matrix.rows import (
    CudaRelease,
    DriverBranch,
    GpuModel,
    PackageRelease,
    Table,
    TorchBuild,
    TorchRelease,
    TritonRelease,
    pythons_of,
    record,
)
from envdoctor.matrix.schema import PLATFORMS, Row, Store, table_specs
from envdoctor.model.fix import CONDA_FORGE
from envdoctor.model.versions import (
    base_version,
    canonical_name,
    major,
    minor,
    public,
    release,
    release_order,
    release_satisfies,
)
from envdoctor.validation import words

# Branches are numbered in fives; Windows drivers take the numbers in between (551.61 is R550).
_BRANCH_WIDTH = 5
# Bounded, since each answer keeps its matrix alive.
_cached_once = lru_cache(maxsize=1)
_cached = lru_cache(maxsize=256)


def load_matrix(overlays: Sequence[str] = ()) -> "Matrix":
    """The built-in tables under the given overlay files, later ones on top. Raises UsageError for a bad file."""
    store = Store()
    for path in overlays:
        store.add_overlay(path)
    return Matrix(store)


class Matrix:
    """Safe to share between threads: at worst two of them expand the same rows, with equal results."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @_cached_once
    def torch_releases(self) -> tuple[TorchRelease, ...]:
        """Newest first."""
        rows = self._newest_first("torch")
        return tuple(
            record(TorchRelease, row, version=key, pythons=pythons_of(row), libraries=words(row.get("libraries")))
            for key, row in rows
        )

    def torch_release(self, version: str) -> TorchRelease | None:
        """The release that a version belongs to, or else the newest of its minor. Local tags are ignored."""
        wanted = release(version)
        series = [listed for listed in self.torch_releases() if release(listed.version)[:2] == wanted[:2]]
        exact = [listed for listed in series if release(listed.version) == wanted[:3]]
        return next(iter(exact or series), None)

    @_cached
    def torch_builds(self, version: str | None = None) -> tuple[TorchBuild, ...]:
        """Every variant on every platform, of the release that `torch_release` finds, or of all, newest first."""
        if version is None:
            return tuple(build for listed in self.torch_releases() for build in self.torch_builds(listed.version))
        listed = self.torch_release(version)
        return tuple(listed.builds(self.rows("builds"))) if listed else ()

    def conda_forge_builds(self) -> tuple[TorchBuild, ...]:
        builds: list[TorchBuild] = []
        for key, row in self.rows("conda-forge").items():
            version, _, variant = key.partition("+")
            builds += (TorchBuild.of(version, variant, on, words(row["pythons"]), row) for on in PLATFORMS if on in row)
        return tuple(build._replace(channel=CONDA_FORGE) for build in builds)

    def package_names(self) -> tuple[str, ...]:
        """The packages that `package_releases` knows."""
        return tuple(catalogue.released_packages())

    @_cached
    def package_releases(self, name: str) -> tuple[PackageRelease, ...]:
        """Newest first; empty for a package that the matrix does not cover."""
        name = canonical_name(name)
        if name not in catalogue.released_packages():
            return ()
        rules, releases = self.rows("companions"), []
        for version, row in self._newest_first(name):
            rule = rules.get(f"{name} {base_version(version)}") or rules.get(f"{name} {minor(version)}") or {}
            releases.append(PackageRelease.of(name, version, row, rule, self.torch_builds))
        return tuple(releases)

    def package_release(self, name: str, version: str) -> PackageRelease | None:
        """That very release; a local tag is ignored."""
        return next((listed for listed in self.package_releases(name) if listed.version == public(version)), None)

    def companion_for(self, name: str, torch_version: str) -> PackageRelease | None:
        """The newest release that suits this torch, preferring one built for its variant ('2.14.1+cu126')."""
        if name == "triton":
            torch = self.torch_release(torch_version)
            pin = torch.triton if torch else None
            return next((r for r in self.package_releases(name) if pin and release_satisfies(r.version, pin)), None)
        suitable = [r for r in self.package_releases(name) if r.torch and release_satisfies(torch_version, r.torch)]
        variant = torch_version.partition("+")[2]
        return next(iter([listed for listed in suitable if variant in listed.variants] or suitable), None)

    def triton_release(self, version: str) -> TritonRelease | None:
        series = minor(version)
        row = self.rows("triton-targets").get(series)
        if row is None:
            return None
        ptxas, missing = words(row.get("ptxas")), words(row.get("missing_archs"))
        return TritonRelease(series, ptxas, row["oldest_arch"], row["newest_arch"], missing)

    @_cached_once
    def cuda_releases(self) -> tuple[CudaRelease, ...]:
        """Newest first."""
        rows = self._newest_first("cuda")
        return tuple(
            record(CudaRelease, row, version=key, archs=expand_archs(words(row.get("archs")))) for key, row in rows
        )

    def cuda_release(self, version: str) -> CudaRelease | None:
        return next((cuda for cuda in self.cuda_releases() if cuda.version == minor(version)), None)

    def minimum_driver(self, cuda_version: str, windows: bool = False) -> str | None:
        """The oldest driver that runs this CUDA's cubins, by minor-version compatibility."""
        row = self.rows("driver-floors").get(major(cuda_version), {})
        return row.get("windows" if windows else "linux")

    @_cached_once
    def driver_branches(self) -> tuple[DriverBranch, ...]:
        """Newest first."""
        rows = self._newest_first("drivers")
        return tuple(
            record(DriverBranch, row, branch=int(key), compat_on=words(row.get("compat_on"))) for key, row in rows
        )

    def driver_branch(self, version: str) -> DriverBranch | None:
        """The branch of a Linux or Windows driver; between two listed branches, the older one."""
        branches = self.driver_branches()
        number = next(iter(release(version)), 0)
        if number >= branches[0].branch + _BRANCH_WIDTH:
            return None
        return next((branch for branch in branches if branch.branch <= number), None)

    def first_driver(self, arch: str | None) -> str | None:
        """The oldest driver that knows this architecture."""
        sm = parse_sm(arch or "")
        return self.rows("architectures").get(f"sm_{sm.number}", {}).get("first_driver") if sm else None

    def gpus(self) -> tuple[GpuModel, ...]:
        return tuple(self._gpu_names.models.values())

    def find_gpus(self, name: str) -> tuple[GpuModel, ...]:
        """What a product name, an architecture or a cloud instance type can mean: none, one, or several."""
        return self._gpu_names.find(name)

    def nearest_gpu_names(self, name: str) -> list[str]:
        return self._gpu_names.nearest(name)

    def arch_of_pci_device(self, device_id: int) -> str | None:
        """An NVIDIA GPU's architecture, inferred from the high byte of its PCI device id."""
        for arch, row in self.rows("architectures").items():
            if any(int(byte, 16) == device_id >> 8 for byte in words(row.get("pci"))):
                return arch
        return None

    def rows(self, table: str) -> Mapping[str, Row]:
        """By key, overlays included."""
        return self._store[table]

    def tables(self) -> Iterator[Table]:
        """Each as it is written, overlays included."""
        for name, spec in table_specs().items():
            rows = [
                {spec.key_name: key, **{field: row[field] for field in (*spec.fields, "source") if field in row}}
                for key, row in self.rows(name).items()
            ]
            yield Table(name, spec.description, rows)

    @cached_property
    def _gpu_names(self) -> GpuNames:
        return GpuNames(self._store["gpus"], self._store["instances"], self._store["architectures"])

    def _newest_first(self, table: str) -> list[tuple[str, Row]]:
        return sorted(self.rows(table).items(), key=lambda item: release_order(item[0]), reverse=True)
