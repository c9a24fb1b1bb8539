"""Whether this is an Apple silicon Mac, whatever its Python was built for."""

from envdoctor.sdk.facts import Gpu, Unknown, known
from envdoctor.sdk.probing import Examination, operating_system, probe_system
from envdoctor_checks.mps.facts import Mps


def describe(examination: Examination) -> Mps | Unknown | None:
    system = known(examination.result(probe_system)) if operating_system(examination) == "macos" else None
    if system is None:
        return None
    if system.machine != "arm64":
        # The doctor may run natively while the examined Python does not, so ask about both the chip and Rosetta.
        sysctl = examination.host.system_path("/usr/sbin/sysctl")
        answer = examination.host.ask([sysctl, "-in", "hw.optional.arm64", "sysctl.proc_translated"])
        if answer.timed_out:
            return Unknown(f"sysctl {answer.failure}")
        if "1" not in answer.stdout.split():
            return None
    name = system.cpu if system.cpu and system.cpu.startswith("Apple ") else "Apple silicon"
    return Mps((Gpu(name, "apple", "apple-silicon"),))
