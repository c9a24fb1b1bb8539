"""A snapshot as flat, labelled facts. It follows the model's types, so a new fact appears here by itself."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from envdoctor import catalogue
from envdoctor.frozen import frozen
from envdoctor.model.codec import hints_of, record_in
from envdoctor.model.fact import NOT_PROBED, Drift, TextKind, Unknown, known
from envdoctor.model.gpu import Gpu
from envdoctor.model.snapshot import Snapshot, has_typed_facts, pack_fact_types
from envdoctor.model.texts import kind_of, part_hint
from envdoctor.redaction.redactor import Redactor
from envdoctor.redaction.shapes import PLACEHOLDER
from envdoctor.redaction.vocabulary import is_public_package

_INCIDENTAL_VARIABLE = re.compile(r"PATH|VIRTUAL_ENV|CONDA_PREFIX|\w+_DIR|TRITON_HOME")
_PER_NODE_VARIABLE = re.compile(r"\w+_(VISIBLE_\w+|NUM_THREADS|DEVICE_ORDINAL|AFFINITY_MASK|PIPE_DIRECTORY)")
_SIZE = re.compile(r".*\.(memory|shm|\w+_free|memory_\w+)")
_PRIVATE_RUN = re.compile(r"(?:<>[/\\]*)+")


class FactValue(NamedTuple):
    text: str
    # Equal for values that mean the same on two machines. None for a fact that explains no difference in behaviour.
    key: str | None


ABSENT = FactValue("none", "none")


@frozen
class View:
    """Labels are dotted paths: `torch.cuda`, `packages.numpy`."""

    entries: dict[str, FactValue]
    # The reason, by the label of each fact that is unknown, with all beneath it.
    unknown: dict[str, str]
    # The sections in which a fact that is not listed is absent, and not merely unmentioned.
    exhaustive: frozenset[str]

    def get(self, label: str) -> FactValue | None:
        """None if the snapshot does not say."""
        if label in self.entries:
            return self.entries[label]
        is_unknown = any(label == name or label.startswith((f"{name}.", f"{name}[")) for name in self.unknown)
        return ABSENT if section_of(label) in self.exhaustive and not is_unknown else None


def section_of(label: str) -> str:
    return re.split(r"[.\[]", label, maxsplit=1)[0]


@lru_cache(maxsize=4096)
def drift_of(label: str) -> Drift:
    """What the innermost field that says anything says."""
    section, *names = re.sub(r"\[.*?\]", "", label).split(".")
    if section == "variables" and names:
        if _INCIDENTAL_VARIABLE.fullmatch(names[0]):
            return "incidental"
        return "per-node" if _PER_NODE_VARIABLE.fullmatch(names[0]) else "notable"
    own = pack_fact_types([section]) if section not in hints_of(Snapshot) else {}
    hint, path = (own[section], names) if own else (Snapshot, [section, *names])
    drift: Drift = "notable"
    for name in path:
        record = record_in(hint)
        if record is None or name not in hints_of(record) or drift == "incidental":
            break
        drift = next(each for each in fields(record) if each.name == name).metadata.get("drift", drift)
        hint = hints_of(record)[name]
    return drift


def view_of(snapshot: Snapshot) -> View:
    entries, unknown = {}, {}
    for label, value, kind in _facts(snapshot):
        if isinstance(value, Unknown):
            unknown[label] = value.reason
        else:
            is_incidental = drift_of(label) == "incidental" or PLACEHOLDER.search(label)
            matters = kind in (None, TextKind.PACKAGE) and not is_incidental
            text = _as_text(label, value)
            entries[label] = FactValue(text, key_of(label, text) if matters else None)
    return View(entries, unknown, frozenset(_exhaustive_sections(snapshot)))


def _exhaustive_sections(snapshot: Snapshot) -> Iterator[str]:
    if snapshot.abridged:
        return
    if snapshot.origin == "live":
        yield from {*hints_of(Snapshot), *catalogue.packs(), "gpus"} - {"packages", "smoke"}
    packages = known(snapshot.packages)
    if packages and packages.complete:
        yield "packages"
        if not (snapshot.redacted or packages.omitted):
            yield "other_packages"


Fact = tuple[str, Any, TextKind | None]


def _facts(snapshot: Snapshot) -> Iterator[Fact]:
    yield from _flat("gpus", _gpus(snapshot.host_gpus), Any)
    for name, hint in hints_of(Snapshot).items():
        value = getattr(snapshot, name)
        if name == "packages" and known(value):
            yield from _packages(snapshot)
        elif name == "packs":
            for pack in filter(has_typed_facts, catalogue.packs().values()):
                yield from _flat(pack.name, getattr(snapshot, pack.name), Any)
        elif name == "smoke":
            for result in snapshot.smoke:
                yield f"smoke.{result.key}", NOT_PROBED if result.outcome == "skipped" else result.outcome, None
        else:
            yield from _flat(name, value, hint)


def _gpus(gpus: tuple[Gpu, ...] | Unknown) -> str | Unknown:
    if isinstance(gpus, Unknown):
        return gpus
    counts = Counter(f"{gpu}{'' if gpu.visible else ' hidden'}" for gpu in gpus)
    return ", ".join(f"{count} x {name}" for name, count in sorted(counts.items()))


def _packages(snapshot: Snapshot) -> Iterator[Fact]:
    versions: dict[str, list[str]] = {}
    for each in snapshot.distributions:
        versions.setdefault(each.name, []).append(each.version)
    for name in sorted(versions):
        yield f"{'packages' if is_public_package(name) else 'other_packages'}.{name}", ", ".join(versions[name]), None


def _flat(label: str, value: Any, hint: Any) -> Iterator[Fact]:
    if value is None or value in ("", ()):
        return
    if isinstance(value, Unknown):
        yield label, value, None
    elif is_dataclass(value):
        record: type = type(value)
        for name, part in hints_of(record).items():
            yield from _flat(f"{label}.{name}", getattr(value, name), part)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            # An empty variable is not an unset one.
            yield from _flat(f"{label}.{key}", '""' if item == "" else item, part_hint(hint, Mapping, 1))
    elif isinstance(value, tuple) and is_dataclass(value[0]):
        for position, item in enumerate(value):
            yield from _item(label, position, item)
    else:
        yield label, value, kind_of(part_hint(hint, tuple, 0) if isinstance(value, tuple) else hint)


def _item(label: str, position: int, item: Any) -> Iterator[Fact]:
    """Named where it can be, so that a longer list does not make every later item differ."""
    field = "name" if hasattr(item, "name") else "arch"
    name = None if isinstance(item, Gpu) else getattr(item, field, None)
    place = f"{label}[{name or position}]"
    for inner, value, kind in _flat(place, item, Any):
        if not (name and inner == f"{place}.{field}"):
            yield inner, value, kind


def _as_text(label: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) and _SIZE.fullmatch(label) and 0 <= value < 2**64:
        return f"{value / 2**30:.1f} GiB" if value >= 2**30 else f"{value >> 20} MiB"
    if isinstance(value, int) and label.startswith("pci"):
        return hex(value)
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return value if isinstance(value, str) else json.dumps(value)


@lru_cache(maxsize=4096)
def key_of(label: str, text: str) -> str:
    """Private names count for nothing, so that a redacted report compares with one that is not."""
    if not label.startswith(("variables.", "plugins.")) and not re.search(r"[/\\<]", text):
        return text
    return _PRIVATE_RUN.sub("<>", PLACEHOLDER.sub("<>", Redactor()(text, None, label.rpartition(".")[2])))
