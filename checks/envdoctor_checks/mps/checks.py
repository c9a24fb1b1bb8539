"""Apple silicon and its `mps` device."""

from collections.abc import Iterator

from envdoctor.sdk.checking import ChangeTorch, Context, Finding, Fix, by_hand, check, error, warning
from envdoctor.sdk.facts import Snapshot, known
from envdoctor.sdk.versions import minor
from envdoctor_checks.common.devices import objections_to
from envdoctor_checks.mps.builds import floors_above
from envdoctor_checks.mps.facts import Mps

_WITH_CONDA = (
    "CONDA_SUBDIR=osx-arm64 conda create -n arm64 python=3.12",
    "conda activate arm64",
    "conda config --env --set subdir osx-arm64",
)


def _is_apple_silicon(snapshot: Snapshot) -> bool:
    system = snapshot.known_system
    has_the_chip = known(snapshot.facts(Mps)) or system.machine == "arm64" or "Apple" in (system.cpu or "")
    return system.os == "macos" and bool(has_the_chip)


@check(
    "mps-macos-too-old",
    what="This torch offers the `mps` device only on a newer macOS.",
    why="`torch.backends.mps.is_available()` is False. The error that follows may name too low a version.",
    fix="Update macOS, or install an older torch; `envdoctor matrix macos` has the floors.",
    sources=("https://github.com/pytorch/pytorch/issues/139425", "https://github.com/pytorch/pytorch/issues/164943"),
    outranks=("mps-unavailable",),
)
def mps_macos_too_old(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    macos, torch = snapshot.known_system.macos, known(snapshot.torch)
    if not (macos and torch and _is_apple_silicon(snapshot)) or snapshot.target:
        return
    for objection in objections_to(context, torch.runtime, "macos"):
        since = next(iter(floors_above(context.matrix.rows("macos"), macos)))
        yield error(
            f"torch cannot use the GPU on macOS {macos}",
            f"torch {minor(torch.version)} offers the mps device from macOS {objection.needs}",
            Fix("install the last torch that supports this macOS", (ChangeTorch(within=f"<{since}"),)),
            Fix(f"update macOS to {objection.needs} or later"),
            basis="documented",
            blocks=("device",),
            subjects=("mps",),
            predicts=("matmul:mps",),
        )


@check(
    "mps-rosetta",
    what="An Intel Python runs under Rosetta on Apple silicon.",
    why="It is slower, and the installer offers it no torch after 2.2.2, which predates NumPy 2.",
    fix="Make the environment again with an arm64 Python.",
    sources=("https://pypi.org/project/torch/",),
)
def mps_rosetta(context: Context) -> Iterator[Finding]:
    if _is_apple_silicon(context.snapshot) and context.snapshot.known_system.machine == "x86_64":
        with_uv = "uv venv --python cpython-3.12-macos-aarch64-none .venv-arm64"
        yield warning(
            "this Python is for Intel Macs, so it can get no torch after 2.2.2",
            "it is an x86_64 program, which Rosetta translates for this Apple silicon Mac",
            by_hand("make an environment with an arm64 Python", with_uv),
            by_hand("with conda, make an osx-arm64 environment, and keep it so", *_WITH_CONDA),
            subjects=("python",),
        )


@check(
    "mps-unavailable",
    what="An Apple GPU is present or is the target, but this environment cannot reach Metal.",
    why="Metal exists only on macOS itself: not in a Linux container, and often not in a sandbox or virtual machine.",
    fix="Run an arm64 build of torch directly on macOS, outside any container or sandbox.",
    sources=("https://github.com/pytorch/pytorch/issues/167679",),
)
def mps_unavailable(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    system, title = known(snapshot.system), "torch cannot use the Apple GPU"
    if snapshot.target:
        if system and system.os != "macos" and any(gpu.vendor == "apple" for gpu in snapshot.target.gpus):
            evidence = f"this environment is for {system.platform}, and Metal exists only on macOS, outside containers"
            fix = by_hand("make an environment on the Mac itself", "envdoctor recommend --target-gpu mps")
            yield error(title, evidence, fix, blocks=("device",), subjects=("mps",))
    elif known(snapshot.facts(Mps)) and any(r.key == "devices:mps" and r.outcome == "skipped" for r in snapshot.smoke):
        evidence = "torch is built with MPS, but reports that Metal is not available"
        fix = Fix("run it outside any sandbox or virtual machine")
        yield warning(title, evidence, fix, basis="observed", blocks=("device",), subjects=("mps",))


CHECKS = (mps_macos_too_old, mps_rosetta, mps_unavailable)
