"""What a failed build lacked, and how to supply it."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Finding, Fix, Manual
from envdoctor.sdk.facts import InstallFailure, InstallReason, Snapshot, known
from envdoctor_checks.common.system_packages import install_hint
from envdoctor_checks.imports.checks.wording import python_label

_LACKED: dict[InstallReason, str] = {
    "compiler": "the build found no working C or C++ compiler",
    "python-headers": "the build did not find Python's own headers",
    "header": "the build did not find {detail}",
    "program": "the build needs {detail}, which is not on PATH",
    "module": "its build script imports {detail}, which is not installed",
    "isolation": "its build script imports {detail}, and the installer builds in an isolated environment without it",
    "python": "this release is not made for {python}, so it has no wheel and does not compile either",
    "sources": "its folder has no project in it",
    "memory": "the compiler was killed, as when memory runs out",
    "unshown": "the text does not have the build's own error",
    "other": "",
}
_SUPPLY: dict[InstallReason, str] = {
    "header": "install the development files of the library that has {detail}",
    "program": "install {detail}, and put it on PATH",
    "module": "install what provides {detail} first",
    "memory": "build with fewer jobs at a time: set MAX_JOBS=2",
    "unshown": "repeat it with -v, and pass the whole output to `envdoctor explain`",
    "other": "mend the build's first error, which is quoted above",
}


def failed_build(snapshot: Snapshot, failure: InstallFailure) -> Finding:
    name = " and ".join(failure.packages[:3]) or "a package"
    may_be_the_codes_fault = failure.tool == "compiler" and failure.reason in ("other", "unshown")
    return Finding(
        "build-failed",
        "warning" if may_be_the_codes_fault else "error",
        "observed",
        f"{name} had to be built, and could not be",
        (_LACKED[failure.reason].format(detail=failure.detail, python=python_label(snapshot)),),
        tuple(_fixes(snapshot, failure, name)),
    )


def _fixes(snapshot: Snapshot, failure: InstallFailure, name: str) -> Iterator[Fix]:
    system, detail = known(snapshot.system), failure.detail
    match failure.reason:
        case "compiler":
            yield install_hint(snapshot, "c++-compiler")
        case "python-headers" if system and system.os == "windows":
            yield Fix("copy `include` and `libs` from a full Python of this version beside python.exe")
        case "python-headers":
            yield install_hint(snapshot, "python-headers")
        case "isolation":
            yield from _without_isolation(failure)
            return
        case "python":
            yield Fix(f"take a later release of {name}, or the Python that this one was made for")
            return
        case "sources":
            yield Fix("fetch it, if it is a submodule", (Manual("git submodule update --init --recursive"),))
            return
        case reason:
            yield Fix(_SUPPLY[reason].format(detail=detail))
    if failure.tool != "compiler":
        yield Fix(
            f"avoid the build: take a release of {name} that has a wheel for this Python, or a Python that has one"
        )


def _without_isolation(failure: InstallFailure) -> Iterator[Fix]:
    first = "setuptools 80 or older" if failure.detail == "pkg_resources" else failure.detail
    installer = "uv pip" if failure.tool == "uv" else "python -m pip"
    steps = (
        (Manual(f"{installer} install --no-build-isolation {failure.packages[0]}"),) if failure.is_from_an_index else ()
    )
    yield Fix(f"install {first} first, and then repeat the install with --no-build-isolation", steps)
