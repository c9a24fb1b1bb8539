"""What the checks of a libtorch share: torch's own rules turned on it, and the archive to get instead."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.compatibility.builds import Build, builds_for, objections
from envdoctor.compatibility.machine import machine_of
from envdoctor.model.fact import NOT_PROBED, known
from envdoctor.model.finding import Finding, Severity
from envdoctor.model.fix import Fix, Manual
from envdoctor.model.platforms.libtorch import Libtorch
from envdoctor.model.python import Packages
from envdoctor.model.versions import public, release
from envdoctor.plugin import Check, Context
from envdoctor_checks.libtorch import ID

BUILD_TESTS = ("libtorch-build:*",)
RUN_TESTS = ("libtorch-run:*",)
_TORCH = re.compile(r"(?<![\w/\\.-])torch(?![\w/\\.-])")
# Until then, Linux had an archive for each C++ ABI, and the new one said so in its name.
_ONE_ARCHIVE_FROM = (2, 8)


def build_fault(severity: Severity, title: str, evidence: str, *fixes: Fix, subject: str = "libtorch") -> Finding:
    return Finding(
        ID, severity, "inspected", title, (evidence,), fixes, ("build",), (subject,), BUILD_TESTS + RUN_TESTS
    )


def judged_as_torch(context: Context, libtorch: Libtorch, check: Check) -> Iterator[Finding]:
    """What a check would say if the libtorch were Python's torch, less what it says of the machine alone."""
    snapshot = replace(context.snapshot, python=NOT_PROBED, packages=Packages(), smoke=())
    if tools := known(snapshot.toolchain):
        own = replace(tools, cxx_standard=libtorch.cxx_standard, oldest_compilers=libtorch.oldest_compilers)
        snapshot = replace(snapshot, toolchain=own)
    anyway = {finding.title for finding in check.rule(replace(context, snapshot=replace(snapshot, torch=None)))}
    for finding in check.rule(replace(context, snapshot=replace(snapshot, torch=libtorch.build))):
        if finding.title not in anyway:
            title, *evidence = (_TORCH.sub("libtorch", line) for line in (finding.title, *finding.evidence))
            yield replace(finding, id=ID, title=title, evidence=tuple(evidence), predicts=(), explains=())


def suitable_archive(context: Context, libtorch: Libtorch) -> Fix:
    """The nearest release, and a newer one before an older, which might not read the user's models."""
    have = release(libtorch.build.version)[:3]
    # An archive has no Python, and none is published for Arm Linux.
    machine = replace(machine_of(replace(context.snapshot, torch=libtorch.build)), python=None)
    listed = builds_for(machine, context.matrix.torch_builds()) if machine.platform.endswith("x86_64") else []
    builds = [build for build in listed if not objections(Build.listed(build), machine, context.matrix)]
    newer = [build for build in builds if release(build.version) >= have]
    best = min(newer, key=lambda build: release(build.version)) if newer else next(iter(builds), None)
    if best is None:
        return Fix("no known archive suits this machine: build libtorch from source")
    abi = "cxx11-abi-" * (release(best.version) < _ONE_ARCHIVE_FROM)
    kind = "win-" if best.platform.startswith("windows") else abi
    name = f"libtorch-{kind}shared-with-deps-{public(best.version)}%2B{best.variant}.zip"
    return Fix(
        f"unpack libtorch {best.version}+{best.variant}, and configure a new build folder against it",
        (Manual(f"curl -fL -o libtorch.zip https://download.pytorch.org/libtorch/{best.variant}/{name}"),),
    )
