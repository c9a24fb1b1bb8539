"""Whether torch has the Triton that it was made for and a GPU on which it uses one, and Triton its build tools."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from envdoctor.sdk.checking import (
    Context,
    Finding,
    Fix,
    Install,
    NotChecked,
    SetVariable,
    Uninstall,
    UnsetVariable,
    by_hand,
    check,
    finding_of,
)
from envdoctor.sdk.facts import (
    OLDEST_CAPABILITY,
    TRITON_DISTRIBUTIONS,
    Requirement,
    Snapshot,
    Torch,
    Triton,
    Unknown,
    known,
    setuptools_pin,
)
from envdoctor.sdk.tables import PackageRelease
from envdoctor.sdk.versions import minor, public, release, satisfies, sm_number
from envdoctor_checks.common.system_packages import as_root, install_hint

# A finding that keeps Triton's kernels from the GPU.
compile_fault = partial(
    finding_of, blocks=("compile",), subjects=("triton",), explains=("triton-run:*", "torch-compile:cuda*")
)


class _Break(NamedTuple):
    """A change in Triton that torch.compile cannot survive. The specifiers are for minor releases."""

    torch: str
    triton: str
    reason: str
    # It breaks the import of torch._inductor, and so CPU builds too.
    at_import: bool = False


# From the wheels: what torch/_inductor uses, against what each Triton defines.
_BREAKS = (
    _Break(">=2.3,<=2.5", "==3.2", "takes AttrsDescriptor for a dataclass, which it no longer is", True),
    _Break("==2.6", ">=3.3", "imports AttrsDescriptor, which is gone", True),
    _Break(">=2.4,<=2.5", ">=3.3", "needs AttrsDescriptor, which is gone"),
    _Break("==2.7", ">=3.4", "needs CompiledKernel.launch_enter_hook, which is gone"),
    _Break("==2.8", ">=3.5", "imports triton_key from a module that no longer has it"),
    _Break(">=2.0,<=2.2", ">=2.3", "imports get_cuda_stream, which is gone"),
    _Break(">=2.4", ">=2.0,<=2.3", "imports triton_key, which came with Triton 3.0"),
)
_EXACT = re.compile(r"(?:==|~=)(\d+(?:\.\d+){1,3}(?:\.post\d+)?(?:\+[a-z0-9.]+)?)")


def installed_triton(context: Context) -> Triton | None:
    """The probed Triton or, failing that, what a list of packages says of it."""
    snapshot = context.snapshot
    if isinstance(snapshot.triton, Unknown):
        listed = [found for name in TRITON_DISTRIBUTIONS if (found := snapshot.distribution(name))]
        if listed:
            return Triton(listed[0].version, distributions=tuple(found.name for found in listed))
        if snapshot.lacks(*TRITON_DISTRIBUTIONS):
            return None
    return context.need(snapshot.triton)


def on_windows(snapshot: Snapshot) -> bool:
    system = known(snapshot.system)
    return system.os == "windows" if system else snapshot.distribution("triton-windows") is not None


def has_wheel(snapshot: Snapshot, release: PackageRelease) -> bool:
    """Whether it can be installed here, as far as "here" is known."""
    python, system = known(snapshot.python), known(snapshot.system)
    if python is None:
        return True
    usual = "windows-x86_64" if release.name == "triton-windows" else "linux-x86_64"
    return release.supports(python.tag, system.platform if system else usual, system.glibc if system else None)


@check(
    "triton-torch-mismatch",
    what="The installed Triton is one that this torch can use.",
    why="torch.compile uses Triton's internals, which change with most minor releases. `pip install -U triton`, or a "
    "package that asks for a newer one, breaks torch's pin.",
    fix="Install the Triton that torch pins.",
    advice=by_hand("install the Triton that this torch pins", "envdoctor matrix torch"),
    sources=("https://github.com/pytorch/pytorch/blob/v2.6.0/torch/_inductor/runtime/hints.py",),
    guards=("compile",),
    outranks=("requirement-unmet",),
)
def torch_mismatch(context: Context) -> Iterator[Finding]:
    triton = installed_triton(context)
    torch = context.need(context.snapshot.torch) if triton else None
    if not (triton and torch):
        return
    if len(triton.distributions) > 1 and triton.folder is None:
        raise NotChecked(f"{' and '.join(triton.distributions)} install the same module")
    wanted = _wanted(context, torch)
    if wanted is None or _fits(triton.version, wanted):
        return
    right = context.snapshot.distribution(wanted.name)
    if len(triton.distributions) > 1 and right and _fits(right.version, wanted):
        return  # Another distribution has written over the right one: a conflict, not a mismatch.
    known_break = _known_break(torch, triton)
    if torch.backend == "cpu" and not (known_break and known_break.at_import):
        return
    # Worded as the violated requirement is, so that the two lines fold into one.
    asker = context.snapshot.distribution("torch") if wanted == _declared(context) else None
    wish = f"{asker} requires" if asker else f"torch {torch.version} is made for"
    evidence = [f"{wish} {wanted}, but {triton.version} is installed"]
    if known_break:
        evidence.append(f"torch {minor(torch.version)} {known_break.reason}")
    at_import = ("torch-compile:*", "import:torchvision") if known_break and known_break.at_import else ()
    yield finding_of(
        "error" if known_break else "warning",
        f"torch.compile {'will' if known_break else 'may'} fail with Triton {triton.version}",
        evidence,
        _install(context, torch, wanted, triton.distributions),
        basis="documented",
        blocks=("compile",) if known_break else (),
        subjects=("triton", wanted.name),
        explains=("torch-compile:cuda*", *at_import),
    )


def _wanted(context: Context, torch: Torch) -> Requirement | None:
    """The Triton that torch declares or, for a release that declares none, that the matrix pairs with it."""
    if declared := _declared(context):
        return declared
    if not _is_release(torch) or (torch.backend == "rocm" and on_windows(context.snapshot)):
        return None
    name = "triton-windows" if on_windows(context.snapshot) else "triton"
    companion = context.matrix.companion_for(name, torch.version)
    # AMD's own builds, whose tags are longer, have called it plain `triton` since ROCm 7.
    if torch.backend == "rocm" and torch.version.endswith(f"+{torch.variant}"):
        name = "triton-rocm" if release(torch.version) >= (2, 10) else "pytorch-triton-rocm"
    return Requirement(name, f"=={companion.version}") if companion else None


def _declared(context: Context) -> Requirement | None:
    torch = context.snapshot.distribution("torch")
    return next((wanted for wanted in torch.requires if wanted.name in TRITON_DISTRIBUTIONS), None) if torch else None


def _is_release(torch: Torch) -> bool:
    """A nightly or a vendor's build lies between two releases, and may suit the Triton of either."""
    return re.fullmatch(r"\d+\.\d+\.\d+(\.post\d+)?", public(torch.version)) is not None


