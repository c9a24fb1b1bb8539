"""Libraries that the loader does not find, takes from the wrong place, or refuses."""

from collections.abc import Hashable, Iterator, Sequence

from envdoctor.sdk.checking import (
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Install,
    InstallWithConda,
    NotChecked,
    Rebuild,
    SetVariable,
    UnsetVariable,
    check,
)
from envdoctor.sdk.facts import LoadFault, Snapshot, Unknown
from envdoctor.sdk.tables import catalogue
from envdoctor.sdk.versions import release
from envdoctor_checks.common.system_packages import as_root
from envdoctor_checks.loader.checks.demands import Demand, demand_for_library, demands
from envdoctor_checks.loader.checks.faults import (
    cure_for,
    cured,
    describe,
    evidence,
    faults_of,
    finding,
    grouped,
    listed,
    need,
    where_looked,
)
from envdoctor_checks.packages.checks.common import reinstall

_LD_SO = "https://man7.org/linux/man-pages/man8/ld.so.8.html"

# Debian's names for what slim images most often lack.
_DEBIAN_PACKAGES = {
    "libGL.so.1": "libgl1",
    "libatomic.so.1": "libatomic1",
    "libgfortran.so.5": "libgfortran5",
    "libgomp.so.1": "libgomp1",
    "libibverbs.so.1": "libibverbs1",
    "libnuma.so.1": "libnuma1",
    "libopenblas.so.0": "libopenblas0",
    "libstdc++.so.6": "libstdc++6",
    "libz.so.1": "zlib1g",
}
_MOST_SHOWN = 4
_TUNABLE = "glibc.rtld.execstack"


def _followed(context: Context) -> Snapshot:
    """Ends as not checked where the loader was not followed."""
    if isinstance(context.snapshot.loading, Unknown):
        raise NotChecked(context.snapshot.loading.reason, essential=False)
    return context.snapshot


@check(
    "library-missing",
    what="The loader finds no usable copy of a library that torch or a compiled package needs.",
    why="The import ends in `cannot open shared object file` or `undefined symbol`; on Windows, in `WinError 126`.",
    fix="Install the wheel that ships the library, at the version that is required, or point the loader at a copy.",
    advice=Fix("reinstall the package together with its dependencies"),
    sources=(_LD_SO, "https://github.com/pytorch/pytorch/issues/123097"),
    guards=("import",),
    outranks=("requirement-unmet",),
)
def library_missing(context: Context) -> Iterator[Finding]:
    snapshot = _followed(context)

    def same_cause(fault: LoadFault) -> Hashable:
        absent = fault.kind == "not-found"
        wheel_would_do = absent and demand_for_library(snapshot, fault.package, fault.library) is not None
        return fault.package, fault.stage, absent, fault.owners or wheel_would_do

    # With one part of another torch loaded, the installed parts miss symbols too.
    shadowed = (fault.library or "" for fault in faults_of(snapshot, "library-shadowed") if fault.package == "torch")
    mixed = any(library.startswith(("libtorch", "libc10")) for library in shadowed)
    own = [fault for fault in faults_of(snapshot, "library-missing") if not (mixed and fault.kind == "symbols")]
    yield from cured(snapshot, own)
    for faults in grouped((fault for fault in own if not cure_for(snapshot, fault)), same_cause).values():
        yield (_not_found if faults[0].kind == "not-found" else _unfit)(snapshot, faults)


def _variable_fixes(fault: LoadFault) -> Iterator[Fix]:
    for change in fault.changes:
        name, value = change.name, change.value
        if value is None:
            yield Fix(f"unset {name}, which brings in the wrong copy", (UnsetVariable(name),))
        elif fault.good_copy and fault.good_copy.path.startswith(value.partition(":")[0]):
            yield Fix(f"put the copy that works first in {name}", (SetVariable(name, value),))
        else:
            yield Fix(f"take the wrong copy out of {name}", (SetVariable(name, value),))


def _reinstalling(snapshot: Snapshot, name: str) -> Fix:
    """`name` is a distribution's, or a conda package's."""
    if distribution := snapshot.distribution(name):
        return Fix(f"reinstall {distribution}", (reinstall(snapshot, name, distribution.version),))
    return Fix(f"reinstall the conda package {name}")


