"""What building an extension needs. Most people build nothing, so these are info until `build` is required."""

from collections.abc import Iterator

from envdoctor.sdk.checking import (
    Basis,
    Context,
    Finding,
    Fix,
    InstallWithConda,
    NotChecked,
    SetVariable,
    UnsetVariable,
    by_hand,
    check,
    finding_of,
    info,
)
from envdoctor.sdk.facts import Compiler, Runtime, Snapshot, Toolchain, Toolkit
from envdoctor.sdk.versions import major, minor, release
from envdoctor_checks.common.system_packages import as_root, install_hint

_CPP_EXTENSION = "https://github.com/pytorch/pytorch/blob/main/torch/utils/cpp_extension.py"
_ARCHIVE = "https://developer.nvidia.com/cuda-toolkit-archive"
_CHOICES = {"PATH": "the first nvcc on PATH", "default": "the default location"}
# The first releases that know the flag -std=c++NN, by GCC's and Clang's status pages.
_FIRST_WITH_STANDARD = {17: {"gcc": "5", "clang": "5"}, 20: {"gcc": "10", "clang": "10"}}
_DRIVERS = {"gcc": ("gcc", "g++"), "clang": ("clang", "clang++")}
_OVERRIDE = "allow-unsupported-compiler"


@check(
    "toolkit-missing",
    what="Whether the folder that torch takes for the CUDA toolkit has nvcc and the CUDA headers.",
    why="torch's wheels bring the CUDA libraries but no compiler. Packages that build CUDA code when they are "
    "installed or first used, such as flash-attn and DeepSpeed, need a toolkit.",
    fix="Install the toolkit of torch's CUDA version, or point CUDA_HOME at it.",
    leads_to=("host-compiler",),
    advice=Fix("install the CUDA toolkit, and point CUDA_HOME at it; an extension of torch needs torch's release"),
    sources=(_CPP_EXTENSION,),
    guards=("build",),
)
def toolkit_missing(context: Context) -> Iterator[Finding]:
    if not (cuda := _torch_cuda(context)):
        return
    toolchain = context.need(context.snapshot.toolchain)
    toolkit = toolchain.toolkit
    if toolkit and toolkit.timed_out:
        raise NotChecked("nvcc did not give its version in time")
    if toolkit is None:
        lack, evidence = "there is no nvcc", "torch looks at CUDA_HOME, CUDA_PATH, PATH and the default location"
    elif toolkit.version is None and toolkit.nvcc:
        lack, evidence = "nvcc does not run", f"{_choice(toolkit)}, which has an nvcc that gives no version"
    elif toolkit.version is None:
        contents = "ptxas but no nvcc" if toolkit.ptxas else "no nvcc"
        lack, evidence = "there is no nvcc", f"{_choice(toolkit)}, which has {contents}"
    elif toolkit.has_headers is False and major(toolkit.version) == major(cuda):
        lack, evidence = "torch will not find the CUDA headers", f"{_choice(toolkit)}, which has no cuda_runtime.h"
    else:
        return
    yield _needs_toolkit(context.snapshot, toolchain, cuda, f"CUDA extensions cannot be built: {lack}", evidence)


@check(
    "toolkit-mismatch",
    what="Whether the nvcc that torch would use has torch's CUDA version.",
    why="torch refuses to build extensions with another major version, and only warns about another minor. "
    "torch itself never uses the toolkit to run.",
    fix="Point CUDA_HOME at a toolkit of torch's CUDA version.",
    sources=(_CPP_EXTENSION,),
    guards=("build",),
)
def toolkit_mismatch(context: Context) -> Iterator[Finding]:
    if not (cuda := _torch_cuda(context)):
        return
    toolchain = context.need(context.snapshot.toolchain)
    toolkit = toolchain.toolkit
    if toolkit is None or toolkit.version is None or minor(toolkit.version) == cuda:
        return
    lines = (f"torch is built for CUDA {cuda}, and needs no nvcc to run", _choice(toolkit) if toolkit.home else None)
    if major(toolkit.version) == major(cuda):
        title = f"torch will warn when it builds CUDA extensions with nvcc {toolkit.version}"
        yield info(title, lines, subjects=("cuda-toolkit",))
    else:
        title = f"CUDA extensions cannot be built with nvcc {toolkit.version}"
        yield _needs_toolkit(context.snapshot, toolchain, cuda, title, *lines)