def _fits(version: str, wanted: Requirement) -> bool:
    """Within a minor release, Triton's interfaces stay."""
    same_minor = minor(version) == minor(wanted.specifier.lstrip("=~"))
    return same_minor or satisfies(version, wanted.specifier) is not False


def _known_break(torch: Torch, triton: Triton) -> _Break | None:
    of_torch = (each for each in _BREAKS if _is_release(torch) and satisfies(minor(torch.version), each.torch))
    return next((each for each in of_torch if satisfies(minor(triton.version), each.triton)), None)


def _pin(context: Context, torch: Torch, wanted: Requirement) -> Install | None:
    exact = _EXACT.fullmatch(wanted.specifier)
    if wanted.name in context.matrix.package_names() and torch.backend != "rocm":
        releases = context.matrix.package_releases(wanted.name)
        matching = [found for found in releases if satisfies(found.version, wanted.specifier)]
        version = next((found.version for found in matching if has_wheel(context.snapshot, found)), None)
        # A release newer than the matrix exists if torch's own metadata names it.
        version = version or (exact[1] if exact and not matching and "+" not in exact[1] else None)
        return Install((f"{wanted.name}=={version}",)) if version else None
    # AMD's own builds name Tritons that are only on AMD's index.
    is_amds = wanted.name == "triton" or "+" in wanted.specifier
    is_on_index = not is_amds if torch.backend == "rocm" else wanted == _declared(context)
    if exact and _is_release(torch) and torch.variant and is_on_index:
        return Install((f"{wanted.name}=={exact[1]}",), torch.variant)
    return None


def _install(context: Context, torch: Torch, wanted: Requirement, present: tuple[str, ...] = ()) -> Fix:
    if (install := _pin(context, torch, wanted)) is None:
        return Fix(f"install {wanted} from where this torch came from")
    rivals = tuple(name for name in present if name != wanted.name)
    # Removing a rival deletes files that both own.
    steps = (Uninstall(rivals), replace(install, reinstall=True)) if rivals else (install,)
    return Fix("install the Triton that this torch is made for", steps)


@check(
    "triton-missing",
    what="A GPU build of torch has a Triton.",
    why="torch.compile needs Triton for GPU code. torch's Windows wheels, and installs made with --no-deps, lack it.",
    fix="Install the Triton that torch pins; on Windows, triton-windows.",
    sources=("https://github.com/triton-lang/triton-windows",),
    guards=("compile",),
    outranks=("requirement-unmet",),
)
def missing(context: Context) -> Iterator[Finding]:
    torch = context.need(context.snapshot.torch)
    if torch is None or release(torch.version) < (2,) or isinstance(context.snapshot.triton, Triton):
        return
    if context.need(torch.backend) not in ("cuda", "rocm") or installed_triton(context):
        return
    wanted = _wanted(context, torch)
    fix = _install(context, torch, wanted) if wanted else Fix("install a Triton built for this torch, or run eagerly")
    title = "torch.compile will not work on the GPU: Triton is not installed"
    evidence = f"torch {torch.version} generates its GPU code with Triton; eager mode does not need it"
    yield compile_fault("warning", title, evidence, fix, subjects=("triton", wanted.name) if wanted else ("triton",))


