"""A test kernel: run where there is a GPU, compiled ahead of time where there is none."""

from envdoctor.sdk.facts import OLDEST_CAPABILITY, SmokeResult, known
from envdoctor.sdk.probing import Examination, facts_probe, nvidia_here, probe_torch
from envdoctor.sdk.running import run_smoke_tests
from envdoctor_checks.triton import PACK
from envdoctor_checks.triton.probe import as_if_activated, declared_version, judged_architectures, triton_distributions
from envdoctor_checks.triton.probe.routes import inductor_ptxas


def tests(examination: Examination) -> tuple[SmokeResult, ...]:
    if "triton" not in examination.python.modules:
        return ()
    if not declared_version(examination) and not triton_distributions(examination):
        return ()
    arguments = {"archs": judged_architectures(examination), "run": _may_run(examination), "oldest": OLDEST_CAPABILITY}
    own = None if "TRITON_PTXAS_PATH" in examination.host.environ else inductor_ptxas(examination)
    env = {"TRITON_INTERPRET": "0"} | ({"TRITON_PTXAS_PATH": own} if own else {}) | as_if_activated(examination)
    return run_smoke_tests(
        examination, PACK.path("payloads", "triton_kernel.py"), arguments, ("import", "triton", "compile"), env
    )


def _may_run(examination: Examination) -> bool:
    """Whether it is worth importing torch to look for a device."""
    torch = known(examination.result(probe_torch))
    if examination.target or torch is None:
        return False
    if torch.backend == "rocm":
        rocm = known(examination.result(facts_probe("rocm")))
        behind_wsl = examination.host.exists(examination.host.system_path("/dev/dxg"))
        return behind_wsl or bool(rocm and rocm.offers_a_gpu)
    nvidia = nvidia_here(examination)
    return torch.backend == "cuda" and not nvidia.hung and bool(nvidia.visible_gpus or nvidia.failure)
