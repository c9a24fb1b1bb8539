"""Whether there is a torch, and whether it is made for this Python."""

from collections.abc import Iterator

from envdoctor.sdk.checking import (
    CAPABILITIES,
    WITHOUT_PYTHON,
    ChangeTorch,
    Context,
    Finding,
    Fix,
    by_hand,
    check,
    error,
    warning,
)
from envdoctor.sdk.facts import Interpreter, Snapshot, System, Torch, known
from envdoctor.sdk.tables import Matrix
from envdoctor.sdk.versions import minor, release, satisfies
from envdoctor_checks.common.devices import known_runtimes

# The first torch whose torch.compile accepts each Python, by the release notes of 2.4, 2.6 and 2.10.
# For 3.11 it is the oldest wheel that was read: 2.2.2 refuses only 3.12 and later.
_COMPILE_SINCE = {"3.11": "2.2", "3.12": "2.4", "3.13": "2.6", "3.14": "2.10"}


@check(
    "torch-missing",
    what="The examined interpreter has no torch.",
    why="Often it is not the interpreter that was meant. The host is examined all the same.",
    fix="Name the right environment with `--python`, or install the torch that suits the machine.",
    advice=by_hand(
        "install torch into the Python that runs the program (in a build, pass --no-build-isolation)",
        "envdoctor recommend",
    ),
    sources=("https://pytorch.org/get-started",),
    guards=CAPABILITIES,
)
def torch_missing(context: Context) -> Iterator[Finding]:
    if context.need(context.snapshot.torch) is not None:
        return
    if known_runtimes(context.snapshot) and set(context.required) <= set(WITHOUT_PYTHON):
        return
    yield warning(
        "torch is not installed in this environment",
        f"{context.snapshot.known_python.executable or 'Python'} finds no torch on its path",
        Fix("if torch is in another environment, name it with --python"),
        Fix("install the newest torch that suits this machine", (ChangeTorch(),)),
        blocks=CAPABILITIES,
        subjects=("torch",),
    )


@check(
    "python-unsupported",
    what="torch was built for another Python, has no release for this one, or cannot use torch.compile on it.",
    why="A compiled module loads only in the Python it was built for, and torch.compile trails each new Python.",
    fix="Install the torch that is made for this Python, or use a Python that this torch supports.",
    advice=by_hand("use a 64-bit Python that this torch has wheels for", "envdoctor matrix torch"),
    sources=(
        "https://github.com/pytorch/pytorch/blob/main/torch/_dynamo/eval_frame.py",
        "https://pypi.org/project/torch/",
    ),
    guards=("import",),
    outranks=("torch-missing", "triton-missing", "install-damaged", "library-missing"),
)
def python_unsupported(context: Context) -> Iterator[Finding]:
    python, torch = context.need(context.snapshot.python), context.need(context.snapshot.torch)
    if torch is None:
        if system := known(context.snapshot.system):
            yield from _no_release(python, system, context.matrix)
    elif reason := _built_for_another(python, torch, context.snapshot):
        yield error(
            f"torch {torch.version} cannot be imported by Python {python.tag}",
            (reason, "it was copied from another environment, or Python was upgraded under it"),
            Fix(f"install torch for Python {python.tag}", (ChangeTorch(reinstall=True),)),
            Fix("use the Python that it was installed for"),
            blocks=CAPABILITIES,
            subjects=("torch",),
            predicts=("import:torch",),
            explains=("import:*",),
        )
    elif torch.compile_below and release(python.version) >= release(torch.compile_below):
        since = _COMPILE_SINCE.get(minor(python.version))
        yield warning(
            f"torch.compile is not available on Python {python.tag} with torch {minor(torch.version)}",
            f"its torch.compile refuses Python {torch.compile_below} and later; eager code is not affected",
            Fix("move to a torch that can compile here", (ChangeTorch(at_least=since),)) if since else None,
            Fix(f"use a Python older than {torch.compile_below}"),
            blocks=("compile",),
            subjects=("triton",),
            predicts=("torch-compile:*",),
        )


def _built_for_another(python: Interpreter, torch: Torch, snapshot: Snapshot) -> str | None:
    if torch.pythons and python.tag not in torch.pythons:
        return f"its module torch._C is built for Python {', '.join(torch.pythons)}"
    distribution = snapshot.distribution("torch")
    declared = distribution.requires_python if distribution and not torch.pythons else None
    if declared and satisfies(".".join(map(str, release(python.version))), declared) is False:
        return f"it requires Python {declared}"
    return None


def _no_release(python: Interpreter, system: System, matrix: Matrix) -> Iterator[Finding]:
    served = {tag for torch in matrix.torch_releases() for tag in torch.pythons.get(system.platform, ())}
    if served and (python.tag not in served or python.implementation != "cpython"):
        newest = max((tag for tag in served if not tag.endswith("t")), key=release)
        yield warning(
            f"no known torch has a wheel for {python.implementation} {python.tag} on {system.platform}",
            f"up to torch {matrix.torch_releases()[0].version}, the newest Python with a wheel is {newest}",
            by_hand(f"make an environment with Python {newest}", f"python{newest} -m venv .venv"),
            basis="documented",
            blocks=CAPABILITIES,
        )


CHECKS = (torch_missing, python_unsupported)
