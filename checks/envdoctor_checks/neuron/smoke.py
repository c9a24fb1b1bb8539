"""Runs the installed stack on a chip, in one child, since a core serves one process at a time."""

from dataclasses import replace

from envdoctor.sdk.facts import SmokeResult, Unknown, known
from envdoctor.sdk.probing import Examination, facts_probe, installed_packages
from envdoctor.sdk.running import run_smoke_tests
from envdoctor_checks.neuron import PACK
from envdoctor_checks.neuron.facts import FELL_BACK, Neuron, real, stack_of

_BUSY = "NeuronCore(s) not available"
_CACHES = (
    "NEURON_COMPILE_CACHE_URL",
    "TORCH_NEURONX_NEFF_CACHE_DIR",
    "TORCH_NEURONX_NEFF_LOCAL_CACHE_DIR",
    "TORCH_NEURONX_HLO_CACHE_DIR",
)


def tests(examination: Examination) -> tuple[SmokeResult, ...]:
    packages = installed_packages(examination)
    stack = stack_of(packages)
    if stack is None or "torch" not in examination.python.modules:
        return ()
    neuron = known(examination.result(facts_probe("neuron"))) or Neuron()
    has_chip = bool(neuron.nodes) and not examination.target
    # Without a chip only the native package is imported, since `import torch` would do that too.
    if not has_chip and stack != "native":
        return ()
    package = "torch-neuron" if stack == "inf1" else "torch-neuronx" if real(packages, "torch-neuronx") else "torch-xla"
    scratch = examination.scratch_folder()
    if isinstance(scratch, Unknown):
        return (SmokeResult("import", package, "import", "skipped", scratch.reason),)
    arguments = {
        "stack": stack,
        "package": package,
        "has_chip": has_chip,
        "has_compiler": bool(real(packages, "neuron-cc" if stack == "inf1" else "neuronx-cc")),
        "deep": examination.depth == "deep",
        "folder": scratch,
        "fell_back": FELL_BACK,
    }
    env = {
        **dict.fromkeys(_CACHES, scratch),
        "TORCH_DEVICE_BACKEND_AUTOLOAD": examination.host.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1"),
        # Or an operator that fails on the chip is quietly tried again on the CPU.
        "TORCH_NEURONX_FALLBACK_ONLY_FOR_UNIMPLEMENTED_OPS": "1",
    }
    results = run_smoke_tests(examination, PACK.path("payload.py"), arguments, ("import", package, "import"), env)
    # The runtime logs the reason, and raises something vaguer.
    return tuple(
        replace(result, outcome="busy", detail=_BUSY) if _BUSY in result.output else result for result in results
    )
