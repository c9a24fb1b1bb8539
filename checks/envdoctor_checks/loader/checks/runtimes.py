"""Libraries that ask more of the C or C++ runtime than this system's gives."""

from collections.abc import Iterator, Sequence

from envdoctor.sdk.checking import ChangeTorch, Context, Finding, Fix, InstallWithConda, Rebuild, SetVariable, check
from envdoctor.sdk.facts import LoadFault, Snapshot, known
from envdoctor_checks.loader.checks.faults import (
    describe,
    evidence,
    faults_of,
    finding,
    grouped,
    in_conda,
    need,
    variable_fixes,
)

_TUNABLE = "glibc.rtld.execstack"


def _culprits(faults: Sequence[LoadFault]) -> list[str]:
    """The distributions whose files ask too much."""
    return [name for fault in faults for name in (fault.needed_by and fault.needed_by.owners) or (fault.package,)]


def _rebuild(snapshot: Snapshot, package: str) -> Iterator[Fix]:
    if package != "torch" and (distribution := snapshot.distribution(package)):
        yield Fix(f"compile {package} on this machine", (Rebuild(package, distribution.version),))


@check(
    "glibc-too-old",
    what="A library needs a newer glibc than this system has.",
    why="The import ends in ``version `GLIBC_2.32' not found``. glibc cannot safely be upgraded by itself.",
    fix="Use a build that is made for this system, compile the package here, or move to a newer system or image.",
    leads_to=("libstdcxx-too-old",),
    advice=Fix("use a newer distribution or container image, or an older wheel (torch 2.6 runs on glibc 2.17)"),
    sources=("https://peps.python.org/pep-0600/",),
    guards=("import",),
    outranks=("libstdcxx-too-old",),
)
def glibc_too_old(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    for package, faults in grouped(faults_of(context, "glibc-too-old"), lambda fault: fault.package).items():
        first, system = faults[0], known(snapshot.system)
        lines = [need(fault) for fault in faults]
        lines += [f"this system has glibc {system.glibc}"] if system and system.glibc else []
        lines += [f"that library is {describe(first.needed_by)}"] if first.needed_by else []
        fixes = list(_rebuild(snapshot, package))
        if package == "torch":
            fixes.append(Fix("install a torch that is built for this system", (ChangeTorch(reinstall=True),)))
        fixes.append(Fix(f"use a system or a container image whose glibc has {first.missing[0]}"))
        cause = "it was built for a newer glibc"
        yield finding("glibc-too-old", snapshot, faults, cause, lines, fixes, _culprits(faults))


@check(
    "libstdcxx-too-old",
    what="The libstdc++ that is loaded is older than a library needs.",
    why="The import ends in ``version `GLIBCXX_3.4.30' not found``. Often conda's copy hides the system's newer one.",
    fix="Update the copy that wins, or have the loader take a newer one.",
    advice=Fix(
        "update the libstdc++ that is loaded; in a conda environment",
        (InstallWithConda(("libstdcxx-ng",)),),
    ),
    sources=("https://gcc.gnu.org/onlinedocs/libstdc++/manual/abi.html",),
    guards=("import",),
)
def libstdcxx_too_old(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    if faults := list(faults_of(context, "libstdcxx-too-old")):
        first = faults[0]
        lines = [*evidence(first), *map(need, faults[1:])]
        lines += [f"the newest that it has is {first.newest_version}"] if first.newest_version else []
        fixes = list(variable_fixes(first))
        if in_conda(snapshot):
            update = Fix("update conda's copy", (InstallWithConda(("libstdcxx-ng",)),))
            fixes.insert(0 if first.winner and first.winner.owners else len(fixes), update)
        fixes += _rebuild(snapshot, first.package)
        fixes.append(Fix(f"install a {first.library} that has {first.missing[0]}, from a newer GCC"))
        cause = f"the {first.library} that is loaded is too old"
        yield finding("libstdcxx-too-old", snapshot, faults, cause, lines, fixes, _culprits(faults))


@check(
    "executable-stack",
    what="A library asks for an executable stack, which glibc 2.41 and later refuse to give at import.",
    why="The import ends in `cannot enable executable stack`. The flag is nearly always an accident of the build.",
    fix="Upgrade the package, clear the flag, or set `GLIBC_TUNABLES=glibc.rtld.execstack=2`.",
    advice=Fix("upgrade the package, or allow the stack", (SetVariable("GLIBC_TUNABLES", "glibc.rtld.execstack=2"),)),
    sources=("https://sourceware.org/glibc/manual/latest/html_node/Dynamic-Linking-Tunables.html",),
    guards=("import",),
)
def executable_stack(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    for package, faults in grouped(faults_of(context, "executable-stack"), lambda fault: fault.package).items():
        files = [fault.winner for fault in faults if fault.winner]
        others = [each for each in (snapshot.variable("GLIBC_TUNABLES") or "").split(":") if each]
        tunables = ":".join((*(each for each in others if not each.startswith(_TUNABLE)), f"{_TUNABLE}=2"))
        lines = (
            *map(need, faults),
            *(f"that library is {describe(file)}" for file in files),
            "since 2.41, glibc no longer makes the stack executable for a library that is loaded later",
        )
        fixes = (
            Fix("start Python with an executable stack", (SetVariable("GLIBC_TUNABLES", tunables),)),
            Fix(f"upgrade {package}, or clear the library's flag with `patchelf --clear-execstack`"),
        )
        subjects = [name for file in files for name in file.owners] or [package]
        yield finding(
            "executable-stack", snapshot, faults, "glibc refuses it an executable stack", lines, fixes, subjects
        )
