"""The facts in each kind of text. Every repeat in these patterns is bounded or anchored, so reading is linear."""

import re
from collections.abc import Iterable
from dataclasses import replace

from envdoctor import catalogue
from envdoctor.model.gpu import Gpu
from envdoctor.model.paste import PATHS
from envdoctor.model.variants import VARIANT
from envdoctor.pasted.cleaning import relined
from envdoctor.pasted.installers import installed_in
from envdoctor.pasted.notes import DRIVER, MINOR, MOST_GPUS, VERSION, Authority, Notes, gpu_named, package_name
from envdoctor.probes.system import is_allowed

# Each subject, with a pattern that captures its value.
Facts = tuple[tuple[str, re.Pattern[str]], ...]
_LOOSE = "version lines"
# The start of a line, a list item or a clause. Running prose ("it worked with torch 2.4") does not count.
_START = r"(?:^(?:[-*+|] {0,3}){0,3}|[,;|\[] {0,3}|(?<!\.)\. | {2}| - )"
_IS = r"(?: {0,40}[:=|] {0,40}| {1,40})"


def _field(label: str, value: str) -> re.Pattern[str]:
    """Any white space will do, so that wrapped and collapsed lines read the same."""
    first, rest = label[0], label[1:].replace(" ", r"\s{1,9}")
    # The search is many times faster for a pattern that begins with a letter, so the look behind it comes second.
    return re.compile(rf"{first}(?<![A-Za-z\d_].){rest}(?:\s{{0,40}}:\s{{0,40}}| {{2,40}})(?:{value})")


def _line(pattern: str) -> re.Pattern[str]:
    return re.compile(_START + pattern, re.IGNORECASE | re.MULTILINE)


# Reports on an environment.
_REPORTS = {
    "collect_env": r"Is\s+debug\s+build|used\s+to\s+build\s+PyTorch|Is\s+CUDA\s+available|GPU\s+models\s+and",
    "mmengine's report": r"\bMM(?:Engine|CV):|numpy_random_seed:",
    "detectron2's report": r"^detectron2(?:\._C| arch flags)",
    "SGLang's report": r"GPU [\d,]{1,200} Compute Capability",
    "ds_report": r"torch install path \.{3}",
    "transformers env": r"`transformers` version",
}
_FIELDS = (
    ("torch", _field(r"PyTorch version(?: \((?:GPU|accelerator)\?\))?", f"({VERSION})")),
    ("torch's CUDA", _field("CUDA used to build PyTorch", rf"({MINOR}|None\b)")),
    ("torch's HIP", _field("ROCM used to build PyTorch", r"(\d\d?\.\d\d?(?:\.\d{1,6})?)")),
    ("Python", _field("Python version", r"([23]\.\d\d?(?:\.\d\d?)?)")),
    # collect_env runs `nvcc --version` for this line: it says nothing of the runtime that torch loads.
    ("nvcc", _field("CUDA runtime version", f"({MINOR})")),
    ("the driver", _field("N(?:vidia|VIDIA|VML) driver [Vv]ersion", f"({DRIVER})")),
    ("the driver", _field("CUDA Driver [Vv]ersion", f"({DRIVER})")),
    ("the driver", _field("Driver [Vv]ersion", rf"({DRIVER})(?![\d.]*\s{{1,40}}CUDA (?:UMD )?Version {{0,40}}: \d)")),
    ("gcc", _field("GCC(?: version)?", r"(?:[\w-]{1,40} )?\([^()\n]{1,80}\)\s(\d\d?\.\d\d?\.\d)")),
    ("glibc", _field("Libc version", r"glibc-(2\.\d\d)")),
    ("vllm", _field("vLLM Version", f"({VERSION})")),
    ("free-threaded", re.compile("free-threading build")),
    # collect_env writes this only when torch sees no GPU and neither nvidia-smi nor nvcc answers.
    ("no NVIDIA tools", _field("Nvidia driver version", r"(No)\sCUDA")),
    # `ds_report` and `python -m xformers.info`.
    ("torch", re.compile(rf"\b(?:torch version \.{{3,40}} |pytorch\.version: {{1,40}})({VERSION})")),
    ("torch's CUDA", re.compile(rf"\btorch cuda version \.{{3,40}} ({MINOR})")),
    ("nvcc", re.compile(rf"\bnvcc version \.{{3,40}} ({MINOR})")),
)
_AVAILABLE = re.compile(
    r"(?:CUDA\savailable\s{0,40}:|^GPU available|\(GPU\?\): \S{1,80} (?=\())\s{0,40}\(?(True|False|Yes|No)\b",
    re.MULTILINE,
)
# `torch.__config__.show()`, which mmengine and detectron2 include.
_BUILT_CUDA = re.compile(rf"- CUDA Runtime ({MINOR})")
_GENCODE = re.compile(r"code=((?:sm|compute)_\d{2,3}[af]?)\b")
_GPU_FIELD = _field("GPU models and configuration", "")
_NEXT_FIELD = re.compile(r"Nvidia\s+driver|cuDNN\s+version|\n\s*\n(?!\s*GPU)")
_NUMBERED = re.compile(r"GPU\s(\d{1,2}) {0,40}:\s")
_GROUPED = re.compile(
    r"^GPU (\d\d?(?:,\d\d?){0,63})(?:: | {2,40}| (?=.{1,60}\(arch=))(?!.*UUID)(\w.{0,120})", re.MULTILINE
)
_GROUPED_CAPABILITY = re.compile(r"^GPU ([\d,]{1,200}) Compute Capability: (\d\d?)\.(\d)", re.MULTILINE)
_TOPOLOGY_ROW = re.compile(r"\bGPU(\d\d?)\s{1,40}(?:X|0|\d\d|XGMI|PCIE)\s")

