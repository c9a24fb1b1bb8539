"""The GPUs and the driver that a text speaks of."""

import re
from dataclasses import replace

from envdoctor.matrix import Matrix
from envdoctor.model.fact import NOT_PROBED, Unknown
from envdoctor.model.gpu import Gpu
from envdoctor.model.nvidia import KernelModule, Nvidia
from envdoctor.model.paste import Contradiction, Statement
from envdoctor.model.runtime import Torch
from envdoctor.model.variants import is_other_vendors
from envdoctor.pasted.notes import GpuList, Notes

MOST_GPUS = 64
_GFX = re.compile(r"\bgfx[0-9a-f]{3,4}\b")
_CAPABILITY = re.compile(r"(?i)(?:capability|\bcc|\barch)[ :=(]{1,3}(\d\d?)[.,] ?(\d)\b|\bsm_?(\d\d?)(\d)[af]?\b")
_AMD = re.compile(r"(?i)\b(?:amd|radeon|instinct|rx ?\d{3,4}|mi\d{2,3}[ax]?|\d{4} ?xtx?)\b")
_INTEL = re.compile(r"(?i)\bintel\b|\barc\b")
_NVIDIA = re.compile(r"(?i)nvidia|^nv(?:i|id|idi)?\.\.\.|geforce|tesla|quadro|titan|[rg]tx")
# The words of a product's name, up to whatever a program or a person adds.
_NAME = re.compile(r"(?:[\w-]{1,24}(?:\((?:TM|R)\))?(?: {1,2}|$|(?=\W))){1,9}(?:\.\.\.)?")
_REMARK = re.compile(r" (?:with|and|on|driver|Nvidia driver|GPU \d|CUDA|cuDNN|x ?\d)\b.*| - .*")
_CUT = "..."


def gpu_named(text: str, index: int | None = None) -> Gpu | None:
    """The vendor is empty where the name does not tell."""
    text = text.strip()[:200]
    found = _NAME.match(text)
    name = _REMARK.sub("", found[0]).strip() if found else ""
    if not name:
        return None
    gfx, capability = _GFX.search(text), _CAPABILITY.search(text)
    if gfx or _AMD.search(name):
        return Gpu(name.removesuffix("NoGCNArchNameOnOldPyTorch"), "amd", gfx[0] if gfx else None, index)
    arch = "sm_" + "".join(filter(None, capability.groups())) if capability else None
    vendor = "nvidia" if arch or _NVIDIA.search(name) else "intel" if _INTEL.search(name) else ""
    return Gpu(name, vendor, arch, index)


def gpus_of(notes: Notes, matrix: Matrix) -> tuple[tuple[Gpu, ...] | None, Contradiction | None]:
    """For each vendor the best list, completed from the others. None when the text names no GPU."""
    lists = [each._replace(gpus=_identified(each.gpus, matrix)) for each in notes.gpu_lists]
    for stated, identified in zip(notes.gpu_lists, lists, strict=True):
        if identified.gpus or not stated.gpus:
            notes.sources[stated.source] = None
    everyone = list(dict.fromkeys(gpu for each in lists for gpu in each.gpus))
    if not everyone:
        return () if any(not each.gpus for each in notes.gpu_lists) else None, None
    chosen: list[Gpu] = []
    dispute = None
    for vendor in dict.fromkeys(gpu.vendor for gpu in everyone):
        own = [
            each._replace(gpus=gpus) for each in lists if (gpus := tuple(g for g in each.gpus if g.vendor == vendor))
        ]
        best = max(own, key=lambda each: (each.weight, len(each.gpus)))
        chosen += (_completed(gpu, [other for other in everyone if other not in best.gpus]) for gpu in best.gpus)
        dispute = dispute or _dispute(best, own)
    return tuple(chosen), dispute


def nvidia_of(notes: Notes, gpus: tuple[Gpu, ...], torch: Torch | None) -> Nvidia | Unknown:
    own = tuple(gpu for gpu in gpus if gpu.vendor == "nvidia")
    module = notes.value("the kernel module")
    driver = notes.value("the driver") or module
    if driver or own:
        return Nvidia(
            driver=driver,
            gpus=own,
            driver_source="nvidia-smi" if driver else None,
            gpus_source="nvidia-smi" if own else None,
            cuda=notes.value("the driver's CUDA"),
            module=KernelModule(module) if module else None,
        )
    if notes.value("no NVIDIA tools") and not (torch and is_other_vendors(torch.backend)):
        return Nvidia(driver_source="nvidia-smi", gpus_source="nvidia-smi")
    return NOT_PROBED


def _identified(gpus: tuple[Gpu, ...], matrix: Matrix) -> tuple[Gpu, ...]:
    """With vendor and architecture from the matrix. Words that name no vendor and no known model are no GPU."""
    found = []
    for gpu in gpus:
        whole_words = gpu.name.rpartition(" ")[0] if gpu.name.endswith(_CUT) else gpu.name
        models = matrix.find_gpus(gpu.name.removesuffix(_CUT)) or matrix.find_gpus(whole_words)
        if gpu.name.endswith(_CUT):
            models += tuple(model for model in matrix.gpus() if _continues(model.name, gpu.name))
        # Cut inside the vendor's name, it would pass for any model that begins with those letters.
        is_named = not "NVIDIA".startswith(gpu.name.removesuffix(_CUT))
        models = tuple(model for model in models if is_named and gpu.vendor in ("", model.vendor))
        archs = {model.arch for model in models}
        if vendor := gpu.vendor or (models[0].vendor if models else ""):
            found.append(replace(gpu, vendor=vendor, arch=gpu.arch or (archs.pop() if len(archs) == 1 else None)))
    return tuple(found)


def _continues(name: str, cut: str) -> bool:
    """Whether a name that nvidia-smi cut short could be this one."""
    start, whole = (
        " ".join(word for word in text.split() if word not in ("NVIDIA", "GeForce", "Tesla"))
        for text in (cut.removesuffix(_CUT), name)
    )
    return whole.startswith(start) if start else name.startswith(cut.removesuffix(_CUT))


def _completed(gpu: Gpu, elsewhere: list[Gpu]) -> Gpu:
    if gpu.name.endswith(_CUT):
        fuller = [other for other in elsewhere if other.vendor == gpu.vendor and not other.name.endswith(_CUT)]
        fuller = [other for other in fuller if _continues(other.name, gpu.name)]
    else:
        fuller = [other for other in elsewhere if other.name == gpu.name and other.arch and not gpu.arch]
    if len({other.arch for other in fuller}) != 1:
        return gpu
    return replace(gpu, name=fuller[0].name, arch=fuller[0].arch or gpu.arch)


def _dispute(best: GpuList, lists: list[GpuList]) -> Contradiction | None:
    """Fewer GPUs in one list are no contradiction, as a variable may hide some. Other models are."""
    archs = {gpu.arch for gpu in best.gpus}
    for other in lists:
        if None not in archs and {gpu.arch for gpu in other.gpus if gpu.arch} - archs:
            statements = (Statement(_names(each), each.source) for each in (best, other))
            return Contradiction("the GPU", tuple(statements), _names(best))
    return None


def _names(listed: GpuList) -> str:
    return ", ".join(dict.fromkeys(map(str, listed.gpus)))
