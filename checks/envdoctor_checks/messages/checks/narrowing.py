"""What a message means beside all else that is known, which rules causes out or puts one first."""

import re
from dataclasses import replace

from envdoctor.sdk.checking import Context
from envdoctor.sdk.facts import STANDARD_MODULES, Snapshot, Symptom, known
from envdoctor.sdk.tables import Matrix, catalogue, in_stack, mismatch_of
from envdoctor.sdk.versions import canonical_name, release
from envdoctor_checks.messages.checks import linking
from envdoctor_checks.messages.checks.reading import Reading, from_packs, oldest_gpu, saw, vendors

_FROM_UVM = ("unknown-error", "unknown-status")
_FROM_CUDA = ("no-driver", "insufficient-driver", "no-gpus", "smi-failed")
_TURING = 75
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


def read(context: Context, symptom: Symptom) -> Reading:
    package = symptom.values.get("package", "").lower().replace("_", "-")
    reading = Reading(**vars(symptom), package=package or None)
    if reading.row is None and symptom.weight != "failure":
        # From a stored report. Without the code that weighed it, it would be a false alarm as often as not.
        return reading.dismissed()
    if reader := (linking.READERS | from_packs("READERS")).get(symptom.signature):
        reading = reader(reading)
    reading = _by_author(_by_caller(_by_signature(context, reading)))
    if reading.causes:
        reading = _by_vendor(reading, context.snapshot)
    for part in catalogue.parts("messages"):
        reading = part.narrow(context, reading) if reading.causes else reading
    # nvidia-smi works without nvidia_uvm, so a driver's version says nothing of that module.
    spared = "driver-missing" if symptom.signature in _FROM_UVM else ""
    possible = tuple(cause for cause in reading.causes if cause == spared or not _ruled_out(cause, context.snapshot))
    return replace(reading, causes=possible or reading.causes)


def _ruled_out(cause: str, snapshot: Snapshot) -> bool:
    built_for = snapshot.backend
    match cause:
        case "torch-cpu-build":
            return built_for not in (None, "cpu")
        case "torch-wrong-vendor":
            return built_for == "cpu" or {"cuda": "nvidia", "rocm": "amd"}.get(built_for or "") in vendors(snapshot)
        case "driver-missing":
            return bool(known(snapshot.driver))
    return False


def _by_signature(context: Context, reading: Reading) -> Reading:
    """Messages whose cause depends on a value in them, or on the compilers and the GPU."""
    match reading.signature:
        case "failed-build":
            return _failed_build(reading, context.snapshot, context.matrix)
        case "releases-differ":
            return _releases_differ(reading)
        case "pip-conflict" | "pip-check" if (reading.package, reading.value("needed")) == ("torch", "triton"):
            return reading.preferring("triton-torch-mismatch")
        case "pip-conflict" | "pip-check" if reading.value("needed") == "torch":
            mismatch = mismatch_of(reading.package)
            return reading.preferring(mismatch) if mismatch else reading
        case "macos-library" if saw(context.snapshot, "macos-architecture"):
            # It is there, and "not loaded" because it is for another processor.
            return replace(reading, weight="follow-on")
        case "core-undefined" if reading.value("extension"):
            return reading.means("an extension's compiled part was not built", "toolkit-missing", "extension-abi")
        case "flashinfer-arch" if (oldest_gpu(context.snapshot) or 0) >= _TURING:
            # FlashInfer says the same of a GPU that is too new for nvcc.
            return reading.means("FlashInfer's nvcc is too old for this GPU", "toolkit-mismatch")
    return reading


def _by_caller(reading: Reading) -> Reading:
    text, frame = reading.text, reading.value("frame")
    match reading.signature:
        case "standard-module" if "has no attribute" in text and not reading.value("partial"):
            # A path that is not the standard library's settles it. A missing attribute may be the program's own slip.
            by_library = reading.value("standard") or (frame and not reading.is_programs)
            return reading if by_library else reading.dismissed()
        case "consider-renaming":
            # Python gives this advice for any module beside the script.
            name = re.split(r"[/\\]", reading.value("file"))[-1].removesuffix(".py")
            return reading if name in STANDARD_MODULES or in_stack(canonical_name(name)) else reading.dismissed()
        case "generation-wanted" if frame == "triton" or "triton" in text.lower():
            return reading.preferring("triton-gpu-too-old")
        case "ptxas-arch" | "ptx-version":
            by_nvcc = reading.value("nvcc") and not reading.value("triton")
            return replace(reading, causes=("toolkit-mismatch",) if by_nvcc else reading.causes[:1])
        case "no-cuda-header" if reading.value("launcher"):
            return reading.preferring("triton-build-tools")
        case "torch-part-missing" if frame != "torch" and "torch._C" in text:
            return reading.preferring("package-shadowed")
        case "undefined-reference" if frame:
            return reading.preferring("extension-abi")
    return reading


