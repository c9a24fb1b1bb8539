"""Intel's GPUs."""

from envdoctor.sdk.manifest import Pack, Vendor, When

INTEL = 0x8086

PACK = Pack(
    "xpu",
    __name__,
    when=When(pci_vendors=(INTEL,)),
    vendor=Vendor("intel", "Intel", r"xe[0-9a-z-]{0,12}", backend="xpu", any_arch=True),
    stack="intel-extension-for-pytorch",
    public_words=r"xpu | ze | sycl",
    variables=r"ZE_AFFINITY_MASK | ONEAPI_DEVICE_SELECTOR",
)