# Lists of packages.
CONDA_LIST = "conda list"
FREEZE = "pip freeze"
_NAME = r"[A-Za-z][\w.-]{0,80}"
_TAGGED_PIP = re.compile(rf"\[(?:pip3?|uv)\]\s{{1,9}}({_NAME})(?:==| \(| {{1,40}})({VERSION})")
_CONDA_ROW = rf"({_NAME})[ \t]{{1,40}}({VERSION})[ \t]{{1,40}}(pypi_0|<pip>|(?=[\w.]{{0,60}}\d)[\w.]{{1,60}}|cuda|cpu)"
_TAGGED_CONDA = re.compile(rf"\[conda\]\s{{1,9}}{_CONDA_ROW}(?: {{1,40}}([\w-]{{1,40}}))?")
_CONDA = re.compile(rf"^{_CONDA_ROW}(?:[ \t]{{1,40}}([\w:/.-]{{1,200}}))?$", re.MULTILINE)
_CONDA_RUNNING = re.compile(rf"(?<!\S){_CONDA_ROW}(?: {{1,40}}(conda-forge|pytorch)(?! {{1,40}}\d))?")
_CONDA_COLLAPSED = re.compile(r"Version {1,40}Build {1,40}Channel( .*)")
_CONDA_EXPORT = re.compile(rf"^(?:- )?({_NAME})=({VERSION})(?:=([\w.]{{1,60}}))?()$", re.MULTILINE)
_PIP_ROW = re.compile(rf"^({_NAME})[ \t]{{1,40}}\(?({VERSION})\)?(?: {{1,40}}(?:\d|(?:/|\w:\\).*))?$", re.MULTILINE)
_PIP_HEADER = re.compile(r"Package\s{1,40}Version\b[\w ]{0,120}\s-{3}[- ]{0,400}")
_RUNNING_ROW = re.compile(rf"\s{{1,40}}({_NAME})\s{{1,40}}(\d\S{{0,80}})(?: {{1,40}}/\S{{1,400}})?")
_PIP_JSON = re.compile(rf'"name":\s?"({_NAME})",\s{{0,9}}"version":\s?"({VERSION})"')
_PIP_SHOW = re.compile(rf"\bName:\s({_NAME})\s{{1,9}}Version:\s({VERSION})")
_PIN = re.compile(rf"(?<![\w.-])({_NAME})(?:\[[\w, -]{{1,80}}\])? ?===? ?({VERSION})(?![\w*]|\.\*)")
_UV_ADDED = re.compile(rf"^\+ {_NAME}==\d", re.MULTILINE)
_ANY_PIN = re.compile(r"[\w.,\[\]-]+===?\d[\w.+!*-]*")
_LOCAL_WHEEL = re.compile(rf"^{_NAME} @ file:\S{{1,300}}/(\w{{1,60}})-(\d[\w.+%]{{1,80}})-(?:cp|py)\d", re.MULTILINE)
_OTHER_PLATFORM = re.compile(r"""(?i)== ?['"](?:darwin|win32|windows|aarch64|arm64)|!= ?['"](?:linux|x86_64)""")
# Rows that were copied without their header, and then lost their line ends.
_RUN_ROW = rf"({_NAME})(?:==| {{1,40}})({VERSION})(?!\S)"
_RUN = re.compile(rf"(?<!\S)(?:{_RUN_ROW} {{0,40}}){{3,200}}")
_COMMAND = re.compile(r"\b(?:install|add|create)\b")
_BUILD_CUDA = re.compile(r"cuda(\d\d?)\.?(\d)(?!\d)")

