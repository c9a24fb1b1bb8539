"""Whether Triton, its ptxas and torch.compile know the GPU."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envdoctor.sdk.checking import (
    ChangeTorch,
    Context,
    Finding,
    Fix,
    Install,
    NotChecked,
    SetVariable,
    Step,
    UnsetVariable,
    check,
)
from envdoctor.sdk.facts import OLDEST_CAPABILITY, PtxasRoute, Triton, Unknown, known
from envdoctor.sdk.tables import Matrix, TritonRelease
from envdoctor.sdk.versions import minor, release, sm_number
from envdoctor_checks.triton.checks.common import (
    GPU_TESTS,
    WILL_NOT_COMPILE,
    by_ptxas,
    gpu_torch,
    has_wheel,
    installed_triton,
    lost_its_own,
    on_windows,
    provenance,
    tests_of,
)
from envdoctor_checks.triton.checks.other_ptxas import other_ptxas_fixes

ID = "triton-ptxas-arch"


@check(
    ID,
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
    for group in by_ptxas(route for route in routes if route.generates is not False and _lacks_ptxas(route)):
        if not _is_damage(context, group[0]):
            yield _wrong_ptxas(context, triton, group)
    probed = {route.arch for route in routes}
    unprobed = [arch for arch in _nvidia_archs(context) if arch not in probed]
    if isinstance(triton.routes, Unknown) or (routes and unprobed):
        yield from _from_versions(context, triton, unprobed)
        context.need(triton.routes)
        raise NotChecked(f"Triton's ptxas was not tried for {', '.join(unprobed)}")


def _nvidia_archs(context: Context) -> list[str]:
    archs = dict.fromkeys(gpu.arch or "" for gpu in known(context.snapshot.gpus) or ())
    return [arch for arch in archs if (sm_number(arch) or 0) >= OLDEST_CAPABILITY]


def _lacks_ptxas(route: PtxasRoute) -> bool:
    return route.used is None or route.used.verdict in ("arch-rejected", "unrunnable")


def _is_damage(context: Context, route: PtxasRoute) -> bool:
    """Then `install-damaged` names the cause."""
    integrity = known(context.snapshot.integrity)
    files = (file for damage in (integrity.damage if integrity else ()) for file in damage.files)
    return lost_its_own(route) and any(file.path.endswith(f"/bin/{route.program}") for file in files)


def _names(routes: Sequence[PtxasRoute]) -> str:
    return ", ".join(route.arch for route in routes)


def _error(title: str, routes: Sequence[PtxasRoute], evidence: Sequence[str], fixes: Sequence[Fix]) -> Finding:
    return Finding(
        ID,
        "error",
        "inspected",
        title,
        tuple(evidence),
        tuple(fixes),
        blocks=("compile",),
        subjects=("triton",),
        predicts=tests_of(routes),
        explains=GPU_TESTS,
    )


def _triton_too_old(context: Context, triton: Triton, routes: Sequence[PtxasRoute]) -> Finding:
    evidence = [f"Triton {triton.version} cannot generate code for {_names(routes)}, whichever ptxas it is given"]
    fixes = _newer_triton(context, triton, routes) or (Fix(f"use a Triton that supports {_names(routes)}"),)
    finding = _error(f"{WILL_NOT_COMPILE} for {_names(routes)}", routes, evidence, fixes)
    # torch pins its Triton, so a torch that is itself too old for the GPU is the same cause.
    return replace(finding, subjects=("triton", "torch")) if gpu_torch(context.snapshot) else finding


def _wrong_ptxas(context: Context, triton: Triton, routes: Sequence[PtxasRoute]) -> Finding:
    route, title = routes[0], WILL_NOT_COMPILE
    fixes = other_ptxas_fixes(context, triton, route)
    if route.used is None:
        evidence = [f"Triton {triton.version} cannot find {route.program}, which it needs for {_names(routes)}"]
    elif route.used.verdict == "unrunnable":
        evidence = [f"Triton's ptxas {route.used.message}", provenance(route, route.used)]
    else:
        title += f" for {_names(routes)}"
        # Triton asks for sm_90a, which a ptxas that knows sm_90 may not know.
        asked = re.search(r"sm_\d+a?", route.used.message) if len(routes) == 1 else None
        unknown = asked[0] if asked else _names(routes)
        evidence = [f"ptxas {route.used.release} does not know {unknown}", provenance(route, route.used)]
        if route.used.origin == "bundled":
            fixes += _newer_triton(context, triton, routes)
    last_resort = Fix(f"set {route.variable} to a ptxas that knows {_names(routes)}")
    return _error(title, routes, evidence, fixes or (last_resort,))


def _generates(documented: TritonRelease, arch: str) -> bool:
    newest = sm_number(documented.newest_arch) or 0
    return (sm_number(arch) or 0) <= newest and arch not in documented.missing_archs


def _assembles(matrix: Matrix, documented: TritonRelease, arch: str) -> bool:
    return any(arch in cuda.archs for cuda in map(matrix.cuda_release, documented.ptxas) if cuda)


def _works_as_shipped(matrix: Matrix, version: str, archs: Sequence[str]) -> bool:
    documented = matrix.triton_release(version)
    return bool(documented and all(_generates(documented, a) and _assembles(matrix, documented, a) for a in archs))


def _newer_triton(context: Context, triton: Triton, routes: Sequence[PtxasRoute]) -> tuple[Fix, ...]:
    """To the oldest Triton that needs no other ptxas for these GPUs."""
    matrix, archs = context.matrix, [route.arch for route in routes]

    def suits(version: str) -> bool:
        return release(version)[:2] > release(triton.version)[:2] and _works_as_shipped(matrix, version, archs)

    overrides = dict.fromkeys(route.variable for route in routes if route.used and route.used.origin == "variable")
    unset: list[Step] = [UnsetVariable(variable) for variable in overrides]
    if gpu_torch(context.snapshot):
        for torch in reversed(matrix.torch_releases()):
            if suits((torch.triton or "").lstrip("=~>")):
                summary = f"move to torch {minor(torch.version)} or later, whose Triton supports {_names(routes)}"
                return (Fix(summary, (ChangeTorch(torch.version), *unset)),)
        return ()
    releases = matrix.package_releases("triton-windows" if on_windows(context.snapshot) else "triton")
    suitable = [found for found in releases if suits(found.version) and has_wheel(context.snapshot, found)]
    # Releases come newest first, so this is the last patch of the oldest minor.
    chosen = min(suitable, key=lambda found: release(found.version)[:2], default=None)
    if chosen is None:
        return ()
    install = Install((f"{chosen.name}=={chosen.version}",))
    return (Fix(f"install Triton {chosen.version}, which supports {_names(routes)}", (install, *unset)),)


def _from_versions(context: Context, triton: Triton, archs: Sequence[str]) -> Iterator[Finding]:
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
        fixes = [Fix(f"set TRITON_PTXAS_PATH to a ptxas that knows {names}"), *_newer_triton(context, triton, routes)]
        finding = _error(f"Triton cannot compile for {names} with its own ptxas", routes, evidence, fixes)
        yield replace(finding, severity="warning", basis="documented", blocks=())


@check(
    "triton-gpu-too-old",
    what="The GPU is new enough for torch.compile.",
    why="torch uses Triton only from compute capability 7.0. Eager mode is not affected.",
    fix="Leave torch.compile off on this GPU.",
    advice=Fix(
        "run without torch.compile and Triton kernels",
        (SetVariable("TORCHDYNAMO_DISABLE", "1"),),
        gives_something_up=True,
    ),
    sources=("https://github.com/pytorch/pytorch/blob/v2.5.1/torch/_inductor/scheduler.py",),
    guards=("compile",),
)
def gpu_too_old(context: Context) -> Iterator[Finding]:
    torch = known(context.snapshot.torch)
    cannot_compile = torch is not None and (torch.backend == "cpu" or release(torch.version) < (2,))
    if cannot_compile or not (gpu_torch(context.snapshot) or installed_triton(context)):
        return
    gpus = context.need(context.snapshot.gpus)
    old = dict.fromkeys(str(gpu) for gpu in gpus if 0 < (sm_number(gpu.arch) or 0) < OLDEST_CAPABILITY)
    if old:
        yield Finding(
            "triton-gpu-too-old",
            "warning",
            "documented",
            f"torch.compile and Triton kernels do not work on {', '.join(old)}",
            evidence=("they need compute capability 7.0 or later; eager mode does not",),
            fixes=(Fix("run eagerly: TORCHDYNAMO_DISABLE=1 makes torch.compile do nothing"),),
            blocks=("compile",),
            subjects=("triton",),
            explains=GPU_TESTS,
        )
