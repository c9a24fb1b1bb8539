"""torch's collect_env, and the reports of vLLM, SGLang, mmengine, detectron2 and transformers that follow it."""

import re
from dataclasses import replace

from envdoctor.model.gpu import Gpu
from envdoctor.pasted.notes import DRIVER, MINOR, VERSION, Authority, Notes
from envdoctor.pasted.readers.gpu_names import MOST_GPUS, gpu_named

SOURCE = "collect_env"
_MARK = re.compile(r"Is\s+debug\s+build|used\s+to\s+build\s+PyTorch|Is\s+CUDA\s+available|GPU\s+models\s+and")
_OTHER_REPORTS = {
    "mmengine's report": r"\bMM(?:Engine|CV):|numpy_random_seed:",
    "detectron2's report": r"^detectron2(?:\._C| arch flags)",
    "SGLang's report": r"GPU [\d,]{1,200} Compute Capability",
    "ds_report": r"torch install path \.{3}",
    "transformers env": r"`transformers` version",
}


def _field(label: str, value: str) -> re.Pattern[str]:
    """Any white space will do, so that wrapped and collapsed lines read the same."""
    first, rest = label[0], label[1:].replace(" ", r"\s{1,9}")
    # The search is many times faster for a pattern that begins with a letter, so the look behind it comes second.
    return re.compile(rf"{first}(?<![A-Za-z\d_].){rest}(?:\s{{0,40}}:\s{{0,40}}| {{2,40}})(?:{value})")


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
)
# `ds_report` and `python -m xformers.info`.
_TOOL_FIELDS = (
    ("torch", re.compile(rf"\b(?:torch version \.{{3,40}} |pytorch\.version: {{1,40}})({VERSION})")),
    ("torch's CUDA", re.compile(rf"\btorch cuda version \.{{3,40}} ({MINOR})")),
    ("nvcc", re.compile(rf"\bnvcc version \.{{3,40}} ({MINOR})")),
)
_AVAILABLE = re.compile(
    r"(?:CUDA\savailable\s{0,40}:|^GPU available|\(GPU\?\): \S{1,80} (?=\())\s{0,40}\(?(True|False|Yes|No)\b",
    re.MULTILINE,
)
_PACKAGES = ("torch", "vllm")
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
_NO_CUDA = _field("Nvidia driver version", r"No\sCUDA")


def read(text: str, notes: Notes) -> None:
    source = next((name for name, mark in _OTHER_REPORTS.items() if re.search(mark, text, re.MULTILINE)), None)
    if _MARK.search(text):
        source = SOURCE
    weight = Authority.REPORT if source else Authority.MENTION
    source = source or "version lines"
    for subject, pattern in _FIELDS + _TOOL_FIELDS:
        for value in pattern.findall(text):
            (notes.package if subject in _PACKAGES else notes.say)(subject, value, source, weight)
    for answer in _AVAILABLE.findall(text):
        notes.say("CUDA available", str(answer in ("True", "Yes")), source, weight)
    if "free-threading build" in text:
        notes.say("free-threaded", "True", source, weight)
    if built := _BUILT_CUDA.search(text):
        notes.say("torch's CUDA", built[1], source, Authority.REPORT)
        if flags := re.search(r"NVCC architecture flags: (\S{1,2000})", text):
            notes.say("torch's architectures", " ".join(_GENCODE.findall(flags[1])), source, Authority.REPORT)
    # collect_env writes this only when torch sees no GPU and neither nvidia-smi nor nvcc answers.
    if _NO_CUDA.search(text):
        notes.say("no NVIDIA tools", "True", source, weight)
    fields = list(_GPU_FIELD.finditer(text))[:8]
    for field in fields:
        if gpus := _listed(_NEXT_FIELD.split(text[field.end() : field.end() + 6000], maxsplit=1)[0], text):
            notes.gpus(gpus, source, weight)
    if not fields and (gpus := _grouped(text)):
        notes.gpus(gpus, source, weight)


def _listed(value: str, text: str) -> list[Gpu]:
    _, *numbered = _NUMBERED.split(value)
    if numbered:
        named = zip(numbered[::2], numbered[1::2], strict=True)
        return [gpu for index, name in named if (gpu := gpu_named(name.strip().split("\n")[0], int(index)))]
    line = value.split("\n")[0]
    gpu = None if re.match(r"Could|No\b|N/A|None", line) else gpu_named(line)
    # Under ROCm only the first GPU is named. vLLM's topology table shows how many there are.
    count = len(set(_TOPOLOGY_ROW.findall(text))) or 1
    return [replace(gpu, index=index) for index in range(min(count, MOST_GPUS))] if gpu else []


def _grouped(text: str) -> list[Gpu]:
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
