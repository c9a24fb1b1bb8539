"""From recognised error messages to their causes. The engine folds these findings into those made from facts."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Finding, check
from envdoctor_checks.messages.checks.pasted_text import cuda_unavailable, input_contradiction
from envdoctor_checks.messages.checks.smoke_failures import smoke_failed


@check(
    "error-messages",
    what="Error messages, in pasted text or from a failed smoke test, are traced to their cause.",
    why="A message often names only a symptom. Its finding bears the id of the cause, and never this one.",
    fix="Follow the finding's fix. Where two causes remain open, its evidence says what decides between them.",
    sources=("https://man7.org/linux/man-pages/man8/ld.so.8.html",),
)
def error_messages(context: Context) -> Iterator[Finding]:
    if context.snapshot.symptoms:
        from envdoctor_checks.messages.checks.findings import findings

        yield from findings(context)


@check(
    "framework-cuda-mismatch",
    what="A framework other than torch says that it is built for another CUDA or cuDNN than it finds, or for the CPU.",
    why="ONNX Runtime, JAX and CTranslate2 then fail, or fall back to the CPU with no more than a notice.",
    fix="Install the framework's build for the CUDA and cuDNN that are at hand.",
    sources=("https://onnxruntime.ai/docs/execution-providers/CUDA-ExecutionProvider.html",),
)
def framework_cuda_mismatch(context: Context) -> Iterator[Finding]:
    """Only messages show it so far."""
    return iter(())


CHECKS = (input_contradiction, cuda_unavailable, error_messages, framework_cuda_mismatch, smoke_failed)
