"""A libtorch against the compiler, the CUDA toolkit and the loader, and the archive to get instead."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from envdoctor.sdk.checking import (
    ChangeTorch,
    Context,
    Finding,
    Fix,
    SetVariable,
    UnsetVariable,
    by_hand,
    check,
    finding_of,
)
from envdoctor.sdk.facts import NOT_PROBED, Toolchain, known
from envdoctor.sdk.tables import builds_for, machine_of, objections
from envdoctor.sdk.versions import public, release
from envdoctor_checks.libtorch.facts import Libtorch
from envdoctor_checks.toolchain.checks import compiler_faults

_BUILD_TESTS = ("libtorch-build:*",)
# Until then, Linux had an archive for each C++ ABI, and the new one said so in its name.
_ONE_ARCHIVE_FROM = (2, 8)
_CANNOT = "programs cannot be built against libtorch"
_build_fault = partial(
    finding_of, blocks=("build",), subjects=("libtorch",), predicts=(*_BUILD_TESTS, "libtorch-run:*")
)


@check(
    "libtorch-mismatch",
    what="A libtorch does not suit the compiler, the CUDA toolkit, the GPU, the driver or the model, or a variable "
    "puts another in its place. `--libtorch` names the one to examine.",
    why="Configuring, linking or loading fails, often with undefined symbols, or the model's format is refused.",
    fix="Build and run with one libtorch, of the model's torch version, the program's C++ ABI and the GPU's variant.",
    sources=("https://github.com/pytorch/pytorch/issues/146200",),
    guards=("device",),
    outranks=("host-compiler", "toolkit-missing", "toolkit-mismatch"),
)
def libtorch_mismatch(context: Context) -> Iterator[Finding]:
    if libtorch := known(context.snapshot.facts(Libtorch)):
        yield from _against_the_tools(context, libtorch)
        yield from _against_the_loader(context, libtorch)


def adopt(context: Context, finding: Finding) -> Finding:
    """What a check of drivers or GPU code says of the libtorch, with an archive in place of a wheel."""
    libtorch = known(context.snapshot.facts(Libtorch))
    assert libtorch is not None
    # C++ programs are often meant for the CPU, whatever the machine has.
    is_meant = finding.id == "torch-cpu-build" and not context.snapshot.target
    fixes = (_suitable_archive(context, libtorch) if ChangeTorch() in fix.steps else fix for fix in finding.fixes)
    return replace(
        finding,
        id="libtorch-mismatch",
        severity="warning" if is_meant else finding.severity,
        fixes=tuple(fixes),
        blocks=finding.blocks[:1],
        subjects=("libtorch",),
        predicts=libtorch.runtime.gpu_tests if finding.blocks else (),
        explains=(),
    )


def _against_the_tools(context: Context, libtorch: Libtorch) -> Iterator[Finding]:
    """Absent tools are only warnings: this may be the machine that runs the program, not the one that builds it."""
    tools = context.need(context.snapshot.toolchain)
    without_python = replace(context, snapshot=replace(context.snapshot, python=NOT_PROBED))
    needs = replace(tools, cxx_standard=libtorch.cxx_standard, oldest_compilers=libtorch.oldest_compilers)
    standard = [f"it is compiled as C++{libtorch.cxx_standard}"] if libtorch.cxx_standard else []
    for finding in compiler_faults(without_python, libtorch.runtime, needs):
        yield replace(
            finding,
            id="libtorch-mismatch",
            explains=(),
            severity="error" if tools.cxx_compiler else "warning",
            title=f"{_CANNOT}: {finding.title.partition(': ')[2]}",
            evidence=(*finding.evidence, *standard),
            blocks=("build",),
            predicts=_BUILD_TESTS,
        )
    yield from _abi(libtorch)
    if libtorch.build.backend == "cuda":
        yield from _toolkit(libtorch, tools)


def _abi(libtorch: Libtorch) -> Iterator[Finding]:
    own, flags = libtorch.abi, " ".join(libtorch.abi_flags)
    if libtorch.compiler_abi in (None, own):
        return
    evidence = f"{libtorch} has libstdc++'s {own} ABI, and the compiler gives {libtorch.compiler_abi}"
    fix = Fix(f"name in CXX a compiler that can use libstdc++'s {own} ABI")
    if flags:
        evidence += f" with {flags} in CXXFLAGS"
        fix = Fix(f"take {flags} out of CXXFLAGS, and configure a new build folder")
    yield _build_fault("error", "programs will not link to libtorch: the compiler uses another C++ ABI", evidence, fix)


def _toolkit(libtorch: Libtorch, tools: Toolchain) -> Iterator[Finding]:
    cuda, version = libtorch.build.cuda, tools.toolkit.version if tools.toolkit else None
    homes = (
        each.home
        for each in tools.other_toolkits
        if each.has_headers and "-packages" not in (each.home or "") and release(each.version)[:2] == release(cuda)[:2]
    )
    home = next(homes, None)
    verb = f"use the toolkit in {home}" if home else f"install the toolkit of CUDA {cuda or 'that it is built for'}"
    fix = Fix(f"{verb}: name it in CUDA_TOOLKIT_ROOT_DIR and its nvcc in CMAKE_CUDA_COMPILER, in a new build folder")
    fault = partial(_build_fault, subjects=("cuda-toolkit",))
    if version is None:
        evidence = f"{libtorch} is a CUDA build, for which find_package(Torch) needs a toolkit"
        yield fault("warning", f"{_CANNOT}: there is no nvcc", evidence, fix)
    elif release(version) < release(libtorch.oldest_toolkit):
        evidence = f"the CMake files of {libtorch} refuse a toolkit older than {libtorch.oldest_toolkit}"
        yield fault("error", f"{_CANNOT}: nvcc {version} is too old", evidence, fix)
    elif cuda and release(version)[:1] != release(cuda)[:1]:
        evidence = f"{libtorch} is built for CUDA {cuda}, and CMake will link the libraries of toolkit {version} too"
        yield fault("warning", "programs will mix two major versions of CUDA", evidence, fix)


def _against_the_loader(context: Context, libtorch: Libtorch) -> Iterator[Finding]:
    loading = known(context.snapshot.loading)
    # Where the same copy displaces the wheel's libraries too, the loader's own check has named it.
    named = {fault.winner.path.rpartition("/")[0] for fault in loading.faults if fault.winner} if loading else set()
    for other in libtorch.displaced_by:
        if other.folder.rstrip("/") not in named or other.variable != "LD_LIBRARY_PATH":
            step = SetVariable(other.variable, other.remainder) if other.remainder else UnsetVariable(other.variable)
            yield _build_fault(
                "error",
                f"programs will get the wrong libtorch: {other.variable} leads to another",
                f"{other.folder} (version {other.version or 'unknown'}) comes before {libtorch}",
                Fix(f"take it out of {other.variable}", (step,)),
            )
    if libtorch.load_errors:
        fix = Fix("unpack it again if it is damaged; otherwise get or build a libtorch for this system")
        yield _build_fault("error", f"{libtorch} cannot be loaded on this system", libtorch.load_errors[0], fix)
    elif libtorch.absent_libraries:
        # The program's own RUNPATH may yet lead to them.
        yield _build_fault(
            "warning",
            f"{libtorch} needs libraries that the loader does not find",
            f"not in its lib folder, LD_LIBRARY_PATH or the system's: {', '.join(libtorch.absent_libraries)}",
            Fix("install them, and add their folder to LD_LIBRARY_PATH"),
        )


def _suitable_archive(context: Context, libtorch: Libtorch) -> Fix:
    """The nearest release, and a newer one before an older, which might not read the user's models."""
    have = release(libtorch.build.version)[:3]
    # An archive has no Python, and none is published for Arm Linux.
    machine = replace(machine_of(context.snapshot, known(libtorch.build.backend)), python=None)
    listed = builds_for(machine, context.matrix.torch_builds()) if machine.platform.endswith("x86_64") else []
    builds = [build for build in listed if not objections(build, machine, context.matrix)]
    newer = [build for build in builds if release(build.version) >= have]
    best = min(newer, key=lambda build: release(build.version)) if newer else next(iter(builds), None)
    if best is None:
        return Fix("no known archive suits this machine: build libtorch from source")
    abi = "cxx11-abi-" if release(best.version) < _ONE_ARCHIVE_FROM else ""
    kind = "win-" if best.platform.startswith("windows") else abi
    name = f"libtorch-{kind}shared-with-deps-{public(best.version)}%2B{best.variant}.zip"
    summary = f"unpack libtorch {best.version}+{best.variant}, and configure a new build folder against it"
    return by_hand(summary, f"curl -fL -o libtorch.zip https://download.pytorch.org/libtorch/{best.variant}/{name}")


CHECKS = (libtorch_mismatch,)
