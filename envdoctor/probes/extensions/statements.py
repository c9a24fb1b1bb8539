"""What a package's own files say of the torch, the CUDA and the NumPy that it was built for."""

import os
import re
from typing import Literal
from urllib.parse import unquote

from envdoctor.model.extensions import BuiltFor, exact_pin, tagged_build, tagged_torch
from envdoctor.model.variants import Backend
from envdoctor.probes.examination import Examination
from envdoctor.probes.extensions.discovery import Linked
from envdoctor.probes.host import Host
from envdoctor.probes.metadata import conda_packages, read_version_file

_RECORDED_TORCH = re.compile(r'"torch":\s*"(\d+\.\d+\.\d+)')
_WHEEL_VERSION = re.compile(r'"url":\s*"[^"]*/[^"/-]+-([^"/-]+)-[^"/]*\.whl')
_CONDA_PIN = re.compile(r'"(?:pytorch|libtorch) (?:=?=?(\d+\.\d+)[^"|]*|>=(\d+\.\d+)[^",]*,<\d+\.\d+[^"]*)"')
_CUDA_CHECKS = {"torchvision": "extension.py", "torchaudio": "_extension/utils.py"}
# They are built against the torch that they pin. Another package may have been rebuilt here, with its old pin.
_PIN_AT_BUILD = ("torchvision", "torchaudio", "torchtext", "xformers", "vllm")
_LOADS_A_LIBRARY = re.compile(r"load_library|CDLL|import\b.*\b(_C|_ext)\w*|from \S*\b(_C|_ext)\w* import")
_TRY = re.compile(r"^( *)try:\n((?:\1 .*\n|\n)*)\1except.*\n((?:\1 .*\n|\n)*)", re.MULTILINE)
_CORE = b"core._multiarray_umath"


class BuildStatements:
    def __init__(self, examination: Examination, package: Linked) -> None:
        self._host, self._prefix, self._record = examination.host, examination.python.prefix, package.record
        top = os.path.relpath(min(package.libraries, key=len), package.root).partition(os.sep)[0]
        own = f"{package.root}/{self._record.name.replace('-', '_')}"
        self._folder = own if self._host.is_dir(own) else f"{package.root}/{top}"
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
        path = _CUDA_CHECKS.get(self._record.name)
        said = re.search(r"compiled with different CUDA (major )?versions", self.source(path)) if path else None
        if said is None:
            return None
        return "major" if said[1] else "minor"

    def source(self, path: str) -> str:
        return self._host.read_text(f"{self._folder}/{path}", 1 << 18) or ""

    def _conda_pin(self) -> BuiltFor | None:
        for package in conda_packages(self._host, self._prefix):
            if package.name.replace("_", "-") in (self._record.name, f"py{self._record.name}"):
                pin = _CONDA_PIN.search(self._host.read_text(package.record) or "")
                return BuiltFor(pin[1] or pin[2], "its conda record") if pin else None
        return None

    def _wheel_pin(self) -> BuiltFor | None:
        requirement = self._record.distribution.requirement_on("torch")
        if requirement and (self._record.name in _PIN_AT_BUILD or "manylinux" in self._record.about.file("WHEEL")):
            return exact_pin(requirement.specifier, "its requirement")
        return None


def survives_a_failed_load(source: str) -> bool:
    """Whether it loads a library in a `try` whose handler raises nothing."""
    blocks = _TRY.findall(source + "\n")
    return any(_LOADS_A_LIBRARY.search(body) and "raise" not in handler for _, body, handler in blocks)


def numpy_major(host: Host, path: str) -> int | None:
    """None if it does not use NumPy's C interface."""
    with host.mapped(path) as library:
        first = -1 if library is None else library.find(_CORE)
        if library is None or first < 0:
            return None
        # A build for NumPy 2 has both names, side by side.
        return 2 if library.find(b"numpy._" + _CORE, max(first - 7, 0)) >= 0 else 1
