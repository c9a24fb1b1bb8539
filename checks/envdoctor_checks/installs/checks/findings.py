"""One finding for each thing that an installer failed at, unless a known message in its output says more."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.sdk.checking import Context, Finding, Fix, Install, Manual
from envdoctor.sdk.facts import InstallFailure, Snapshot, known
from envdoctor.sdk.versions import BACKENDS, Backend, variant_of
from envdoctor_checks.installs.checks.builds import failed_build
from envdoctor_checks.installs.checks.wheels import no_wheel
from envdoctor_checks.messages.checks.findings import is_told
from envdoctor_checks.messages.checks.remedies import JETPACK

_TORCHS_SET = ("torchvision", "torchaudio", "xformers", "vllm")
_MOST_NAMED = 4


def findings(context: Context, failures: Sequence[InstallFailure]) -> Iterator[Finding]:
    for failure in failures:
        if not is_told(context, failure) and (finding := _finding(context, failure)):
            yield replace(
                finding,
                evidence=(*filter(None, finding.evidence), *(f'observed: "{quote}"' for quote in failure.quotes)),
                blocks=("import",) if finding.severity == "error" else (),
                subjects=failure.packages,
                packages=failure.packages,
            )


def _finding(context: Context, failure: InstallFailure) -> Finding | None:
    match failure.kind:
        case "no-wheel":
            return no_wheel(context, failure)
        case "build":
            return failed_build(context.snapshot, failure)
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
        fixes.insert(0, Fix("install torch and its companions as one set; this gives the pins", (Manual(command),)))
    return Finding("resolution-conflict", "error", "observed", title, fixes=tuple(fixes))


def _replacement(snapshot: Snapshot, failure: InstallFailure) -> Finding | None:
    """A torch for one GPU, replaced by a build that cannot use it. That may have been meant."""
    system, old, new = known(snapshot.system), failure.wanted, failure.offered
    was, now = variant_of(old), variant_of(new)
    is_jetsons = bool(system and system.jetson and ".nv" in old)
    on_pypi: Backend = "cuda" if not system or system.platform == "linux-x86_64" else "cpu"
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
    return Finding(
        "torch-cpu-build" if after == "cpu" else "torch-wrong-vendor",
        "warning",
        "observed",
        f"the install replaced a torch for {BACKENDS[before].title} with one for {replacement}",
        (f"{failure.tool} removed torch {old} and installed {installed}",),
        (fix,),
    )