def _not_found(snapshot: Snapshot, faults: Sequence[LoadFault]) -> Finding:
    first, names = faults[0], list(dict.fromkeys(fault.library or "" for fault in faults))
    lines, fixes = [need(fault) for fault in faults[:_MOST_SHOWN]], list(_variable_fixes(first))
    if subjects := first.recorded_by:
        lines.append(f"{' and '.join(subjects)} installed that file, but it is gone")
        fixes.insert(0, _reinstalling(snapshot, subjects[0]))
    elif wanted := _wheels_to_install(snapshot, faults):
        lines += map(str, wanted[:_MOST_SHOWN])
        subjects, pins = tuple(demand.name for demand in wanted), tuple(dict.fromkeys(demand.pin for demand in wanted))
        again = not all(demand.violated for demand in wanted)
        unmet = (each for each in faults_of(snapshot, "requirement-unmet") if each.package == first.package)
        modules = [each.owners[0] for each in unmet if each.is_of_python and not each.winner]
        if modules and not again and (asker := snapshot.distribution(first.package)):
            # It was installed without its dependencies, and asking for it again brings them all.
            subjects, pins = (*subjects, *modules), (f"{asker.name}=={asker.version}",)
        fixes.insert(0, Fix(f"install what {first.package} requires", (Install(pins, reinstall=again),)))
    else:
        subjects = (_unless_torch(first),)
        lines += where_looked(first)
        fixes.append(_from_elsewhere(snapshot, first.package, names))
    if first.good_copy:
        lines.append(f"a copy that it does not reach is {describe(first.good_copy)}")
    return finding(snapshot, faults, f"{listed(names)} cannot be found", lines, fixes, subjects)


def _unless_torch(fault: LoadFault) -> str:
    """torch is the subject only where a file of its own is at fault."""
    own = fault.package != "torch" or (fault.library or "libtorch").startswith(("libtorch", "libc10", "libshm"))
    return fault.package if own else fault.library or ""


def _wheels_to_install(snapshot: Snapshot, faults: Sequence[LoadFault]) -> list[Demand]:
    """With them go the package's other absent NVIDIA wheels: the loader stops before it could miss those."""
    package = faults[0].package
    named = [demand for fault in faults if (demand := demand_for_library(snapshot, package, fault.library))]
    absent = []
    for demand in demands(snapshot) if named else ():
        has_libraries = demand.name.startswith(("nvidia-", "cuda-toolkit")) or catalogue.ships_a_library(demand.name)
        if demand.asker.name == package and demand.installed is None and has_libraries:
            absent.append(demand)
    return list(dict.fromkeys(named + absent))


def _from_elsewhere(snapshot: Snapshot, package: str, names: Sequence[str]) -> Fix:
    system = snapshot.known_system
    if "debian" in system.family and all(name in _DEBIAN_PACKAGES for name in names):
        command = f"apt-get install -y {' '.join(_DEBIAN_PACKAGES[name] for name in names)}"
        return Fix("install the system's package for it", (as_root(system, command),))
    variable = "PATH" if system.os == "windows" else "LD_LIBRARY_PATH"
    return Fix(
        f"install what provides {listed(names)} and add its folder to {variable}, "
        f"or use a build of {package} that is made for the libraries here"
    )


def _unfit(snapshot: Snapshot, faults: Sequence[LoadFault]) -> Finding:
    first = faults[0]
    owners, demand = first.owners, demand_for_library(snapshot, first.package, first.library)
    if first.missing and first.missing[0].startswith("iJIT_") and snapshot.known_python.kind == "conda":
        older_mkl = InstallWithConda(("mkl=2024.0",), channel=None)
        fix = Fix("go back to an MKL that defines it (2024.1 dropped it)", (older_mkl,))
    elif demand:
        fix = Fix(f"install what {demand.asker.name} requires", (Install((demand.pin,), reinstall=True),))
    elif first.winner and not owners:
        fix = Fix(f"replace {first.winner.path} with the release that {first.package} was built for")
    else:
        fix = _reinstalling(snapshot, owners[0] if owners else first.package)
    if first.library:
        cause = f"{first.library} {first.reason or 'is not the one it was built for'}"
    else:
        cause = f"{first.missing[0]} is undefined"
    lines = (line for fault in faults[:_MOST_SHOWN] for line in evidence(fault))
    subjects = owners or [demand.name if demand else _unless_torch(first)]
    return finding(snapshot, faults, cause, lines, (fix, *_variable_fixes(first)), subjects)


