"""Every package of an environment at one moment: what it takes to install it again, its files and its requirements."""

import base64
import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import default_environment

from envdoctor.model.python import Distribution
from envdoctor.model.variants import VENDOR_TRITONS, parse_variant
from envdoctor.model.versions import canonical_name, minor
from envdoctor.probes.records import Record
from envdoctor.repair.changes import Installed, Need
from envdoctor.repair.environment import Environment

# These carry no local tag, yet PyPI has another build of them, or none.
_FROM_TORCHS_INDEX = (*VENDOR_TRITONS, "xformers")
_PUBLIC_CHANNEL = re.compile(r"https://conda\.anaconda\.org/([\w.-]+)/[\w-]+/[^/]+")
_METADATA_FOLDERS = (".dist-info", ".egg-info")


class RecordedFile(NamedTuple):
    size: int | None
    # In hexadecimal from conda, and in base64 from a wheel.
    sha256: str | None


class Inventory:
    """Everything is read at once, so that it still describes that moment after an installer has run."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        version = environment.python.version
        self._markers = {name: str(value) for name, value in default_environment().items()}
        self._markers |= {"python_full_version": version, "python_version": minor(version)}
        self.packages: dict[str, Installed] = {}
        # By key, then by absolute path. Bytecode is left out.
        self.files: dict[str, dict[str, RecordedFile]] = {}
        self.needs: dict[str, list[Need]] = {}
        records = os.path.join(environment.prefix, "conda-meta")
        for name in environment.host.list_dir(records, "*-*-*.json"):
            self._add_conda_package(os.path.join(records, name))
        self._conda_keys = {path: key for key, files in self.files.items() for path in files}
        self._provided_by_conda: dict[str, str] = {}
        for folder in reversed(environment.package_folders):
            for name in environment.host.list_dir(folder):
                # pip puts a tilde before what it has moved aside.
                if name.endswith((*_METADATA_FOLDERS, ".egg-link")) and not name.startswith("~"):
                    self._add_distribution(os.path.join(folder, name))
        for holder, needs in self.needs.items():
            self.needs[holder] = [replace(need, key=self.key_of(need.key)) for need in needs]
        self._note_torchs_index()

    def recorded_files(self) -> set[str]:
        return {path for files in self.files.values() for path in files}

    def unowned_files(self) -> set[str]:
        """Those in the folders for packages that no package lists."""
        found: set[str] = set()
        for top in self._environment.package_folders:
            for folder, _, names in os.walk(top):
                found.update(os.path.join(folder, name) for name in names if not name.endswith(".pyc"))
        return found - self.recorded_files()

    def contents(self, key: str) -> set[str]:
        """A package's files but the empty ones, such as the `nvidia/__init__.py` that each of NVIDIA's wheels has."""
        return {path for path, recorded in self.files.get(key, {}).items() if recorded.size != 0}

    def lacks_files(self, key: str) -> bool:
        return not all(map(os.path.lexists, self.contents(key)))

    def key_of(self, distribution: str) -> str:
        """A wheel that requires torch may be served by conda's pytorch."""
        if distribution in self.packages:
            return distribution
        return self._provided_by_conda.get(distribution, distribution)

    def sharing_files_with(self, key: str) -> set[str]:
        own = self.contents(key)
        return {other for other, files in self.files.items() if other != key and not own.isdisjoint(files)}

    def edited_file(self, key: str) -> str | None:
        """One that was written after the package was installed, and not by another package."""
        installed = self.packages[key].mtime
        if not installed:
            return None
        for path, recorded in self.files[key].items():
            status = self._environment.host.stat(path)
            if status is None or status.st_mtime_ns <= installed or os.path.dirname(path).endswith(_METADATA_FOLDERS):
                continue
            is_shared = any(path in files for other, files in self.files.items() if other != key)
            if not is_shared and _differs(path, status.st_size, recorded):
                return path
        return None

    def _add_conda_package(self, path: str) -> None:
        name, version, build = os.path.basename(path).removesuffix(".json").rsplit("-", 2)
        package = Installed(name, version, conda_build=build, mtime=self._mtime(path))
        files: dict[str, RecordedFile] = {}
        needs: list[Need] = []
        # A record that was cut short still names its package.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            record = json.loads(Path(path).read_bytes())
            if channel := _PUBLIC_CHANNEL.fullmatch(record.get("url") or ""):
                package = replace(package, conda_channel=channel[1])
            needs = [_conda_need(spec) for spec in record.get("depends", ())]
            files = dict(_conda_files(self._environment.prefix, record))
        self.packages[package.key], self.files[package.key], self.needs[package.key] = package, files, needs

    def _add_distribution(self, path: str) -> None:
        stem, _, kind = os.path.basename(path).rpartition(".")
        key = canonical_name(stem if kind == "egg-link" else stem.partition("-")[0])
        if self._conda_keys and kind != "egg-link" and self._read(path, "INSTALLER").strip() in ("conda", ""):
            for listed in (path, os.path.join(path, "METADATA"), os.path.join(path, "PKG-INFO")):
                if listed in self._conda_keys:
                    self._provided_by_conda[key] = self._conda_keys[listed]
            return
        record = Record(self._environment.host, Distribution(key, ""), path)
        if kind == "egg-link":
            package = Installed(key, "", origin="an editable install")
        elif kind == "egg-info" or (record.about.header("version") and record.text):
            version = record.about.version
            variant = parse_variant(version.partition("+")[2])
            finished = self._mtime(path if kind == "egg-info" else os.path.join(path, "INSTALLER"))
            package = Installed(key, version, self._origin(path), variant.name if variant else None, mtime=finished)
        else:
            # Half written or half removed. No installer can uninstall it, so its files count as nobody's.
            return
        self.packages[key] = package
        self.files[key] = dict(_wheel_files(record))
        self.needs[key] = [Need(each.name, each.specifier) for each in record.about.requirements(self._markers)]

    def _note_torchs_index(self) -> None:
        torch = self.packages.get("torch")
        for key, package in self.packages.items():
            if torch and not package.variant and key in _FROM_TORCHS_INDEX:
                self.packages[key] = replace(package, variant=torch.variant)

    def _read(self, folder: str, name: str) -> str:
        return self._environment.host.read_text(os.path.join(folder, name)) or ""

    def _mtime(self, path: str) -> int:
        status = self._environment.host.stat(path)
        return status.st_mtime_ns if status else 0

    def _origin(self, path: str) -> str | None:
        if not (text := self._read(path, "direct_url.json")):
            return None
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            origin = json.loads(text)
            # A URL can hold a password or a token.
            url = re.sub(r"(?<=//)[^/]*@|\?.*", "", origin["url"])
            commit = origin.get("vcs_info", {}).get("commit_id")
            editable = "editable, " if origin.get("dir_info", {}).get("editable") else ""
            return f"{editable}from {url}" + (f" at {commit}" if commit else "")
        return "from a URL"


