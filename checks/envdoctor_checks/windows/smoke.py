"""Two copies of OpenMP do not always meet, so they are tried."""

import os

from envdoctor.sdk.facts import SmokeResult
from envdoctor.sdk.probing import Examination
from envdoctor.sdk.running import run_smoke_tests
from envdoctor_checks.windows.loading import rival_openmps

_PAYLOAD = os.path.join(os.path.dirname(__file__), "payloads", "openmp.py")


def tests(examination: Examination) -> tuple[SmokeResult, ...]:
    if not rival_openmps(examination):
        return ()
    return run_smoke_tests(examination, _PAYLOAD, {}, ("openmp", "numpy", "import"))
