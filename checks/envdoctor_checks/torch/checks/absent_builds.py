"""Packages that ship several builds of one library, none of which will do here."""

from collections.abc import Iterator

from envdoctor.sdk.checking import (
    Context,
    Finding,
    Fix,
    InstallWithConda,
    SetVariable,
    Step,
    UnsetVariable,
    check,
    finding_of,
)
from envdoctor.sdk.facts import AbsentBinary, AbsentFfmpeg, Snapshot, known
from envdoctor.sdk.versions import release
from envdoctor_checks.common.system_packages import as_root
from envdoctor_checks.packages.checks.common import bitsandbytes_upgrade

_OVERRIDE = "BNB_CUDA_VERSION"


@check(
    "library-missing",
    what="torchcodec finds no FFmpeg that it supports, or bitsandbytes has no binary for torch's CUDA.",
    why="torchcodec then decodes no video or sound, and bitsandbytes runs nothing on the GPU.",
    fix="Install FFmpeg's shared libraries. For bitsandbytes, upgrade it or correct `BNB_CUDA_VERSION`.",
    sources=(
        "https://github.com/pytorch/torchcodec#installing-torchcodec",
        "https://github.com/bitsandbytes-foundation/bitsandbytes/issues/1848",
    ),
)
def absent_variant(context: Context) -> Iterator[Finding]:
    extensions = context.need(context.snapshot.extensions)
    if extensions.ffmpeg:
        yield _no_ffmpeg(extensions.ffmpeg, context.snapshot)
    if extensions.bitsandbytes:
        yield _no_binary(extensions.bitsandbytes, context.snapshot)


def _no_ffmpeg(ffmpeg: AbsentFfmpeg, snapshot: Snapshot) -> Finding:
    python, system, newest = snapshot.known_python, snapshot.known_system, ffmpeg.releases[-1]
    steps: tuple[Step, ...] = ()
    if python.kind == "conda":
        steps = (InstallWithConda((f"ffmpeg={int(newest)}",)),)
    elif "debian" in system.family:
        steps = (as_root(system, "apt-get install ffmpeg"),)
    consequence = "be imported" if ffmpeg.needed_to_import else "decode video or sound"
    shipped = f"it has a library for each of FFmpeg {', '.join(ffmpeg.releases)}, and none can be loaded"
    return finding_of(
        "error" if ffmpeg.needed_to_import else "warning",
        f"{snapshot.distribution('torchcodec')} cannot {consequence}: it finds no FFmpeg",
        (shipped, f"the one for FFmpeg {newest} needs {ffmpeg.missing}"),
        Fix(f"install the shared libraries of FFmpeg {ffmpeg.releases[0]} to {newest}", steps),
        Fix(f"if they are installed, add their folder to {'PATH' if system.os == 'windows' else 'LD_LIBRARY_PATH'}"),
        blocks=("import",) if ffmpeg.needed_to_import else (),
        subjects=("ffmpeg",),
        predicts=("import:torchcodec" if ffmpeg.needed_to_import else "op:torchcodec",),
    )


def _no_binary(binary: AbsentBinary, snapshot: Snapshot) -> Finding:
    torch, override = known(snapshot.torch), snapshot.variable(_OVERRIDE)
    cuda = torch.cuda if torch and torch.cuda else ""
    own = "".join(map(str, release(cuda)[:2]))
    same_major = [shipped for shipped in binary.shipped if shipped[:2] == own[:2]]
    nearest = max((shipped for shipped in same_major if shipped <= own), default=next(iter(same_major), None))
    unset = (UnsetVariable(_OVERRIDE),) if override else ()
    package, fixes = snapshot.distribution("bitsandbytes"), []
    if nearest == own:
        fixes.append(Fix("let it choose the binary for torch's CUDA", unset))
    elif nearest:
        fixes.append(Fix(f"use its binary for CUDA {nearest[:2]}.{nearest[2:]}", (SetVariable(_OVERRIDE, nearest),)))
    if nearest != own and (upgrade := bitsandbytes_upgrade(snapshot)):
        fixes.append(Fix("install a bitsandbytes that has a binary for this CUDA", (*unset, upgrade)))
    suffix = "dll" if snapshot.known_system.os == "windows" else "so"
    why = f"{_OVERRIDE}={override}" if override else f"torch's CUDA {cuda}"
    return finding_of(
        "error" if known(snapshot.gpus) else "warning",
        f"{package} will not work on a GPU: it has no binary for {why}",
        f"it will ask for libbitsandbytes_cuda{binary.wanted}.{suffix}, and has only {', '.join(binary.shipped)}",
        *fixes or [Fix(f"build bitsandbytes from source with CUDA {cuda}")],
        subjects=("bitsandbytes",),
        predicts=("op:bitsandbytes",),
        explains=("import:bitsandbytes",),
    )
