"""What programs print as they start, and what people ask torch at Python's prompt."""

import re

from envdoctor.model.variants import VARIANT
from envdoctor.pasted.notes import MINOR, VERSION, Authority, Notes
from envdoctor.pasted.readers.gpu_names import MOST_GPUS, gpu_named
from envdoctor.pasted.readers.mentions import SOURCE

_ANSWER = r"\)?['\"]?\n(?:Out\[\d{1,4}\]: )?'?"
_ASKED_VERSION = re.compile(rf"\b(\w{{3,30}})\.__version__{_ANSWER}({VERSION})'?$", re.MULTILINE)
_ASKED_CUDA = re.compile(rf"torch\.version\.cuda{_ANSWER}({MINOR}|None)'?$", re.MULTILINE)
_ASKED_ARCHS = re.compile(rf"get_arch_list\(\)(?:{_ANSWER}|: )\[((?:'(?:sm|compute)_\d{{2,3}}[af]?',? ?){{1,24}})\]")
# One command that prints several answers, each on a line of its own.
_PRINTED = re.compile(rf"\btorch\.__version__[^\n]{{0,200}}\n(\d\.\d\d?\.\d\+{VARIANT})(?!\S)")
# Ultralytics and YOLOv5.
_HYPHENATED = re.compile(rf"\bPython-(3\.\d\d?\.\d\d?) torch-({VERSION})")
_DEVICES = (
    re.compile(rf"get_device_name\([\w.()]{{0,40}}\){_ANSWER}([^\n']{{2,80}})"),
    re.compile(r"\bCUDA:\d \(([^\n,]{2,80}), \d{1,6}"),
    re.compile(r"DeviceProperties\(name='([^\n']{2,80})'"),
    # ComfyUI's error report.
    re.compile(r"\bName: cuda:\d ([^\n:]{2,80})"),
    # A card's full name, alone on its line.
    re.compile(r"^(?:- )?((?:NVIDIA GeForce [RG]TX|AMD Radeon RX) \d{3,4}(?: \w{2,6}){0,3})$", re.MULTILINE),
    # ggml.
    re.compile(r"^Device \d: ([^\n,]{2,80}, (?:compute capability \d\d?\.\d|gfx\w{3,4}))", re.MULTILINE),
)


def read(text: str, notes: Notes) -> None:
    banners = _HYPHENATED.findall(text)
    versions = [pair for python, torch in banners for pair in (("python", python), ("torch", torch))]
    versions += [("torch", version) for version in _PRINTED.findall(text)]
    for name, version in _ASKED_VERSION.findall(text) + versions:
        notes.package(name, version, SOURCE, Authority.MENTION)
    for cuda in _ASKED_CUDA.findall(text):
        notes.say("torch's CUDA", cuda, SOURCE, Authority.MENTION)
    for archs in _ASKED_ARCHS.findall(text):
        notes.say("torch's architectures", " ".join(re.findall(r"\w+", archs)), SOURCE, Authority.MENTION)
    for pattern in _DEVICES:
        named = filter(None, map(gpu_named, list(dict.fromkeys(pattern.findall(text)))[:MOST_GPUS]))
        # A program lists only the devices that it uses, so any other list knows better how many there are.
        if gpus := list(named):
            notes.gpus(gpus, SOURCE, Authority.HINT)
