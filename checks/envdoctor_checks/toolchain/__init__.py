"""The compilers and the CUDA toolkit."""

from envdoctor.sdk.manifest import Pack

PACK = Pack(
    "toolchain",
    __name__,
    stack="ninja",
    variables=r"CC | CXX | CUDAHOSTCXX | CUDACXX | LIBRARY_PATH | CPATH | NVCC_(CCBIN|PREPEND_FLAGS|APPEND_FLAGS)",
)
