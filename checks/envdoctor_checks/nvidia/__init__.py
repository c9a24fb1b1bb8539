"""NVIDIA's driver, GPUs and libraries. It is always awake, since a driver's absence is a fact too."""

from envdoctor.sdk.manifest import Library, Pack, Package, Vendor

PACK = Pack(
    "nvidia",
    __name__,
    vendor=Vendor("nvidia", "NVIDIA", r"sm_[1-9]\d{1,2}", backend="cuda"),
    packages=(
        Package("pynvml", module="pynvml"),
        Package("nvidia-cudnn-cu12", rivals=r"nvidia-(cudnn|nccl)-cu\d+"),
        Package(
            "nvidia-cublas-cu12",
            rivals=r"nvidia-(cuda-(?:runtime|nvrtc|cupti)|cublas|cufft|curand|cusolver|cusparse|nvtx)-cu1[12]",
        ),
    ),
    libraries=(Library("CUDA", r"cudart|cublas|nvrtc"), Library("cuDNN", r"cudnn")),
    stack=r"""
        nvidia-(cu|nv|nccl|npp|ml-py|dali|modelopt|cutlass|libnvcomp)[a-z0-9-]*
        | cuda-(toolkit|bindings|python|pathfinder|core)
    """,
    not_imported=r"nvidia-(?!dali|modelopt).*",
    variables=r"""
        CUDA_(HOME|PATH|ROOT|VERSION|VISIBLE_DEVICES|DEVICE_ORDER|MODULE_LOADING|LAUNCH_BLOCKING|CACHE_DISABLE
            |FORCE_PTX_JIT|DISABLE_PTX_JIT|DEVICE_MAX_CONNECTIONS|MPS_PIPE_DIRECTORY)
        | CUDNN_(PATH|HOME|VERSION) | CUBLAS_WORKSPACE_CONFIG
        | NVIDIA_(VISIBLE_DEVICES|DRIVER_CAPABILITIES|DISABLE_REQUIRE|REQUIRE_(CUDA|DRIVER|ARCH|BRAND|JETPACK)
            |TF32_OVERRIDE|PYTORCH_VERSION)
    """,
)
