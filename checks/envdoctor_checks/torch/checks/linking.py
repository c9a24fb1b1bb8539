"""Packages that were compiled against another torch than the installed one."""

from collections.abc import Iterator

from envdoctor.sdk.checking import (
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Manual,
    MatchTorch,
    NotChecked,
    Rebuild,
    Uninstall,
    check,
)
from envdoctor.sdk.facts import Distribution, Unknown, known, tagged_torch
from envdoctor.sdk.versions import minor, public
from envdoctor_checks.common.gpu_code import NO_SOURCE
from envdoctor_checks.packages.checks.common import requirers
from envdoctor_checks.torch.checks.mismatches import Mismatch, Pair

_COMPANIONS = ("torchvision", "torchaudio", "torchcodec", "torchtext")
# The matrix lists them, so their versions alone show a mismatch.
_LISTED = (*_COMPANIONS, "xformers", "vllm")
_ENDED = ("torchtext",)
_CONSEQUENCES = {"load": "will not load", "use": "will not work", "gpu": "will fail on the GPU"}


@check(
    "torch-companion-mismatch",
    what="torchvision, torchaudio, torchcodec or torchtext was built for another torch version, variant or C++ ABI.",
    why="It fails to import, as in `operator torchvision::nms does not exist`, or runs the wrong kernels.",
    fix="Install the release that is made for this torch, from the same index.",
    advice=Fix(
        "install torch and its companions together, from one index",
        (Manual("envdoctor recommend torchvision torchaudio"),),
    ),
    sources=(
        "https://github.com/pytorch/vision#installation",
        "https://github.com/pytorch/torchcodec#installing-torchcodec",
    ),
    guards=("import",),
    outranks=("extension-abi", "requirement-unmet", "library-missing"),
)
def companion_mismatch(context: Context) -> Iterator[Finding]:
    return _findings(context, "torch-companion-mismatch", companions=True)


@check(
    "extension-abi",
    what="A compiled package that links to torch was built for another torch version, variant or C++ ABI.",
    why="It fails with `undefined symbol`, or loads and puts its kernels on the wrong device.",
    fix="Install the release that is made for this torch, or rebuild the package against it.",
    advice=Fix("rebuild the extension against the installed torch, after deleting its cached build"),
    sources=("https://docs.pytorch.org/docs/stable/cpp_extension.html",),
    guards=("import",),
    outranks=("requirement-unmet", "library-missing"),
)
def extension_abi(context: Context) -> Iterator[Finding]:
    return _findings(context, "extension-abi", companions=False)


def _findings(context: Context, finding_id: str, *, companions: bool) -> Iterator[Finding]:
    snapshot = context.snapshot
    torch = context.need(snapshot.torch)
    if torch is None:
        return
    packages, extensions = context.need(snapshot.packages), known(snapshot.extensions)
    read = {files.name: files for files in extensions.packages} if extensions else {}
    tagged = [] if extensions else [found.name for found in packages.distributions if _names_its_torch(found)]
    for name in dict.fromkeys((*_LISTED, *read, *tagged)):
        if (name in _COMPANIONS) == companions and (package := packages.get(name)):
            pair = Pair(package, read.get(name), torch, snapshot, context.matrix)
            if mismatch := pair.mismatch():
                yield _finding(finding_id, pair, mismatch)
    if isinstance(snapshot.extensions, Unknown) and not companions:
        raise NotChecked(f"only versions were compared: {snapshot.extensions.reason}", essential=False)


def _names_its_torch(package: Distribution) -> bool:
    return "+" in package.version and tagged_torch(package.version, "") is not None


def _finding(finding_id: str, pair: Pair, mismatch: Mismatch) -> Finding:
    name, certain = pair.package.name, mismatch.severity == "error"
    consequence = _CONSEQUENCES[mismatch.fails]
    if not certain:
        consequence = "will lack its compiled kernels" if mismatch.fails == "load" else "may misbehave"
    # Some packages only warn when their library fails, so a passing import proves nothing.
    predicts = {"load": ("op", "load"), "use": ("op",), "gpu": ()}[mismatch.fails]
    return Finding(
        finding_id,
        mismatch.severity,
        mismatch.basis,
        f"{pair.package} {consequence}: it is built for {mismatch.built_for}",
        mismatch.evidence,
        () if mismatch.severity == "info" else tuple(_fixes(pair, mismatch)),
        blocks=() if pair.files and pair.files.optional else ("import",),
        subjects=(name,),
        predicts=tuple(f"{test}:{name}" for test in predicts),
        explains=(f"import:{name}", f"op:{name}", f"load:{name}"),
    )


def _fixes(pair: Pair, mismatch: Mismatch) -> Iterator[Fix]:
    name, torch = pair.package.name, pair.torch.version
    if name in _LISTED:
        yield Fix(
            f"install the {name} that is made for torch {torch}",
            (MatchTorch(name),),
            otherwise=f"get a build of {name} for torch {torch} from where torch came from, or build it yourself",
        )
    elif pair.package.installer == "conda":
        yield Fix(f"install {name} and torch from the same conda channel, in one command")
    elif pair.package.editable:
        yield Fix(f"delete the build folder in {name}'s checkout, and install it again with --no-build-isolation")
    elif name in NO_SOURCE:
        yield Fix(f"install the {name} that its makers list for torch {torch}, or build it from its repository")
    else:
        yield Fix(f"rebuild {name} against torch {torch}", (Rebuild(name, public(pair.package.version)),))
    if stated := pair.built_for:
        yield Fix(f"move to the torch that {name} is built for", (ChangeTorch(within=f"=={minor(stated.torch)}.*"),))
    elif mismatch.difference == "variant" and mismatch.fails == "load":
        yield Fix(f"install a torch that is built for {mismatch.built_for}, as {name} is")
    if name in _ENDED and not requirers(pair.snapshot, name):
        summary = f"if you do not use {name}, remove it: it is no longer developed"
        yield Fix(summary, (Uninstall((name,)),), gives_something_up=True)
