"""Loose lines, typed by hand or printed as a banner: `torch 2.5.1+cu124`, `GPU: RTX 4090`, `OS: Ubuntu 22.04`."""

import re
from dataclasses import replace

from envdoctor.model.variants import VARIANT
from envdoctor.pasted.notes import DRIVER, MINOR, VERSION, Authority, Notes
from envdoctor.pasted.readers.gpu_names import MOST_GPUS, gpu_named
from envdoctor.probes.variables import is_allowed

SOURCE = "version lines"
# The start of a line, a list item or a clause. Running prose ("it worked with torch 2.4") does not count.
_START = r"(?:^(?:[-*+|] {0,3}){0,3}|[,;|\[] {0,3}|(?<!\.)\. | {2}| - )"
_IS = r"(?: {0,40}[:=|] {0,40}| {1,40})"
# What people ask torch at Python's prompt, and what programs print as they start.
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


def _line(pattern: str) -> re.Pattern[str]:
    return re.compile(_START + pattern, re.IGNORECASE | re.MULTILINE)


_PACKAGE = _line(
    rf"`?([a-z][\w-]{{2,40}})`?(?:\.__version__|[ _]version)?(?: {{1,40}}\([\w .,?]{{1,40}}\))?"
    rf"{_IS}['\"`]?v?({VERSION})"
    r"(?=['\"`]?(?:$|[,;|\]]|-[a-z]|\.(?:\s|$)| [(@|+\[-]| {2}))(?! \(you have| with CUDA)"
)


# Trying _START at every place in a long log is slow, so these and the GPUs are sought only in lines with such a word.
_LABEL_WORD = re.compile("driver|nvcc|torch|gpu|graphics|hardware|device")
_LABELLED_FACTS = (
    ("the driver", _line(rf"(?:nvidia |gpu |cuda )?driver(?:[ _]version)?{_IS}(?:nvidia )?({DRIVER}|[3-6]\d[05]\b)")),
    ("nvcc", _line(rf"nvcc(?: version)?{_IS}v?({MINOR})")),
    (
        "torch's CUDA",
        _line(
            rf"(?:torch\.version\.cuda|(?:py)?torch cuda(?: version)?"
            rf"|cuda \((?:via )?(?:py)?torch\)){_IS}({MINOR}|None)"
        ),
    ),
    ("torch's HIP", _line(rf"torch\.version\.hip{_IS}({MINOR})")),
)
_FACTS = (
    (
        "CUDA available",
        re.compile(r"cuda\.is_available\(\)\)?[\"']?(?:\s{0,3}(?:[:=]|->|returns|is)\s{0,3}|\s)(True|False)"),
    ),
    ("glibc", re.compile(r"(?:-with-glibc|^ldd \([^()\n]{1,60}\) )(2\.(?:1[1-9]|[2-9]\d))", re.MULTILINE)),
    ("gcc", re.compile(r"^(?:gcc|g\+\+) \([^()\n]{1,80}\) (\d\d?\.\d\d?\.\d)", re.MULTILINE)),
    ("gcc", re.compile(r"The CXX compiler identification is GNU (\d\d?\.\d\d?\.\d)")),
    ("nvcc", re.compile(rf"The CUDA compiler identification is NVIDIA ({MINOR})")),
    ("Python", re.compile(r"Python,? but you have (3\.\d\d?\.\d\d?)")),
    ("Python", re.compile(r"^Python[ :]{1,40}(3\.\d\d?\.\d\d?) [(|](?!you)", re.MULTILINE)),
)


_YOU_HAVE = re.compile(rf"(PyTorch|Python) {{1,2}}{VERSION}(?: with CUDA \w{{1,5}})? \(you have ({VERSION})\)")


_GPU = _line(
    r"(?:gpus?(?: type| model|[ .]name)?|graphics card|hardware|device(?: name)?) {0,40}[:|] {0,40}"
    r"(?:cuda:\d )?(?:(\d\d?) ?[x*] ?)?([^\n|]{2,120})"
)


_GPU_COUNT = _line(r"(?:gpu (?:number|count)|number of gpus) {0,40}: {0,40}(\d\d?)$")


_SEVERAL = re.compile(r" (?:[+/&]|and) |, (?=NVIDIA|AMD|Intel|[RG]TX)")


