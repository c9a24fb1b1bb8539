"""Two copies of OpenMP do not always meet, so they are tried."""

from envdoctor.sdk.facts import SmokeResult
from envdoctor.sdk.probing import Examination
from envdoctor.sdk.running import run_smoke_tests
from envdoctor_checks.windows import PACK
from envdoctor_checks.windows.loading import rival_openmps


def tests(examination: Examination) -> tuple[SmokeResult, ...]:
    if not rival_openmps(examination):
        return ()
    return run_smoke_tests(examination, PACK.path("payloads", "openmp.py"), {}, ("openmp", "numpy", "import"))
