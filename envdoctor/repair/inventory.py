"""Every package of an environment at one moment: what it takes to install it again, its files and its requirements."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.markers import default_environment

from envdoctor.model.python import Distribution
from envdoctor.model.variants import VENDOR_TRITONS, parse_variant
from envdoctor.model.versions import canonical_name, minor
from envdoctor.probes.packages import CondaPackage, conda_packages
from envdoctor.probes.records import Record, RecordEntry, record_digest
from envdoctor.repair.changes import Installed, Need
from envdoctor.repair.environment import Environment

# These carry no local tag, yet PyPI has another build of them, or none.
_FROM_TORCHS_INDEX = (*VENDOR_TRITONS, "xformers")
_PUBLIC_CHANNEL = re.compile(r"https://conda\.anaconda\.org/([\w.-]+)/[\w-]+/[^/]+")
_METADATA_FOLDERS = (".dist-info", ".egg-info")


class Inventory:
    """Everything is read at once, so that it still describes that moment after an installer has run."""

    def __init__(self, environment: Environment) -> None:
        self.environment, self._host, version = environment, environment.host, environment.python.version
        self._markers = {name: str(value) for name, value in default_environment().items()}
        self._markers |= {"python_full_version": version, "python_version": minor(version)}
        self.packages: dict[str, Installed] = {}
        # By key, then by absolute path. Bytecode is left out.
        self.files: dict[str, dict[str, RecordEntry]] = {}
        self.needs: dict[str, list[Need]] = {}
        for package in conda_packages(self._host, environment.prefix):
            self._add_conda_package(package)
        self._conda_keys = {path: key for key, files in self.files.items() for path in files}
        self._provided_by_conda: dict[str, str] = {}
        for folder in reversed(environment.package_folders):
            for name in environment.host.list_dir(folder):
                # pip puts a tilde before what it has moved aside.
                if name.endswith((*_METADATA_FOLDERS, ".egg-link")) and not name.startswith("~"):
                    self._add_distribution(os.path.join(folder, name))
        for holder, needs in self.needs.items():
            self.needs[holder] = [replace(need, key=self.key_of(need.key)) for need in needs]
        for key in _FROM_TORCHS_INDEX if "torch" in self.packages else ():
            if key in self.packages and not self.packages[key].variant:
                self.packages[key] = replace(self.packages[key], variant=self.packages["torch"].variant)

    def recorded_files(self) -> set[str]:
        return {path for files in self.files.values() for path in files}

    def unowned_files(self) -> set[str]:
        """Those in the folders for packages that no package lists."""
        found: set[str] = set()
        for top in self.environment.package_folders:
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
        for path, recorded in self.files[key].items() if installed else ():
            if self._mtime(path) <= (installed or 0) or os.path.dirname(path).endswith(_METADATA_FOLDERS):
                continue
            is_shared = any(path in files for other, files in self.files.items() if other != key)
            if not is_shared and self._differs(path, recorded):
                return path
        return None

    def _differs(self, path: str, recorded: RecordEntry) -> bool:
        if recorded.size not in (None, os.path.getsize(path)):
            return True
        if not (recorded.digest.startswith("sha256=") and os.path.isfile(path)):
            return False
        with self._host.mapped(path) as content:
            # A wheel's is in base64, and conda's in hexadecimal.
            spellings = (record_digest(content or b""), f"sha256={hashlib.sha256(content or b'').hexdigest()}")
        return recorded.digest not in spellings

    def _add_conda_package(self, found: CondaPackage) -> None:
        package = Installed(found.name, found.version, conda_build=found.build, mtime=self._mtime(found.record))
        key = package.key
        self.packages[key], self.files[key], self.needs[key] = package, {}, []
        # A record that was cut short still names its package.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            record = json.loads(Path(found.record).read_bytes())
            if channel := _PUBLIC_CHANNEL.fullmatch(record.get("url") or ""):
                self.packages[key] = replace(package, conda_channel=channel[1])
            self.needs[key] = [_conda_need(spec) for spec in record.get("depends", ())]
            details = {each["_path"]: each for each in record.get("paths_data", {}).get("paths", ())}
            entries = (_conda_entry(name, details.get(name, {})) for name in record.get("files", ()))
            self.files[key] = _by_path(self.environment.prefix, entries)

    def _add_distribution(self, path: str) -> None:
        stem, _, kind = os.path.basename(path).rpartition(".")
        key = canonical_name(stem if kind == "egg-link" else stem.partition("-")[0])
        record = Record(self._host, Distribution(key, ""), path)
        about = record.about
        if kind == "egg-link":
            package = Installed(key, "", origin="an editable install")
        elif self._conda_keys and about.installer in ("conda", None):
            for listed in (path, os.path.join(path, "METADATA"), os.path.join(path, "PKG-INFO")):
                if listed in self._conda_keys:
                    self._provided_by_conda[key] = self._conda_keys[listed]
            return
        elif kind == "egg-info" or (about.header("version") and record.text):
            variant, origin = parse_variant(about.version.partition("+")[2]), _origin(about.file("direct_url.json"))
            finished = self._mtime(path if kind == "egg-info" else os.path.join(path, "INSTALLER"))
            package = Installed(key, about.version, origin, variant.name if variant else None, mtime=finished)
        else:
            # Half written or half removed. No installer can uninstall it, so its files count as nobody's.
            return
        self.packages[key] = package
        self.files[key] = _by_path(record.root, record.entries())
        self.needs[key] = [Need(each.name, each.specifier) for each in about.requirements(self._markers)]

    def _mtime(self, path: str) -> int:
        status = self._host.stat(path)
        return status.st_mtime_ns if status else 0


def _origin(direct_url: str) -> str | None:
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        origin = json.loads(direct_url)
        # A URL can hold a password or a token.
        url = re.sub(r"(?<=//)[^/]*@|\?.*", "", origin["url"])
        commit = origin.get("vcs_info", {}).get("commit_id")
        editable = "editable, " if origin.get("dir_info", {}).get("editable") else ""
        return f"{editable}from {url}" + (f" at {commit}" if commit else "")
    return "from a URL" if direct_url else None


def _by_path(root: str, entries: Iterable[RecordEntry]) -> dict[str, RecordEntry]:
    listed = (entry for entry in entries if entry.path and not entry.path.endswith(".pyc"))
    return {os.path.normpath(os.path.join(root, entry.path)): entry for entry in listed}


def _conda_entry(name: str, detail: dict[str, Any]) -> RecordEntry:
    digest = detail.get("sha256_in_prefix")
    # Any other size is from before the prefix was written into the file.
    return RecordEntry(name, f"sha256={digest}" if digest else "", 0 if detail.get("size_in_bytes") == 0 else None)


def _conda_need(spec: str) -> Need:
    """`NAME [VERSIONS [BUILD]]`, where a version without an operator is an exact one, or a pattern."""
    name, versions, build = [*spec.split(), "*", "*"][:3]
    specifiers = "" if versions == "*" else re.sub(r"(^|[,|])(?=\d)", r"\1==", versions)
    return Need(f"conda:{name}", specifiers, build)
