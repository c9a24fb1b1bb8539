"""Windows names the DLL that failed, and not what it lacked. Some of them fail for one known reason."""

from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Fix
from envdoctor.sdk.facts import Snapshot, known
from envdoctor.sdk.versions import release
from envdoctor_checks.messages.checks.reading import Reading, saw
from envdoctor_checks.windows.cures import LLVM_OPENMP, install_runtime, one_openmp, past_libomp140


def narrow(context: Context, reading: Reading) -> Reading:
    signature, file = reading.signature, reading.value("file").lower()
    if signature == "dll-module" and file.endswith("fbgemm.dll") and not saw(context.snapshot, "visual-cpp"):
        return _fbgemm(reading, context.snapshot)
    if signature == "dll-initialisation" and "WinError 182" in reading.text:
        return reading.means("an older OpenMP runtime than torch's own was loaded before it", "library-shadowed")
    if signature == "two-openmp" and ".dll" in reading.value("library"):
        return reading.preferring("openmp-duplicate")
    return reading


def _fbgemm(reading: Reading, snapshot: Snapshot) -> Reading:
    """c10.dll is loaded before it, so the Visual C++ runtime is there."""
    torch = known(snapshot.torch)
    if torch and release(torch.version)[:3] != (2, 4, 0):
        return reading
    meaning = f"the fbgemm.dll of torch 2.4.0 needs {LLVM_OPENMP}, which only Visual Studio has"
    decide = "" if torch else "that torch is 2.4.0: `python -m pip show torch`"
    return replace(reading.means(meaning, "library-missing", decide=decide), library=LLVM_OPENMP)


def _newer_runtime(context: Context, _reading: Reading) -> Iterator[Fix]:
    yield install_runtime(context.snapshot)
    yield Fix("if it is current, look for an old msvcp140.dll beside python.exe, or in a package imported before torch")


def _one_openmp(context: Context, _reading: Reading) -> Iterator[Fix]:
    yield one_openmp(context.snapshot)


def _absent_dll(context: Context, reading: Reading) -> Iterator[Fix]:
    if reading.library == LLVM_OPENMP:
        yield past_libomp140(context.snapshot)
    elif reading.signature.startswith(("dll-", "visual-cpp")):
        yield install_runtime(context.snapshot)
        # In words, or a plan would prefer it to what only the user can do.
        yield Fix(f"if the runtime is there, reinstall {reading.package or 'the package'}")


REMEDIES = {"library-missing": _absent_dll, "visual-cpp-too-old": _newer_runtime, "openmp-duplicate": _one_openmp}
