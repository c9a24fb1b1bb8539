"""Triton derives a PTX version from ptxas's CUDA release, and older Tritons derive it wrongly."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Finding, Fix, Patch, UnsetVariable, check
from envdoctor.sdk.facts import PtxasRoute, PtxasTrial, Triton, Unknown, known
from envdoctor.sdk.versions import minor, release
from envdoctor_checks.triton.checks.common import (
    GPU_TESTS,
    WILL_NOT_COMPILE,
    by_ptxas,
    installed_triton,
    provenance,
    tests_of,
)
from envdoctor_checks.triton.checks.other_ptxas import other_ptxas_fixes

ID = "triton-ptx-version"
_PATCH = Fix("patch ptx_get_version (can be undone)", (Patch(ID),))
# The first ptxas with which each of PyPI's wheels fails to compile a kernel.
_FIRST_FAILING = {"2.3": "13.0", "3.0": "12.6", "3.1": "12.6", "3.2": "12.8", "3.3": "13.0", "3.4": "13.0"}


@check(
    ID,
    what="Triton asks its ptxas for a PTX version that this ptxas accepts.",
    why="Triton derives the PTX version from ptxas's CUDA release. Triton 3.0 and 3.1 derive 8.6 from CUDA 12.6, "
    "whose ptxas stops at 8.5, and later ones raise for releases newer than they know. It matters only when Triton "
    "uses that ptxas: a system toolkit alone is harmless.",
    fix="Unset TRITON_PTXAS_PATH, so that Triton uses its own ptxas, or patch ptx_get_version.",
    sources=("https://github.com/triton-lang/triton/pull/4588",),
    guards=("compile",),
)
def ptx_version(context: Context) -> Iterator[Finding]:
    triton = installed_triton(context)
    if triton is None:
        return
    if isinstance(triton.routes, Unknown) and triton.folder is None:
        yield from _from_versions(context, triton)
    # Where Triton does not know the GPU, no PTX version helps.
    routes = [route for route in context.need(triton.routes) if route.generates is not False]
    failing = [route for route in routes if route.used and _is_faulty(route.used)]
    for group in by_ptxas(failing):
        yield _failure(context, triton, group)
    if not failing:
        yield from _latent(triton, routes)
    for route in routes:
        if route.used:
            context.need(route.used.verdict)


def _is_faulty(ptxas: PtxasTrial) -> bool:
    return ptxas.verdict in ("ptx-rejected", "unmapped")


def _fault(triton: Triton, ptxas: PtxasTrial) -> str:
    if ptxas.verdict == "unmapped":
        return f"Triton {triton.version} knows no PTX version for ptxas {ptxas.release}, and raises an error"
    refusal = f"accepts at most {ptxas.limit}" if ptxas.limit else f'answers "{ptxas.message}"'
    return f"Triton {triton.version} asks for PTX {ptxas.asked}, but ptxas {ptxas.release} {refusal}"


def _failure(context: Context, triton: Triton, routes: list[PtxasRoute]) -> Finding:
    route = routes[0]
    assert route.used is not None
    return Finding(
        ID,
        "error",
        "inspected",
        WILL_NOT_COMPILE,
        evidence=(_fault(triton, route.used), provenance(route, route.used)),
        fixes=(*other_ptxas_fixes(context, triton, route), _PATCH),
        blocks=("compile",),
        subjects=("triton",),
        predicts=tests_of(routes),
        explains=GPU_TESTS,
    )


def _latent(triton: Triton, routes: list[PtxasRoute]) -> Iterator[Finding]:
    for route in routes:
        dormant = next((other for other in route.others if _is_faulty(other)), None)
        if dormant and route.used and route.used.verdict == "accepted":
            yield Finding(
                ID,
                "info",
                "inspected",
                f"latent: Triton would fail if {route.variable} named CUDA {dormant.release}'s ptxas",
                evidence=(
                    _fault(triton, dormant),
                    f"that ptxas is {dormant.path}; Triton uses ptxas {route.used.release} instead",
                ),
                fixes=(Fix(f"nothing to do, unless another shell or job sets {route.variable}"), _PATCH),
                subjects=("triton",),
            )
            return


def _from_versions(context: Context, triton: Triton) -> Iterator[Finding]:
    """Never an error: versions tell neither which ptxas is used nor whether the function was patched."""
    toolchain = known(context.snapshot.toolchain)
    toolkit = toolchain.toolkit.version if toolchain and toolchain.toolkit else None
    first = _FIRST_FAILING.get(minor(triton.version))
    if not first or release(toolkit) < release(first):
        return
    chosen = context.snapshot.variable("TRITON_PTXAS_PATH")
    yield Finding(
        ID,
        "warning" if chosen else "info",
        "documented",
        f"Triton {triton.version} fails to compile if it is given CUDA {minor(toolkit)}'s ptxas",
        evidence=(
            f"PyPI's Triton {minor(triton.version)} has no valid PTX version for ptxas {first} or later",
            f"TRITON_PTXAS_PATH={chosen}" if chosen else "it uses its own ptxas unless TRITON_PTXAS_PATH is set",
        ),
        fixes=(Fix("use the ptxas that ships with Triton", (UnsetVariable("TRITON_PTXAS_PATH"),)), _PATCH),
        subjects=("triton",),
    )
