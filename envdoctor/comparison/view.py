"""A snapshot as flat, labelled facts. It follows the model's types, so a new fact appears here by itself."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from envdoctor import catalogue
from envdoctor.frozen import frozen
from envdoctor.model.codec import hints_of, kind_of, part_hint
from envdoctor.model.fact import NOT_PROBED, Drift, TextKind, Unknown, known
from envdoctor.model.gpu import Gpu
from envdoctor.model.snapshot import Snapshot, has_typed_facts
from envdoctor.redaction.redactor import Redactor
from envdoctor.redaction.search import PLACEHOLDER
from envdoctor.redaction.vocabulary import is_public_package

_INCIDENTAL_VARIABLE = re.compile(r"PATH|VIRTUAL_ENV|CONDA_PREFIX|\w+_DIR|TRITON_HOME")
_PER_NODE_VARIABLE = re.compile(r"\w+_(VISIBLE_\w+|NUM_THREADS|DEVICE_ORDINAL|AFFINITY_MASK|PIPE_DIRECTORY)")
_SIZE = re.compile(r".*\.(memory|shm|\w+_free|memory_\w+)")
_PRIVATE_RUN = re.compile(r"(?:<>[/\\]*)+")
# An empty variable is not an unset one.
_EMPTY = '""'
_Fact = tuple[str, Any, Drift]


class FactValue(NamedTuple):
    text: str
    # Equal for values that mean the same on two machines. None for a fact that explains no difference in behaviour.
    key: str | None
    drift: Drift = "notable"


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


def view_of(snapshot: Snapshot) -> View:
    entries, unknown = {}, {}
    for label, value, drift in _facts(snapshot):
        if isinstance(value, Unknown):
            unknown[label] = value.reason
        else:
            matters = drift != "incidental" and not PLACEHOLDER.search(label)
            text = _as_text(label, value)
            entries[label] = FactValue(text, key_of(label, text) if matters else None, drift)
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


def _facts(snapshot: Snapshot) -> Iterator[_Fact]:
    yield from _flat("gpus", _gpus(snapshot.host_gpus))
    for name, hint, drift in _fields(snapshot, "notable"):
        value = getattr(snapshot, name)
        if name == "packages" and known(value):
            yield from _packages(snapshot)
        elif name == "variables" and known(value):
            for variable, text in value.items():
                yield f"variables.{variable}", text or _EMPTY, _drift_of_variable(variable)
        elif name == "packs":
            for pack in filter(has_typed_facts, catalogue.packs().values()):
                yield from _flat(pack.name, getattr(snapshot, pack.name))
        elif name == "smoke":
            for result in snapshot.smoke:
                yield f"smoke.{result.key}", NOT_PROBED if result.outcome == "skipped" else result.outcome, drift
        else:
            yield from _flat(name, value, hint, drift)


def _fields(record: Any, drift: Drift) -> Iterator[tuple[str, Any, Drift]]:
    """Each has its record's drift unless it states its own. All of an incidental record is incidental."""
    for field in fields(record):
        own = drift if drift == "incidental" else field.metadata.get("drift", drift)
        yield field.name, hints_of(record.__class__)[field.name], own


def _drift_of_variable(name: str) -> Drift:
    if _INCIDENTAL_VARIABLE.fullmatch(name):
        return "incidental"
    return "per-node" if _PER_NODE_VARIABLE.fullmatch(name) else "notable"


def _gpus(gpus: tuple[Gpu, ...] | Unknown) -> str | Unknown:
    if isinstance(gpus, Unknown):
        return gpus
    counts = Counter(f"{gpu}{'' if gpu.visible else ' hidden'}" for gpu in gpus)
    return ", ".join(f"{count} x {name}" for name, count in sorted(counts.items()))


def _packages(snapshot: Snapshot) -> Iterator[_Fact]:
    for name, copies in groupby(sorted(snapshot.distributions, key=attrgetter("name")), attrgetter("name")):
        section = "packages" if is_public_package(name) else "other_packages"
        yield f"{section}.{name}", ", ".join(each.version for each in copies), "notable"


def _flat(label: str, value: Any, hint: Any = Any, drift: Drift = "notable") -> Iterator[_Fact]:
    if value is None or value in ("", ()):
        return
    if is_dataclass(value) and not isinstance(value, Unknown):
        for name, part, own in _fields(value, drift):
            yield from _flat(f"{label}.{name}", getattr(value, name), part, own)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flat(f"{label}.{key}", _EMPTY if item == "" else item, part_hint(hint, Mapping, 1), drift)
    elif isinstance(value, tuple) and is_dataclass(value[0]):
        for position, item in enumerate(value):
            # Named where it can be, so that a longer list does not make every later item differ.
            field = "name" if hasattr(item, "name") else "arch"
            title = None if isinstance(item, Gpu) else getattr(item, field, None)
            place = f"{label}[{title or position}]"
            facts = _flat(place, item, Any, drift)
            yield from (fact for fact in facts if not (title and fact[0] == f"{place}.{field}"))
    else:
        kind = kind_of(part_hint(hint, tuple, 0) if isinstance(value, tuple) else hint)
        yield label, value, drift if kind in (None, TextKind.PACKAGE) else "incidental"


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
