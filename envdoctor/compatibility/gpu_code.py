"""How much of a package's GPU code runs on a GPU."""

from envdoctor.matrix.archs import how_it_runs, parse_sm
from envdoctor.model.runtime import GpuCode, KernelGroup


def groups_lacking(code: GpuCode, arch: str) -> list[KernelGroup]:
    return [group for group in code.groups if not how_it_runs(group.archs, arch, code.cuda)]


def is_specialised(group: KernelGroup, code: GpuCode, arch: str) -> bool:
    """Whether these kernels seem to be meant for other GPUs, so that the package would not launch them on this one.

    Such are those that use one generation's own instructions, and a few that need a newer GPU than the rest.
    """
    built, gpu = [sm for sm in map(parse_sm, group.archs) if sm], parse_sm(arch)
    is_for_newer = bool(gpu and all(sm.number > gpu.number for sm in built))
    is_minority = 2 * group.count < sum(each.count for each in code.groups)
    return any(sm.suffix for sm in built) or (is_minority and (is_for_newer or gpu is None))
