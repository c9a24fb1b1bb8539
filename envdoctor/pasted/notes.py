"""What each part of a text says, and which of several statements counts."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from envdoctor.catalogue import in_stack
from envdoctor.model.gpu import Gpu
from envdoctor.model.paste import Contradiction, Statement
from envdoctor.model.versions import canonical_name, minor, public

VERSION = r"\d{1,9}(?:\.\d{1,9}){1,6}(?:(?:a|b|rc)\d{1,9})?(?:\.?(?:post|dev)\d{1,14}){0,2}(?:\+\w(?:[\w.-]{0,60}\w)?)?"
DRIVER = r"[3-9]\d\d\.\d{1,3}(?:\.\d{1,3})?"
MINOR = r"\d{1,2}\.\d{1,2}"
# The distributions behind the names that conda, imports and people use.
_ALIASES = {
    "pytorch": "torch",
    "pytorch-gpu": "torch",
    "pytorch-cpu": "torch",
    "torchtriton": "triton",
    "flash-attention": "flash-attn",
    "pytorch-scatter": "torch-scatter",
    "pytorch-sparse": "torch-sparse",
    "pytorch-cluster": "torch-cluster",
}
# The subjects, besides packages, on which a text may not disagree with itself.
_COMPARED = ("Python", "torch's CUDA", "the driver", "nvcc", "CUDA available")
_MOST_VALUES = 6
_MOST_SUBJECTS = 3000
MOST_GPUS = 64
_GFX = re.compile(r"\bgfx[0-9a-f]{3,4}\b")
_CAPABILITY = re.compile(r"(?i)(?:capability|\bcc|\barch)[ :=(]{1,3}(\d\d?)[.,] ?(\d)\b|\bsm_?(\d\d?)(\d)[af]?\b")
_AMD = re.compile(r"(?i)\b(?:amd|radeon|instinct|rx ?\d{3,4}|mi\d{2,3}[ax]?|\d{4} ?xtx?)\b")
_INTEL = re.compile(r"(?i)\bintel\b|\barc\b")
_NVIDIA = re.compile(r"(?i)nvidia|^nv(?:i|id|idi)?\.\.\.|geforce|tesla|quadro|titan|[rg]tx")
# The words of a product's name, up to whatever a program or a person adds.
_GPU_NAME = re.compile(r"(?:[\w-]{1,24}(?:\((?:TM|R)\))?(?: {1,2}|$|(?=\W))){1,9}(?:\.\.\.)?")
_REMARK = re.compile(r" (?:with|and|on|driver|Nvidia driver|GPU \d|CUDA|cuDNN|x ?\d)\b.*| - .*")


class Authority(IntEnum):
    """How well a source knows the environment that ran."""

    # A path in a traceback, a download, conda's rows in collect_env.
    HINT = 0
    # Typed by hand, or a program's banner.
    MENTION = 1
    LISTING = 2
    # The running program itself.
    REPORT = 3
    # A report of envdoctor in the same text.
    SNAPSHOT = 4


class Claim(NamedTuple):
    value: str
    source: str
    weight: Authority


class GpuList(NamedTuple):
    gpus: tuple[Gpu, ...]
    source: str
    weight: Authority


@dataclass
class Notes:
    abridged: bool = False
    unsettled: list[str] = field(default_factory=list)
    claims: dict[str, list[Claim]] = field(default_factory=dict)
    package_names: dict[str, None] = field(default_factory=dict)
    # The versions of packages outside the stack; None where the text gives two.
    others: dict[str, str | None] = field(default_factory=dict)
    gpu_lists: list[GpuList] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    sources: dict[str, None] = field(default_factory=dict)
    errors: dict[str, None] = field(default_factory=dict)

    def say(self, subject: str, value: str, source: str, weight: Authority) -> None:
        if subject not in self.claims and len(self.claims) >= _MOST_SUBJECTS:
            return
        claims, claim = self.claims.setdefault(subject, []), Claim(value, source, weight)
        if any(other.value == value and other.weight >= weight for other in claims):
            return
        if sum(other.weight == weight for other in claims) < _MOST_VALUES:
            claims.append(claim)
        self.sources[source] = None

    def packages(self, rows: Iterable[tuple[str, str]], source: str, weight: Authority) -> None:
        for name, version in rows:
            self.package(name, version, source, weight)

    def package(self, name: str, version: str, source: str, weight: Authority) -> None:
        """Only the accelerator stack is kept whole: the names of a user's other packages are their own business."""
        name = package_name(name)
        if name == "python":
            self.say("Python", version, source, weight)
        elif in_stack(name):
            self.say(name, version, source, weight)
            self.package_names[name] = None
        elif weight > Authority.HINT and len(self.others) < _MOST_SUBJECTS:
            self.others[name] = version if self.others.get(name, version) == version else None

    def gpus(self, gpus: list[Gpu], source: str, weight: Authority) -> None:
        self.gpu_lists.append(GpuList(tuple(gpus), source, weight))

    def complete_from(self, other: "Notes") -> None:
        """Add what another reading of the same text found, except for values that a line's end cut short."""
        for subject, claims in other.claims.items():
            whole = [claim.value for claim in self.claims.get(subject, ())]
            for claim in claims:
                if not any(value.startswith(claim.value) for value in whole):
                    self.say(subject, *claim)
        self.package_names |= other.package_names
        self.others = other.others | self.others
        counts = {listed.source: len(listed.gpus) for listed in self.gpu_lists}
        self.gpu_lists += [listed for listed in other.gpu_lists if len(listed.gpus) > counts.get(listed.source, -1)]
        self.variables = other.variables | self.variables
        self.errors = self.errors or other.errors

    def value(self, subject: str) -> str | None:
        """That of the weightiest claim, in its fullest spelling. None where equally weighty ones disagree."""
        claims = self.claims.get(subject, [])
        weight = max((claim.weight for claim in claims), default=None)
        top = [claim for claim in claims if claim.weight == weight]
        return max((claim.value for claim in top), key=len) if top and not _disagree(top) else None

    def versions(self) -> dict[str, str]:
        """Of the stack's packages, where the text settles them."""
        return {name: version for name in self.package_names if (version := self.value(name))}

    def cuda_runtimes(self) -> set[str]:
        """The CUDA releases of NVIDIA's runtime wheels."""
        return {minor(self.value(name)) for name in self.package_names if name.startswith("nvidia-cuda-runtime")}

    def contradictions(self) -> Iterator[Contradiction]:
        for subject in (*_COMPARED, *self.package_names):
            claims = [claim for claim in self.claims.get(subject, ()) if claim.weight > Authority.HINT]
            if _disagree(claims):
                statements = dict.fromkeys(Statement(claim.value, claim.source) for claim in claims)
                yield Contradiction(subject, tuple(statements), self.value(subject))


