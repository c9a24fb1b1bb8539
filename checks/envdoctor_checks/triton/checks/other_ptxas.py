"""Fixes that give Triton another ptxas. Each must suit every GPU that the same variable serves."""

from envdoctor.sdk.checking import Context, Fix, Install, SetVariable, UnsetVariable
from envdoctor.sdk.facts import PtxasRoute, PtxasTrial, Triton, known
from envdoctor.sdk.tables import CudaRelease
from envdoctor.sdk.versions import is_older, release
from envdoctor_checks.nvidia.checks.common import driver_floor
from envdoctor_checks.triton.checks.common import on_windows

_WHERE = {"bundled": "that ships with Triton", "torch": "that ships with torch", "path": "on PATH"}


def other_ptxas_fixes(context: Context, triton: Triton, failing: PtxasRoute) -> tuple[Fix, ...]:
    """The cheapest that is known to work: unsetting the variable, setting it, or installing a wheel and setting it."""
    variable = failing.variable
    routes = [route for route in known(triton.routes) or () if route.variable == variable]
    routes = [route for route in routes if route.generates is not False]
    if failing.fallback and all(route.fallback and route.fallback.verdict == "accepted" for route in routes):
        return (Fix(_use(failing.fallback), (UnsetVariable(variable),)),)
    # No shell can set Triton 3.3's TRITON_PTXAS-BLACKWELL_PATH.
    if "-" in variable:
        return ()
    for ptxas in failing.others:
        if all(_accepts(route, ptxas.path) for route in routes) and _driver_loads(context, ptxas.release):
            return (Fix(_use(ptxas), (SetVariable(variable, ptxas.path),)),)
    return _from_wheel(context, triton, routes)


def _use(ptxas: PtxasTrial) -> str:
    return f"use the ptxas {ptxas.release} {_WHERE.get(ptxas.origin, 'that is already on this machine')}"


def _accepts(route: PtxasRoute, path: str) -> bool:
    return any(other.path == path and other.verdict == "accepted" for other in route.others)


def _driver_loads(context: Context, cuda: str | None) -> bool:
    """Code from a ptxas needs a driver of its CUDA major. An unknown driver is trusted only as far as torch needs."""
    driver, torch = known(context.snapshot.driver), known(context.snapshot.torch)
    if driver:
        return not is_older(driver, driver_floor(context, cuda) or "")
    return not (torch and torch.cuda) or release(cuda)[:1] <= max(release(torch.cuda)[:1], (12,))


def _from_wheel(context: Context, triton: Triton, routes: list[PtxasRoute]) -> tuple[Fix, ...]:
    python, documented = known(context.snapshot.python), context.matrix.triton_release(triton.version)
    answers = known(triton.mapping.answers) if triton.mapping else None
    if not (python and python.site_packages and answers):
        return ()

    def suits(cuda: CudaRelease) -> bool:
        return answers.get(cuda.version) == cuda.ptx and all(route.arch in cuda.archs for route in routes)

    # The nearest to the one that this Triton was released with, and newer rather than older.
    own = release(documented.ptxas[0]) if documented and documented.ptxas else (12, 8)
    suitable = [cuda for cuda in context.matrix.cuda_releases() if suits(cuda) and _driver_loads(context, cuda.version)]
    newer = [cuda for cuda in reversed(suitable) if release(cuda.version) >= own]
    for cuda in newer or suitable:
        if cuda.ptxas_wheel and cuda.ptxas_path:
            path = f"{python.site_packages}/{cuda.ptxas_path}"
            path = path.replace("/", "\\") + ".exe" if on_windows(context.snapshot) else path
            steps = (Install((cuda.ptxas_wheel,)), SetVariable(routes[0].variable, path))
            return (Fix(f"install ptxas {cuda.version} and point Triton at it", steps),)
    return ()
