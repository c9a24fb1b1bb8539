"""Installed distributions, read from their metadata. Needs no pip."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import cache

from envdoctor.model.python import Distribution, Packages, Requirement
from envdoctor.model.stack import in_stack
from envdoctor.model.versions import canonical_name
from envdoctor.plugin import probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.host import Host
from envdoctor.probes.markers import holds

_HEADER_LIMIT = 1024 * 1024
_HEADER = re.compile(r"^(Name|Version|Requires-Dist|Requires-Python):[ \t]*(.*?)\r?$", re.MULTILINE | re.IGNORECASE)
_END_OF_HEADERS = re.compile(r"\n\r?\n")
_REQUIREMENT = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[([^\]]*)\])?([^;]*)(?:;(.*))?")
_VALID_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_EDITABLE = re.compile(r'"editable"\s*:\s*true')


@probe("packages")
def probe_packages(examination: Examination) -> Packages:
    host = examination.host
    # Python leaves it off its path if a folder above it is closed, and that must be noted.
    host.is_denied(examination.python.site_packages or "")
    folders = {host.real_path(folder): folder for folder in reversed(examination.python.sys_path)}
    entries = [
        _Entry(host, os.path.join(folder, name))
        for folder in reversed(folders.values())
        for name in host.list_dir(folder)
        if name.endswith((".dist-info", ".egg-info")) or (name == "EGG-INFO" and folder.endswith(".egg"))
    ]
    requirements = _Requirements(entries, examination.markers)
    return Packages(tuple(entry.distribution(requirements.of(entry)) for entry in entries))


class _Entry:
    """One .dist-info or .egg-info. When its metadata is unreadable, its own name still gives name and version."""

    def __init__(self, host: Host, path: str) -> None:
        self._host, self.path = host, path
        is_wheel = path.endswith(".dist-info")
        metadata = os.path.join(path, "METADATA" if is_wheel else "PKG-INFO")
        text = host.read_text(metadata if is_wheel or host.is_dir(path) else path, _HEADER_LIMIT) or ""
        end = _END_OF_HEADERS.search(text)
        self.headers: dict[str, list[str]] = {}
        for key, value in _HEADER.findall(text, 0, end.start() if end else len(text)):
            self.headers.setdefault(key.lower(), []).append(value.strip())
        name, _, version = os.path.basename(path).rpartition(".")[0].partition("-")
        declared = self._header("name") or ""
        # pip renames `torch-...` to `~orch-...` while it works, and an interrupted pip leaves that behind.
        self.name = canonical_name(declared if _VALID_NAME.fullmatch(declared) and name[:1] != "~" else name)
        self.version = (self._header("version") or version.partition("-")[0])[:100]

    def _header(self, key: str) -> str | None:
        return self.headers.get(key, [None])[0]

    def distribution(self, requires: tuple[Requirement, ...]) -> Distribution:
        if not requires and not in_stack(self.name):
            return Distribution(self.name, self.version, self.path)
        installer = self._host.read_text(os.path.join(self.path, "INSTALLER"), 40) or ""
        origin = self._host.read_text(os.path.join(self.path, "direct_url.json"), 65536) or ""
        in_a_checkout = self.path.endswith(".egg-info") and not os.path.dirname(self.path).endswith("-packages")
        return Distribution(
            self.name,
            self.version,
            self.path,
            installer=installer.strip() or None,
            editable=in_a_checkout or _EDITABLE.search(origin) is not None,
            requires=requires,
            requires_python=self._header("requires-python"),
        )


class _Requirements:
    """Requirements on the stack that apply to the examined interpreter."""

    def __init__(self, entries: list[_Entry], markers: Mapping[str, str]) -> None:
        self._by_name = {entry.name: entry for entry in reversed(entries)}
        self._holds = cache(lambda marker, extra: holds(marker, {**markers, "extra": extra}))

    def of(self, entry: _Entry) -> tuple[Requirement, ...]:
        found: dict[str, list[str]] = {}
        for name, specifier, extras in self._declared(entry, ""):
            found.setdefault(name, []).append(specifier)
            # torch 2.11 and later ask for their CUDA libraries as extras of `cuda-toolkit`.
            for extra in extras if name in self._by_name else ():
                for inner, inner_specifier, _ in self._declared(self._by_name[name], extra):
                    found.setdefault(inner, []).append(inner_specifier)
        return tuple(
            Requirement(name, ",".join(dict.fromkeys(filter(None, specifiers))))
            for name, specifiers in found.items()
            if name != entry.name
        )

    def _declared(self, entry: _Entry, extra: str) -> Iterator[tuple[str, str, list[str]]]:
        for line in entry.headers.get("requires-dist", ()):
            parts = _REQUIREMENT.match(line)
            if not parts or not in_stack(name := canonical_name(parts[1])):
                continue
            marker = (parts[4] or "").strip()
            if ("extra" in marker) == bool(extra) and extra in marker and (not marker or self._holds(marker, extra)):
                specifier = "" if "@" in parts[3] else re.sub(r"[\s()]", "", parts[3])
                yield name, specifier, (parts[2] or "").replace(",", " ").split()
