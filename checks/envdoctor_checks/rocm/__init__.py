"""AMD's GPUs and ROCm."""

from envdoctor.sdk.manifest import Pack, Vendor, When

PCI_VENDOR = 0x1002
TOPOLOGY = ("/sys/class/kfd/kfd/topology/nodes", "/sys/devices/virtual/kfd/kfd/topology/nodes")

PACK = Pack(
    "rocm",
    __name__,
    when=When(pci_vendors=(PCI_VENDOR,), paths=TOPOLOGY),
    vendor=Vendor(
        "amd",
        "AMD",
        r"gfx[0-9a-f]{3,4}",
        backend="rocm",
        card_pci_id=PCI_VENDOR,
        integrated=r"gfx(90[29c]|103[3567]|1103|115\d)",
        # Ryzen AI Max is bought for its GPU. The others come with the processor, wanted or not.
        integrated_for_compute="gfx1151",
        arch_variable="PYTORCH_ROCM_ARCH",
    ),
    stack=r"rocm | rocm-sdk-[a-z0-9-]+ | amd-torch(vision)?-device-gfx[a-z0-9-]+ | amdsmi",
    not_imported=r"rocm.*",
    family=r"rocm | hip",
    mismatch="rocm-version-mismatch",
    variables=r"""
        (HIP|ROCR)_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL | HSA_OVERRIDE_GFX_VERSION(_\d+)? | HSA_ENABLE_DXG_DETECTION
        | ROCM_(PATH|HOME) | HIP_PATH | ROCBLAS_TENSILE_LIBPATH | PYTORCH_ROCM_ARCH
    """,
)