# What people ask torch at Python's prompt, and what programs print as they start.
_ANSWER = r"\)?['\"]?\n(?:Out\[\d{1,4}\]: )?'?"
_ASKED_VERSION = re.compile(rf"\b(\w{{3,30}})\.__version__{_ANSWER}({VERSION})'?$", re.MULTILINE)
_ASKED_ARCHS = re.compile(rf"get_arch_list\(\)(?:{_ANSWER}|: )\[((?:'(?:sm|compute)_\d{{2,3}}[af]?',? ?){{1,24}})\]")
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

# Loose lines.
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
    # Ultralytics and YOLOv5.
    ("Python", re.compile(r"\bPython-(3\.\d\d?\.\d\d?) torch-\d")),
    ("torch", re.compile(rf"\bPython-3\.\d\d?\.\d\d? torch-({VERSION})")),
    # One command that prints several answers, each on a line of its own.
    ("torch", re.compile(rf"\btorch\.__version__[^\n]{{0,200}}\n(\d\.\d\d?\.\d\+{VARIANT})(?!\S)")),
    ("torch's CUDA", re.compile(rf"torch\.version\.cuda{_ANSWER}({MINOR}|None)'?$", re.MULTILINE)),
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

# Paths, installers' logs and errors.
_INSTALLER = "an installer's log"
_PYTHON_IN_PATH = re.compile(r"/lib(?:64)?/python(3)\.(\d\d?)t?/|\\Python(3)(\d\d?)\\")
_SYSTEMS_IN_PATH = {
    "windows": re.compile(r"\\[Ll]ib\\site-packages\\|\b[C-H]:\\\\?\w"),
    "linux": re.compile(r"-linux-gnu|/dist-packages/|\.so\.\d|[\x22 ]/(?:home|root|content|kaggle)/"),
    "macos": re.compile(r"(?<![\w:])/Users/|/opt/homebrew/|/Library/Frameworks/|\.dylib\b|-darwin\.so"),
}
_KINDS_IN_PATH = {
    "conda": re.compile(r"(?i)(?:conda\d?|forge\d?|mamba)[/\\](?:envs|lib)[/\\]"),
    "venv": re.compile(r"[/\\]\.?venv[/\\][Ll]ib[/\\]"),
}
_JETSON = re.compile(r"\bR(\d\d) \(release\), REVISION: ([\d.]{1,5})|(?i:\bjet(?:son|pack)\b|[-/]tegra\b|\bl4t\b)")
_WHEEL = re.compile(
    r"(?:Downloading|Using cached) (?:\S{0,300}/)?(\w{1,60})-(\d[\w.+%]{1,80})"
    r"-(?:cp|py)\w{1,9}-(\w{1,9})-([\w.]{1,120})\.whl"
)
_WHEEL_SYSTEMS = {"linux": "linux", "win": "windows", "macosx": "macos"}
_SATISFIED = re.compile(rf"Requirement already satisfied: ([\w.-]{{1,80}})[^\n]{{0,600}}\(({VERSION})\)$", re.MULTILINE)
_EXCEPTION = re.compile(r"(?<![\w.])(?:\w{1,40}\.){0,6}([A-Z][A-Za-z]{1,40}(?:Error|Exception)|OutOfResources)(?=:)")
_OTHER_ERRORS = {
    "out of memory": "out of memory",
    "device-side assert triggered": "a device-side assert",
    "illegal memory access": "an illegal memory access",
    "CUDA error": "a CUDA error",
    "Segmentation fault": "a segmentation fault",
}
_MOST_ERRORS = 5


