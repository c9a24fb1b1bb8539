"""What building an extension needs. Most people build nothing, so these are info until `build` is required."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Finding, Fix, InstallWithConda, NotChecked, SetVariable, check
from envdoctor.sdk.facts import Snapshot, Toolchain, Toolkit, known
from envdoctor.sdk.versions import minor, release
from envdoctor_checks.toolchain.checks.host_compiler import CPP_EXTENSION, host_compiler

_ARCHIVE = "https://developer.nvidia.com/cuda-toolkit-archive"
_CHOICES = {"PATH": "the first nvcc on PATH", "default": "the default location"}


@check(
    "toolkit-missing",
    what="Whether the folder that torch takes for the CUDA toolkit has nvcc and the CUDA headers.",
    why="torch's wheels bring the CUDA libraries but no compiler. Packages that build CUDA code when they are "
    "installed or first used, such as flash-attn and DeepSpeed, need a toolkit.",
    fix="Install the toolkit of torch's CUDA version, or point CUDA_HOME at it.",
    leads_to=("host-compiler",),
    advice=Fix("install the CUDA toolkit, and point CUDA_HOME at it; an extension of torch needs torch's release"),
    sources=(CPP_EXTENSION,),
    guards=("build",),
)
def toolkit_missing(context: Context) -> Iterator[Finding]:
    cuda = _torch_cuda(context)
    if cuda is None:
        return
    toolchain = context.need(context.snapshot.toolchain)
    toolkit = toolchain.toolkit
    if toolkit and toolkit.timed_out:
        raise NotChecked("nvcc did not give its version in time")
    if toolkit is None:
        lack, evidence = "there is no nvcc", "torch looks at CUDA_HOME, CUDA_PATH, PATH and the default location"
    elif toolkit.version is None:
        lack = "nvcc does not run" if toolkit.nvcc else "there is no nvcc"
        contents = (
            "an nvcc that gives no version" if toolkit.nvcc else "ptxas but no nvcc" if toolkit.ptxas else "no nvcc"
        )
        evidence = f"{_choice(toolkit)}, which has {contents}"
    elif toolkit.has_headers is False and _same_major(toolkit, cuda):
        lack, evidence = "torch will not find the CUDA headers", f"{_choice(toolkit)}, which has no cuda_runtime.h"
    else:
        return
    yield Finding(
        "toolkit-missing",
        "info",
        "inspected",
        f"CUDA extensions cannot be built: {lack}",
        (evidence,),
        (_get_toolkit(context.snapshot, toolchain, cuda),),
        blocks=("build",),
        subjects=("cuda-toolkit",),
        explains=("build-extension:cuda",),
    )


@check(
    "toolkit-mismatch",
    what="Whether the nvcc that torch would use has torch's CUDA version.",
    why="torch refuses to build extensions with another major version, and only warns about another minor. "
    "torch itself never uses the toolkit to run.",
    fix="Point CUDA_HOME at a toolkit of torch's CUDA version.",
    sources=(CPP_EXTENSION,),
    guards=("build",),
)
def toolkit_mismatch(context: Context) -> Iterator[Finding]:
    cuda = _torch_cuda(context)
    if cuda is None:
        return
    toolchain = context.need(context.snapshot.toolchain)
    toolkit = toolchain.toolkit
    if toolkit is None or toolkit.version is None or minor(toolkit.version) == cuda:
        return
    refused = not _same_major(toolkit, cuda)
    consequence = "CUDA extensions cannot be built" if refused else "torch will warn when it builds CUDA extensions"
    yield Finding(
        "toolkit-mismatch",
        "info",
        "inspected",
        f"{consequence} with nvcc {toolkit.version}",
        (f"torch is built for CUDA {cuda}, and needs no nvcc to run", *([_choice(toolkit)] if toolkit.home else [])),
        (_get_toolkit(context.snapshot, toolchain, cuda),) if refused else (),
        blocks=("build",) if refused else (),
        subjects=("cuda-toolkit",),
        explains=("build-extension:cuda",) if refused else (),
    )


def _torch_cuda(context: Context) -> str | None:
    """The CUDA version of a CUDA build of torch; None for any other, or none."""
    torch = context.need(context.snapshot.torch)
    if torch is None or context.need(torch.backend) != "cuda":
        return None
    if not minor(torch.cuda):
        raise NotChecked("torch's CUDA version is not known")
    return minor(torch.cuda)


def _same_major(toolkit: Toolkit, cuda: str) -> bool:
    return release(toolkit.version)[:1] == release(cuda)[:1]


def _choice(toolkit: Toolkit) -> str:
    how = f" (from {_CHOICES.get(toolkit.chosen_by, toolkit.chosen_by)})" if toolkit.chosen_by else ""
    return f"torch takes the toolkit to be {toolkit.home or 'a folder that is not named'}{how}"


def _get_toolkit(snapshot: Snapshot, toolchain: Toolchain, cuda: str) -> Fix:
    python, system = known(snapshot.python), known(snapshot.system)
    # Wheels have no libcudart.so to link with.
    wheels = python.site_packages if python else None
    usable = {
        other.home: minor(other.version)
        for other in toolchain.other_toolkits
        if other.home
        and other.has_headers
        and _same_major(other, cuda)
        and not (wheels and other.home.startswith(wheels))
    }
    if usable:
        home = max(usable, key=lambda folder: (usable[folder] == cuda, release(usable[folder])))
        return Fix(f"use the CUDA {usable[home]} toolkit that is installed", (SetVariable("CUDA_HOME", home),))
    if python and python.kind == "conda" and python.prefix and release(cuda) >= (12,):
        home = python.prefix + ("\\Library" if system and system.os == "windows" else "")
        steps = (InstallWithConda((f"cuda-toolkit={cuda}",)), SetVariable("CUDA_HOME", home))
        return Fix(f"install the CUDA {cuda} toolkit into the conda environment", steps)
    image = ", or start from a -devel image" if system and system.container else ""
    return Fix(f"install the CUDA {cuda} toolkit from {_ARCHIVE} and point CUDA_HOME at it{image}")


CHECKS = (toolkit_missing, toolkit_mismatch, host_compiler)
