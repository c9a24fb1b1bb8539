"""A framework against the CUDA and the cuDNN that it will find, and the release or the libraries that mend it.

Its driver and GPU code are judged as torch's are.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from envdoctor.sdk.checking import (
    Capability,
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Install,
    Severity,
    Step,
    Uninstall,
    check,
    finding_of,
)
from envdoctor.sdk.facts import NOT_PROBED, GpuCode, Snapshot, known
from envdoctor.sdk.tables import Build, catalogue, machine_of, objections, words
from envdoctor.sdk.versions import expand_archs, is_older, major, minor, public, release
from envdoctor_checks.common.devices import first_on_path
from envdoctor_checks.common.gpu_code import with_advice
from envdoctor_checks.frameworks.facts import Framework, Frameworks, Kind, kind_of

# By CUDA, the first jaxlib that has a plugin of its own version.
_FIRST_JAX_PLUGIN = {"12": "0.4.26", "13": "0.7.0"}


@check(
    "framework-cuda-mismatch",
    what="A framework other than torch is built for another CUDA or cuDNN than it will find, or for the CPU only.",
    why="ONNX Runtime, CTranslate2, CuPy, JAX and TensorFlow then fail, or fall back to the CPU with no more than a "
    "notice. NVIDIA's wheels for two major releases often install the same files, so one environment holds only one.",
    fix="Install the framework's build for the CUDA and cuDNN that are at hand.",
    sources=("https://onnxruntime.ai/docs/execution-providers/CUDA-ExecutionProvider.html",),
    outranks=("library-missing",),
)
def framework_cuda_mismatch(context: Context) -> Iterator[Finding]:
    snapshot, facts = context.snapshot, context.snapshot.facts(Frameworks)
    if not snapshot.gpus_of("nvidia") or snapshot.origin != "live" or facts is None or facts == NOT_PROBED:
        return
    for framework in context.need(facts).installed:
        if kind := kind_of(framework.name):
            rule = _against_its_libraries if framework.needs else _for_the_cpu
            yield from rule(context, kind, framework)


def _against_its_libraries(context: Context, kind: Kind, framework: Framework) -> Iterator[Finding]:
    snapshot, name = context.snapshot, f"{framework.name} {framework.version}"
    outcome = "will run on the CPU" if kind.falls_back else "will fail on the GPU"
    # One that is also for the CPU, and starts there when it must, has not failed.
    is_harmless = kind.serves_cpu and (kind.falls_back or not snapshot.torch_for("cuda"))
    severity: Severity = "warning" if is_harmless else "error"
    reach = {each: framework.libraries[each].reach for each in framework.needs if each in framework.libraries}
    off_path = [each for each in reach if reach[each] == "off-path"]
    if absent := [each for each in framework.needs if each not in reach]:
        title = f"{name} {outcome}: it needs {_releases(snapshot, framework, absent)}"
        evidence = [f"it will not find {', '.join(absent)}", *_torchs_copies(snapshot, absent)]
        yield _finding(framework, severity, title, evidence, _remedy(context, kind, framework, absent))
    elif framework.missing_symbols:
        library, symbol = next(iter(framework.missing_symbols.items()))
        evidence = [f"{library} {framework.libraries[library].version or 'here'} lacks {symbol}"]
        title = f"{name} {outcome}: it is built for a later release of CUDA than it will find"
        yield _finding(framework, severity, title, evidence, _remedy(context, kind, framework, [library]))
    elif cudnn := _too_old_cudnn(framework, framework.cudnn_floor):
        title = f"{name} will fail on the GPU: it needs cuDNN {framework.cudnn_floor} or newer"
        evidence = [f"it will find cuDNN {framework.libraries[cudnn].version}", *_torchs_copies(snapshot, [cudnn])]
        yield _finding(framework, "error", title, evidence, _remedy(context, kind, framework, [cudnn]))
    elif off_path:
        folders = [framework.libraries[each].folder for each in off_path]
        # A program may load those of the environment's own wheels first, as onnxruntime.preload_dlls() does.
        in_wheels = all("-packages/" in folder for folder in folders)
        title = f"{name} {outcome} unless {off_path[0]} is loaded for it"
        evidence = [f"{each} is in {framework.libraries[each].folder}, where it does not look" for each in off_path]
        can_preload = in_wheels and framework.name == "onnxruntime-gpu" and not is_older(framework.version, "1.21")
        preload = Fix("call onnxruntime.preload_dlls() first") if can_preload else None
        fixes = _on_the_path(snapshot, folders), preload, _other_release(context, kind, framework)
        yield _finding(framework, "warning" if in_wheels else severity, title, evidence, *fixes)
    elif (borrowed := [each for each in reach if reach[each] == "after-torch"]) and kind.falls_back:
        title = f"{name} uses the GPU only where torch is imported first"
        fix = _on_the_path(snapshot, [framework.libraries[each].folder for each in borrowed])
        yield _finding(framework, "info", title, [f"by itself it will not find {', '.join(borrowed)}"], fix)


def _for_the_cpu(context: Context, kind: Kind, framework: Framework) -> Iterator[Finding]:
    snapshot, packages = context.snapshot, known(context.snapshot.packages)
    has_gpu_build = any(kind_of(code.name) is kind for code in known(snapshot.gpu_code) or ())
    if packages and snapshot.torch_for("cuda") and not has_gpu_build:
        # A package that asks for the CPU's build usually means it.
        users = [each.name for each in packages.requiring(kind.name) if each.name != framework.name]
        title = f"{framework.name} {framework.version} will run on the CPU: it has no GPU code"
        evidence = [f"{', '.join(users)} asks for it"] if users else []
        severity: Severity = "info" if users else "warning"
        yield _finding(framework, severity, title, evidence, _gpu_build(context, kind, framework))


def adopt_package(context: Context, code: GpuCode, finding: Finding) -> Finding | None:
    """What a check of drivers or GPU code says of a framework, with another release of it as the fix."""
    kind, snapshot = kind_of(code.name), context.snapshot
    if kind is None or code.backend != "cuda":
        # JAX has its kernels in two distributions, and its plugin speaks for both.
        return None if code.name.endswith("-pjrt") else with_advice(context, code, finding)
    facts = known(snapshot.facts(Frameworks)) or Frameworks()
    framework = next((each for each in facts.installed if each.name == code.name), Framework(code.name, code.version))
    fixes = (_remedy(context, kind, framework, []), *finding.fixes)
    finding = replace(finding, fixes=fixes, explains=(f"framework:{code.name}",))
    lacks_libraries = not set(framework.needs) <= set(framework.libraries)
    never_starts = finding.id == "driver-too-old" or (kind.falls_back and lacks_libraries)
    if kind.serves_cpu and (never_starts or not snapshot.torch_for("cuda")):
        return replace(finding, severity="warning", blocks=())
    return finding


def _finding(framework: Framework, severity: Severity, title: str, evidence: list[str], *fixes: Fix | None) -> Finding:
    blocks: tuple[Capability, ...] = ("device",) if severity == "error" else ()
    explains = () if severity == "info" else (f"framework:{framework.name}",)
    return finding_of(severity, title, evidence, *fixes, blocks=blocks, subjects=(framework.name,), explains=explains)


def _too_old_cudnn(framework: Framework, floor: str | None) -> str | None:
    """Its soname."""
    name = f"libcudnn.so.{major(floor)}"
    version = framework.libraries[name].version if name in framework.libraries else None
    return name if version and is_older(version, floor or "") else None


def _releases(snapshot: Snapshot, framework: Framework, absent: list[str]) -> str:
    """`CUDA 11 and cuDNN 8`."""
    cuda = _cuda_major(snapshot, framework)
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


def _remedy(context: Context, kind: Kind, framework: Framework, lacking: list[str]) -> Fix:
    """`lacking` are the sonames of the libraries that are absent or too old."""
    apart = f"no known release suits: give {framework.name} an environment of its own, or build it from source"
    fix = _other_release(context, kind, framework) or _nvidias_wheels(context, framework, lacking)
    return replace(fix, otherwise=apart) if fix else Fix(apart)


def _gpu_build(context: Context, kind: Kind, framework: Framework) -> Fix:
    """In place of a build for the CPU. Nothing is broken, so no plan takes it by itself."""
    torch = known(context.snapshot.torch)
    cuda = major(torch.cuda if torch else None)
    if kind.name != "jax":
        fix = _other_release(context, kind, framework)
    elif cuda in _FIRST_JAX_PLUGIN and not is_older(framework.version, _FIRST_JAX_PLUGIN[cuda]):
        pin = f"jax-cuda{cuda}-plugin=={public(framework.version)}"
        fix = Fix("install its plugin for CUDA", (Install((pin,)),))
    else:
        fix = None
    return replace(fix, gives_something_up=True) if fix else Fix(f"install a build of {kind.name} for CUDA {cuda}")


def _other_release(context: Context, kind: Kind, framework: Framework) -> Fix | None:
    """Best is one that needs nothing more. Then the nearest, and a newer one before an older."""
    torch, have = known(context.snapshot.torch), release(framework.version)
    rows = {
        pin: row
        for pin, row in context.table("frameworks").items()
        if row["framework"] == kind.name and pin != f"{framework.name}=={framework.version}"
        if set(words(row["needs"])) <= set(framework.libraries) and not _too_old_cudnn(framework, row.get("cudnn"))
        if _suits_the_machine(context, row)
    }

    def rank(pin: str) -> tuple[bool, bool, bool, tuple[int, ...]]:
        version = release(pin.partition("==")[2])
        # It may call functions that torch's release of the same libraries lacks.
        is_ahead = bool(torch and torch.cuda and is_older(minor(torch.cuda), rows[pin]["cuda"]))
        distance = version if version >= have else tuple(-part for part in version)
        return bool(_off_path(words(rows[pin]["needs"]), framework)), is_ahead, version < have, distance

    if not rows:
        return None
    pin = min(rows, key=rank)
    name, _, version = pin.partition("==")
    # Two distributions of one framework install the same files, so the old one must go first. JAX's comes in two.
    old = dict.fromkeys((framework.name, framework.name.replace("-plugin", "-pjrt")))
    steps: list[Step] = [Uninstall(tuple(old))] if name != framework.name else []
    steps.append(Install((pin, *(f"{other}=={version}" for other in words(rows[pin].get("released_with"))))))
    if folders := _off_path(words(rows[pin]["needs"]), framework):
        steps += _on_the_path(context.snapshot, folders).steps
    return Fix(f"install {name} {version}, which suits this GPU and the CUDA libraries here", tuple(steps))


def _on_the_path(snapshot: Snapshot, folders: Iterable[str]) -> Fix:
    return Fix("put NVIDIA's libraries on the loader's path", (first_on_path(snapshot, *folders),))


def _off_path(needs: Iterable[str], framework: Framework) -> list[str]:
    libraries = filter(None, map(framework.libraries.get, needs))
    return [library.folder for library in libraries if library.reach == "off-path"]


def _suits_the_machine(context: Context, row: Mapping[str, Any]) -> bool:
    machine = machine_of(context.snapshot, "cuda")
    build = Build("", cuda=row["cuda"], archs=expand_archs(words(row["archs"])), pythons=words(row["pythons"]))
    branch = context.matrix.driver_branch(machine.driver) if machine.driver else None
    compiles_its_ptx = branch is None or not is_older(branch.cuda, row["cuda"])
    against = {each.kind for each in objections(replace(build, glibc=row["glibc"]), machine, context.matrix)}
    return machine.platform == "linux-x86_64" and against <= ({"only-ptx"} if compiles_its_ptx else set())


def _nvidias_wheels(context: Context, framework: Framework, lacking: list[str]) -> Fix | None:
    snapshot, python, torch = context.snapshot, context.snapshot.known_python, context.snapshot.distribution("torch")
    cuda = _cuda_major(snapshot, framework)
    rows = {
        pin: row
        for pin, row in context.table("cuda-wheels").items()
        if row["cuda"] == cuda and not set(lacking).isdisjoint(words(row["files"]))
    }
    provided = {name for row in rows.values() for name in words(row["files"])}
    install = Install(tuple(rows))
    if not (lacking and python.site_packages and provided.issuperset(lacking)):
        return None
    if not all(_will_do(snapshot, framework, *pin) for pin in install.versions.items()):
        return None
    pinned = [row["torch"] for pin, row in rows.items() if torch and torch.requirement_on(pin.partition("==")[0])]
    if pinned and torch and is_older(torch.version, later := max(pinned, key=release)):
        return Fix("install a torch that brings newer libraries", (ChangeTorch(at_least=later),))
    new = [row for row in rows.values() if set(framework.libraries).isdisjoint(words(row["files"]))]
    folders = [*(f"{python.site_packages}/{row['folder']}" for row in new), *_off_path(framework.needs, framework)]
    path = _on_the_path(snapshot, folders).steps if folders else ()
    return Fix("install NVIDIA's wheels of the libraries that it needs", (install, *path))


def _will_do(snapshot: Snapshot, framework: Framework, name: str, version: str) -> bool:
    """Whether the wheel is new enough, and would overwrite no other major release, which torch may need."""
    if name.startswith("nvidia-cudnn") and is_older(version, framework.cudnn_floor or "0"):
        return False
    if installed := snapshot.distribution(name):
        return major(installed.version) == major(version) and is_older(installed.version, version)
    shared = catalogue.files_shared_by(name)
    return not (shared and any(catalogue.files_shared_by(each.name) == shared for each in snapshot.distributions))


def _cuda_major(snapshot: Snapshot, framework: Framework) -> str:
    cudas = (code.cuda for code in known(snapshot.gpu_code) or () if code.name == framework.name)
    return major(next(cudas, None))


CHECKS = (framework_cuda_mismatch,)