def read_facts(text: str) -> Notes:
    notes, lines = Notes(), relined(text)
    # The packs read their vendors' tools.
    of_vendors = (part.read for part in catalogue.parts("readers"))
    for read in (_read_environment_report, *of_vendors, _read_listings, _read_mentions, _read_answers, _read_traces):
        read(lines, notes)
    return notes


def _note_facts(facts: Facts, text: str, source: str, weight: Authority, notes: Notes) -> None:
    for subject, pattern in facts:
        for value in pattern.findall(text):
            (notes.package if subject in ("torch", "vllm") else notes.say)(subject, value, source, weight)


def _read_environment_report(text: str, notes: Notes) -> None:
    """torch's collect_env, and the reports of vLLM, SGLang, mmengine, detectron2 and transformers that follow it."""
    source = next((name for name, mark in _REPORTS.items() if re.search(mark, text, re.MULTILINE)), _LOOSE)
    weight = Authority.MENTION if source == _LOOSE else Authority.REPORT
    _note_facts(_FIELDS, text, source, weight, notes)
    for answer in _AVAILABLE.findall(text):
        notes.say("CUDA available", str(answer in ("True", "Yes")), source, weight)
    if built := _BUILT_CUDA.search(text):
        notes.say("torch's CUDA", built[1], source, Authority.REPORT)
        if flags := re.search(r"NVCC architecture flags: (\S{1,2000})", text):
            notes.say("torch's architectures", " ".join(_GENCODE.findall(flags[1])), source, Authority.REPORT)
    fields = list(_GPU_FIELD.finditer(text))[:8]
    for field in fields:
        if gpus := _listed_gpus(_NEXT_FIELD.split(text[field.end() : field.end() + 6000], maxsplit=1)[0], text):
            notes.gpus(gpus, source, weight)
    if not fields and (gpus := _grouped_gpus(text)):
        notes.gpus(gpus, source, weight)


def _listed_gpus(value: str, text: str) -> list[Gpu]:
    _, *numbered = _NUMBERED.split(value)
    if numbered:
        named = zip(numbered[::2], numbered[1::2], strict=True)
        return [gpu for index, name in named if (gpu := gpu_named(name.strip().split("\n")[0], int(index)))]
    line = value.split("\n")[0]
    gpu = None if re.match(r"Could|No\b|N/A|None", line) else gpu_named(line)
    # Under ROCm only the first GPU is named. vLLM's topology table shows how many there are.
    count = len(set(_TOPOLOGY_ROW.findall(text))) or 1
    return [replace(gpu, index=index) for index in range(min(count, MOST_GPUS))] if gpu else []


def _grouped_gpus(text: str) -> list[Gpu]:
    """`GPU 0,1,2,3: NVIDIA A100`."""
    gpus = {
        int(index): gpu
        for indexes, name in _GROUPED.findall(text)[:MOST_GPUS]
        for index in indexes.split(",")
        if (gpu := gpu_named(name, int(index)))
    }
    for indexes, major, minor in _GROUPED_CAPABILITY.findall(text)[:MOST_GPUS]:
        for index, gpu in gpus.items():
            if str(index) in indexes.split(",") and gpu.vendor == "nvidia":
                gpus[index] = replace(gpu, arch=f"sm_{major}{minor}")
    return list(gpus.values())