def gpu_named(text: str, index: int | None = None) -> Gpu | None:
    """The vendor is empty where the name does not tell."""
    text = text.strip()[:200]
    found = _GPU_NAME.match(text)
    name = _REMARK.sub("", found[0]).strip() if found else ""
    if not name:
        return None
    gfx, capability = _GFX.search(text), _CAPABILITY.search(text)
    if gfx or _AMD.search(name):
        return Gpu(name.removesuffix("NoGCNArchNameOnOldPyTorch"), "amd", gfx[0] if gfx else None, index)
    arch = "sm_" + "".join(filter(None, capability.groups())) if capability else None
    vendor = "nvidia" if arch or _NVIDIA.search(name) else "intel" if _INTEL.search(name) else ""
    return Gpu(name, vendor, arch, index)


def package_name(name: str) -> str:
    name = canonical_name(name)
    return _ALIASES.get(name, name)


def agree(one: str, other: str) -> bool:
    """One may be the other cut short: `2.5`, `2.5.1` and `2.5.1+cu124`."""
    (short, short_tag), (long, long_tag) = sorted(map(_parts, (one, other)), key=lambda parts: len(parts[0]))
    same_build = short_tag.startswith(long_tag) or long_tag.startswith(short_tag)
    return long[: len(short)] == short and same_build


def _parts(version: str) -> tuple[list[str], str]:
    return re.findall(r"\d+|[^\W\d]+", public(version)), version.partition("+")[2].rstrip("0").rstrip(".")[:7]


def _disagree(claims: list[Claim]) -> bool:
    return any(not agree(one.value, other.value) for one in claims for other in claims)
