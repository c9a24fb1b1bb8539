"""Errors in a program's own words, read by what they speak of and by where they were raised."""

import re
from collections.abc import Callable

from envdoctor.sdk.tables import catalogue, mismatch_of
from envdoctor.sdk.versions import canonical_name
from envdoctor_checks.messages.checks.linking import missing_library
from envdoctor_checks.messages.checks.reading import Reading

# The rows of complaints.toml. Any known wording says more than they do.
GUESSES = (
    *("toolkit-wanted", "generation-wanted", "target-wanted", "device-wanted", "library-wanted"),
    "releases-differ",
)
_PATH = re.compile(r"(?<!\S)\S{0,200}[/\\]\S{1,300}")
_OF_VERSION = (
    r"""['"`)]?(?:'s)?(?: (?:toolkit|runtime|compiler|library))?"""
    r"(?:[ _(]{1,2}versions?\b| ?[=<>~]{1,2} ?\d|[ :(]{1,3}v?(?:\d{1,3}\.\d|\d{1,3}\+|\d\d\b|\d{3}\b))"
)
_OBJECTS = re.compile(
    r"match|compatib|too (?:old|low)|require[sd]?\b|needs?\b|at least|upgrade|or (?:higher|newer|later)|support"
    r"|built|compiled|dependency",
    re.IGNORECASE,
)
_REACH = 45
# What a version may be said of, the most telling first.
_SUBJECTS = (
    (r"driver", "driver-too-old"),
    *((f"(?x:{pack.family})", pack.mismatch) for pack in catalogue.packs().values() if pack.when and pack.mismatch),
    (r"torch(?:vision|audio|codec|text)", "torch-companion-mismatch"),
    (r"triton", "triton-torch-mismatch"),
    (r"gcc|g\+\+|clang|msvc|visual studio", "host-compiler"),
    (r"glibc", "glibc-too-old"),
    (r"cudnn|nccl|cublas", "library-shadowed"),
    (r"nvcc|cuda", "toolkit-mismatch"),
    (r"libtorch", "libtorch-mismatch"),
    (r"python", "python-unsupported"),
    (
        r"(?:py)?torch|numpy|xformers|flash[-_]?(?:attn|attention|infer)[\w-]{0,12}|mmcv|torchao|deepspeed",
        "requirement-unmet",
    ),
)
_BUILT = re.compile(r"(?:built|compiled) (?:with|for|against)", re.IGNORECASE)


def _releases_differ(reading: Reading) -> Reading:
    words = _PATH.sub("", reading.symptom.text)
    for subject, cause in _SUBJECTS:
        named = re.finditer(rf"(?i)(?<![\w-])(?:(?:{subject}){_OF_VERSION}|version of (?:the )?(?:{subject})\b)", words)
        if not any(_OBJECTS.search(words, max(0, each.start() - _REACH), each.end() + _REACH) for each in named):
            continue
        if cause in ("requirement-unmet", "toolkit-mismatch", "python-unsupported") and _BUILT.search(words):
            cause = mismatch_of(canonical_name(reading.value("importer"))) or "extension-abi"
        elif cause == "requirement-unmet":
            cause = mismatch_of(canonical_name(reading.value("importer"))) or "package-mismatch"
        return reading.means(reading.meaning, cause)
    return reading.dismissed()


def _generation(reading: Reading) -> Reading:
    by_triton = reading.value("frame") == "triton" or "triton" in reading.symptom.text.lower()
    return reading.preferring("triton-gpu-too-old") if by_triton else reading


READERS: dict[str, Callable[[Reading], Reading]] = {
    "releases-differ": _releases_differ,
    "generation-wanted": _generation,
    "library-wanted": missing_library,
}