@check(
    "library-shadowed",
    what="The loader takes another copy of a library than the one that was meant, and that copy will not do.",
    why="LD_LIBRARY_PATH and LD_PRELOAD outrank the RUNPATH by which NVIDIA's wheels find one another.",
    fix="Take the folder out of the variable, or put the right one first. Each value offered was tried in emulation.",
    advice=Fix("let the packages load their own libraries", (UnsetVariable("LD_LIBRARY_PATH"),)),
    sources=(_LD_SO, "https://github.com/pytorch/pytorch/issues/111469"),
    guards=("import",),
    outranks=("requirement-unmet",),
)
def library_shadowed(context: Context) -> Iterator[Finding]:
    snapshot = _followed(context)
    for folder, faults in grouped(faults_of(snapshot, "library-shadowed"), _stray_folder).items():
        faults.sort(key=lambda fault: fault.stage != "import")
        first = faults[0]
        demand = demand_for_library(snapshot, first.package, first.library)
        lines = [line for fault in faults[:_MOST_SHOWN] for line in evidence(fault)]
        fixes, subjects = list(_variable_fixes(first)), list(first.owners)
        route = first.winner.route if first.winner else None
        by_variable = route in ("LD_LIBRARY_PATH", "LD_PRELOAD")
        if demand and demand.violated and not fixes:
            lines.append(str(demand))
            subjects.append(demand.name)
            also = f", and take that copy out of {route}" if by_variable else ""
            fixes.append(Fix(f"install what {demand.asker.name} requires{also}", (Install((demand.pin,)),)))
        fixes = fixes or [Fix(f"remove or update the {first.library} in {folder}")]
        wrong = f"the wrong {first.library}"
        cause = f"{route} brings in {wrong}" if by_variable else f"{wrong} comes first"
        certain = first.kind != "mixed" or first.stage == "import" or _is_older(first)
        yield finding(snapshot, faults, cause, lines, fixes, subjects, certain=certain)


def _stray_folder(fault: LoadFault) -> str:
    return fault.winner.path.rpartition("/")[0] if fault.winner else ""


def _is_older(fault: LoadFault) -> bool:
    """torch refuses a cuDNN whose minor release is below the one that it was built with."""
    taken, own = (release(copy.version if copy else None)[:2] for copy in (fault.winner, fault.needed_by))
    return bool(taken) and taken < own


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
    snapshot = _followed(context)
    for package, faults in grouped(faults_of(snapshot, "glibc-too-old"), lambda fault: fault.package).items():
        first, glibc = faults[0], snapshot.known_system.glibc
        lines = [need(fault) for fault in faults]
        lines += [f"this system has glibc {glibc}"] if glibc else []
        lines += [f"that library is {describe(first.needed_by)}"] if first.needed_by else []
        fixes = list(_rebuild(snapshot, package))
        if package == "torch":
            fixes.append(Fix("install a torch that is built for this system", (ChangeTorch(reinstall=True),)))
        fixes.append(Fix(f"use a system or a container image whose glibc has {first.missing[0]}"))
        yield finding(snapshot, faults, "it was built for a newer glibc", lines, fixes, _culprits(faults))


@check(
    "libstdcxx-too-old",
    what="The libstdc++ that is loaded is older than a library needs.",
    why="The import ends in ``version `GLIBCXX_3.4.30' not found``. Often conda's copy hides the system's newer one.",
    fix="Update the copy that wins, or have the loader take a newer one.",
    advice=Fix("update the libstdc++ that is loaded; in a conda environment", (InstallWithConda(("libstdcxx-ng",)),)),
    sources=("https://gcc.gnu.org/onlinedocs/libstdc++/manual/abi.html",),
    guards=("import",),
)
def libstdcxx_too_old(context: Context) -> Iterator[Finding]:
    snapshot = _followed(context)
    if faults := faults_of(snapshot, "libstdcxx-too-old"):
        first = faults[0]
        lines = [*evidence(first), *map(need, faults[1:])]
        lines += [f"the newest that it has is {first.newest_version}"] if first.newest_version else []
        fixes = list(_variable_fixes(first))
        if snapshot.known_python.kind == "conda":
            update = Fix("update conda's copy", (InstallWithConda(("libstdcxx-ng",)),))
            fixes.insert(0 if first.winner and first.winner.owners else len(fixes), update)
        fixes += _rebuild(snapshot, first.package)
        fixes.append(Fix(f"install a {first.library} that has {first.missing[0]}, from a newer GCC"))
        cause = f"the {first.library} that is loaded is too old"
        yield finding(snapshot, faults, cause, lines, fixes, _culprits(faults))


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
    snapshot = _followed(context)
    for package, faults in grouped(faults_of(snapshot, "executable-stack"), lambda fault: fault.package).items():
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
        yield finding(snapshot, faults, "glibc refuses it an executable stack", lines, fixes, subjects)


CHECKS = (library_missing, library_shadowed, glibc_too_old, libstdcxx_too_old, executable_stack)