def _needs_toolkit(snapshot: Snapshot, toolchain: Toolchain, cuda: str, title: str, *evidence: str | None) -> Finding:
    fix = _get_toolkit(snapshot, toolchain, cuda)
    return info(title, evidence, fix, blocks=("build",), subjects=("cuda-toolkit",), explains=("build-extension:cuda",))


def _torch_cuda(context: Context) -> str | None:
    """The CUDA version of a CUDA build of torch; None for any other, or none."""
    torch = context.need(context.snapshot.torch)
    if torch is None or context.need(torch.backend) != "cuda":
        return None
    if not minor(torch.cuda):
        raise NotChecked("torch's CUDA version is not known")
    return minor(torch.cuda)


def _choice(toolkit: Toolkit) -> str:
    how = f" (from {_CHOICES.get(toolkit.chosen_by, toolkit.chosen_by)})" if toolkit.chosen_by else ""
    return f"torch takes the toolkit to be {toolkit.home or 'a folder that is not named'}{how}"


def _get_toolkit(snapshot: Snapshot, toolchain: Toolchain, cuda: str) -> Fix:
    python, system = snapshot.known_python, snapshot.known_system
    usable = {}
    for other in toolchain.other_toolkits:
        # Wheels have no libcudart.so to link with.
        is_of_wheels = python.site_packages and (other.home or "").startswith(python.site_packages)
        if other.home and other.has_headers and major(other.version) == major(cuda) and not is_of_wheels:
            usable[other.home] = minor(other.version)
    if usable:
        home = max(usable, key=lambda folder: (usable[folder] == cuda, release(usable[folder])))
        return Fix(f"use the CUDA {usable[home]} toolkit that is installed", (SetVariable("CUDA_HOME", home),))
    if python.kind == "conda" and python.prefix and release(cuda) >= (12,):
        home = python.prefix + ("\\Library" if system.os == "windows" else "")
        steps = (InstallWithConda((f"cuda-toolkit={cuda}",)), SetVariable("CUDA_HOME", home))
        return Fix(f"install the CUDA {cuda} toolkit into the conda environment", steps)
    image = ", or start from a -devel image" if system.container else ""
    return Fix(f"install the CUDA {cuda} toolkit from {_ARCHIVE} and point CUDA_HOME at it{image}")


@check(
    "host-compiler",
    what="Whether there is a C++ compiler that torch and nvcc both accept, and Python's headers.",
    why="Extensions are built with it, and so is the code that torch.compile makes for the CPU. nvcc refuses a "
    "compiler newer than itself, and torch one too old for its C++ standard.",
    fix="Install a compiler in the accepted range, and name it in CC and CXX.",
    advice=by_hand("build with a compiler that both CUDA and torch accept", "envdoctor matrix cuda"),
    sources=(
        _CPP_EXTENSION,
        "https://gcc.gnu.org/projects/cxx-status.html",
        "https://clang.llvm.org/cxx_status.html",
    ),
    guards=("build",),
)
def host_compiler(context: Context) -> Iterator[Finding]:
    if torch := context.need(context.snapshot.torch):
        yield from compiler_faults(context, torch.runtime, context.need(context.snapshot.toolchain))


def compiler_faults(context: Context, runtime: Runtime, toolchain: Toolchain) -> Iterator[Finding]:
    """`toolchain` holds what this runtime's headers ask of a compiler."""
    snapshot = context.snapshot
    yield from _refused_by_nvcc(context, runtime, toolchain)
    if compiler := toolchain.cxx_compiler:
        by_standard = _FIRST_WITH_STANDARD.get(toolchain.cxx_standard or 0, {}).get(compiler.family, "")
        oldest = max(by_standard, toolchain.oldest_compilers.get(compiler.family, ""), key=release)
        if () < release(compiler.version) < release(oldest):
            evidence = f"{runtime} needs {compiler.family} {oldest} or later; {_describe(compiler)}"
            yield _no_cpp(runtime, f"{compiler} is too old", evidence, _switch(snapshot, compiler.family, oldest))
    elif snapshot.origin == "pasted":
        raise NotChecked("the input does not name the C++ compiler")
    elif "CXX" in toolchain.broken_variables:
        fix = Fix("use the compiler on PATH", (UnsetVariable("CXX"),))
        yield _no_cpp(runtime, "there is no C++ compiler", _names_nothing(snapshot, "CXX"), fix)
    else:
        fix = install_hint(snapshot, "c++-compiler")
        yield _no_cpp(runtime, "there is no C++ compiler", "none is on PATH, and CXX is not set", fix)
    python = snapshot.known_python
    if python.has_headers is False:
        evidence = f"it is not in {python.include_dir or 'the include folder'}"
        fix = install_hint(snapshot, "python-headers")
        yield _no_cpp(runtime, "Python.h is missing", evidence, fix, "python-headers")