def _read_listings(text: str, notes: Notes) -> None:
    """Lists of packages: pip's, uv's and conda's, and the rows that end collect_env."""
    notes.packages(_TAGGED_PIP.findall(text), "collect_env, from pip", Authority.LISTING)
    # collect_env asks whichever conda is on PATH, whose environment need not be the one that ran.
    rows = _TAGGED_CONDA.findall(text)
    ran = notes.value("torch")
    if any(package_name(row[0]) == "torch" and (ran or row[1]).startswith(row[1]) for row in rows):
        _note_conda(rows, "collect_env, from conda", Authority.HINT, notes)
    _note_conda(_CONDA.findall(text), CONDA_LIST, Authority.LISTING, notes)
    for line in _CONDA_COLLAPSED.findall(text):
        _note_conda(_CONDA_RUNNING.findall(line), CONDA_LIST, Authority.LISTING, notes)
    _note_conda(_CONDA_EXPORT.findall(text), CONDA_LIST, Authority.MENTION, notes)
    _read_pip_list(text, notes)
    notes.packages(_PIP_SHOW.findall(text), "pip show", Authority.LISTING)
    _read_pins(text, notes)
    for run in _RUN.finditer(text):
        if not _COMMAND.search(text[max(0, run.start() - 400) : run.start()].rpartition("\n")[2]):
            notes.packages(re.findall(_RUN_ROW, run[0]), _LOOSE, Authority.HINT)


def _note_conda(rows: list[tuple[str, str, str, str]], source: str, weight: Authority, notes: Notes) -> None:
    for name, version, build, channel in rows:
        notes.package(name, version, source, weight)
        if name == "pytorch":
            notes.say("torch's channel", "conda-forge" if "forge" in channel else "pytorch", source, Authority.HINT)
            if cuda := _BUILD_CUDA.search(build):
                notes.say("torch's CUDA", f"{cuda[1]}.{cuda[2]}", source, Authority.HINT)
            elif "cpu" in build:
                notes.say("torch's CUDA", "None", source, Authority.HINT)
        elif name == "cuda-nvcc" and (release := re.match(MINOR, version)):
            notes.say("nvcc", release[0], source, Authority.HINT)


def _read_pip_list(text: str, notes: Notes) -> None:
    rows = _PIP_ROW.findall(text) + _PIP_JSON.findall(text)
    header = _PIP_HEADER.search(text)
    # Pair by pair, for a list whose line ends were lost.
    position = header.end() - 1 if header else len(text)
    position += text[position : position + 1] == "-"
    while row := _RUNNING_ROW.match(text, position):
        rows += _well_formed([(row[1], row[2])])
        position = row.end()
    notes.packages((row for row in rows if row[0].lower() not in ("python", "pytorch")), "pip list", Authority.LISTING)


def _read_pins(text: str, notes: Notes) -> None:
    # uv lists what it removed with a dash, as a person's list has it.
    is_uvs = _UV_ADDED.search(text) is not None
    for line in text.split("\n"):
        if "==" in line and _is_pins(line) and not (is_uvs and line.startswith("- ")):
            notes.packages(_PIN.findall(line.partition("#")[0]), FREEZE, Authority.LISTING)
    notes.packages(_well_formed(_LOCAL_WHEEL.findall(text)), FREEZE, Authority.LISTING)


