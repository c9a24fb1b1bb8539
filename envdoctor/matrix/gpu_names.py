"""From what a person or a driver calls a GPU to rows of the table. Names are compared by whole tokens."""

import re

from envdoctor.catalogue import vendor_of_arch
from envdoctor.matrix.archs import parse_sm
from envdoctor.matrix.rows import GpuModel
from envdoctor.matrix.schema import Rows

_LONGEST_NAME = 200
_BRANDS = frozenset({"nvidia", "geforce", "tesla", "amd", "radeon", "instinct"})
_TRIMS = frozenset({"ti", "super", "laptop", "mobile", "gpu", "xt", "xtx", "gre", "generation"})
# Where people leave out a space: rtx4090, 4070ti, rtxpro6000, 8xh100.
_JOINTS = re.compile(r"\b\d\d?x(?=[a-z])|\b(rtx|gtx|gt|rx)(pro)?(?=a?\d|\b)|(?<=\d{3})(ti|super|xtx|xt|ada|d)\b")
_AZURE_SIZE = re.compile(r"(?:standard_)?(n[cdv])\d+[a-z]*((?:_v\d)?)(?:_promo)?")


def _tokens(name: str) -> frozenset[str]:
    spaced = _JOINTS.sub(lambda joint: f" {' '.join(filter(None, joint.groups()))} ", name.lower().replace("_", " "))
    return frozenset(re.findall(r"[a-z0-9]+", spaced)) - _BRANDS


class GpuNames:
    def __init__(self, gpus: Rows, instances: Rows, architectures: Rows) -> None:
        self.models = {name: _model(name, row["arch"], row.get("datacenter")) for name, row in gpus.items()}
        self._spellings = [
            (_tokens(spelling), self.models[name])
            for name, row in gpus.items()
            for spelling in (name, row.get("alias"))
            if spelling
        ]
        self._instances: dict[str, str] = {family: row["gpu"] for family, row in instances.items()}
        self._archs = {*architectures, *(row["arch"] for row in gpus.values())}

    def find(self, name: str) -> tuple[GpuModel, ...]:
        text = name[:_LONGEST_NAME].strip().lower()
        if arch := _arch_named(text):
            return (_model(arch, arch),) if arch in self._archs else ()
        if gpu := self._instance(text):
            return (self.models[gpu],)
        tokens = _tokens(text)
        return tuple(dict.fromkeys(self._named_within(tokens) or self._abbreviated_as(tokens - _TRIMS)))

    def nearest(self, name: str) -> list[str]:
        import difflib

        names = {known.lower(): known for known in (*self.models, *self._archs, *self._instances)}
        text = " ".join(word for word in name[:_LONGEST_NAME].lower().split() if word not in _BRANDS)
        text = re.sub(r"^([a-z0-9-]+)\.\w*large$", r"\1", text)
        return [names[match] for match in difflib.get_close_matches(text, names, n=5, cutoff=0.5)]

    def _instance(self, text: str) -> str | None:
        # Newer Azure sizes spell out their GPU (Standard_ND96isr_H100_v5), and are found by that token.
        if azure := _AZURE_SIZE.fullmatch(text):
            return self._instances.get(azure[1] + azure[2])
        text = text.removeprefix("ml.")  # SageMaker
        families = [family for family in self._instances if re.match(rf"{re.escape(family)}($|[.-])", text)]
        return self._instances[max(families, key=len)] if families else None

    def _named_within(self, tokens: frozenset[str]) -> list[GpuModel]:
        """Models whose whole name is there, unless a longer name that is there too includes it."""
        found = [(spelling, model) for spelling, model in self._spellings if spelling and spelling <= tokens]
        return [model for spelling, model in found if not any(spelling < other for other, _ in found)]

    def _abbreviated_as(self, tokens: frozenset[str]) -> list[GpuModel]:
        """Models that a part of a name could mean: '4090' is one, and 'RTX 6000' several."""
        if not any(token.isdigit() and len(token) > 2 for token in tokens):
            return []
        return [
            model
            for spelling, model in self._spellings
            if tokens <= spelling or ("rtx" in spelling and tokens <= {token.lstrip("a") for token in spelling})
        ]


def _model(name: str, arch: str, datacenter: bool | None = None) -> GpuModel:
    vendor = vendor_of_arch(arch)
    return GpuModel(name, vendor.name if vendor else "nvidia", arch, datacenter)


def _arch_named(text: str) -> str | None:
    """A GPU has no suffix or feature flags: sm_90a names an sm_90, and gfx90a:xnack- a gfx90a."""
    if gfx := re.fullmatch(r"(gfx[0-9a-f]+)(:[a-z]+[+-])*", text):
        return gfx[1]
    sm = parse_sm(text)
    return f"sm_{sm.number}" if sm else text if vendor_of_arch(text) else None
