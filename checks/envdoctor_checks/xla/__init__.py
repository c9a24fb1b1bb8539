"""PyTorch/XLA and TPUs."""

from envdoctor.sdk.manifest import Pack, Package, ReleaseTraits, Vendor, When

GOOGLE = 0x1AE0

PACK = Pack(
    "xla",
    __name__,
    when=When(packages=("torch-xla",), pci_vendors=(GOOGLE,)),
    vendor=Vendor("google", "Google", r"tpu-[0-9a-z]{2,4}", package="torch-xla", shared_pci_id=GOOGLE),
    packages=(
        Package(
            "torch-xla",
            module="torch_xla",
            binaries=r"_?XLAC|torch_xla",
            mismatch="xla-version-mismatch",
            releases=ReleaseTraits(
                application=True,
                chip_extras=("tpu",),
                note="torch-xla drives a TPU only with its extra: torch-xla[tpu]",
            ),
        ),
    ),
    stack=r"torch-tpu | libtpu(-nightly)? | torchax",
    starts_a_runtime=r"(.*-)?(lib)?(xla|tpu)(-.*)? | torchax",
    family=r"(?:torch[-_]|pytorch/)xla | xlac | libtpu(?:-nightly)? | pjrt",
    mismatch="xla-version-mismatch",
    variables=r"PJRT_(DEVICE|SELECT_DEFAULT_DEVICE) | TPU_LIBRARY_PATH",
    public_owners=r"libtpu-[a-z]+ | pytorch-xla-releases",
    actions={
        "xla-tensor": "an XLA tensor op on {subject}",
        "xla-module": "an XLA module on {subject}",
        "xla-step": "an XLA optimiser step on {subject}",
    },
)