def _well_formed(rows: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """The rows that have a version, which may be spelt as in a link."""
    spelt = ((name, version.replace("%2B", "+")) for name, version in rows)
    return [(name, version) for name, version in spelt if re.fullmatch(VERSION, version)]


def _is_pins(line: str) -> bool:
    """Nothing but pins, and no marker that keeps them from Linux on x86_64."""
    pins, _, marker = line.partition("#")[0].lstrip("-* ").partition(";")
    words = re.sub(" ?== ?", "==", pins).split()
    only_pins = all(
        len(word) < 200 and (_ANY_PIN.fullmatch(word) or word.startswith(("\\", "--hash"))) for word in words
    )
    return only_pins and not all(map(_OTHER_PLATFORM.search, marker.split(" or ")))


def _read_mentions(text: str, notes: Notes) -> None:
    """Loose lines, typed by hand or printed as a banner: `torch 2.5.1+cu124`, `GPU: RTX 4090`, `OS: Ubuntu 22.04`."""
    notes.packages(_PACKAGE.findall(text) + _YOU_HAVE.findall(text), _LOOSE, Authority.MENTION)
    labelled = "\n".join(line for line in text.split("\n") if _LABEL_WORD.search(line.lower()))
    _note_facts(_LABELLED_FACTS, labelled, _LOOSE, Authority.MENTION, notes)
    _note_facts(_FACTS, text, _LOOSE, Authority.MENTION, notes)
    _read_gpus(labelled, _AMD_ARCH.search(text), notes)
    _read_system(text, notes)
    for name, _, value in _VARIABLE.findall(text) + _ECHOED.findall(text):
        if is_allowed(name):
            notes.variables[name] = value
            notes.sources["variables"] = None


def _read_gpus(text: str, arch: re.Match[str] | None, notes: Notes) -> None:
    counted = _GPU_COUNT.search(text)
    for count, names in dict.fromkeys(_GPU.findall(text)[:MOST_GPUS]):
        named = (gpu_named(name) for name in _SEVERAL.split(names) if not _PROCESSOR.search(name))
        gpus = [replace(gpu, arch=arch[1]) if arch and gpu.vendor == "amd" else gpu for gpu in named if gpu]
        if gpus:
            copies = count or (counted[1] if counted and len(gpus) == 1 else 1)
            notes.gpus((gpus[:1] * max(int(copies), 1) + gpus[1:])[:MOST_GPUS], _LOOSE, Authority.MENTION)


def _read_system(text: str, notes: Notes) -> None:
    # The system is a line of every report, and no source of its own.
    source = next(iter(notes.sources), _LOOSE)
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


def _read_answers(text: str, notes: Notes) -> None:
    notes.packages(_ASKED_VERSION.findall(text), _LOOSE, Authority.MENTION)
    for archs in _ASKED_ARCHS.findall(text):
        notes.say("torch's architectures", " ".join(re.findall(r"\w+", archs)), _LOOSE, Authority.MENTION)
    for pattern in _DEVICES:
        names = list(dict.fromkeys(pattern.findall(text)))[:MOST_GPUS]
        # A program lists only the devices that it uses, so any other list knows better how many there are.
        if gpus := list(filter(None, map(gpu_named, names))):
            notes.gpus(gpus, _LOOSE, Authority.HINT)


def _read_traces(text: str, notes: Notes) -> None:
    """What a traceback or an installer's log gives away."""
    for groups in dict.fromkeys(_PYTHON_IN_PATH.findall(text)):
        notes.say("Python", ".".join(filter(None, groups)), PATHS, Authority.HINT)
    for system, pattern in _SYSTEMS_IN_PATH.items():
        if "the system" not in notes.claims and pattern.search(text):
            notes.say("the system", system, PATHS, Authority.HINT)
    for kind, pattern in _KINDS_IN_PATH.items():
        if pattern.search(text):
            notes.say("the environment's kind", kind, PATHS, Authority.HINT)
    if "x86_64" not in text and notes.value("the system") in (None, "linux") and (found := _JETSON.findall(text)):
        notes.say("the Jetson", ".".join(max(found)).strip(".") or "(L4T)", PATHS, Authority.HINT)
    _read_installer(text, notes)
    kinds = [*_EXCEPTION.findall(text), *(kind for words, kind in _OTHER_ERRORS.items() if words in text)]
    if not kinds and "Traceback (most recent call last)" in text:
        kinds = ["a traceback"]
    notes.errors = dict.fromkeys(list(dict.fromkeys(kinds))[-_MOST_ERRORS:])


def _read_installer(text: str, notes: Notes) -> None:
    """An installer's later word replaces its earlier one, and a download only hints at what it went on to install."""
    fetched = {}
    for name, version, abi, platform in _WHEEL.findall(text):
        fetched[name] = version
        if python := re.fullmatch(r"cp3(\d\d?)[mt]?", abi):
            notes.say("Python", f"3.{python[1]}", _INSTALLER, Authority.HINT)
        if system := next((system for tag, system in _WHEEL_SYSTEMS.items() if tag in platform), None):
            notes.say("the system", system, _INSTALLER, Authority.HINT)
            if machine := _MACHINE.search(platform):
                notes.say("the machine", machine[0], _INSTALLER, Authority.HINT)
    satisfied = ((found.start(), found[1], found[2]) for found in _SATISFIED.finditer(text))
    installed = {name: version for _, name, version in sorted([*satisfied, *installed_in(text)])}
    notes.packages(_well_formed(fetched.items()), _INSTALLER, Authority.HINT)
    notes.packages(_well_formed(installed.items()), _INSTALLER, Authority.MENTION)
