"""The packs' probes and smoke tests, each behind a probe that loads it only where the pack is awake.

A pack's `probe.py` has `describe(examination)`, and perhaps `import_variables(examination)` for every child that
imports torch. Its `smoke.py` has `tests(examination)` or `deep_tests(examination)`. Without a `smoke.py`, its
`payload.py` is run.
"""

import os
from functools import cache
from typing import Any, Literal

from envdoctor import catalogue
from envdoctor.model.fact import known
from envdoctor.model.nvidia import Nvidia
from envdoctor.model.runtime import Torch
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.versions import canonical_name
from envdoctor.pack import Pack, When
from envdoctor.plugin import Probe, probe
from envdoctor.probes.devices import probe_pci
from envdoctor.probes.examination import Examination
from envdoctor.probes.system import operating_system

SmokeProbe = Probe[tuple[SmokeResult, ...]]


@cache
def facts_probe(name: str) -> Probe[Any]:
    """It gives None where the pack is asleep."""

    def collect(examination: Examination) -> Any:
        pack = catalogue.packs()[name]
        return pack.part("probe").describe(examination) if is_awake(examination, pack) else None

    return Probe(name, collect)


@cache
def smoke_probe(name: str, function: Literal["tests", "deep_tests"]) -> SmokeProbe:
    def collect(examination: Examination) -> tuple[SmokeResult, ...]:
        pack = catalogue.packs()[name]
        if not is_awake(examination, pack):
            return ()
        if pack.has("smoke"):
            tests = getattr(pack.part("smoke"), function, None)
            return tuple(tests(examination)) if tests else ()
        if function == "deep_tests":
            return ()
        from envdoctor.probes.smoke import run_smoke_tests

        arguments = {"deep": examination.depth == "deep", "has_target": examination.target is not None}
        return run_smoke_tests(examination, pack.path("payload.py"), arguments, ("import", name, "import"))

    return Probe(f"smoke-{name}" if function == "tests" else f"deep-{name}", collect)


# The rest of the examination rests on these.
probe_torch: Probe[Torch | None] = facts_probe("torch")
probe_nvidia: Probe[Nvidia] = facts_probe("nvidia")
smoke_torch = smoke_probe("torch", "tests")


def is_awake(examination: Examination, pack: Pack) -> bool:
    return pack.when is None or pack.name in (known(examination.result(_probe_awake)) or ())


@probe("packs")
def _probe_awake(examination: Examination) -> set[str]:
    """The first children wait for this, so it takes the packages from the names of their folders."""
    host, torch = examination.host, known(examination.result(probe_torch))
    entries = (entry for folder in examination.python.sys_path for entry in host.list_dir(folder, "*-info"))
    packages = [canonical_name(entry.rpartition(".")[0].partition("-")[0]) for entry in entries]
    backend, system = known(torch.backend) if torch else None, operating_system(examination)
    return {
        name
        for name, pack in catalogue.packs().items()
        if pack.is_woken_by(packages=packages, backend=backend, system=system) or _has_a_trace(examination, pack)
    }


def _has_a_trace(examination: Examination, pack: Pack) -> bool:
    host, when = examination.host, pack.when or When()
    paths = (os.path.split(host.system_path(path)) for path in when.paths)
    return (
        bool(when.option and getattr(examination, when.option))
        or any(package.module in examination.python.modules for package in pack.packages)
        or any(device.vendor in when.pci_vendors for device in known(examination.result(probe_pci)) or ())
        or any(host.list_dir(folder, pattern) for folder, pattern in paths)
    )
