"""From recognised error messages to their causes. The engine folds these findings into those made from facts."""

from collections.abc import Iterator

from envdoctor.model.finding import Finding
from envdoctor.plugin import Context, check

# These have checks of their own, which take their findings from `read_as`.
_PLATFORMS = ("rocm-", "neuron-", "xla-", "tensorrt-", "libtorch-", "framework-")


def _findings(context: Context) -> list[Finding]:
    if not context.snapshot.symptoms:
        return []
    from envdoctor_checks.messages.findings import findings

    return findings(context)


def read_as(context: Context, id: str) -> Iterator[Finding]:
    """The findings with this id that error messages give."""
    return (finding for finding in _findings(context) if finding.id == id)


@check(
    "error-messages",
    what="Error messages, in pasted text or from a failed smoke test, are traced to their cause.",
    why="A message often names only a symptom. Its finding bears the id of the cause, and never this one.",
    fix="Follow the finding's fix. Where two causes remain open, its evidence says what decides between them.",
    sources=("https://man7.org/linux/man-pages/man8/ld.so.8.html",),
)
def error_messages(context: Context) -> Iterator[Finding]:
    return (finding for finding in _findings(context) if not finding.id.startswith(_PLATFORMS))


@check(
    "framework-cuda-mismatch",
    what="A framework other than torch says that it is built for another CUDA or cuDNN than it finds, or for the CPU.",
    why="ONNX Runtime, JAX and CTranslate2 then fail, or fall back to the CPU with no more than a notice.",
    fix="Install the framework's build for the CUDA and cuDNN that are at hand.",
    sources=("https://onnxruntime.ai/docs/execution-providers/CUDA-ExecutionProvider.html",),
)
def framework_cuda_mismatch(context: Context) -> Iterator[Finding]:
    return read_as(context, "framework-cuda-mismatch")


CHECKS = (error_messages, framework_cuda_mismatch)
