"""Windows: its loader, and the Visual C++ and OpenMP runtimes."""

from envdoctor.sdk.manifest import Pack, When

PACK = Pack(
    "windows",
    __name__,
    when=When(systems=("windows",)),
    variables=r"KMP_DUPLICATE_LIB_OK | MKL_THREADING_LAYER",
    public_words=r"""
        kernel | advapi | dbghelp | psapi | ws | iphlpapi | userenv | vcamp | vccorlib | atomic | wait | codecvt | ids
        | iompstubs | sharpyuv | embedd?ed | comfyui | portable | vc | vs | redist | vcredist | winget
    """,
    public_hosts=r"aka\.ms",
    actions={"openmp": "multiplying matrices with both torch and NumPy"},
)