@check(
    "triton-gpu-too-old",
    what="The GPU is new enough for torch.compile.",
    why="torch uses Triton only from compute capability 7.0. Eager mode is not affected.",
    fix="Leave torch.compile off on this GPU.",
    advice=Fix(
        "run without torch.compile and Triton kernels",
        (SetVariable("TORCHDYNAMO_DISABLE", "1"),),
        gives_something_up=True,
    ),
    sources=("https://github.com/pytorch/pytorch/blob/v2.5.1/torch/_inductor/scheduler.py",),
    guards=("compile",),
)
def gpu_too_old(context: Context) -> Iterator[Finding]:
    torch = known(context.snapshot.torch)
    cannot_compile = torch is not None and (torch.backend == "cpu" or release(torch.version) < (2,))
    if cannot_compile or not (context.snapshot.torch_for("cuda", "rocm") or installed_triton(context)):
        return
    gpus = context.need(context.snapshot.gpus)
    old = dict.fromkeys(str(gpu) for gpu in gpus if 0 < (sm_number(gpu.arch) or 0) < OLDEST_CAPABILITY)
    if old:
        title = f"torch.compile and Triton kernels do not work on {', '.join(old)}"
        evidence = "they need compute capability 7.0 or later; eager mode does not"
        fix = Fix("run eagerly: TORCHDYNAMO_DISABLE=1 makes torch.compile do nothing")
        yield compile_fault("warning", title, evidence, fix, basis="documented")


@check(
    "triton-build-tools",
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
    tools, python = context.need(triton.tools), snapshot.known_python
    if tools.lacks_setuptools:
        yield compile_fault(
            "error",
            "Triton cannot be imported, so torch.compile will fail on the GPU",
            f"Triton {triton.version} imports setuptools without declaring it, and it is not installed",
            Fix("install setuptools", (Install((setuptools_pin(python.version),)),)),
            subjects=("triton", "setuptools"),
            predicts=("import:triton",),
            explains=("torch-compile:*",),
        )
    if snapshot.torch_for("cpu"):
        return
    if tools.missing_compilers:
        yield _no_compiler(snapshot, tools.missing_compilers)
    if python.has_headers is False:
        evidence = f"Triton compiles its launcher against Python.h, which is not in {python.include_dir}"
        yield _no_launcher("Python's headers are missing", evidence, install_hint(snapshot, "python-headers"))
    if tools.libcuda:
        yield _no_libcuda(snapshot, tools.libcuda.folder, tools.libcuda.lacks)
    yield from _not_activated(triton)


def _no_launcher(lack: str, evidence: str, fix: Fix) -> Finding:
    return compile_fault("warning", f"torch.compile and Triton kernels will not run: {lack}", evidence, fix)


def _no_compiler(snapshot: Snapshot, wanted: tuple[str, ...]) -> Finding:
    chosen, toolchain = snapshot.variable("CC"), known(snapshot.toolchain)
    evidence = f"Triton compiles its launcher with CC={chosen}, which is not a program"
    fix = install_hint(snapshot, "c-compiler")
    if chosen is None:
        evidence = f"Triton compiles its launcher with {' or '.join(wanted)}, and finds none on PATH"
    elif toolchain and toolchain.c_compiler:
        fix = Fix("let Triton use the compiler on PATH", (UnsetVariable("CC"),))
    else:
        fix = Fix(f"{fix.summary}, and unset CC", (*fix.steps, UnsetVariable("CC")))
    return _no_launcher("there is no C compiler", evidence, fix)


def _no_libcuda(snapshot: Snapshot, folder: str, lacks: str) -> Finding:
    if lacks == "folder":
        evidence = f"libcuda.so.1 is in {folder}, where Triton does not look"
        fix = Fix("tell Triton where the driver is", (SetVariable("TRITON_LIBCUDA_PATH", folder),))
    else:
        evidence = f"this Triton links with -lcuda, but {folder} has libcuda.so.1 and no libcuda.so"
        link = as_root(snapshot.known_system, f"ln -s libcuda.so.1 {shlex.quote(f'{folder}/libcuda.so')}")
        fix = Fix("give the driver its link name", (link,))
    return _no_launcher("Triton cannot link with the driver", evidence, fix)


def _not_activated(triton: Triton) -> Iterator[Finding]:
    """No error, since whoever names an environment with --python may well activate it for the real work."""
    for route in known(triton.routes) or ():
        if route.used and route.used.origin == "activation":
            title = "torch.compile and Triton kernels will compile only once the environment is activated"
            evidence = ["this Triton takes its ptxas from PATH, where there is none that it can use"]
            evidence.append(f"the environment's own is {route.used.path}")
            fix = Fix("activate the environment, or name its ptxas", (SetVariable(route.variable, route.used.path),))
            yield compile_fault("warning", title, evidence, fix, subjects=("triton", "ptxas"), explains=())
            return