_PROCESSOR = re.compile(r"(?i)ryzen|epyc|xeon|\bcore\b|\bcpu\b|\buhd\b|\biris\b")


_AMD_ARCH = re.compile(r"^AMD arch: (gfx[0-9a-f]{3,4})", re.MULTILINE)


_SYSTEM = re.compile(r"\b(?:OS|Operating System|[Pp]latform)(?: {0,40}[:=] {0,40}| {2,40})([A-Za-z][^\n]{1,120})")


_SYSTEM_NAME = re.compile(r"(?:Microsoft )?[A-Za-z/ ]{2,40} \d[\d.]{0,12}(?: LTS)?")


_SYSTEMS = {
    "macos": re.compile(r"(?i)mac ?os|darwin"),
    "linux": re.compile(r"(?i)linux|ubuntu|debian|centos|rocky|red hat|rhel|fedora|suse|wsl"),
    "windows": re.compile(r"(?i)windows|win32"),
}


_FAMILIES = ("ubuntu", "debian", "centos", "rocky", "fedora", "rhel")


_MACHINE = re.compile(r"x86_64|aarch64|arm64")


_VARIABLE = re.compile(
    r"^(?:export |declare -x |set |ENV )?([A-Z][A-Z0-9_]{1,40})=(\"?)([\w./:,;+\\=-]{0,2000})\2$", re.MULTILINE
)


_ECHOED = re.compile(r"echo \$\{?([A-Z][A-Z0-9_]{1,40})\}?\n()(/[\w./:+-]{1,2000}|[\d.,]{1,40})$", re.MULTILINE)


def read(text: str, notes: Notes) -> None:
    for name, version in _PACKAGE.findall(text) + _YOU_HAVE.findall(text):
        notes.package(name, version, SOURCE, Authority.MENTION)
    labelled = "\n".join(line for line in text.split("\n") if _LABEL_WORD.search(line.lower()))
    for facts, lines in ((_LABELLED_FACTS, labelled), (_FACTS, text)):
        for subject, pattern in facts:
            for value in pattern.findall(lines):
                notes.say(subject, value, SOURCE, Authority.MENTION)
    _read_gpus(labelled, _AMD_ARCH.search(text), notes)
    _read_system(text, notes)
    for name, _, value in _VARIABLE.findall(text) + _ECHOED.findall(text):
        if is_allowed(name):
            notes.variables[name] = value
            notes.sources["variables"] = None
    _read_banners(text, notes)


def _read_gpus(text: str, arch: re.Match[str] | None, notes: Notes) -> None:
    counted = _GPU_COUNT.search(text)
    for count, names in dict.fromkeys(_GPU.findall(text)[:MOST_GPUS]):
        named = (gpu_named(name) for name in _SEVERAL.split(names) if not _PROCESSOR.search(name))
        gpus = [replace(gpu, arch=arch[1]) if arch and gpu.vendor == "amd" else gpu for gpu in named if gpu]
        if gpus:
            copies = count or (counted[1] if counted and len(gpus) == 1 else 1)
            notes.gpus((gpus[:1] * max(int(copies), 1) + gpus[1:])[:MOST_GPUS], SOURCE, Authority.MENTION)


def _read_system(text: str, notes: Notes) -> None:
    # The system is a line of every report, and no source of its own.
    source = next(iter(notes.sources), SOURCE)
    for value in _SYSTEM.findall(text)[:20]:
        value = value.split("version:")[0]
        system = next((system for system, pattern in _SYSTEMS.items() if pattern.search(value)), None)
        if system is None:
            continue
        notes.say("the system", system, source, Authority.MENTION)
        if name := _SYSTEM_NAME.match(value):
            notes.say("the system's name", name[0], source, Authority.HINT)
        if family := next((family for family in _FAMILIES if value.lower().startswith(family)), None):
            notes.say("the system's family", family, source, Authority.HINT)
        if machine := _MACHINE.search(value):
            notes.say("the machine", machine[0], source, Authority.HINT)
    if re.search(r"microsoft-standard|WSL environment detected|/usr/lib/wsl/|\bOS ?:.{0,60}WSL", text):
        notes.say("WSL", "True", source, Authority.HINT)


def _read_banners(text: str, notes: Notes) -> None:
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
