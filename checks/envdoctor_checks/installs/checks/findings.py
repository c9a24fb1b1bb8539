"""One finding for each thing that an installer failed at, unless a known message in its output says more."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, Install, by_hand, error, finding_of, warning
from envdoctor.sdk.facts import InstallFailure, InstallReason, Snapshot, System, known
from envdoctor.sdk.messages import advice_for
from envdoctor.sdk.versions import BACKENDS, Backend, minor, parse_variant, public, release, variant_of
from envdoctor_checks.common.system_packages import install_hint
from envdoctor_checks.messages.checks.findings import is_told
from envdoctor_checks.messages.checks.reading import python_label
from envdoctor_checks.messages.checks.remedies import JETPACK

_TORCHS_SET = ("torchvision", "torchaudio", "xformers", "vllm")
_MOST_NAMED = 4
_FROM_TORCHS_INDEX = ("torch", "torchvision", "torchaudio")
_WHEEL = re.compile(r".*-(?P<python>cp3\d+|py3)(?:\.\w+)?-(?P<abi>\w+)-(?P<platform>[\w.]+)\.whl")
_SYSTEM_TAGS = {"linux": "linux", "windows": "win", "macos": "macosx"}
_TAGS = "`python -m pip debug --verbose`, which lists the wheels that this Python takes"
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


def findings(context: Context, failures: Sequence[InstallFailure]) -> Iterator[Finding]:
    for failure in failures:
        if not is_told(context, failure) and (finding := _finding(context, failure)):
            yield replace(
                finding,
                basis="observed",
                evidence=(*finding.evidence, *(f'observed: "{quote}"' for quote in failure.quotes)),
                blocks=("import",) if finding.severity == "error" else (),
                subjects=failure.packages,
                packages=failure.packages,
            )


def _finding(context: Context, failure: InstallFailure) -> Finding | None:
    match failure.kind:
        case "no-wheel":
            return _no_wheel(context, failure)
        case "build":
            return _failed_build(context.snapshot, failure)
        case "replaced":
            return _replacement(context.snapshot, failure)
    return _conflict(failure)


def _conflict(failure: InstallFailure) -> Finding:
    names = list(failure.packages[:_MOST_NAMED])
    if failure.reason == "python":
        names.append("Python")
    named = " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
    title = f"the requirements on {named} exclude each other" if named else "the requirements exclude each other"
    fixes = [Fix("loosen or drop one of these pins, or install the packages into separate environments")]
    if failure.reason == "python":
        narrow = "narrow the project's range of Pythons" if failure.tool != "conda" else "ask for another Python"
        fixes.insert(0, Fix(f"{narrow}, so that these packages have a release for it"))
    elif "torch" in failure.packages and (companions := [name for name in failure.packages if name in _TORCHS_SET]):
        command = f"envdoctor recommend {' '.join(companions)}"
        fixes.insert(0, by_hand("install torch and its companions as one set; this gives the pins", command))
    return error(title, (), *fixes)


def _replacement(snapshot: Snapshot, failure: InstallFailure) -> Finding | None:
    """A torch for one GPU, replaced by a build that cannot use it. That may have been meant."""
    system, old, new = snapshot.known_system, failure.wanted, failure.offered
    was, now = variant_of(old), variant_of(new)
    is_jetsons = system.jetson and ".nv" in old
    on_pypi: Backend = "cuda" if system.platform == "linux-x86_64" else "cpu"
    before: Backend = "cuda" if is_jetsons else was.backend if was else "cpu"
    after = now.backend if now else on_pypi
    if before in ("cpu", after) or ("+" in new and not now):
        return None
    fix = JETPACK
    if was and not is_jetsons:
        index = f"nightly/{was.name}" if ".dev" in old else was.name
        steps = (Install((f"torch=={old}",), index),) if old.endswith(was.name) else ()
        fix = Fix("put the earlier torch back, with its companions, and pin it for later installs", steps)
    installed = new if now else f"{new}, which is PyPI's build"
    replacement = "the CPU" if after == "cpu" else BACKENDS[after].title
    title = f"the install replaced a torch for {BACKENDS[before].title} with one for {replacement}"
    id = "torch-cpu-build" if after == "cpu" else "torch-wrong-vendor"
    return warning(title, f"{failure.tool} removed torch {old} and installed {installed}", fix, id=id)


def _no_wheel(context: Context, failure: InstallFailure) -> Finding:
    failure = _with_the_matrix(context, _with_its_tags(context, failure))
    system, python = known(context.snapshot.system), python_label(context.snapshot)
    name, detail = failure.packages[0], failure.detail
    wanted = name + failure.wanted
    if name == "triton" and failure.reason in ("other", "platform") and (not system or system.os != "linux"):
        return error("PyPI's triton has wheels for Linux only", (), advice_for("triton-missing"), id="triton-missing")
    if failure.reason == "glibc":
        title = f"the wheels of {wanted} need glibc {detail}, and this system's is older"
        return error(title, (), Fix(f"use a newer system or image, or an older {name}"), id="glibc-too-old")
    reasons = {
        "python": f"it is for Python {_pythons(detail)}" if detail else f"{python} is likely newer than that release",
        "platform": f"its wheels are for {detail or 'other systems'}",
        "tag": f"the indexes that were searched do not have the +{failure.wanted.partition('+')[2]} builds",
        "placeholder": f"what this index has of {name} are empty releases that only hold the name",
        "version": f"there is no such release, or none with a wheel for {python} on this platform",
        "unreachable": "the index did not answer, so the installer saw no releases at all",
        "other": f"either it has no wheel for {python} on this platform, or the index lacks it; to decide, run {_TAGS}"
        if failure.tool != "conda"
        else f"it is not built for this platform, or is on another channel; to decide, run `conda search {name}`",
    }
    is_torchs_python = failure.reason == "python" and name.startswith("torch") and bool(detail)
    title = f"{failure.tool} found no release of {wanted} that it can install here"
    id = "python-unsupported" if is_torchs_python else "no-matching-wheel"
    return error(title, reasons[failure.reason], *_wheel_fixes(failure, context.snapshot.known_system), id=id)


def _pythons(detail: str) -> str:
    return re.sub(r"cp(3)(\d+)m?", r"\1.\2", detail)


def _with_its_tags(context: Context, failure: InstallFailure) -> InstallFailure:
    """A file that was refused says in its name what it is for."""
    if not (wheel := _WHEEL.fullmatch(failure.detail)):
        return failure
    system, python = known(context.snapshot.system), minor(context.snapshot.known_python.version)
    floor = re.search(r"manylinux_2_(\d\d)", wheel["platform"])
    if floor and system and system.glibc and release(system.glibc) < (2, int(floor[1])):
        return replace(failure, reason="glibc", detail=f"2.{floor[1]}")
    is_foreign = system is not None and _SYSTEM_TAGS.get(system.os, "") not in wheel["platform"]
    fits_python = wheel["abi"] in ("abi3", "none") or python == _pythons(wheel["python"])
    if is_foreign or fits_python:
        return replace(failure, reason="platform", detail=wheel["platform"])
    return replace(failure, reason="python", detail=f"{wheel['python']}, on {wheel['platform']}")


def _with_the_matrix(context: Context, failure: InstallFailure) -> InstallFailure:
    """pip does not say for which Pythons a release has wheels. For torch, the matrix does."""
    row = context.matrix.torch_release(failure.wanted.lstrip("=")) if failure.packages[0] == "torch" else None
    if not row or not failure.wanted.startswith("==") or failure.reason not in ("python", "other", "version", "tag"):
        return failure
    system, python = context.snapshot.known_system, known(context.snapshot.python)
    pythons = [each for each in row.pythons.get(system.platform, ()) if not each.endswith("t")]
    if pythons and (minor(python.version) not in pythons if python else failure.reason == "python"):
        return replace(failure, reason="python", detail=f"{pythons[0]} to {pythons[-1]}")
    return failure


def _wheel_fixes(failure: InstallFailure, system: System) -> Iterator[Fix]:
    name, reason = failure.packages[0], failure.reason
    is_torchs = name in _FROM_TORCHS_INDEX
    if reason == "unreachable":
        yield Fix("check the network, the proxy and the certificates, or name a mirror with --index-url")
        return
    if is_torchs and system.jetson:
        yield JETPACK
        return
    yield from _from_another_index(failure, system)
    if reason == "python" and failure.detail:
        yield Fix(f"use Python {_pythons(failure.detail)}")
    if is_torchs:
        command = "envdoctor recommend" if name == "torch" else f"envdoctor recommend {name}"
        yield by_hand("take a torch that has wheels for this machine; there, this gives the pins", command)
    elif failure.offered:
        yield Fix("take the nearest release that is offered", (Install((f"{name}=={failure.offered}",)),))
    elif failure.tool == "conda":
        yield Fix(f"loosen the pin on {name}, add the channel that has it, or install it with pip")
    elif reason == "version":
        yield Fix(f"loosen the pin; `pip index versions {name}` lists the releases")
    elif reason not in ("tag", "placeholder"):
        yield Fix(f"take a release of {name} that has a wheel for this Python and platform, or do without it here")
    if reason == "python" and not failure.detail:
        yield Fix("keep the pin, and use the older Python that the project was made for")


def _from_another_index(failure: InstallFailure, system: System) -> Iterator[Fix]:
    name, pinned = failure.packages[0], failure.wanted.lstrip("=")
    tag = pinned.partition("+")[2]
    if tag and system.os == "macos":
        yield Fix("leave the tag out: macOS has no such builds", (Install((f"{name}=={public(pinned)}",)),))
    elif failure.reason == "tag" and name in _FROM_TORCHS_INDEX and parse_variant(tag):
        yield Fix("name the index that has this build", (Install((f"{name}=={pinned}",), variant=tag),))
    elif failure.reason in ("tag", "placeholder"):
        yield Fix(f"name the index or the page of wheels on which the makers of {name} publish it")


def _failed_build(snapshot: Snapshot, failure: InstallFailure) -> Finding:
    name = " and ".join(failure.packages[:3]) or "a package"
    may_be_the_codes_fault = failure.tool == "compiler" and failure.reason in ("other", "unshown")
    title = f"{name} had to be built, and could not be"
    lacked = _LACKED[failure.reason].format(detail=failure.detail, python=python_label(snapshot))
    fixes = _build_fixes(snapshot, failure, name)
    return finding_of("warning" if may_be_the_codes_fault else "error", title, [lacked], *fixes)


def _build_fixes(snapshot: Snapshot, failure: InstallFailure, name: str) -> Iterator[Fix]:
    match failure.reason:
        case "compiler":
            yield install_hint(snapshot, "c++-compiler")
        case "python-headers" if snapshot.known_system.os == "windows":
            yield Fix("copy `include` and `libs` from a full Python of this version beside python.exe")
        case "python-headers":
            yield install_hint(snapshot, "python-headers")
        case "isolation":
            first = "setuptools 80 or older" if failure.detail == "pkg_resources" else failure.detail
            summary = f"install {first} first, and then repeat the install with --no-build-isolation"
            command = f"{'uv pip' if failure.tool == 'uv' else 'python -m pip'} install --no-build-isolation"
            yield by_hand(summary, f"{command} {failure.packages[0]}") if failure.is_from_an_index else Fix(summary)
            return
        case "python":
            yield Fix(f"take a later release of {name}, or the Python that this one was made for")
            return
        case "sources":
            yield by_hand("fetch it, if it is a submodule", "git submodule update --init --recursive")
            return
        case reason:
            yield Fix(_SUPPLY[reason].format(detail=failure.detail))
    if failure.tool != "compiler":
        yield Fix(
            f"avoid the build: take a release of {name} that has a wheel for this Python, or a Python that has one"
        )
