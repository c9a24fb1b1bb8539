"""Error messages, what only pasted text can have wrong, and smoke tests that failed for no known reason."""

import re
from collections.abc import Iterator

from envdoctor.sdk.checking import CAPABILITIES, ChangeTorch, Context, Finding, Fix, NotChecked, check, finding_of, info
from envdoctor.sdk.facts import SmokeResult

_COLLECT_ENV = "https://github.com/pytorch/pytorch/blob/main/torch/utils/collect_env.py"
_MOST_CONTRADICTIONS = 8
_ASK = Fix("run `envdoctor report` with the Python that fails")
_LOOK_CLOSER = Fix("read the test's whole output: run the same check with --verbose")
_REINSTALL = Fix("reinstall torch, in case its files are at fault", (ChangeTorch(reinstall=True),))


@check(
    "error-messages",
    what="Error messages, in pasted text or from a failed smoke test, are traced to their cause.",
    why="A message often names only a symptom. Its finding bears the id of the cause, and never this one.",
    fix="Follow the finding's fix. Where two causes remain open, its evidence says what decides between them.",
    sources=("https://man7.org/linux/man-pages/man8/ld.so.8.html",),
)
def error_messages(context: Context) -> Iterator[Finding]:
    """The engine folds these findings into those made from facts."""
    if context.snapshot.symptoms:
        from envdoctor_checks.messages.checks.findings import findings

        yield from findings(context)


@check(
    "input-contradiction",
    what="Two parts of a pasted text give different values for one fact.",
    why="They may describe different environments, such as a host and its container, or before and after a change. "
    "The value from the running program counts over a listing, and a listing over a typed line; between equals the "
    "fact is left unknown.",
    fix="Explain each part on its own, or ask for one report from the environment that fails.",
    sources=(_COLLECT_ENV,),
)
def input_contradiction(context: Context) -> Iterator[Finding]:
    shown = context.snapshot.known_paste.contradictions[:_MOST_CONTRADICTIONS]
    if not shown:
        return
    evidence = (
        f"{each.subject}: {' or '.join(f'{said.value} ({said.source})' for said in each.statements)}; "
        + (f"judged as {each.taken}" if each.taken else "left unknown")
        for each in shown
    )
    title = f"the input disagrees with itself about {', '.join(each.subject for each in shown)}"
    # With a fact left open, a fault may have gone unseen.
    is_open = any(each.taken is None and each.subject in ("torch", "the driver") for each in shown)
    yield finding_of("warning" if is_open else "info", title, evidence, _ASK)


@check(
    "cuda-unavailable",
    what="Pasted text shows that `torch.cuda.is_available()` was False, with a torch that may be built for a GPU.",
    why="Work on the GPU fails there, or quietly runs on the CPU. The answer does not say why, and is normal on a "
    "login node or during an image build.",
    fix="Follow any other finding; without one, ask for a report from that environment.",
    sources=(_COLLECT_ENV,),
    guards=("device", "compile", "distributed"),
)
def cuda_unavailable(context: Context) -> Iterator[Finding]:
    snapshot, paste = context.snapshot, context.snapshot.paste
    if paste is None or snapshot.target or paste.cuda_available:
        return
    expected = snapshot.host_gpus == () or snapshot.backend not in (None, "cuda", "rocm")
    if paste.cuda_available is None or expected:
        if snapshot.origin == "live":
            return
        raise NotChecked("the input does not show that torch reaches a GPU")
    evidence = "the input shows that torch.cuda.is_available() was False"
    yield info("torch sees no GPU", evidence, _ASK, basis="observed", blocks=("device",), subjects=("gpu",))


@check(
    "smoke-failed",
    what="Something really failed when it was run, and no other check knows why.",
    why="The user's own code will fail in the same way.",
    fix="Read the error in the evidence; `--verbose` has the rest.",
    sources=("https://docs.python.org/3/library/faulthandler.html",),
)
def smoke_failed(context: Context) -> Iterator[Finding]:
    by_error: dict[str, list[SmokeResult]] = {}
    for result in context.snapshot.smoke:
        if result.outcome == "failed":
            by_error.setdefault(result.detail, []).append(result)
    for error, results in by_error.items():
        torch_itself = results[0].key == "import:torch"
        frames = re.findall(r'^  File ("(?!<frozen).*\S)', results[0].output, re.MULTILINE)
        yield Finding(
            "smoke-failed",
            "error",
            "observed",
            f"{results[0].action} failed" + (f", and {len(results) - 1} more with it" if results[1:] else ""),
            (error, *(f"raised in {frame}" for frame in frames[-1:]), "none of the known causes accounts for it"),
            (_LOOK_CLOSER, _REINSTALL) if torch_itself else (_LOOK_CLOSER,),
            blocks=CAPABILITIES if torch_itself else tuple(dict.fromkeys(result.capability for result in results)),
            predicts=tuple(result.key for result in results),
        )


CHECKS = (input_contradiction, cuda_unavailable, error_messages, smoke_failed)
