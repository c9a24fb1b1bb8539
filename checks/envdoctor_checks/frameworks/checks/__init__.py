"""A framework against the CUDA and the cuDNN that it will find. Its driver and GPU code are judged as torch's are."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, Severity, check
from envdoctor.sdk.facts import NOT_PROBED, GpuCode, Snapshot, known
from envdoctor.sdk.versions import is_older
from envdoctor_checks.frameworks.checks.remedies import cuda_major, gpu_build, on_the_path, other_release, remedy
from envdoctor_checks.frameworks.facts import Framework, Frameworks
from envdoctor_checks.frameworks.kinds import Kind, kind_of
from envdoctor_checks.nvidia.checks.common import judged_gpus

ID = "framework-cuda-mismatch"


@check(
    ID,
    what="A framework other than torch is built for another CUDA or cuDNN than it will find, or for the CPU only.",
    why="ONNX Runtime, CTranslate2, CuPy, JAX and TensorFlow then fail, or fall back to the CPU with no more than a "
    "notice. NVIDIA's wheels for two major releases often install the same files, so one environment holds only one.",
    fix="Install the framework's build for the CUDA and cuDNN that are at hand.",
    sources=("https://onnxruntime.ai/docs/execution-providers/CUDA-ExecutionProvider.html",),
    outranks=("library-missing",),
)
def framework_cuda_mismatch(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if not judged_gpus(snapshot) or snapshot.origin != "live" or snapshot.facts(Frameworks) in (None, NOT_PROBED):
        return
    for framework in (context.need(snapshot.facts(Frameworks)) or Frameworks()).installed:
        if kind := kind_of(framework.name):
            rule = _against_its_libraries if framework.needs else _for_the_cpu
            yield from rule(context, kind, framework)


def _against_its_libraries(context: Context, kind: Kind, framework: Framework) -> Iterator[Finding]:
    snapshot, name = context.snapshot, f"{framework.name} {framework.version}"
    outcome = "will run on the CPU" if kind.falls_back else "will fail on the GPU"
    # One that is also for the CPU, and starts there when it must, has not failed.
    is_harmless = kind.serves_cpu and (kind.falls_back or not _torch_uses_cuda(snapshot))
    severity: Severity = "warning" if is_harmless else "error"
    reach = {each: framework.libraries[each].reach for each in framework.needs if each in framework.libraries}
    off_path = [each for each in reach if reach[each] == "off-path"]
    if absent := [each for each in framework.needs if each not in reach]:
        title = f"{name} {outcome}: it needs {_releases(snapshot, framework, absent)}"
        evidence = [f"it will not find {', '.join(absent)}", *_torchs_copies(snapshot, absent)]
        yield _finding(framework, severity, title, evidence, remedy(context, kind, framework, absent))
    elif framework.missing_symbols:
        library, symbol = next(iter(framework.missing_symbols.items()))
        evidence = [f"{library} {framework.libraries[library].version or 'here'} lacks {symbol}"]
        title = f"{name} {outcome}: it is built for a later release of CUDA than it will find"
        yield _finding(framework, severity, title, evidence, remedy(context, kind, framework, [library]))
    elif cudnn := _too_old_cudnn(framework):
        title = f"{name} will fail on the GPU: it needs cuDNN {framework.cudnn_floor} or newer"
        evidence = [f"it will find cuDNN {framework.libraries[cudnn].version}", *_torchs_copies(snapshot, [cudnn])]
        yield _finding(framework, "error", title, evidence, remedy(context, kind, framework, [cudnn]))
    elif off_path:
        folders = [framework.libraries[each].folder for each in off_path]
        # A program may load those of the environment's own wheels first, as onnxruntime.preload_dlls() does.
        in_wheels = all("-packages/" in folder for folder in folders)
        title = f"{name} {outcome} unless {off_path[0]} is loaded for it"
        evidence = [f"{each} is in {framework.libraries[each].folder}, where it does not look" for each in off_path]
        preload = Fix("call onnxruntime.preload_dlls() first") if _can_preload(framework) and in_wheels else None
        fixes = on_the_path(snapshot, folders), preload, other_release(context, kind, framework)
        yield _finding(framework, "warning" if in_wheels else severity, title, evidence, *fixes)
    elif (borrowed := [each for each in reach if reach[each] == "after-torch"]) and kind.falls_back:
        title = f"{name} uses the GPU only where torch is imported first"
        fix = on_the_path(snapshot, [framework.libraries[each].folder for each in borrowed])
        yield _finding(framework, "info", title, [f"by itself it will not find {', '.join(borrowed)}"], fix)


def _for_the_cpu(context: Context, kind: Kind, framework: Framework) -> Iterator[Finding]:
    snapshot, packages = context.snapshot, known(context.snapshot.packages)
    has_gpu_build = any(kind_of(code.name) is kind for code in known(snapshot.gpu_code) or ())
    if packages and _torch_uses_cuda(snapshot) and not has_gpu_build:
        # A package that asks for the CPU's build usually means it.
        users = [each.name for each in packages.requiring(kind.name) if each.name != framework.name]
        title = f"{framework.name} {framework.version} will run on the CPU: it has no GPU code"
        evidence = [f"{', '.join(users)} asks for it"] if users else []
        severity: Severity = "info" if users else "warning"
        yield _finding(framework, severity, title, evidence, gpu_build(context, kind, framework))


def adopt_package(context: Context, code: GpuCode, finding: Finding) -> Finding | None:
    """What a check of drivers or GPU code says of a framework, with another release of it as the fix."""
    kind, snapshot = kind_of(code.name), context.snapshot
    if kind is None:
        # JAX has its kernels in two distributions, and its plugin speaks for both.
        return None if code.name.endswith("-pjrt") else finding
    facts = known(snapshot.facts(Frameworks)) or Frameworks()
    framework = next((each for each in facts.installed if each.name == code.name), Framework(code.name, code.version))
    fixes = (remedy(context, kind, framework, []), *finding.fixes)
    finding = replace(finding, fixes=fixes, explains=(f"framework:{code.name}",))
    lacks_libraries = not set(framework.needs) <= set(framework.libraries)
    never_starts = finding.id == "driver-too-old" or (kind.falls_back and lacks_libraries)
    if kind.serves_cpu and (never_starts or not _torch_uses_cuda(snapshot)):
        return replace(finding, severity="warning", blocks=())
    return finding


def _finding(framework: Framework, severity: Severity, title: str, evidence: list[str], *fixes: Fix | None) -> Finding:
    return Finding(
        ID,
        severity,
        "inspected",
        title,
        tuple(evidence),
        tuple(filter(None, fixes)),
        blocks=("device",) if severity == "error" else (),
        subjects=(framework.name,),
        explains=() if severity == "info" else (f"framework:{framework.name}",),
    )


def _torch_uses_cuda(snapshot: Snapshot) -> bool:
    torch = known(snapshot.torch)
    return bool(torch and torch.backend == "cuda")


def _can_preload(framework: Framework) -> bool:
    return framework.name == "onnxruntime-gpu" and not is_older(framework.version, "1.21")


def _too_old_cudnn(framework: Framework) -> str | None:
    """Its soname."""
    floor = framework.cudnn_floor or ""
    name = f"libcudnn.so.{floor.partition('.')[0]}"
    version = framework.libraries[name].version if name in framework.libraries else None
    return name if version and is_older(version, floor) else None


def _releases(snapshot: Snapshot, framework: Framework, absent: list[str]) -> str:
    """`CUDA 11 and cuDNN 8`."""
    cuda = cuda_major(snapshot, framework)
    names = (f"cuDNN {name.rpartition('.')[2]}" if name.startswith("libcudnn") else f"CUDA {cuda}" for name in absent)
    return " and ".join(sorted(set(names)))


def _torchs_copies(snapshot: Snapshot, names: list[str]) -> list[str]:
    loading, torch = known(snapshot.loading), known(snapshot.torch)
    stems = {name.partition(".")[0].partition("_")[0] for name in names} & {"libcudnn", "libcublas"}
    copies = [each for each in (loading.libraries if loading else ()) if each.name.partition(".")[0] in stems]
    return [
        f"torch {torch.version} needs {copy.name}, from {copy.owners[0]} {copy.version}"
        for copy in copies
        if torch and copy.owners and copy.owners != ("torch",)
    ]


CHECKS = (framework_cuda_mismatch,)
