"""The machine's shared memory, and jobs across its devices and across nodes."""

from envdoctor.sdk.manifest import Pack

PACK = Pack(
    "system",
    __name__,
    variables=r"""
        (OMP|MKL)_NUM_THREADS | GLOO_SOCKET_IFNAME | FI_PROVIDER
        | NCCL_(DEBUG|VERSION|ALGO|PROTO|NET|NET_PLUGIN|NET_GDR_LEVEL|SOCKET_(IFNAME|FAMILY)|IB_(HCA|GID_INDEX)
            |(IB|P2P|SHM)_DISABLE|P2P_LEVEL|(NVLS|CUMEM|CUMEM_HOST)_ENABLE)
    """,
    actions={"all-reduce": "an all-reduce over {subject}"},
)
