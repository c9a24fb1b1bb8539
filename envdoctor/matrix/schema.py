"""The tables: their fields, the values that each takes, and their rows from the packs' files and a user's overlays.

Values end up in commands that people paste, so the patterns admit nothing that a shell would act on.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from envdoctor import catalogue
from envdoctor.entry_points import guarded
from envdoctor.errors import UsageError, did_you_mean
from envdoctor.model.variants import VARIANT
from envdoctor.toml import parse_toml
from envdoctor.validation import FieldKind, TextField, UserFile, Words, require_known, validate

FORMAT = 1
MAX_BYTES = 1 << 20
Row = dict[str, Any]
Rows = dict[str, Row]


class TableSpec(NamedTuple):
    description: str
    key_name: str
    key: TextField
    fields: Mapping[str, FieldKind]
    required: Sequence[str] = ()


PLATFORMS = ("linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-arm64", "macos-x86_64")

_N = "[0-9]{1,9}"
_DOTTED = rf"{_N}(\.{_N}){{0,3}}"
# As PEP 440 has it, `~=` needs two numbers, and only `==` and `!=` take a `.*`.
_RANGE = rf"((==|!=|<=|>=|<|>) ?{_DOTTED}|~= ?{_N}(\.{_N}){{1,3}})(\.?(post|dev|rc|a|b){_N})?"
_CLAUSE = rf"({_RANGE}|(==|!=) ?{_DOTTED}\.\*)"
_GFX = "gfx[0-9a-f]{3,4}"

PROSE = TextField(r"[^\x00-\x1f\x7f-\x9f]{1,500}", "one line of text")
_SPECIFIER = TextField(rf"{_CLAUSE}(, ?{_CLAUSE})*", ">=2.5,<2.7")
_MAJOR = TextField(_N, "13")
_MINOR = TextField(rf"{_N}\.{_N}", "12.6")
_DRIVER = TextField(_DOTTED, "560.28.03")
_BRANCH = TextField("[1-9][0-9]{2,3}", "580")
_PIN = TextField(rf"[a-z][a-z0-9-]*=={_DOTTED}(\.post{_N})?", "nvidia-cuda-nvcc-cu12==12.9.86")
_SM = TextField("sm_[1-9][0-9]{1,2}", "sm_90")
_GPU_NAME = TextField(r"[A-Za-z0-9][A-Za-z0-9 +.-]{0,60}", "RTX 5090")
_PLATFORM = TextField("|".join(PLATFORMS), "linux-aarch64")
_INDEX = TextField(r"https?://[A-Za-z0-9][A-Za-z0-9._:/%+-]{0,300}", "https://example.com/whl/cu126")
_ARCHS = Words(
    TextField(rf"([1-9][0-9]?\.[0-9]|(sm|compute)_[1-9][0-9]{{1,2}})[af]?(\+PTX)?|{_GFX}", "8.6 sm_90 12.0+PTX")
)
_WHEELS: dict[str, FieldKind] = {
    "pythons": dict.fromkeys(PLATFORMS, Words(TextField(rf"3\.{_N}[t+]?", "3.12 3.13t"))),
    "glibc": dict.fromkeys(PLATFORMS, _MINOR),
}


def _package(name: str) -> TableSpec:
    fields: dict[str, FieldKind] = {
        "torch": _SPECIFIER,
        "pins": dict.fromkeys(catalogue.released_packages(), _SPECIFIER),
        "requires_python": _SPECIFIER,
    }
    fields |= {"cuda": TextField(_DOTTED, "13"), "released_with": Words(_PIN), "any_build": bool}
    if driven := [vendor.archs for vendor in catalogue.vendors().values() if vendor.package == name]:
        fields["chips"] = Words(TextField("|".join(driven), "trn1 trn2"))
    key = TextField(rf"{_N}(\.{_N}){{0,5}}(\.post{_N})?", "0.20.1")
    return TableSpec(f"{name} releases, with their Pythons and pins", "version", key, fields | _WHEELS)


def read_table(name: str) -> Iterator[dict[str, Any]]:
    """Its file in each pack that has one. Any pack may add rows to any table."""
    for pack in catalogue.packs().values():
        if os.path.isfile(path := pack.path("tables", f"{name}.toml")):
            with guarded(pack.name), open(path, encoding="utf-8") as file:
                document = parse_toml(file.read())
                if "source" not in document.get(name, {}):
                    raise ValueError(f"{name}.toml has no table [{name}] with a source")
                yield document


@cache
def table_specs() -> Mapping[str, TableSpec]:
    """The tables that several packs fill, and then each pack's own, whose file begins with its schema."""
    specs = _shared_specs()
    folders = (folder for pack in catalogue.packs().values() for folder in pack.files("tables"))
    names = [file.removesuffix(".toml") for folder in folders for file in sorted(os.listdir(folder))]
    for name in (name for name in names if name not in specs):
        for schema in (file["schema"] for file in read_table(name) if "schema" in file):
            fields = {field: _kind(described) for field, described in schema["fields"].items()}
            key = fields.pop(schema["key"])
            assert isinstance(key, TextField)
            specs[name] = TableSpec(schema["description"], schema["key"], key, fields, schema.get("required", ()))
    return specs


