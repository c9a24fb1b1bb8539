"""Whether torch has the Triton that it was made for, and a GPU on which it uses one."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from envdoctor.sdk.checking import Context, Finding, Fix, Install, Manual, NotChecked, SetVariable, Uninstall, check
from envdoctor.sdk.facts import OLDEST_CAPABILITY, TRITON_DISTRIBUTIONS, Requirement, Torch, Triton, known
from envdoctor.sdk.versions import minor, public, release, satisfies, sm_number
from envdoctor_checks.triton.checks.common import compile_fault, gpu_torch, has_wheel, installed_triton, on_windows


class _Break(NamedTuple):
    """A change in Triton that torch.compile cannot survive. Ranges are of minor releases, and include both ends."""

    torch: tuple[str, str]
    triton: tuple[str, str]
    reason: str
    # It breaks the import of torch._inductor, and so CPU builds too.
    at_import: bool = False


# From the wheels: what torch/_inductor uses, against what each Triton defines.
_BREAKS = (
    _Break(("2.3", "2.5"), ("3.2", "3.2"), "takes AttrsDescriptor for a dataclass, which it no longer is", True),
    _Break(("2.6", "2.6"), ("3.3", "99"), "imports AttrsDescriptor, which is gone", True),
    _Break(("2.4", "2.5"), ("3.3", "99"), "needs AttrsDescriptor, which is gone"),
    _Break(("2.7", "2.7"), ("3.4", "99"), "needs CompiledKernel.launch_enter_hook, which is gone"),
    _Break(("2.8", "2.8"), ("3.5", "99"), "imports triton_key from a module that no longer has it"),
    _Break(("2.0", "2.2"), ("2.3", "99"), "imports get_cuda_stream, which is gone"),
    _Break(("2.4", "99"), ("2.0", "2.3"), "imports triton_key, which came with Triton 3.0"),
)
_EXACT = re.compile(r"(?:==|~=)(\d+(?:\.\d+){1,3}(?:\.post\d+)?(?:\+[a-z0-9.]+)?)")


@check(
    "triton-torch-mismatch",
    what="The installed Triton is one that this torch can use.",
    why="torch.compile uses Triton's internals, which change with most minor releases. `pip install -U triton`, or a "
    "package that asks for a newer one, breaks torch's pin.",
    fix="Install the Triton that torch pins.",
    advice=Fix("install the Triton that this torch pins", (Manual("envdoctor matrix torch"),)),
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
    if wanted is None or _fits(triton.version, wanted) or _overwritten(context, triton, wanted):
        return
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
    yield Finding(
        "triton-torch-mismatch",
        "error" if known_break else "warning",
        "documented",
        f"torch.compile {'will' if known_break else 'may'} fail with Triton {triton.version}",
        tuple(evidence),
        (_install(context, torch, wanted, triton),),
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


def _overwritten(context: Context, triton: Triton, wanted: Requirement) -> bool:
    """The right one is installed, and another distribution has written over it: a conflict, not a mismatch."""
    installed = context.snapshot.distribution(wanted.name)
    return len(triton.distributions) > 1 and installed is not None and _fits(installed.version, wanted)


def _known_break(torch: Torch, triton: Triton) -> _Break | None:
    def within(version: str, ends: tuple[str, str]) -> bool:
        return release(ends[0]) <= release(version)[:2] <= release(ends[1])

    if not _is_release(torch):
        return None
    return next((b for b in _BREAKS if within(torch.version, b.torch) and within(triton.version, b.triton)), None)


def _is_on_index(context: Context, torch: Torch, wanted: Requirement) -> bool:
    """Whether the variant's index has it. AMD's own builds name Tritons that are only on AMD's."""
    if torch.backend == "rocm":
        return wanted.name != "triton" and "+" not in wanted.specifier
    return wanted == _declared(context)


def _install(context: Context, torch: Torch, wanted: Requirement, present: Triton | None = None) -> Fix:
    on_pypi = wanted.name in context.matrix.package_names()
    exact = _EXACT.fullmatch(wanted.specifier)
    if on_pypi and torch.backend != "rocm":
        releases = context.matrix.package_releases(wanted.name)
        matching = [found for found in releases if satisfies(found.version, wanted.specifier)]
        version = next((found.version for found in matching if has_wheel(context.snapshot, found)), None)
        # A release newer than the matrix exists if torch's own metadata names it.
        version = version or (exact[1] if exact and not matching and "+" not in exact[1] else None)
        install = Install((f"{wanted.name}=={version}",)) if version else None
    elif exact and _is_release(torch) and torch.variant and _is_on_index(context, torch, wanted):
        install = Install((f"{wanted.name}=={exact[1]}",), torch.variant)
    else:
        install = None
    if install is None:
        return Fix(f"install {wanted} from where this torch came from")
    rivals = tuple(name for name in present.distributions if name != wanted.name) if present else ()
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
    evidence = [f"torch {torch.version} generates its GPU code with Triton; eager mode does not need it"]
    finding = compile_fault("triton-missing", "warning", title, evidence, fix)
    yield replace(finding, subjects=("triton", wanted.name)) if wanted else finding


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
    if cannot_compile or not (gpu_torch(context.snapshot) or installed_triton(context)):
        return
    gpus = context.need(context.snapshot.gpus)
    old = dict.fromkeys(str(gpu) for gpu in gpus if 0 < (sm_number(gpu.arch) or 0) < OLDEST_CAPABILITY)
    if old:
        title = f"torch.compile and Triton kernels do not work on {', '.join(old)}"
        evidence = ["they need compute capability 7.0 or later; eager mode does not"]
        fix = Fix("run eagerly: TORCHDYNAMO_DISABLE=1 makes torch.compile do nothing")
        yield compile_fault("triton-gpu-too-old", "warning", title, evidence, fix, basis="documented")
