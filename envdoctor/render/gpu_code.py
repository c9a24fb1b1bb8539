"""One table of the packages that have GPU code, with a mark for each GPU that is judged."""

from collections.abc import Sequence

from envdoctor import catalogue
from envdoctor.compatibility.companions import groups_lacking
from envdoctor.matrix.archs import how_it_runs
from envdoctor.model.fact import known
from envdoctor.model.gpu import Gpu
from envdoctor.model.report import Report
from envdoctor.model.runtime import GpuCode, KernelGroup

LEGEND = "✓ runs, ~ through PTX, ! only some kernels, ✗ fails, - not used, ? not read"
# These errors may be about another of the machine's GPUs.
_OF_ONE_GPU = {"gpu-arch-unsupported", "rocm-gfx-unsupported"}
_OF_PTX = "driver-ptx-too-new"


def gpu_code_table(report: Report) -> list[list[str]]:
    """The headings, and then the rows. Empty if no package has GPU code."""
    snapshot, torch = report.snapshot, known(report.snapshot.torch)
    packages = list(known(snapshot.gpu_code) or ())
    if torch and (backend := known(torch.backend)) and (archs := known(torch.archs)):
        packages.insert(0, GpuCode("torch", torch.version, backend, (KernelGroup(archs),), torch.cuda))
    columns = _columns(report)
    rows = [
        [str(code), code.cuda or "", _short(code.archs), *(_mark(code, *column) for column in columns.values())]
        for code in packages
    ]
    return [["Package", "CUDA", "Architectures", *columns], *rows] if rows else []


def _columns(report: Report) -> dict[str, tuple[Gpu, Report]]:
    reports, columns = report.by_target or (report,), {}
    for each in reports:
        gpus = {gpu.arch: gpu for gpu in known(each.snapshot.gpus) or () if gpu.arch}
        name = each.snapshot.target.name if each.snapshot.target and len(reports) > 1 else None
        for arch, gpu in gpus.items():
            columns[name if name and len(gpus) == 1 else f"{name or ''} {arch}".strip()] = (gpu, each)
    return columns


def _short(archs: Sequence[str]) -> str:
    code = [arch.removeprefix("sm_") for arch in archs if not arch.startswith("compute_")]
    ptx = [arch.removeprefix("compute_") for arch in archs if arch.startswith("compute_")]
    return " ".join([*code, "PTX", *ptx] if ptx else code)


def _mark(code: GpuCode, gpu: Gpu, report: Report) -> str:
    vendor, arch = catalogue.vendors().get(gpu.vendor), gpu.arch or ""
    if code.unread:
        return "?"
    if code.use == "unused" or vendor is None or vendor.backend != code.backend:
        return "-"
    errors = (each for each in report.findings if each.severity == "error" and "device" in each.blocks)
    causes = {each.id for each in errors if code.name in each.subjects} - _OF_ONE_GPU
    runs = how_it_runs(code.archs, arch, code.cuda)
    if runs is None or causes - {_OF_PTX} or (causes and runs == "ptx"):
        return "✗"
    if groups_lacking(code, arch):
        return "!"
    return "✓" if runs == "cubin" else "~"
