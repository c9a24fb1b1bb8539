"""torch, and the packages that are compiled against it."""

from envdoctor.sdk.manifest import BACKENDS, Pack, Package, ReleaseTraits

_COMPANION = "torch-companion-mismatch"

PACK = Pack(
    "torch",
    __name__,
    packages=(
        Package(
            "torch",
            module="torch",
            binaries=r"(lib)?(torch(_(cpu|cuda|hip|python|global)\w*)?|c10\w*|shm|caffe2\w*|fbgemm)(\.|$)",
        ),
        Package(
            "torchvision",
            module="torchvision",
            binaries=r"(lib)?torchvision",
            mismatch=_COMPANION,
            releases=ReleaseTraits(indexed=tuple(BACKENDS), follows_pypi_cuda=True),
        ),
        Package(
            "torchaudio",
            module="torchaudio",
            binaries=r"_?(lib)?tor(chaudio|io)",
            mismatch=_COMPANION,
            releases=ReleaseTraits(indexed=tuple(BACKENDS), follows_pypi_cuda=True),
        ),
        Package(
            "torchcodec",
            module="torchcodec",
            binaries=r"(lib)?torchcodec",
            mismatch=_COMPANION,
            releases=ReleaseTraits(
                indexed=("cpu", "cuda"), note="torchcodec needs FFmpeg's shared libraries, from your system or conda"
            ),
        ),
        Package(
            "torchtext",
            mismatch=_COMPANION,
            releases=ReleaseTraits(note="torchtext is no longer developed: its last release is for torch 2.3"),
        ),
        Package(
            "xformers",
            module="xformers",
            releases=ReleaseTraits(indexed=("cuda",), follows_pypi_cuda=True, backends=("cuda",)),
        ),
        Package(
            "vllm",
            releases=ReleaseTraits(follows_pypi_cuda=True, backends=("cuda",), application=True, oldest_arch="sm_70"),
            source="https://docs.vllm.ai/en/v0.14.0/getting_started/installation/gpu/; vllm-project/vllm#30435, #44335",
        ),
        Package("bitsandbytes", build_variable="BNB_{}_VERSION"),
        Package("flash-attn", binaries=r"flash_attn|fused_dense_lib|dropout_layer_norm"),
        Package("mamba-ssm", binaries=r"selective_scan"),
        Package("causal-conv1d", binaries=r"causal_conv1d"),
        Package("apex", binaries=r"amp_C|fused_layer_norm_cuda|fused_adam_cuda"),
        Package("transformer-engine", binaries=r"(lib)?transformer_engine"),
    ),
    stack=r"""
        torch(data|ao|rec|tune|titan|-npu) | torch-(scatter|sparse|cluster|geometric|spline-conv) | pyg-lib | functorch
        | pytorch3d | mslk | flash-attn-\d | flashinfer(-python|-cubin|-jit-cache)? | sglang | sgl-kernel | bitsandbytes
        | deepspeed | transformer-engine(-torch|-cu\d+) | mmcv(-full)? | detectron2 | fbgemm-gpu
        | sageattention | natten
    """,
    not_imported=r"torch(vision|audio|codec|-scatter)? | xformers | flash-attn(-\d)? | bitsandbytes",
    variables=r"""
        TORCH_(CUDA_ARCH_LIST|EXTENSIONS_DIR|COMPILE_DISABLE|DEVICE_BACKEND_AUTOLOAD|USE_RTLD_GLOBAL|DISTRIBUTED_DEBUG
            |NCCL_(ASYNC_ERROR_HANDLING|BLOCKING_WAIT)) | TORCHDYNAMO_DISABLE | TORCHINDUCTOR_CACHE_DIR
        | PYTORCH_((CUDA_|HIP_)?ALLOC_CONF|NVML_BASED_CUDA_CHECK) | BNB_(CUDA|ROCM)_VERSION
    """,
    gpu_is_optional=r"""
        torchao | mslk | fbgemm-gpu-genai | nixl(-cu\d+)? | xgboost(-cu\d+)? | catboost | lightgbm | open3d | warp-lang
    """,
    actions={
        "numpy": "the NumPy round trip",
        "devices": "initialising {subject}",
        "backends": "listing torch.distributed's backends",
        "torch-compile": "torch.compile on {subject}",
        "build-extension": "building a {subject} extension",
    },
)