def _kind(field: Any) -> FieldKind:
    if field == "flag":
        return bool
    text = TextField(field["pattern"], field["example"])
    return Words(text) if field.get("words") else text


def _shared_specs() -> dict[str, TableSpec]:
    packages = catalogue.released_packages()
    return {
        "torch": TableSpec(
            "torch releases on PyPI, with their Pythons, CUDA and triton",
            "version",
            TextField(rf"{_N}\.{_N}\.{_N}", "2.5.1"),
            {"cuda": _MINOR, "triton": _SPECIFIER, "triton_pythons": _SPECIFIER, "libraries": Words(_PIN), **_WHEELS},
            required=("pythons",),
        ),
        "builds": TableSpec(
            "torch's CUDA and ROCm variants, with the architectures compiled on each platform",
            "build",
            TextField(rf"{_N}\.{_N}(\.{_N})?\+{VARIANT}", "2.5+cu124"),
            {
                **dict.fromkeys(PLATFORMS, _ARCHS),
                "unverified": Words(_PLATFORM),
                "pythons": _SPECIFIER,
                "glibc": _MINOR,
                "index_url": _INDEX,
            },
        ),
        "conda-forge": TableSpec(
            "conda-forge's builds of torch, with the architectures compiled on each platform",
            "build",
            TextField(rf"{_N}\.{_N}\.{_N}\+(cpu|cu[0-9]{{3}})", "2.7.1+cu129"),
            {
                **dict.fromkeys(PLATFORMS, _ARCHS),
                "pythons": Words(TextField(rf"3\.{_N}t?", "3.12 3.13")),
                "glibc": _MINOR,
            },
            required=("pythons",),
        ),
        **{name: _package(name) for name in packages},
        "companions": TableSpec(
            "which torch a package needs, where its wheel does not say",
            "release",
            TextField(rf"({'|'.join(packages)}) {_DOTTED}", "torchcodec 0.2"),
            {
                "torch": _SPECIFIER,
                "built_with": TextField(_DOTTED, "2.15"),
                "cuda": _MINOR,
                "exact_cuda": bool,
                "glibc": _MINOR,
                "oldest_arch": _SM,
                "newest_arch": _SM,
                "note": PROSE,
            },
        ),
        "triton-targets": TableSpec(
            "each Triton's bundled ptxas, and the GPUs that its compiler knows",
            "version",
            TextField(_MINOR.pattern, "3.1"),
            {"ptxas": Words(_MINOR), "oldest_arch": _SM, "newest_arch": _SM, "missing_archs": Words(_SM)},
            required=("oldest_arch", "newest_arch"),
        ),
        "cuda": TableSpec(
            "CUDA toolkits, with their drivers, PTX, architectures and host compilers",
            "version",
            _MINOR,
            {
                "driver_linux": _DRIVER,
                "driver_windows": _DRIVER,
                "ptx": TextField(_MINOR.pattern, "8.5"),
                "max_gcc": _MAJOR,
                "max_clang": _MAJOR,
                "archs": _ARCHS,
                "ptxas_wheel": _PIN,
                "ptxas_path": TextField(r"(\w+/)+ptxas", "nvidia/cuda_nvcc/bin/ptxas"),
            },
        ),
        "driver-floors": TableSpec(
            "the oldest driver that runs builds of a CUDA major",
            "cuda",
            _MAJOR,
            {"linux": _DRIVER, "windows": _DRIVER},
        ),
        "drivers": TableSpec(
            "NVIDIA driver branches, with their CUDA and oldest GPU",
            "branch",
            _BRANCH,
            {"cuda": _MINOR, "oldest_arch": _SM, "compat_on": Words(_BRANCH)},
            required=("cuda", "oldest_arch"),
        ),
        "architectures": TableSpec(
            "NVIDIA architectures, with their first driver and the high bytes of their PCI device ids",
            "arch",
            _SM,
            {"first_driver": _DRIVER, "pci": Words(TextField("[0-9A-Fa-f]{2}", "2B 2C"))},
        ),
        "gpus": TableSpec(
            "GPU models and their architectures",
            "name",
            _GPU_NAME,
            {
                "arch": TextField("|".join(vendor.archs for vendor in catalogue.vendors().values()), "sm_90"),
                "datacenter": bool,
                "platform": _PLATFORM,
                "alias": _GPU_NAME,
            },
            required=("arch",),
        ),
        "instances": TableSpec(
            "cloud instance families and their GPUs",
            "family",
            TextField(r"[a-z0-9][a-z0-9_.-]{0,60}", "p5"),
            {"gpu": _GPU_NAME},
            required=("gpu",),
        ),
    }


