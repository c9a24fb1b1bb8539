"""torch's C++ distribution, which `--libtorch` names."""

from envdoctor.sdk.manifest import Pack, When

PACK = Pack(
    "libtorch",
    __name__,
    when=When(option="libtorch"),
    variables="TORCH_INSTALL_PREFIX",
    actions={
        "libtorch-build": "building a CMake program against libtorch",
        "libtorch-run": "a libtorch program on {subject}",
    },
)
