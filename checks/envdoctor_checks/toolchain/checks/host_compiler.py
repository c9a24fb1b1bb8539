"""The C++ compiler that extensions, and torch.compile on the CPU, are built with."""

from collections.abc import Iterator

from envdoctor.sdk.checking import (
    Context,
    Finding,
    Fix,
    InstallWithConda,
    Manual,
    NotChecked,
    SetVariable,
    UnsetVariable,
    check,
)
from envdoctor.sdk.facts import Compiler, Runtime, Snapshot, Toolchain, known
from envdoctor.sdk.versions import release
from envdoctor_checks.common.system_packages import as_root, install_hint

CPP_EXTENSION = "https://github.com/pytorch/pytorch/blob/main/torch/utils/cpp_extension.py"

# The first releases that know the flag -std=c++NN, by GCC's and Clang's status pages.
_FIRST_WITH_STANDARD = {17: {"gcc": "5", "clang": "5"}, 20: {"gcc": "10", "clang": "10"}}
_DRIVERS = {"gcc": ("gcc", "g++"), "clang": ("clang", "clang++")}
_OVERRIDE = "allow-unsupported-compiler"


@check(
    "host-compiler",
    what="Whether there is a C++ compiler that torch and nvcc both accept, and Python's headers.",
    why="Extensions are built with it, and so is the code that torch.compile makes for the CPU. nvcc refuses a "
    "compiler newer than itself, and torch one too old for its C++ standard.",
    fix="Install a compiler in the accepted range, and name it in CC and CXX.",
    advice=Fix("build with a compiler that both CUDA and torch accept", (Manual("envdoctor matrix cuda"),)),
    sources=(
        CPP_EXTENSION,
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
    if toolchain.cxx_compiler:
        yield from _too_old(snapshot, runtime, toolchain, toolchain.cxx_compiler)
    elif snapshot.origin == "pasted":
        raise NotChecked("the input does not name the C++ compiler")
    elif "CXX" in toolchain.broken_variables:
        fix = Fix("use the compiler on PATH", (UnsetVariable("CXX"),))
        yield _no_cpp(runtime, "there is no C++ compiler", _names_nothing(snapshot, "CXX"), fix)
    else:
        fix = install_hint(snapshot, "c++-compiler")
        yield _no_cpp(runtime, "there is no C++ compiler", "none is on PATH, and CXX is not set", fix)
    python = known(snapshot.python)
    if python and python.has_headers is False:
        evidence = f"it is not in {python.include_dir or 'the include folder'}"
        yield _no_cpp(
            runtime, "Python.h is missing", evidence, install_hint(snapshot, "python-headers"), "python-headers"
        )


def _no_cpp(runtime: Runtime, cause: str, evidence: str, fix: Fix, subject: str = "c++-compiler") -> Finding:
    compiles_cpp = runtime.backend == "cpu" and release(runtime.version) >= (2,)
    consequence = "torch.compile and building extensions will fail" if compiles_cpp else "extensions cannot be built"
    return Finding(
        "host-compiler",
        "warning" if compiles_cpp else "info",
        "inspected",
        f"{consequence}: {cause}",
        (evidence,),
        (fix,),
        blocks=("compile", "build") if compiles_cpp else ("build",),
        subjects=(subject,),
        explains=("build-extension:*", "torch-compile:cpu"),
    )


def _too_old(snapshot: Snapshot, runtime: Runtime, toolchain: Toolchain, compiler: Compiler) -> Iterator[Finding]:
    oldest = _oldest(toolchain, compiler.family)
    if oldest and () < release(compiler.version) < release(oldest):
        evidence = f"{runtime} needs {compiler.family} {oldest} or later; {_describe(compiler)}"
        yield _no_cpp(runtime, f"{compiler} is too old", evidence, _switch(snapshot, compiler.family, oldest))


def _oldest(toolchain: Toolchain, family: str) -> str:
    by_standard = _FIRST_WITH_STANDARD.get(toolchain.cxx_standard or 0, {})
    return max(by_standard.get(family, ""), toolchain.oldest_compilers.get(family, ""), key=release)


def _refused_by_nvcc(context: Context, runtime: Runtime, toolchain: Toolchain) -> Iterator[Finding]:
    snapshot, toolkit = context.snapshot, toolchain.toolkit
    # Under another major version it is the toolkit that must change, and its limits with it.
    if not (toolkit and toolkit.version and release(toolkit.version)[:1] == release(runtime.cuda)[:1]):
        return
    compiler = toolchain.nvcc_compiler or (toolchain.c_compiler if snapshot.origin == "pasted" else None)
    if compiler is None:
        if variable := next((name for name in toolchain.broken_variables if name != "CXX"), None):
            fix = Fix("let nvcc use the compiler on PATH", (UnsetVariable(variable),))
            yield _no_cuda("nvcc has no host compiler", (_names_nothing(snapshot, variable),), fix, inspected=True)
        return
    row = context.matrix.cuda_release(toolkit.version)
    documented = {"gcc": row.max_gcc, "clang": row.max_clang} if row else {}
    newest = toolkit.newest_compilers.get(compiler.family) or documented.get(compiler.family)
    overridden = any(_OVERRIDE in (snapshot.variable(f"NVCC_{end}_FLAGS") or "") for end in ("PREPEND", "APPEND"))
    if newest and release(compiler.version)[: len(release(newest))] > release(newest) and not overridden:
        yield _no_cuda(
            f"{compiler} is too new for nvcc {toolkit.version}",
            (f"nvcc {toolkit.version} accepts {compiler.family} up to {newest}; {_describe(compiler)}",),
            _switch(snapshot, compiler.family, newest),
            inspected=compiler.family in toolkit.newest_compilers,
        )


def _no_cuda(cause: str, evidence: tuple[str, ...], fix: Fix, *, inspected: bool) -> Finding:
    return Finding(
        "host-compiler",
        "info",
        "inspected" if inspected else "documented",
        f"CUDA extensions cannot be built: {cause}",
        evidence,
        (fix,),
        blocks=("build",),
        subjects=("nvcc",),
        predicts=("build-extension:cuda",),
    )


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
        return Fix(
            f"install the MSVC {toolset} toolset and select it", (Manual(f"vcvarsall.bat x64 -vcvars_ver={toolset}"),)
        )
    python, system = known(snapshot.python), known(snapshot.system)
    c, cxx = _DRIVERS[family]
    if python and python.kind == "conda":
        specs = (f"{c}={version}", f"{cxx.replace('++', 'xx')}={version}")
        return Fix(
            f"install {family} {version} into the conda environment, and activate it", (InstallWithConda(specs),)
        )
    if system and "debian" in system.family:
        choose = (SetVariable("CC", f"{c}-{version}"), SetVariable("CXX", f"{cxx}-{version}"))
        install = as_root(system, f"apt-get install -y {cxx if family == 'gcc' else c}-{version}")
        return Fix(f"build with {family} {version}", (install, *choose))
    return Fix(f"install {family} {version}, and name it in CC and CXX")
