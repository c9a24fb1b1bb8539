"""The faults of DLLs whose cause is known, and the fixes that the files and the error messages share."""

import ntpath

from envdoctor.sdk.checking import ChangeTorch, Fix, Install, InstallWithConda, Manual, Rename
from envdoctor.sdk.facts import WHEELS, LibraryCopy, LoadFault, Snapshot, known
from envdoctor.sdk.versions import public, release
from envdoctor_checks.loader.checks.faults import Cure, describe, in_conda, need, where_looked
from envdoctor_checks.windows.names import LLVM_OPENMP, VISUAL_CPP

_CONDAS_RUNTIMES = {"vc14-runtime", "vs2015-runtime", "vcomp14"}
# The last of Visual Studio 2022, which conda-forge and Anaconda both have.
_CONDAS_RELEASE = "14.44"


def past_libomp140(snapshot: Snapshot) -> Fix:
    summary = f"move to torch 2.4.1, which does without {LLVM_OPENMP}"
    torch = known(snapshot.torch)
    if torch is None or not known(torch.backend):
        return Fix(f"{summary}, from the index that this one came from; torchvision 0.19.1 goes with it")
    return Fix(summary, (ChangeTorch(at_least="2.4.1"),), otherwise=summary)


def install_runtime(snapshot: Snapshot) -> Fix:
    system = known(snapshot.system)
    machine = "arm64" if system and system.machine == "arm64" else "x64"
    return Fix(
        f"install the current Visual C++ runtime (without winget: https://aka.ms/vc14/vc_redist.{machine}.exe)",
        (Manual(f"winget install Microsoft.VCRedist.2015+.{machine}"),),
    )


def one_openmp(snapshot: Snapshot) -> Fix:
    numpy = snapshot.distribution("numpy")
    summary = "replace conda's NumPy with its wheel, which has OpenBLAS in place of MKL and no OpenMP"
    if numpy is None or numpy.installer != "conda":
        return Fix("install torch, NumPy and MKL from one source, pip's or conda's, so that one OpenMP is left")
    return Fix(summary, (Install((f"numpy=={public(numpy.version)}",), reinstall=True, channel=WHEELS),))


def cure_for(snapshot: Snapshot, fault: LoadFault) -> Cure | None:
    library = (fault.library or "").lower()
    if not library.endswith((".dll", ".pyd")):
        return None
    if VISUAL_CPP.fullmatch(library) and not fault.recorded_by:
        return (
            _absent_runtime(snapshot, fault) if fault.winner is None else _unfit_runtime(snapshot, fault, fault.winner)
        )
    if library == LLVM_OPENMP and fault.kind == "not-found":
        return _absent_libomp140(snapshot, fault)
    if _is_left_over(snapshot, fault) and (stray := fault.needed_by or fault.winner):
        return _left_over(fault, stray)
    if fault.kind == "not-found" and fault.package == "torch" and library.startswith(("mkl_", "libiomp", "sycl")):
        return _absent_requirement(snapshot, fault)
    return None


def _absent_runtime(snapshot: Snapshot, fault: LoadFault) -> Cure:
    lines = (need(fault), *where_looked(fault))
    cause = f"{fault.library} of the Visual C++ runtime cannot be found"
    return Cure("library-missing", cause, lines, (install_runtime(snapshot),), ("visual-cpp",))


def _unfit_runtime(snapshot: Snapshot, fault: LoadFault, taken: LibraryCopy) -> Cure:
    asker = fault.needed_by.name if fault.needed_by else fault.package
    lines = [need(fault), f"the loader takes {describe(taken)}"]
    if fault.kind == "versions":
        lines[0] = f"{asker} was built with Visual C++ {fault.missing[0]}, and Windows fails to start it"
    if fault.good_copy:
        lines.append(f"it hides {describe(fault.good_copy)}")
    fixes = _replacing(snapshot, fault, taken)
    if fault.reason:
        return Cure("library-missing", f"{fault.library} {fault.reason}", tuple(lines), fixes, ("visual-cpp",))
    cause = f"the Visual C++ runtime is too old ({taken.name} {taken.version or 'of an unknown release'})"
    return Cure("visual-cpp-too-old", cause, tuple(lines), fixes, ("visual-cpp",))


def _replacing(snapshot: Snapshot, fault: LoadFault, taken: LibraryCopy) -> tuple[Fix, ...]:
    """Microsoft's installer writes to System32, which a copy in the environment comes before."""
    install = install_runtime(snapshot)
    if ntpath.basename(ntpath.dirname(taken.path)).lower() == "system32":
        return (install,)
    if in_conda(snapshot) and _CONDAS_RUNTIMES.intersection(taken.owners):
        needed = fault.missing if fault.kind == "versions" else ()
        wanted = max((_CONDAS_RELEASE, *needed), key=release)
        step = InstallWithConda((f"vc14_runtime={wanted}",), channel=None, reinstall=True)
        return (Fix("update conda's copy of the runtime", (step,)),)
    aside = Rename(taken.path, f"{taken.path}.old")
    if fault.good_copy:
        return (Fix("move that copy aside, so that the newer one is taken", (aside,)),)
    return (Fix(f"{install.summary}, and move the copy that would hide it aside", (*install.steps, aside)),)


def _absent_libomp140(snapshot: Snapshot, fault: LoadFault) -> Cure:
    lines = (need(fault), *where_looked(fault), "only Visual Studio has that DLL: the Visual C++ runtime does not")
    torch = known(snapshot.torch)
    fix = Fix(f"install another release of {fault.package}, or Visual Studio's C++ tools")
    if fault.package == "torch" and torch and release(torch.version) < (2, 4, 1):
        fix = past_libomp140(snapshot)
    return Cure("library-missing", f"{LLVM_OPENMP} cannot be found", lines, (fix,), (LLVM_OPENMP,))


def _absent_requirement(snapshot: Snapshot, fault: LoadFault) -> Cure | None:
    """Some builds take Intel's libraries from wheels, which put them into the environment's `Library\\bin`."""
    torch = snapshot.distribution("torch")
    if torch is None or fault.recorded_by:
        return None
    # Asked for the version that it has already, the installer brings in whatever that requires.
    fix = Fix("install what torch requires", (Install((f"torch=={torch.version}",)),))
    lines = (need(fault), *where_looked(fault))
    return Cure("library-missing", "Intel's libraries cannot be found", lines, (fix,), ("mkl",))


def _is_left_over(snapshot: Snapshot, fault: LoadFault) -> bool:
    """Whether it is of a DLL in torch's folder that no distribution installed, and that torch's own do not need."""
    stray, torch = fault.needed_by or fault.winner, known(snapshot.torch)
    installed = snapshot.distribution("torch")
    if not (stray and torch and torch.folder and installed) or installed.editable or stray.owners:
        return False
    is_recorded = installed.installer in ("pip", "uv")
    return is_recorded and ntpath.normpath(ntpath.dirname(stray.path)) == ntpath.join(
        ntpath.normpath(torch.folder), "lib"
    )


def _left_over(fault: LoadFault, stray: LibraryCopy) -> Cure:
    lines = (need(fault), f"torch loads every DLL in its lib folder, and did not install {stray.path}")
    fix = Fix("move it aside", (Rename(stray.path, f"{stray.path}.old"),))
    return Cure("library-missing", f"{stray.name} is left over from another install", lines, (fix,), (stray.name,))
