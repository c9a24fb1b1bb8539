"""Whether Triton and its ptxas know the GPU, and agree on a PTX version; and the ways to another ptxas."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from envdoctor.sdk.checking import (
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Install,
    NotChecked,
    Patch,
    SetVariable,
    UnsetVariable,
    check,
    info,
)
from envdoctor.sdk.facts import OLDEST_CAPABILITY, PtxasRoute, PtxasTrial, Triton, Unknown, known
from envdoctor.sdk.tables import CudaRelease, Matrix, TritonRelease
from envdoctor.sdk.versions import is_older, minor, release, sm_number
from envdoctor_checks.nvidia.checks.drivers import driver_floor
from envdoctor_checks.triton.checks.installation import compile_fault, has_wheel, installed_triton, on_windows

PATCH = Fix("patch ptx_get_version (can be undone)", (Patch("triton-ptx-version"),))
OWN_PTXAS = Fix("use the ptxas that ships with Triton", (UnsetVariable("TRITON_PTXAS_PATH"),))
_WILL_NOT_COMPILE = "torch.compile and Triton kernels will fail to compile"
# The first ptxas with which each of PyPI's wheels fails to compile a kernel.
_FIRST_FAILING = {"2.3": "13.0", "3.0": "12.6", "3.1": "12.6", "3.2": "12.8", "3.3": "13.0", "3.4": "13.0"}
_UNUSABLE = ("arch-rejected", "unrunnable")
_WHERE = {"bundled": "that ships with Triton", "torch": "that ships with torch", "path": "on PATH"}


@check(
    "triton-ptxas-arch",
    what="Triton finds a ptxas, and both know the GPU's architecture.",
    why="Triton 3.2 and older cannot generate code for Blackwell, the ptxas in Triton 3.4 and 3.5 does not know "
    "sm_121, CUDA 13's ptxas has dropped sm_70, and conda-forge's Triton brings no ptxas.",
    fix="Upgrade torch, and Triton with it, or name a ptxas that knows the GPU in TRITON_PTXAS_PATH.",
    leads_to=("triton-ptx-version",),
    sources=("https://github.com/triton-lang/triton/issues/8539",),
    guards=("compile",),
)
def ptxas_arch(context: Context) -> Iterator[Finding]:
    triton = installed_triton(context)
    if triton is None:
        return
    routes = known(triton.routes) or ()
    if unknown_to_triton := [route for route in routes if route.generates is False]:
        yield _triton_too_old(context, triton, unknown_to_triton)
    lacking = (each for each in _generated(triton) if not each.used or each.used.verdict in _UNUSABLE)
    for group in _by_ptxas(lacking):
        if not _is_damage(context, group[0]):
            yield _wrong_ptxas(context, triton, group)
    probed = {route.arch for route in routes}
    archs = dict.fromkeys(gpu.arch or "" for gpu in known(context.snapshot.gpus) or ())
    unprobed = [arch for arch in archs if (sm_number(arch) or 0) >= OLDEST_CAPABILITY and arch not in probed]
    if isinstance(triton.routes, Unknown) or (routes and unprobed):
        yield from _archs_by_version(context, triton, unprobed)
        context.need(triton.routes)
        raise NotChecked(f"Triton's ptxas was not tried for {', '.join(unprobed)}")


def _is_damage(context: Context, route: PtxasRoute) -> bool:
    """Then `install-damaged` names the cause."""
    integrity = known(context.snapshot.integrity)
    files = (file for damage in (integrity.damage if integrity else ()) for file in damage.files)
    return route.lost_its_own and any(file.path.endswith(f"/bin/{route.program}") for file in files)


def _names(routes: Sequence[PtxasRoute]) -> str:
    return ", ".join(route.arch for route in routes)


def _error(title: str, routes: Sequence[PtxasRoute], evidence: str | Sequence[str], *fixes: Fix | None) -> Finding:
    tests = (*(f"triton-compile:{route.arch}" for route in routes), "triton-run:*")
    return compile_fault("error", title, evidence, *fixes, predicts=tests)


def _provenance(route: PtxasRoute, ptxas: PtxasTrial) -> str:
    return {
        "variable": f"that ptxas comes from {route.variable}={ptxas.path}",
        "torch": f"that ptxas ships with torch, and torch.compile prefers it: {ptxas.path}",
        "activation": f"that ptxas is on PATH once the environment is activated: {ptxas.path}",
        "bundled": "that ptxas is the one in Triton's own folder",
    }.get(ptxas.origin, f"that ptxas comes from PATH: {ptxas.path}")


def _by_ptxas(routes: Iterable[PtxasRoute]) -> list[list[PtxasRoute]]:
    """Routes that end at the same ptxas have one cause."""
    groups: dict[tuple[str, str | None], list[PtxasRoute]] = {}
    for route in routes:
        groups.setdefault((route.variable, route.used.path if route.used else None), []).append(route)
    return list(groups.values())


def _generated(triton: Triton) -> list[PtxasRoute]:
    """The routes of the GPUs that Triton knows. For the others, no ptxas and no PTX version helps."""
    return [route for route in known(triton.routes) or () if route.generates is not False]


def _triton_too_old(context: Context, triton: Triton, routes: Sequence[PtxasRoute]) -> Finding:
    evidence = f"Triton {triton.version} cannot generate code for {_names(routes)}, whichever ptxas it is given"
    fix = _newer_triton(context, triton, routes) or Fix(f"use a Triton that supports {_names(routes)}")
    finding = _error(f"{_WILL_NOT_COMPILE} for {_names(routes)}", routes, evidence, fix)
    # torch pins its Triton, so a torch that is itself too old for the GPU is the same cause.
    return replace(finding, subjects=("triton", "torch")) if context.snapshot.torch_for("cuda", "rocm") else finding


def _wrong_ptxas(context: Context, triton: Triton, routes: Sequence[PtxasRoute]) -> Finding:
    route, title = routes[0], _WILL_NOT_COMPILE
    other, newer = _other_ptxas(context, triton, route), None
    if route.used is None:
        evidence = [f"Triton {triton.version} cannot find {route.program}, which it needs for {_names(routes)}"]
    elif route.used.verdict == "unrunnable":
        evidence = [f"Triton's ptxas {route.used.message}", _provenance(route, route.used)]
    else:
        title += f" for {_names(routes)}"
        # Triton asks for sm_90a, which a ptxas that knows sm_90 may not know.
        asked = re.search(r"sm_\d+a?", route.used.message) if len(routes) == 1 else None
        unknown = asked[0] if asked else _names(routes)
        evidence = [f"ptxas {route.used.release} does not know {unknown}", _provenance(route, route.used)]
        if route.used.origin == "bundled":
            newer = _newer_triton(context, triton, routes)
    fixes = (other, newer) if other or newer else (Fix(f"set {route.variable} to a ptxas that knows {_names(routes)}"),)
    return _error(title, routes, evidence, *fixes)


def _generates(documented: TritonRelease, arch: str) -> bool:
    newest = sm_number(documented.newest_arch) or 0
    return (sm_number(arch) or 0) <= newest and arch not in documented.missing_archs


def _assembles(matrix: Matrix, documented: TritonRelease, arch: str) -> bool:
    return any(arch in cuda.archs for cuda in map(matrix.cuda_release, documented.ptxas) if cuda)


def _newer_triton(context: Context, triton: Triton, routes: Sequence[PtxasRoute]) -> Fix | None:
    """To the oldest Triton that needs no other ptxas for these GPUs."""
    matrix, archs = context.matrix, [route.arch for route in routes]

    def suits(version: str) -> bool:
        documented = matrix.triton_release(version)
        if documented is None or release(version)[:2] <= release(triton.version)[:2]:
            return False
        return all(_generates(documented, arch) and _assembles(matrix, documented, arch) for arch in archs)

    overrides = dict.fromkeys(route.variable for route in routes if route.used and route.used.origin == "variable")
    unset = [UnsetVariable(variable) for variable in overrides]
    if context.snapshot.torch_for("cuda", "rocm"):
        for torch in reversed(matrix.torch_releases()):
            if suits((torch.triton or "").lstrip("=~>")):
                summary = f"move to torch {minor(torch.version)} or later, whose Triton supports {_names(routes)}"
                return Fix(summary, (ChangeTorch(torch.version), *unset))
        return None
    releases = matrix.package_releases("triton-windows" if on_windows(context.snapshot) else "triton")
    suitable = [found for found in releases if suits(found.version) and has_wheel(context.snapshot, found)]
    # Releases come newest first, so this is the last patch of the oldest minor.
    chosen = min(suitable, key=lambda found: release(found.version)[:2], default=None)
    if chosen is None:
        return None
    install = Install((f"{chosen.name}=={chosen.version}",))
    return Fix(f"install Triton {chosen.version}, which supports {_names(routes)}", (install, *unset))


def _archs_by_version(context: Context, triton: Triton, archs: Sequence[str]) -> Iterator[Finding]:
    matrix, documented = context.matrix, context.matrix.triton_release(triton.version)
    if documented is None:
        return
    if routes := [PtxasRoute(arch) for arch in archs if not _generates(documented, arch)]:
        finding = replace(_triton_too_old(context, triton, routes), basis="documented")
        # Nightlies and NVIDIA's builds run ahead of their version number, and a GPU can be newer than the matrix.
        certain = "+" not in triton.version and bool(finding.fixes[0].steps)
        yield finding if certain else replace(finding, severity="warning", blocks=())
        return
    routes = [PtxasRoute(arch) for arch in archs if not _assembles(matrix, documented, arch)]
    if routes and documented.ptxas and not context.snapshot.variable("TRITON_PTXAS_PATH"):
        names = _names(routes)
        evidence = [f"Triton {triton.version} ships ptxas {documented.ptxas[-1]}, which does not know {names}"]
        fixes = [Fix(f"set TRITON_PTXAS_PATH to a ptxas that knows {names}"), _newer_triton(context, triton, routes)]
        finding = _error(f"Triton cannot compile for {names} with its own ptxas", routes, evidence, *fixes)
        yield replace(finding, severity="warning", basis="documented", blocks=())


@check(
    "triton-ptx-version",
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
        yield from _ptx_by_version(context, triton)
    context.need(triton.routes)
    routes = _generated(triton)
    failing = [route for route in routes if route.used and route.used.gets_wrong_ptx]
    for group in _by_ptxas(failing):
        route = group[0]
        assert route.used is not None
        evidence = _refusal(triton, route.used), _provenance(route, route.used)
        yield _error(_WILL_NOT_COMPILE, group, evidence, _other_ptxas(context, triton, route), PATCH)
    if not failing:
        yield from _latent(triton, routes)
    for route in routes:
        if route.used:
            context.need(route.used.verdict)


def _refusal(triton: Triton, ptxas: PtxasTrial) -> str:
    if ptxas.verdict == "unmapped":
        return f"Triton {triton.version} knows no PTX version for ptxas {ptxas.release}, and raises an error"
    refusal = f"accepts at most {ptxas.limit}" if ptxas.limit else f'answers "{ptxas.message}"'
    return f"Triton {triton.version} asks for PTX {ptxas.asked}, but ptxas {ptxas.release} {refusal}"


def _latent(triton: Triton, routes: list[PtxasRoute]) -> Iterator[Finding]:
    for route in routes:
        dormant = next((ptxas for ptxas in route.others if ptxas.gets_wrong_ptx), None)
        if dormant and route.used and route.used.verdict == "accepted":
            title = f"latent: Triton would fail if {route.variable} named CUDA {dormant.release}'s ptxas"
            unused = f"that ptxas is {dormant.path}; Triton uses ptxas {route.used.release} instead"
            leave = Fix(f"nothing to do, unless another shell or job sets {route.variable}")
            yield info(title, (_refusal(triton, dormant), unused), leave, PATCH, subjects=("triton",))
            return


def _ptx_by_version(context: Context, triton: Triton) -> Iterator[Finding]:
    """Never an error: versions tell neither which ptxas is used nor whether the function was patched."""
    toolchain = known(context.snapshot.toolchain)
    toolkit = toolchain.toolkit.version if toolchain and toolchain.toolkit else None
    first = _FIRST_FAILING.get(minor(triton.version))
    if not first or release(toolkit) < release(first):
        return
    chosen = context.snapshot.variable("TRITON_PTXAS_PATH")
    title = f"Triton {triton.version} fails to compile if it is given CUDA {minor(toolkit)}'s ptxas"
    evidence = (
        f"PyPI's Triton {minor(triton.version)} has no valid PTX version for ptxas {first} or later",
        f"TRITON_PTXAS_PATH={chosen}" if chosen else "it uses its own ptxas unless TRITON_PTXAS_PATH is set",
    )
    finding = info(title, evidence, OWN_PTXAS, PATCH, basis="documented", subjects=("triton",))
    yield replace(finding, severity="warning") if chosen else finding


def _other_ptxas(context: Context, triton: Triton, failing: PtxasRoute) -> Fix | None:
    """The cheapest that is known to work: unsetting the variable, setting it, or installing a wheel and setting it.

    It must suit every GPU that the same variable serves.
    """
    variable = failing.variable
    routes = [route for route in _generated(triton) if route.variable == variable]
    if failing.fallback and all(route.fallback and route.fallback.verdict == "accepted" for route in routes):
        return Fix(_use(failing.fallback), (UnsetVariable(variable),))
    # No shell can set Triton 3.3's TRITON_PTXAS-BLACKWELL_PATH.
    if "-" in variable:
        return None
    for ptxas in failing.others:
        accepted = ({other.path for other in route.others if other.verdict == "accepted"} for route in routes)
        if all(ptxas.path in paths for paths in accepted) and _driver_loads(context, ptxas.release):
            return Fix(_use(ptxas), (SetVariable(variable, ptxas.path),))
    return _from_wheel(context, triton, routes)


def _use(ptxas: PtxasTrial) -> str:
    return f"use the ptxas {ptxas.release} {_WHERE.get(ptxas.origin, 'that is already on this machine')}"


def _driver_loads(context: Context, cuda: str | None) -> bool:
    """Code from a ptxas needs a driver of its CUDA major. An unknown driver is trusted only as far as torch needs."""
    driver, torch = known(context.snapshot.driver), known(context.snapshot.torch)
    if driver:
        return not is_older(driver, driver_floor(context, cuda) or "")
    return not (torch and torch.cuda) or release(cuda)[:1] <= max(release(torch.cuda)[:1], (12,))


def _from_wheel(context: Context, triton: Triton, routes: list[PtxasRoute]) -> Fix | None:
    python, documented = context.snapshot.known_python, context.matrix.triton_release(triton.version)
    answers = known(triton.mapping.answers) if triton.mapping else None
    if not (python.site_packages and answers):
        return None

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
            return Fix(f"install ptxas {cuda.version} and point Triton at it", steps)
    return None
