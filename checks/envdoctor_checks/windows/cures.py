"""The faults of DLLs whose cause is known, and the fixes that the files and the error messages share."""

import ntpath
import re

from envdoctor.sdk.checking import ChangeTorch, Fix, Install, InstallWithConda, Rename, by_hand
from envdoctor.sdk.facts import WHEELS, LibraryCopy, LoadFault, Snapshot, known
from envdoctor.sdk.versions import public, release
from envdoctor_checks.loader.checks.faults import Cure, describe, need, where_looked

# What Microsoft's redistributable installs. Windows compares names without case.
VISUAL_CPP = re.compile(r"(?:msvcp|vcruntime|vcomp|concrt|vccorlib|vcamp)140(?:_[a-z\d_]{1,12})?\.dll", re.IGNORECASE)
INTEL_OPENMP = "libiomp5md.dll"
# Only Visual Studio itself has it: Microsoft lets nobody pass it on.
LLVM_OPENMP = "libomp140.x86_64.dll"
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
    machine = "arm64" if snapshot.known_system.machine == "arm64" else "x64"
    summary = f"install the current Visual C++ runtime (without winget: https://aka.ms/vc14/vc_redist.{machine}.exe)"
    return by_hand(summary, f"winget install Microsoft.VCRedist.2015+.{machine}")


def one_openmp(snapshot: Snapshot) -> Fix:
    numpy = snapshot.distribution("numpy")
    summary = "replace conda's NumPy with its wheel, which has OpenBLAS in place of MKL and no OpenMP"
    if numpy is None or numpy.installer != "conda":
        return Fix("install torch, NumPy and MKL from one source, pip's or conda's, so that one OpenMP is left")
    return Fix(summary, (Install((f"numpy=={public(numpy.version)}",), reinstall=True, channel=WHEELS),))


def cure_for(snapshot: Snapshot, fault: LoadFault) -> Cure | None:
    library, stray = (fault.library or "").lower(), fault.needed_by or fault.winner
    if not library.endswith((".dll", ".pyd")):
        return None
    absence = (need(fault), *where_looked(fault))
    if VISUAL_CPP.fullmatch(library) and not fault.recorded_by:
        if fault.winner:
            return _unfit_runtime(snapshot, fault, fault.winner)
        cause = f"{fault.library} of the Visual C++ runtime cannot be found"
        return Cure(cause, "visual-cpp", absence, install_runtime(snapshot))
    if library == LLVM_OPENMP and fault.kind == "not-found":
        lines = (*absence, "only Visual Studio has that DLL: the Visual C++ runtime does not")
        fix = Fix(f"install another release of {fault.package}, or Visual Studio's C++ tools")
        if fault.package == "torch" and (build := known(snapshot.torch)) and release(build.version) < (2, 4, 1):
            fix = past_libomp140(snapshot)
        return Cure(f"{LLVM_OPENMP} cannot be found", LLVM_OPENMP, lines, fix)
    if stray and _is_left_over(snapshot, stray):
        lines = (need(fault), f"torch loads every DLL in its lib folder, and did not install {stray.path}")
        fix = Fix("move it aside", (Rename(stray.path, f"{stray.path}.old"),))
        return Cure(f"{stray.name} is left over from another install", stray.name, lines, fix)
    # Some builds take Intel's libraries from wheels, which put them into the environment's `Library\bin`.
    is_intels = library.startswith(("mkl_", "libiomp", "sycl")) and not fault.recorded_by
    torch = snapshot.distribution("torch")
    if is_intels and fault.kind == "not-found" and fault.package == "torch" and torch:
        # Asked for the version that it has already, the installer brings in whatever that requires.
        fix = Fix("install what torch requires", (Install((f"torch=={torch.version}",)),))
        return Cure("Intel's libraries cannot be found", "mkl", absence, fix)
    return None


def _unfit_runtime(snapshot: Snapshot, fault: LoadFault, taken: LibraryCopy) -> Cure:
    asker = fault.needed_by.name if fault.needed_by else fault.package
    lines = [need(fault), f"the loader takes {describe(taken)}"]
    if fault.kind == "versions":
        lines[0] = f"{asker} was built with Visual C++ {fault.missing[0]}, and Windows fails to start it"
    if fault.good_copy:
        lines.append(f"it hides {describe(fault.good_copy)}")
    fix = _replacing(snapshot, fault, taken)
    if fault.reason:
        return Cure(f"{fault.library} {fault.reason}", "visual-cpp", tuple(lines), fix)
    cause = f"the Visual C++ runtime is too old ({taken.name} {taken.version or 'of an unknown release'})"
    return Cure(cause, "visual-cpp", tuple(lines), fix, "visual-cpp-too-old")


def _replacing(snapshot: Snapshot, fault: LoadFault, taken: LibraryCopy) -> Fix:
    """Microsoft's installer writes to System32, which a copy in the environment comes before."""
    install = install_runtime(snapshot)
    if ntpath.basename(ntpath.dirname(taken.path)).lower() == "system32":
        return install
    if snapshot.known_python.kind == "conda" and _CONDAS_RUNTIMES.intersection(taken.owners):
        needed = fault.missing if fault.kind == "versions" else ()
        wanted = max((_CONDAS_RELEASE, *needed), key=release)
        step = InstallWithConda((f"vc14_runtime={wanted}",), channel=None, reinstall=True)
        return Fix("update conda's copy of the runtime", (step,))
    aside = Rename(taken.path, f"{taken.path}.old")
    if fault.good_copy:
        return Fix("move that copy aside, so that the newer one is taken", (aside,))
    return Fix(f"{install.summary}, and move the copy that would hide it aside", (*install.steps, aside))


def _is_left_over(snapshot: Snapshot, dll: LibraryCopy) -> bool:
    """Whether it lies in torch's folder, though no distribution installed it."""
    torch, installed = known(snapshot.torch), snapshot.distribution("torch")
    if not (torch and torch.folder and installed) or installed.editable or dll.owners:
        return False
    is_in_lib = ntpath.normpath(ntpath.dirname(dll.path)) == ntpath.join(ntpath.normpath(torch.folder), "lib")
    return is_in_lib and installed.installer in ("pip", "uv")
