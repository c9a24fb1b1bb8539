"""The Visual C++ and OpenMP runtimes. A DLL that is missing is the loader pack's `library-missing`."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Finding, Fix, SetVariable, by_hand, check, warning
from envdoctor.sdk.facts import known
from envdoctor_checks.loader.checks.faults import cured, describe, faults_of
from envdoctor_checks.windows.cures import INTEL_OPENMP, one_openmp


@check(
    "visual-cpp-too-old",
    what="The Visual C++ runtime that is loaded is older than a DLL needs.",
    why="The import ends in `WinError 1114`, `998` or `127`. A copy beside python.exe comes before the system's.",
    fix="Install the current runtime, and update or move aside any copy that hides it.",
    advice=by_hand("install the current Visual C++ runtime", "winget install Microsoft.VCRedist.2015+.x64"),
    sources=("https://learn.microsoft.com/en-us/cpp/porting/binary-compat-2015-2017",),
)
def visual_cpp_too_old(context: Context) -> Iterator[Finding]:
    return cured(context.snapshot, faults_of(context.snapshot, "visual-cpp-too-old"))


@check(
    "openmp-duplicate",
    what="On Windows, torch and conda's NumPy each bring a copy of Intel's OpenMP runtime.",
    why="When the second one starts, it ends the program with `OMP: Error #15`. If NumPy's is loaded first, torch may "
    "lack a function in it.",
    fix="Take NumPy from its wheel, which has no OpenMP, or take torch from conda-forge too.",
    sources=("https://github.com/joblib/threadpoolctl/blob/master/multiple_openmp.md",),
)
def openmp_duplicate(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    loading = known(snapshot.loading)
    copies = [copy for copy in loading.libraries if copy.name == INTEL_OPENMP] if loading else []
    is_allowed = (snapshot.variable("KMP_DUPLICATE_LIB_OK") or "").lower() in ("true", "1", "yes", "on")
    is_unused = (snapshot.variable("MKL_THREADING_LAYER") or "intel").lower() != "intel"
    if len(copies) < 2 or is_allowed or is_unused:
        return
    without_threads = SetVariable("MKL_THREADING_LAYER", "SEQUENTIAL")
    yield warning(
        "torch and NumPy each bring an OpenMP runtime, and the second to start may end the program",
        (f"torch loads {describe(copies[0])}", f"NumPy's MKL loads {describe(copies[1])}"),
        one_openmp(snapshot),
        Fix("let NumPy's MKL use one thread", (without_threads,), gives_something_up=True),
        subjects=("numpy", "torch"),
        predicts=("openmp:numpy",),
    )


CHECKS = (visual_cpp_too_old, openmp_duplicate)
