"""torch_xla's live test."""

from envdoctor.sdk.facts import SmokeResult, known
from envdoctor.sdk.probing import Examination, facts_probe, probe_packages
from envdoctor.sdk.running import run_smoke_tests
from envdoctor_checks.xla import PACK
from envdoctor_checks.xla.facts import drives_another_chip
from envdoctor_checks.xla.probe import google_devices, must_stay_offline

_ON_REQUEST = "on a TPU host its import contacts the cloud metadata service, so it takes --deep or --require device"


def tests(examination: Examination) -> tuple[SmokeResult, ...]:
    if not {"torch", "torch_xla"} <= examination.python.modules.keys():
        return ()
    packages, xla = known(examination.result(probe_packages)), known(examination.result(facts_probe("xla")))
    if packages is None or xla is None or drives_another_chip(packages):
        return ()
    if must_stay_offline(examination):
        reason = "the target is another machine" if examination.target else _ON_REQUEST
        return (SmokeResult("import", "torch-xla", "import", "skipped", reason),)
    # With no chip to find, libtpu must not be started: it may ask the metadata service too.
    wants_tpu = examination.host.environ.get("PJRT_DEVICE", "").upper().startswith("TPU")
    on_the_cpu = examination.target or xla.holders or (wants_tpu and not google_devices(examination))
    env = {"PJRT_DEVICE": "CPU"} if on_the_cpu else {}
    results = run_smoke_tests(examination, PACK.path("payload.py"), {}, ("import", "torch", "import"), env)
    return tuple(result for result in results if result.key != "import:torch")
