"""What Triton needs to import, and to build the C module through which it launches kernels."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, Install, SetVariable, UnsetVariable, check
from envdoctor.sdk.facts import LauncherTools, LibcudaLink, Snapshot, Triton, known, setuptools_pin
from envdoctor_checks.common.system_packages import as_root, install_hint
from envdoctor_checks.triton.checks.common import compile_fault, installed_triton

ID = "triton-build-tools"


@check(
    ID,
    what="Triton has setuptools, a C compiler, Python.h, a libcuda to link with, and its environment's ptxas on PATH.",
    why="Triton builds a small C module before it runs its first kernel, and slim images lack the tools. Up to 3.2 it "
    "also imports setuptools without declaring it. conda-forge's build takes its ptxas from PATH.",
    fix="Give Triton what it builds with: a C compiler, Python's headers, libcuda.so and ptxas.",
    sources=("https://github.com/triton-lang/triton/blob/v3.1.0/python/triton/runtime/build.py",),
    guards=("compile",),
)
def build_tools(context: Context) -> Iterator[Finding]:
    snapshot, triton = context.snapshot, installed_triton(context)
    if triton is None:
        return
    tools = context.need(triton.tools)
    if tools.lacks_setuptools:
        yield _no_setuptools(snapshot, triton)
    torch = known(snapshot.torch)
    if torch and torch.backend == "cpu":
        return
    for lack, evidence, fix in _launcher_faults(snapshot, tools):
        title = f"torch.compile and Triton kernels will not run: {lack}"
        yield compile_fault(ID, "warning", title, [evidence], fix)
    yield from _not_activated(triton)


def _not_activated(triton: Triton) -> Iterator[Finding]:
    """No error, since whoever names an environment with --python may well activate it for the real work."""
    for route in known(triton.routes) or ():
        if route.used and route.used.origin == "activation":
            title = "torch.compile and Triton kernels will compile only once the environment is activated"
            evidence = ["this Triton takes its ptxas from PATH, where there is none that it can use"]
            evidence.append(f"the environment's own is {route.used.path}")
            fix = Fix("activate the environment, or name its ptxas", (SetVariable(route.variable, route.used.path),))
            yield replace(compile_fault(ID, "warning", title, evidence, fix), subjects=("triton", "ptxas"), explains=())
            return


def _no_setuptools(snapshot: Snapshot, triton: Triton) -> Finding:
    python = known(snapshot.python)
    pin = setuptools_pin(python.version if python else None)
    return Finding(
        ID,
        "error",
        "inspected",
        "Triton cannot be imported, so torch.compile will fail on the GPU",
        evidence=(f"Triton {triton.version} imports setuptools without declaring it, and it is not installed",),
        fixes=(Fix("install setuptools", (Install((pin,)),)),),
        blocks=("compile",),
        subjects=("triton", "setuptools"),
        predicts=("import:triton",),
        explains=("torch-compile:*",),
    )


def _launcher_faults(snapshot: Snapshot, tools: LauncherTools) -> Iterator[tuple[str, str, Fix]]:
    """What is lacking, the evidence and the fix."""
    if tools.missing_compilers:
        yield "there is no C compiler", *_no_compiler(snapshot, tools.missing_compilers)
    python = known(snapshot.python)
    if python and python.has_headers is False:
        evidence = f"Triton compiles its launcher against Python.h, which is not in {python.include_dir}"
        yield "Python's headers are missing", evidence, install_hint(snapshot, "python-headers")
    if tools.libcuda:
        yield "Triton cannot link with the driver", *_no_libcuda(snapshot, tools.libcuda)


def _no_compiler(snapshot: Snapshot, wanted: tuple[str, ...]) -> tuple[str, Fix]:
    chosen, install = snapshot.variable("CC"), install_hint(snapshot, "c-compiler")
    if chosen is None:
        return f"Triton compiles its launcher with {' or '.join(wanted)}, and finds none on PATH", install
    evidence = f"Triton compiles its launcher with CC={chosen}, which is not a program"
    toolchain = known(snapshot.toolchain)
    if toolchain and toolchain.c_compiler:
        return evidence, Fix("let Triton use the compiler on PATH", (UnsetVariable("CC"),))
    return evidence, Fix(f"{install.summary}, and unset CC", (*install.steps, UnsetVariable("CC")))


def _no_libcuda(snapshot: Snapshot, link: LibcudaLink) -> tuple[str, Fix]:
    if link.lacks == "folder":
        fix = Fix("tell Triton where the driver is", (SetVariable("TRITON_LIBCUDA_PATH", link.folder),))
        return f"libcuda.so.1 is in {link.folder}, where Triton does not look", fix
    command = as_root(known(snapshot.system), f"ln -s libcuda.so.1 {shlex.quote(f'{link.folder}/libcuda.so')}")
    evidence = f"this Triton links with -lcuda, but {link.folder} has libcuda.so.1 and no libcuda.so"
    return evidence, Fix("give the driver its link name", (command,))
