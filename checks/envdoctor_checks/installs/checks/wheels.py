"""Why no release fitted, and which would."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, Install, Manual
from envdoctor.sdk.facts import InstallFailure, System, known
from envdoctor.sdk.messages import advice_for
from envdoctor.sdk.versions import minor, parse_variant, public, release
from envdoctor_checks.imports.checks.wording import python_label
from envdoctor_checks.messages.checks.remedies import JETPACK

_FROM_TORCHS_INDEX = ("torch", "torchvision", "torchaudio")
_WHEEL = re.compile(r".*-(?P<python>cp3\d+|py3)(?:\.\w+)?-(?P<abi>\w+)-(?P<platform>[\w.]+)\.whl")
_SYSTEM_TAGS = {"linux": "linux", "windows": "win", "macos": "macosx"}
_TAGS = "`python -m pip debug --verbose`, which lists the wheels that this Python takes"


def no_wheel(context: Context, failure: InstallFailure) -> Finding:
    failure = _with_the_matrix(context, _with_its_tags(context, failure))
    system, python = known(context.snapshot.system), python_label(context.snapshot)
    name, detail = failure.packages[0], failure.detail
    wanted = name + failure.wanted
    if name == "triton" and failure.reason in ("other", "platform") and (not system or system.os != "linux"):
        title = "PyPI's triton has wheels for Linux only"
        return Finding("triton-missing", "error", "observed", title, fixes=(advice_for("triton-missing"),))
    if failure.reason == "glibc":
        title = f"the wheels of {wanted} need glibc {detail}, and this system's is older"
        fix = Fix(f"use a newer system or image, or an older {name}")
        return Finding("glibc-too-old", "error", "observed", title, fixes=(fix,))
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
    return Finding(
        "python-unsupported" if is_torchs_python else "no-matching-wheel",
        "error",
        "observed",
        f"{failure.tool} found no release of {wanted} that it can install here",
        (reasons[failure.reason],),
        tuple(_fixes(context, failure, system)),
    )


def _pythons(detail: str) -> str:
    return re.sub(r"cp(3)(\d+)m?", r"\1.\2", detail)


def _with_its_tags(context: Context, failure: InstallFailure) -> InstallFailure:
    """A file that was refused says in its name what it is for."""
    if not (wheel := _WHEEL.fullmatch(failure.detail)):
        return failure
    system, python = known(context.snapshot.system), known(context.snapshot.python)
    floor = re.search(r"manylinux_2_(\d\d)", wheel["platform"])
    if floor and system and system.glibc and release(system.glibc) < (2, int(floor[1])):
        return replace(failure, reason="glibc", detail=f"2.{floor[1]}")
    is_foreign = system is not None and _SYSTEM_TAGS.get(system.os, "") not in wheel["platform"]
    fits_python = wheel["abi"] in ("abi3", "none") or (python and minor(python.version) == _pythons(wheel["python"]))
    if is_foreign or fits_python:
        return replace(failure, reason="platform", detail=wheel["platform"])
    return replace(failure, reason="python", detail=f"{wheel['python']}, on {wheel['platform']}")


def _with_the_matrix(context: Context, failure: InstallFailure) -> InstallFailure:
    """pip does not say for which Pythons a release has wheels. For torch, the matrix does."""
    row = context.matrix.torch_release(failure.wanted.lstrip("=")) if failure.packages[0] == "torch" else None
    if not row or not failure.wanted.startswith("==") or failure.reason not in ("python", "other", "version", "tag"):
        return failure
    system, python = known(context.snapshot.system) or System("linux"), known(context.snapshot.python)
    pythons = [each for each in row.pythons.get(system.platform, ()) if not each.endswith("t")]
    if pythons and (minor(python.version) not in pythons if python else failure.reason == "python"):
        return replace(failure, reason="python", detail=f"{pythons[0]} to {pythons[-1]}")
    return failure


def _fixes(context: Context, failure: InstallFailure, system: System | None) -> Iterator[Fix]:
    name, reason = failure.packages[0], failure.reason
    is_torchs = name in _FROM_TORCHS_INDEX
    if reason == "unreachable":
        yield Fix("check the network, the proxy and the certificates, or name a mirror with --index-url")
        return
    if is_torchs and system and system.jetson:
        yield JETPACK
        return
    yield from _from_another_index(failure, system)
    if reason == "python" and failure.detail:
        yield Fix(f"use Python {_pythons(failure.detail)}")
    if is_torchs:
        command = "envdoctor recommend" if name == "torch" else f"envdoctor recommend {name}"
        yield Fix("take a torch that has wheels for this machine; there, this gives the pins", (Manual(command),))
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


def _from_another_index(failure: InstallFailure, system: System | None) -> Iterator[Fix]:
    name, pinned = failure.packages[0], failure.wanted.lstrip("=")
    tag = pinned.partition("+")[2]
    if tag and system and system.os == "macos":
        yield Fix("leave the tag out: macOS has no such builds", (Install((f"{name}=={public(pinned)}",)),))
    elif failure.reason == "tag" and name in _FROM_TORCHS_INDEX and parse_variant(tag):
        yield Fix("name the index that has this build", (Install((f"{name}=={pinned}",), variant=tag),))
    elif failure.reason in ("tag", "placeholder"):
        yield Fix(f"name the index or the page of wheels on which the makers of {name} publish it")
