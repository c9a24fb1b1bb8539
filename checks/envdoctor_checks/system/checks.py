"""Shared memory, collectives, and the ids that only a comparison of nodes can yield."""

import re
from collections.abc import Iterator
from dataclasses import replace

from envdoctor.sdk.checking import Check, Context, Finding, Fix, NotChecked, by_hand, check, error, warning
from envdoctor.sdk.facts import System, known
from envdoctor_checks.common.system_packages import as_root

_MIB = 1024 * 1024
# Containers get 64 MiB by default. One batch of 256 ImageNet images takes 147 MiB.
_SMALL = 256 * _MIB
_FULL = 64 * _MIB


@check(
    "shm-too-small",
    what="Whether /dev/shm has room for what PyTorch's processes share.",
    why="DataLoader workers hand over batches through it, and NCCL connects GPUs through it. With a container's "
    "default of 64 MiB, workers die with a bus error and NCCL cannot start.",
    fix="Enlarge /dev/shm (`docker run --shm-size=8g`; in Kubernetes, an emptyDir with medium Memory).",
    sources=(
        "https://github.com/pytorch/pytorch#docker-image",
        "https://github.com/pytorch/tutorials/pull/2475",
    ),
    guards=("distributed",),
)
def shm_too_small(context: Context) -> Iterator[Finding]:
    snapshot = context.snapshot
    system = known(snapshot.system)
    # A target's container runtime sets the size later.
    if snapshot.target or snapshot.torch is None or (system and system.os != "linux"):
        return
    resources = context.need(snapshot.resources)
    size, free = resources.shm, resources.shm_free
    if size is None:
        raise NotChecked("the size of /dev/shm is not known", essential=False)
    small = size < _SMALL
    if not small and (free is None or free >= _FULL):
        return
    torch = known(snapshot.torch)
    uses_nccl = len(known(snapshot.gpus) or ()) > 1 and not (torch and torch.backend == "cpu")
    is_exhausted = size <= _FULL or (free is not None and free <= _FULL)
    stops_nccl = uses_nccl and is_exhausted and snapshot.variable("NCCL_SHM_DISABLE") != "1"
    unused = "" if free is None else f", of which {free // _MIB} MiB are free"
    yield warning(
        f"DataLoader workers{' and multi-GPU jobs' if stops_nccl else ''} can run out of shared memory",
        (f"/dev/shm holds {size // _MIB} MiB{unused}", 'the usual symptom is "Bus error" or "No space left on device"'),
        _enlarge(system) if small else by_hand("remove what ended jobs left there", "ls -lhS /dev/shm"),
        blocks=("distributed",) if stops_nccl else (),
    )


def _enlarge(system: System | None) -> Fix:
    if system and system.container == "kubernetes":
        return Fix("mount a volume `emptyDir: {medium: Memory}` at /dev/shm in the pod")
    if system and system.container in (None, "apptainer", "singularity", "lxc"):
        return Fix("enlarge it on the host", (as_root(system, "mount -o remount,size=8G /dev/shm"),))
    engine = "podman" if system and system.container == "podman" else "docker"
    return by_hand("start the container with more (in Compose, `shm_size: 8gb`)", f"{engine} run --shm-size=8g IMAGE")


_TORCHRUN = "https://github.com/pytorch/pytorch/blob/main/torch/distributed/run.py"
_INTERFACE = "the ranks chose a network interface over which they cannot reach one another"
_NAME_INTERFACE = by_hand(
    "set {backend}_SOCKET_IFNAME to an interface that every node has and can reach, and open its ports between them",
    "ip -brief address",
)
_NCCL_LOG = Fix("run it again with NCCL_DEBUG=INFO, and read the first warning of the ranks named")
# The first that matches: what the error says, the likely cause, and its fix.
_CAUSES = (
    (
        r"no GPU for local rank|Duplicate GPU",
        "a node has more workers than GPUs",
        Fix("start one worker a GPU (--nproc-per-node gpu), or bring back the GPU that is missing"),
    ),
    (
        r"/dev/shm|shared memory",
        "/dev/shm is too small or full",
        Fix("enlarge /dev/shm: --shm-size=8g for Docker, `emptyDir: {{medium: Memory}}` in a pod"),
    ),
    (
        r"wrong result",
        "a GPU or a link corrupts data",
        Fix("run it again with NCCL_P2P_DISABLE=1, and then without the nodes named, to find the part"),
    ),
    (r"nodes load different|Mismatched NCCL", "mixed NCCL versions", Fix("give every node the same torch and NCCL")),
    (
        r"ibv_|NET/IB",
        "InfiniBand or RoCE is not usable there",
        Fix("check NCCL_IB_HCA and `ulimit -l`; NCCL_IB_DISABLE=1 falls back to slower sockets"),
    ),
    (
        r"Unable to find (address|interface)|no socket interface|[Cc]onnection (refused|timed out)|No route to host"
        r"|unreachable|socketStartConnect|connectFullMesh|still connecting",
        _INTERFACE,
        _NAME_INTERFACE,
    ),
    (
        r"still reducing",
        f"{_INTERFACE}, or peer-to-peer transfers between GPUs hang (try NCCL_P2P_DISABLE=1)",
        _NAME_INTERFACE,
    ),
)


