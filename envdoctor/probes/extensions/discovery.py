"""Finds the distributions whose libraries link to torch, and reads what they say of their build."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal
from urllib.parse import unquote

from envdoctor.catalogue import in_stack
from envdoctor.model.extensions import BuiltFor, exact_pin, tagged_build, tagged_torch
from envdoctor.model.variants import Backend
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.loading.linking import TORCH_LIBRARY, Binary, Loader
from envdoctor.probes.packages import conda_packages, read_version_file
from envdoctor.probes.records import Record, Records

_RECORDED_TORCH = re.compile(r'"torch":\s*"(\d+\.\d+\.\d+)')
_WHEEL_VERSION = re.compile(r'"url":\s*"[^"]*/[^"/-]+-([^"/-]+)-[^"/]*\.whl')
_CONDA_PIN = re.compile(r'"(?:pytorch|libtorch) (?:=?=?(\d+\.\d+)[^"|]*|>=(\d+\.\d+)[^",]*,<\d+\.\d+[^"]*)"')
_CUDA_CHECKS = {"torchvision": "extension.py", "torchaudio": "_extension/utils.py"}
# They are built against the torch that they pin. Another package may have been rebuilt here, with its old pin.
_PIN_AT_BUILD = ("torchvision", "torchaudio", "torchtext", "xformers", "vllm")
_LOADS_A_LIBRARY = re.compile(r"load_library|CDLL|import\b.*\b(_C|_ext)\w*|from \S*\b(_C|_ext)\w* import")
_TRY = re.compile(r"^( *)try:\n((?:\1 .*\n|\n)*)\1except.*\n((?:\1 .*\n|\n)*)", re.MULTILINE)

_NEVER_LINKED = re.compile(r"torch|numpy|(pytorch-)?triton.*|nvidia-(cu|nv|nccl|npp).*|rocm-sdk-.*|amd-torch.*")
_PYTHON_TAG = re.compile(r"\.(?:cpython-|cp)(\d+t?)m?-")
_TELLING_NAME = re.compile(r"torch|cuda|[/\\]_C\b|ops|kernel|_ext\b")
_OWN_LIBTORCH = re.compile(r"[/\\](?:lib)?torch_cpu")
_CHECKOUT = re.compile(r'"url":\s*"file://([^"]+)"')
# SciPy alone has over a hundred libraries. Of a package that does not ask for torch, the likeliest few are opened.
_SAMPLE = 3
_MOST_FOLDERS = 100


class LinkedPackage:
    """A distribution that links to torch. Of all that it `shipped`, its `libraries` do. They lie under `root`."""

    def __init__(
        self, examination: Examination, record: Record, root: str, libraries: dict[str, Binary], shipped: Sequence[str]
    ) -> None:
        self._host, self._prefix, self._record = examination.host, examination.python.prefix, record
        self.name, self.libraries, self.shipped = record.name, libraries, shipped
        top = os.path.relpath(min(libraries, key=len), root).partition(os.sep)[0]
        own = f"{root}/{self.name.replace('-', '_')}"
        self._folder = own if self._host.is_dir(own) else f"{root}/{top}"
        wheel = _WHEEL_VERSION.search(unquote(self._record.about.file("direct_url.json")))
        self._versions = {
            "its version": self._record.version,
            "its version.py": read_version_file(self._host, f"{self._folder}/version.py").get("__version__", ""),
            "the name of its wheel": wheel[1] if wheel else "",
        }

    def built_for(self) -> BuiltFor | None:
        if recorded := _RECORDED_TORCH.search(self.source("cpp_lib.json")):
            return BuiltFor(recorded[1], "its cpp_lib.json")
        tags = (tagged_torch(version, source) for source, version in self._versions.items())
        pin = self._conda_pin if self._record.about.installer == "conda" else self._wheel_pin
        return next(filter(None, tags), None) or pin()

    def build(self) -> tuple[Backend | None, str | None]:
        return next((tagged for tagged in map(tagged_build, self._versions.values()) if tagged[0]), (None, None))

    def cuda_check(self) -> Literal["major", "minor"] | None:
        path = _CUDA_CHECKS.get(self.name)
        said = re.search(r"compiled with different CUDA (major )?versions", self.source(path)) if path else None
        if said is None:
            return None
        return "major" if said[1] else "minor"

    def source(self, path: str) -> str:
        return self._host.read_text(f"{self._folder}/{path}", 1 << 18) or ""

    def _conda_pin(self) -> BuiltFor | None:
        for package in conda_packages(self._host, self._prefix):
            if package.name.replace("_", "-") in (self.name, f"py{self.name}"):
                pin = _CONDA_PIN.search(self._host.read_text(package.record) or "")
                return BuiltFor(pin[1] or pin[2], "its conda record") if pin else None
        return None

    def _wheel_pin(self) -> BuiltFor | None:
        requirement = self._record.distribution.requirement_on("torch")
        if requirement and (self.name in _PIN_AT_BUILD or "manylinux" in self._record.about.file("WHEEL")):
            return exact_pin(requirement.specifier, "its requirement")
        return None


def survives_a_failed_load(source: str) -> bool:
    """Whether it loads a library in a `try` whose handler raises nothing."""
    blocks = _TRY.findall(source + "\n")
    return any(_LOADS_A_LIBRARY.search(body) and "raise" not in handler for _, body, handler in blocks)


def linked_packages(examination: Examination, records: Records, loader: Loader) -> Iterator[LinkedPackage]:
    tag = examination.python.tag.replace(".", "")
    for name, record in records.by_name.items():
        if _NEVER_LINKED.fullmatch(name):
            continue
        root, shipped = libraries_of(examination.host, records, record)
        own = [path for path in shipped if f".libs{os.sep}" not in path and _PYTHON_TAG.findall(path) in ([], [tag])]
        if not (record.distribution.requirement_on("torch") or in_stack(name)):
            sample = sorted(own, key=lambda path: not _TELLING_NAME.search(path, len(root)))[:_SAMPLE]
            own = own if _linking(sample, loader) else []
        # One that brings its own libtorch does not use the installed one.
        if (libraries := _linking(own, loader)) and not any(map(_OWN_LIBTORCH.search, shipped)):
            yield LinkedPackage(examination, record, root, libraries, shipped)


def _linking(paths: list[str], loader: Loader) -> dict[str, Binary]:
    files = {path: loader.read(path) for path in paths}
    return {path: file for path, file in files.items() if file and any(map(TORCH_LIBRARY.fullmatch, file.needed))}


def libraries_of(host: Host, records: Records, record: Record) -> tuple[str, tuple[str, ...]]:
    """The folder that its modules are imported from, and its shared objects."""
    if shipped := records.shared_objects(record.name):
        return record.root, shipped
    # Eggs and editable installs do not list their libraries.
    roots = [record.root]
    if record.metadata.endswith(".dist-info"):
        checkout = _CHECKOUT.search(record.about.file("direct_url.json")) if ".pth," in record.text else None
        if not checkout:
            return record.root, ()
        roots = [unquote(checkout[1]) + folder for folder in ("", "/src", "/python")]
    listed = (record.about.file("top_level.txt") or record.name).replace("-", "_").split()
    for root in roots:
        if found := [path for module in filter(str.isidentifier, listed) for path in _libraries_in(host, root, module)]:
            return root, tuple(found)
    return record.root, ()


def _libraries_in(host: Host, root: str, module: str) -> Iterator[str]:
    if not root.endswith("-packages"):
        yield from (f"{root}/{name}" for name in host.list_dir(root, f"{module}.*so"))
    folders = [f"{root}/{module}"]
    for folder in islice(folders, _MOST_FOLDERS):
        for name in host.list_dir(folder):
            if name.endswith((".so", ".pyd")):
                yield os.path.join(folder, name)
            elif "." not in name and name not in ("__pycache__", "build", "tests"):
                folders.append(os.path.join(folder, name))