def _no_cpp(runtime: Runtime, cause: str, evidence: str, fix: Fix, subject: str = "c++-compiler") -> Finding:
    compiles_cpp = runtime.backend == "cpu" and release(runtime.version) >= (2,)
    consequence = "torch.compile and building extensions will fail" if compiles_cpp else "extensions cannot be built"
    return finding_of(
        "warning" if compiles_cpp else "info",
        f"{consequence}: {cause}",
        evidence,
        fix,
        blocks=("compile", "build") if compiles_cpp else ("build",),
        subjects=(subject,),
        explains=("build-extension:*", "torch-compile:cpu"),
    )


def _refused_by_nvcc(context: Context, runtime: Runtime, toolchain: Toolchain) -> Iterator[Finding]:
    snapshot, toolkit = context.snapshot, toolchain.toolkit
    # Under another major version it is the toolkit that must change, and its limits with it.
    if not (toolkit and toolkit.version and major(toolkit.version) == major(runtime.cuda)):
        return
    compiler = toolchain.nvcc_compiler or (toolchain.c_compiler if snapshot.origin == "pasted" else None)
    if compiler is None:
        if variable := next((name for name in toolchain.broken_variables if name != "CXX"), None):
            fix = Fix("let nvcc use the compiler on PATH", (UnsetVariable(variable),))
            yield _no_cuda("nvcc has no host compiler", _names_nothing(snapshot, variable), fix, "inspected")
        return
    row = context.matrix.cuda_release(toolkit.version)
    documented = {"gcc": row.max_gcc, "clang": row.max_clang} if row else {}
    newest = toolkit.newest_compilers.get(compiler.family) or documented.get(compiler.family)
    overridden = any(_OVERRIDE in (snapshot.variable(f"NVCC_{end}_FLAGS") or "") for end in ("PREPEND", "APPEND"))
    if newest and release(compiler.version)[: len(release(newest))] > release(newest) and not overridden:
        yield _no_cuda(
            f"{compiler} is too new for nvcc {toolkit.version}",
            f"nvcc {toolkit.version} accepts {compiler.family} up to {newest}; {_describe(compiler)}",
            _switch(snapshot, compiler.family, newest),
            "inspected" if compiler.family in toolkit.newest_compilers else "documented",
        )


def _no_cuda(cause: str, evidence: str, fix: Fix, basis: Basis) -> Finding:
    title, tests = f"CUDA extensions cannot be built: {cause}", ("build-extension:cuda",)
    return info(title, evidence, fix, basis=basis, blocks=("build",), subjects=("nvcc",), predicts=tests)


def _names_nothing(snapshot: Snapshot, variable: str) -> str:
    value = snapshot.variable(variable)
    return f"{variable}{f'={value}' if value else ''} names no compiler that runs"


def _describe(compiler: Compiler) -> str:
    origin = f" (from {compiler.chosen_by})" if compiler.chosen_by else ""
    return f"{compiler.path or 'the compiler'}{origin} is {compiler}"


def _switch(snapshot: Snapshot, family: str, version: str) -> Fix:
    """Move to that version of the same compiler."""
    if family not in _DRIVERS:
        toolset = "14." + version.partition(".")[2]
        return by_hand(f"install the MSVC {toolset} toolset and select it", f"vcvarsall.bat x64 -vcvars_ver={toolset}")
    python, system = snapshot.known_python, snapshot.known_system
    c, cxx = _DRIVERS[family]
    if python.kind == "conda":
        step = InstallWithConda((f"{c}={version}", f"{cxx.replace('++', 'xx')}={version}"))
        return Fix(f"install {family} {version} into the conda environment, and activate it", (step,))
    if "debian" in system.family:
        choose = (SetVariable("CC", f"{c}-{version}"), SetVariable("CXX", f"{cxx}-{version}"))
        install = as_root(system, f"apt-get install -y {cxx if family == 'gcc' else c}-{version}")
        return Fix(f"build with {family} {version}", (install, *choose))
    return Fix(f"install {family} {version}, and name it in CC and CXX")


CHECKS = (toolkit_missing, toolkit_mismatch, host_compiler)
