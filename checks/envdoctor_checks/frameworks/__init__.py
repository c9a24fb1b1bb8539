"""The other GPU runtimes of a PyTorch environment: ONNX Runtime, CTranslate2, CuPy, JAX and TensorFlow."""

from envdoctor.sdk.manifest import Pack, Package, When

PACK = Pack(
    "frameworks",
    __name__,
    when=When(packages=("onnxruntime", "onnxruntime-gpu", "ctranslate2", "cupy*", "jaxlib", "jax-cuda*", "tensorflow")),
    packages=(
        Package("onnxruntime", rivals=r"(onnxruntime)(?:-gpu|-rocm|-directml|-openvino|-training)?"),
        Package("cupy", rivals=r"(cupy)(?:-cuda\d+x?|-rocm-[\d-]+)?"),
    ),
    stack=r"ctranslate2 | jax | jaxlib | jax-(cuda|rocm)\d+-(plugin|pjrt) | tensorflow(-cpu|-gpu)?",
    actions={"framework": "running {subject} on the GPU"},
    reads_binaries=True,
)
