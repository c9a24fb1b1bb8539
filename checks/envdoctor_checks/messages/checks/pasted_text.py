"""What only pasted text can have wrong: it disagrees with itself, or says that torch saw no GPU."""

from collections.abc import Iterator

from envdoctor.sdk.checking import Context, Finding, Fix, NotChecked, check
from envdoctor.sdk.facts import known

_COLLECT_ENV = "https://github.com/pytorch/pytorch/blob/main/torch/utils/collect_env.py"
_MOST_CONTRADICTIONS = 8
_ASK = Fix("run `envdoctor report` with the Python that fails")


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
    paste = context.snapshot.paste
    if not (paste and paste.contradictions):
        return
    shown = paste.contradictions[:_MOST_CONTRADICTIONS]
    yield Finding(
        "input-contradiction",
        # With a fact left open, a fault may have gone unseen.
        "warning" if any(each.taken is None and each.subject in ("torch", "the driver") for each in shown) else "info",
        "inspected",
        f"the input disagrees with itself about {', '.join(each.subject for each in shown)}",
        tuple(
            f"{each.subject}: {' or '.join(f'{said.value} ({said.source})' for said in each.statements)}; "
            + (f"judged as {each.taken}" if each.taken else "left unknown")
            for each in shown
        ),
        (_ASK,),
    )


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
    torch = known(snapshot.torch)
    expected = snapshot.host_gpus == () or (torch and known(torch.backend) not in (None, "cuda", "rocm"))
    if paste.cuda_available is None or expected:
        if snapshot.origin == "live":
            return
        raise NotChecked("the input does not show that torch reaches a GPU")
    yield Finding(
        "cuda-unavailable",
        "info",
        "observed",
        "torch sees no GPU",
        ("the input shows that torch.cuda.is_available() was False",),
        (_ASK,),
        blocks=("device",),
        subjects=("gpu",),
    )