def _wheel_files(record: Record) -> Iterator[tuple[str, RecordedFile]]:
    for entry in record.entries():
        if entry.path and not entry.path.endswith(".pyc"):
            sha256 = entry.digest.removeprefix("sha256=") if entry.digest.startswith("sha256=") else None
            yield record.absolute(entry.path), RecordedFile(entry.size, sha256)


def _conda_files(prefix: str, record: dict[str, Any]) -> Iterator[tuple[str, RecordedFile]]:
    details = {each["_path"]: each for each in record.get("paths_data", {}).get("paths", ())}
    for name in record.get("files", ()):
        if not name.endswith(".pyc"):
            detail = details.get(name, {})
            # Any other size is from before the prefix was written into the file.
            size = 0 if detail.get("size_in_bytes") == 0 else None
            yield os.path.normpath(os.path.join(prefix, name)), RecordedFile(size, detail.get("sha256_in_prefix"))


def _conda_need(spec: str) -> Need:
    """`NAME [VERSIONS [BUILD]]`, where a version without an operator is an exact one, or a pattern."""
    name, versions, build = [*spec.split(), "*", "*"][:3]
    specifiers = "" if versions == "*" else re.sub(r"(^|[,|])(?=\d)", r"\1==", versions)
    return Need(f"conda:{name}", specifiers, build)


def _differs(path: str, size: int, recorded: RecordedFile) -> bool:
    if recorded.size is not None and size != recorded.size:
        return True
    if recorded.sha256 is None or not os.path.isfile(path):
        return False
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return recorded.sha256 not in (digest.hexdigest(), base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode())
