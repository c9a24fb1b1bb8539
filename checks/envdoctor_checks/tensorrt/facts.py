"""Torch-TensorRT's build, and the TensorRT that no wheel brought."""

from envdoctor.sdk.facts import FilePath, frozen


@frozen
class SystemTensorRt:
    # As far as the file's name says: `10.3.0`, or only `10`.
    version: str
    path: FilePath


@frozen
class TensorRt:
    # What Torch-TensorRT says that it was built with.
    cuda: str | None = None
    tensorrt: str | None = None
    # The copies of libnvinfer in LD_LIBRARY_PATH and the system's folders.
    system: tuple[SystemTensorRt, ...] = ()