def _by_vendor(reading: Reading, snapshot: Snapshot) -> Reading:
    built_for, makers, system = snapshot.backend, vendors(snapshot), snapshot.known_system
    causes, signature = reading.causes, reading.signature
    if signature == "no-smi" and (built_for not in (None, "cuda") or makers == {"amd"}):
        return reading.dismissed()
    if signature == "torch-sees-none":
        return _sees_none(reading, snapshot)
    lacks_code = causes[0] == "gpu-arch-unsupported" or signature == "invalid-image"
    if lacks_code and (built_for == "rocm" or (built_for is None and makers == {"amd"})):
        return replace(reading, causes=("rocm-gfx-unsupported", "rocm-gfx-override", "rocm-igpu"))
    wants_nvidia = built_for == "cuda" or (built_for is None and signature in _FROM_CUDA)
    foreign = makers == {"amd"} if wants_nvidia else built_for == "rocm" and makers == {"nvidia"}
    if foreign and {"torch-wrong-vendor", "driver-missing"}.intersection(causes):
        return reading.means("this torch was built for another vendor's GPUs", "torch-wrong-vendor")
    in_container = reading.value("container") or (causes[0] == "driver-missing" and system.container)
    if "gpu-not-exposed" in causes and in_container and built_for != "cpu":
        return reading.preferring("gpu-not-exposed")
    return reading


def _sees_none(reading: Reading, snapshot: Snapshot) -> Reading:
    """That torch sees no GPU is a fault only where the same text shows one."""
    built_for, makers, system = snapshot.backend, vendors(snapshot), snapshot.known_system
    if snapshot.target or snapshot.known_paste.cuda_available is not False:
        return reading.dismissed()
    if built_for in ("rocm", None) and makers == {"amd"}:
        if built_for is None:
            reading = replace(reading, causes=(*reading.causes, "torch-wrong-vendor", "torch-cpu-build"))
        return reading.preferring("rocm-version-mismatch") if system.wsl else reading
    if built_for not in ("cuda", None) or "nvidia" not in makers or snapshot.variable("CUDA_VISIBLE_DEVICES") == "":
        return reading.dismissed()
    causes = ("gpu-not-exposed", "driver-too-old", "driver-library-mismatch", "fabric-manager", "torch-cpu-build")
    decide = "the error that `torch.cuda.init()` raises"
    reading = reading.means("the machine has an NVIDIA GPU, and torch does not see it", *causes, decide=decide)
    return reading if built_for else reading.preferring("torch-cpu-build")


def _by_author(reading: Reading) -> Reading:
    """Only an installed package's own line shows that the name exists in some release."""
    if not (reading.row and reading.row.open_to_slips):
        return reading
    misspelt, is_programs = reading.value("misspelt"), reading.is_programs
    if misspelt == "case" or (misspelt and (is_programs or not reading.value("frame"))):
        return reading.dismissed()
    return reading.doubted() if is_programs else reading


def _failed_build(reading: Reading, snapshot: Snapshot, matrix: Matrix) -> Reading:
    toolchain, torch = known(snapshot.toolchain), known(snapshot.torch)
    nvcc = toolchain.toolkit.version if toolchain and toolchain.toolkit else None
    if not toolchain or not nvcc:
        return reading.dismissed()
    if torch and torch.cuda and release(torch.cuda)[:1] != release(nvcc)[:1]:
        meaning = f"a build failed, with nvcc {nvcc} beside a torch for CUDA {torch.cuda}"
        return reading.means(meaning, "toolkit-mismatch")
    cuda, compiler = matrix.cuda_release(nvcc), toolchain.c_compiler
    gcc = compiler.version if compiler and compiler.family == "gcc" else None
    if gcc and cuda and cuda.max_gcc and release(gcc)[:1] > release(cuda.max_gcc):
        meaning = f"a build failed with gcc {gcc}, and CUDA {nvcc} accepts gcc {cuda.max_gcc} at most"
        return reading.means(meaning, "host-compiler")
    if torch and torch.cuda and release(nvcc)[:2] < release(torch.cuda)[:2]:
        meaning = f"a build failed with nvcc {nvcc}, which is older than torch's CUDA {torch.cuda}"
        return reading.means(meaning, "toolkit-mismatch")
    return reading.dismissed()


def _releases_differ(reading: Reading) -> Reading:
    """An error in a program's own words, by whose version it objects to."""
    words = _PATH.sub("", reading.text)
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
