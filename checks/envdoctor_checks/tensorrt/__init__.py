"""Torch-TensorRT and TensorRT."""

from envdoctor.sdk.manifest import Library, Pack, Package, ReleaseTraits, When

PACK = Pack(
    "tensorrt",
    __name__,
    when=When(packages=("*tensorrt*",)),
    packages=(
        Package(
            "torch-tensorrt",
            binaries=r"(lib)?torch_?(trt|tensorrt)",
            mismatch="tensorrt-version-mismatch",
            releases=ReleaseTraits(backends=("cuda",), application=True),
        ),
    ),
    libraries=(
        Library(
            "TensorRT",
            r"nv(infer|onnx|parsers)",
            r".*nvinfer|createInfer|getInferLib",
            mismatch="tensorrt-version-mismatch",
            wheels=r"tensorrt(-cu\d+)?(-libs)?",
            folder="tensorrt_libs",
        ),
    ),
    stack=r"""
        torch-tensorrt-rtx | tensorrt(-lean|-dispatch|-rtx|-llm)?(-cu\d+)?(-libs|-bindings)? | nvidia-tensorrt[a-z0-9-]*
    """,
    not_imported=r"torch-tensorrt(-rtx)? | tensorrt(-lean|-dispatch|-rtx)?(-cu\d+)?(-libs|-bindings)?",
    family=r"(?:torch[-_])?tensorrt[\w-]{0,20} | torch2trt",
    mismatch="tensorrt-version-mismatch",
    public_words=r"tensorrt | nvinfer | nvonnxparser | nvparsers | torchtrt",
    long_versions=".*(tensorrt|nvinfer).*",
    actions={"tensorrt-compile": "compiling a model with Torch-TensorRT on {subject}"},
)
