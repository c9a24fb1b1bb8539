"""Collectives, and the ids that only a comparison of nodes can yield."""

import re
from collections.abc import Iterator

from envdoctor.model.finding import Finding
from envdoctor.model.fix import Fix, Manual
from envdoctor.plugin import Check, Context, check

_TORCHRUN = "https://github.com/pytorch/pytorch/blob/main/torch/distributed/run.py"
_INTERFACE = "the ranks chose a network interface over which they cannot reach one another"
_NAME_INTERFACE = Fix(
    "set {backend}_SOCKET_IFNAME to an interface that every node has and can reach, and open its ports between them",
    (Manual("ip -brief address"),),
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
        fixes = [Fix(fix.summary.format(backend=backend), fix.steps)] if fix else []
        fixes += [_NCCL_LOG] * (backend == "NCCL")
        interface = context.snapshot.variable(f"{backend}_SOCKET_IFNAME")
        finding = Finding(
            "all-reduce-failed",
            "error",
            "observed",
            f"distributed jobs will fail: an all-reduce over {result.subject} did not work",
            (
                f"observed: {result.detail}",
                *[f"likely cause: {cause}"] * bool(cause),
                *[f"{backend}_SOCKET_IFNAME={interface}"] * bool(interface and _INTERFACE in cause),
            ),
            tuple(fixes) or (Fix("run `envdoctor check --deep --verbose` where the ranks named ran"),),
            blocks=("distributed",),
            predicts=(result.key,),
            could_be=("shm-too-small" if "/dev/shm" in cause else "all-reduce-failed",),
        )
        if result.outcome == "failed":
            yield finding
        elif cause:
            # Slow is not hung, but whoever has waited long enough needs to know where to look.
            title = f"an all-reduce over {result.subject} did not finish in time: it is slow, or it hangs"
            ways = (Fix("give it longer with --timeout"), *finding.fixes)
            yield Finding(finding.id, "warning", "observed", title, finding.evidence, ways)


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

CHECKS = (all_reduce_failed, cluster_drift, cluster_node_missing)