class Store(dict[str, Rows]):
    """The raw rows of each table, parsed on first use."""

    def __missing__(self, name: str) -> Rows:
        rows: Rows = {}
        for table in (file[name] for file in read_table(name)):
            source = table.pop("source")
            rows |= {key: {"source": source, **row} for key, row in table.items()}
        return self.setdefault(name, rows)

    def add_overlay(self, path: str) -> None:
        """Raises a UsageError that says what is wrong with the file, and where."""
        try:
            # Opening a pipe would wait for its writer.
            if os.path.exists(path) and not os.path.isfile(path):
                raise UsageError("not a regular file")
            # Only the base name: sources appear in reports that people publish.
            self.add_tables(UserFile(path, MAX_BYTES).parse(), f"overlay {os.path.basename(path)}")
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error

    def add_tables(self, document: dict[str, Any], default_source: str) -> None:
        version = document.pop("format", FORMAT)
        if type(version) is not int or version < 1:
            raise UsageError(f"format must be a whole number, such as {FORMAT}")
        if version > FORMAT:
            raise UsageError(f"format {version} is newer than this envdoctor reads ({FORMAT}); upgrade envdoctor")
        for name, table in document.items():
            require_known(name, table_specs(), f"unknown table {name!r:.80}")
            if not isinstance(table, dict):
                example = f"[{name}.{table_specs()[name].key.example!r}]"
                raise UsageError(f"{name} must be a table of rows, such as {example}")
            if "source" in table:
                validate(table["source"], PROSE, f"{name}.source")
            source = table.pop("source", default_source)
            for key, fields in table.items():
                self._add_row(name, key, fields, source)
        for family in document.get("instances", ()):
            gpu = self["instances"][family]["gpu"]
            require_known(gpu, self["gpus"], f'instances."{family}".gpu: unknown GPU {gpu!r}')

    def _add_row(self, name: str, key: str, fields: object, source: str) -> None:
        """Of an existing row, only the given fields change. A field that is itself a table is merged by its keys."""
        spec, place = table_specs()[name], f'{name}."{key:.80}"'
        if not isinstance(fields, dict) or not re.fullmatch(spec.key.pattern, key):
            example = f'[{name}."{spec.key.example}"]'
            raise UsageError(f"{place}: a row is a table named by its {spec.key_name}, in quotes: {example}")
        validate(fields, {**spec.fields, "source": PROSE}, place)
        missing = [field for field in spec.required if field not in fields]
        if missing and key not in self[name]:
            raise UsageError(f"{place}: a new row needs {' and '.join(missing)}{did_you_mean(key, self[name])}")
        row = self[name].setdefault(key, {})
        for field, value in {"source": source, **fields}.items():
            row[field] = row.get(field, {}) | value if isinstance(value, dict) else value
