"""Triton, on which torch.compile depends. It is always awake, since its absence can be a fault."""

from envdoctor.sdk.manifest import BACKENDS, Pack, Package, ReleaseTraits

_ANY_TRITON = rf"(?:pytorch-)?(triton)(?:-(?:{'|'.join(BACKENDS)}|windows|nightly))?"

PACK = Pack(
    "triton",
    __name__,
    packages=(
        Package(
            "triton",
            rivals=_ANY_TRITON,
            module="triton",
            binaries=r"libtriton",
            # A ROCm torch brings a Triton of its own, under another name and in the same files.
            releases=ReleaseTraits(backends=("cuda", "cpu"), name_on_windows="triton-windows"),
        ),
        Package("triton-windows", releases=ReleaseTraits(backends=("cuda", "cpu"))),
    ),
    not_imported=_ANY_TRITON,
    family=r"(pytorch-)?triton(-.*)?",
    mismatch="triton-torch-mismatch",
    variables=r"""
        TRITON_((PTXAS([-_]BLACKWELL)?|CUOBJDUMP|NVDISASM|LIBCUDA|LIBDEVICE|LIBHIP|HIP_LLD|CUDACRT|CUDART)_PATH
            |HOME|CACHE_DIR|INTERPRET|OVERRIDE_ARCH|ALWAYS_COMPILE|MOCK_PTX_VERSION|DEBUG)
    """,
    actions={"triton-compile": "a test kernel for {subject}", "triton-run": "a test kernel on {subject}"},
    patch="triton-ptx-version",
)
