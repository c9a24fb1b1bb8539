"""Apple silicon, and its `mps` device."""

from envdoctor.sdk.manifest import Pack, Vendor, When

PACK = Pack(
    "mps",
    __name__,
    when=When(systems=("macos",)),
    vendor=Vendor("apple", "Apple", r"apple-silicon", platform="macos-arm64"),
    variables="PYTORCH_ENABLE_MPS_FALLBACK",
)