@check(
    "all-reduce-failed",
    what="Whether a real all-reduce returns the right sums: across one machine's devices with `check --deep`, and "
    "across a job with `cluster`.",
    why="Distributed training fails or hangs in the same way, at its first collective.",
    fix="Follow the likely cause in the evidence: the network interface, /dev/shm, or mixed NCCL versions.",
    sources=("https://github.com/pytorch/pytorch/blob/main/docs/source/distributed.md",),
)
def all_reduce_failed(context: Context) -> Iterator[Finding]:
    for result in context.snapshot.smoke:
        if result.test != "all-reduce" or result.outcome not in ("failed", "timeout"):
            continue
        said, backend = f"{result.detail}\n{result.output}", result.subject.upper()
        cause, fix = next(((c, f) for pattern, c, f in _CAUSES if re.search(pattern, said)), ("", None))
        fixes = [replace(fix, summary=fix.summary.format(backend=backend))] if fix else []
        fixes += [_NCCL_LOG] if backend == "NCCL" else []
        fixes = fixes or [Fix("run `envdoctor check --deep --verbose` where the ranks named ran")]
        interface = context.snapshot.variable(f"{backend}_SOCKET_IFNAME")
        evidence = (
            f"observed: {result.detail}",
            f"likely cause: {cause}" if cause else None,
            f"{backend}_SOCKET_IFNAME={interface}" if interface and _INTERFACE in cause else None,
        )
        if result.outcome == "failed":
            title = f"distributed jobs will fail: an all-reduce over {result.subject} did not work"
            failure = error(title, evidence, *fixes, basis="observed", blocks=("distributed",), predicts=(result.key,))
            yield replace(failure, could_be=("shm-too-small" if "/dev/shm" in cause else "all-reduce-failed",))
        elif cause:
            # Slow is not hung, but whoever has waited long enough needs to know where to look.
            title = f"an all-reduce over {result.subject} did not finish in time: it is slow, or it hangs"
            yield warning(title, evidence, Fix("give it longer with --timeout"), *fixes, basis="observed")


def _between_nodes(_context: Context) -> tuple[Finding, ...]:
    """A rule sees one snapshot. `envdoctor.comparison`, which sees them all, makes the findings with these ids."""
    return ()


cluster_drift = Check(
    "cluster-drift",
    _between_nodes,
    what="Whether some nodes of a job differ from the majority, for `cluster` and for `diff` over many reports.",
    why="Another torch, another NCCL or a missing GPU hangs a job, and is an error. Another driver branch, GPU model, "
    "package or variable is a warning. Another driver patch, kernel or compiler is only noted.",
    fix="Make those nodes like the others, or leave them out of the job.",
    advice=Fix("install the same versions on every node; `envdoctor cluster` shows where they differ"),
    sources=(_TORCHRUN,),
)
cluster_node_missing = Check(
    "cluster-node-missing",
    _between_nodes,
    what="Whether every node reported, for `cluster` and for `diff --expect`.",
    why="A node that hangs, dies or cannot import torch keeps all the others waiting.",
    fix="Read that node's own stderr, and run `envdoctor check` on it.",
    sources=(_TORCHRUN,),
)

CHECKS = (shm_too_small, all_reduce_failed, cluster_drift, cluster_node_missing)
