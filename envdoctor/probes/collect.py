"""Runs every probe and gathers the snapshot.

Probes are imported where they are started, so that the slow work begins as early as it can: first the fork that reads
the binaries, then the smoke tests' children, then the rest.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from envdoctor.model.fact import Json, Unknown, known
from envdoctor.model.imports import Program
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Crash, Depth, Snapshot
from envdoctor.plugin import Probe
from envdoctor.probes.examination import Examination
from envdoctor.probes.forked import Forked
from envdoctor.probes.limits import limit_reached
from envdoctor.probes.platforms import platforms

# By the snapshot's field that each fills, which is also its probe's name.
_Facts = dict[str, Any]


def collect(examination: Examination, plugin_probes: Sequence[Probe[Json]] = ()) -> Snapshot:
    return _within_limits(lambda each: _collect(each, plugin_probes), examination)


def collect_survey(examination: Examination) -> Snapshot:
    """The machine and the list of what is installed. The driver is not asked when there is a target."""
    return _within_limits(_survey, examination)


def _within_limits(gather: Callable[[Examination], Snapshot], examination: Examination) -> Snapshot:
    """One at a time, the probes need no thread and one child, which a limit that they reached together may allow."""
    try:
        return gather(examination)
    except Exception as error:
        if not limit_reached(error):
            raise
    return gather(replace(examination, side_by_side=False))


def _collect(examination: Examination, plugin_probes: Sequence[Probe[Json]]) -> Snapshot:
    binaries = Forked(lambda: _read_binaries(examination), wanted=examination.side_by_side)
    try:
        binary_probe = Probe("binaries", lambda _: binaries.result())
        smoke_probes = _started(examination, _smoke_probes(examination.depth))
        package_probes = _started(examination, _package_probes(examination))
        host_probes = _started(examination, _host_probes())
        extra_probes = _started(examination, plugin_probes)
        facts = _with_devices(_results(examination, host_probes))
        binary = examination.result_unless_stuck(binary_probe)
        if isinstance(binary, Unknown):
            facts |= {probe.name: binary for probe in _binary_probes()}
        else:
            facts |= binary.facts
            examination.crashes += binary.crashes
            examination.host.hindrances.denied |= binary.denied
        smoke = tuple(result for each in _results(examination, smoke_probes).values() for result in known(each) or ())
        facts |= _results(examination, package_probes)
        plugins = {probe.name: _plugin_fact(examination, probe) for probe in extra_probes}
    finally:
        binaries.close()
        examination.close()
    return _snapshot(examination, {**facts, "smoke": smoke, "plugins": plugins})


def _snapshot(examination: Examination, facts: _Facts) -> Snapshot:
    hindrances = examination.host.hindrances
    snapshot = Snapshot(
        depth=examination.depth,
        target=examination.target,
        python=examination.python,
        crashes=tuple(dict.fromkeys(examination.crashes)),
        unanswered=tuple(dict.fromkeys(hindrances.unanswered)),
        **facts,
    )
    if not hindrances.denied:
        return snapshot
    from envdoctor.probes.unreadable import with_unreadable

    return with_unreadable(snapshot, examination.python, list(hindrances.denied))


def _survey(examination: Examination) -> Snapshot:
    from envdoctor.probes.nvidia import probe_nvidia
    from envdoctor.probes.packages import probe_packages
    from envdoctor.probes.pci import probe_pci
    from envdoctor.probes.pytorch import probe_torch
    from envdoctor.probes.system import probe_system

    hardware: list[Probe[Any]] = (
        [] if examination.target else [probe_nvidia, probe_pci, *(p.facts for p in platforms())]
    )
    try:
        probes = _started(examination, [*hardware, probe_system, probe_packages, probe_torch])
        facts = _with_devices(_results(examination, probes))
    finally:
        examination.close()
    return _snapshot(examination, facts)


def _started(examination: Examination, probes: Sequence[Probe[Any]]) -> Sequence[Probe[Any]]:
    for probe in probes:
        examination.start(probe)
    return probes


def _results(examination: Examination, probes: Sequence[Probe[Any]]) -> _Facts:
    return {probe.name: examination.result_unless_stuck(probe) for probe in probes}


def _with_devices(facts: _Facts) -> _Facts:
    found = (facts.get(platform.facts.name) for platform in platforms())
    return facts | {"other_gpus": tuple(gpu for each in found for gpu in getattr(each, "gpus", ()))}


def import_probes() -> None:
    """Something to do while the examined interpreter starts."""
    _binary_probes()


class _Binaries(NamedTuple):
    facts: _Facts
    crashes: list[Crash]
    denied: set[str]


def _read_binaries(examination: Examination) -> _Binaries:
    """In an examination of its own, since it may be in another process."""
    own = replace(examination, progress=lambda _name, _done: None, side_by_side=False)
    facts = {probe.name: own.result(probe) for probe in _binary_probes()}
    return _Binaries(facts, own.crashes, own.host.hindrances.denied)


def _binary_probes() -> list[Probe[Any]]:
    from envdoctor.probes.extensions import probe_extensions
    from envdoctor.probes.integrity import probe_integrity
    from envdoctor.probes.loading import probe_loading

    return [probe_loading, probe_extensions, probe_integrity]


def _smoke_probes(depth: Depth) -> list[Probe[tuple[SmokeResult, ...]]]:
    if depth == "quick":
        return []
    from envdoctor.probes.torch_smoke import smoke_compile, smoke_extension, smoke_torch
    from envdoctor.probes.triton import smoke_triton

    usual = [smoke_torch, smoke_triton, *(probe for platform in platforms() for probe in platform.smoke)]
    slow = [smoke_compile, smoke_extension, *(probe for platform in platforms() for probe in platform.deep)]
    if depth != "deep":
        return usual
    from envdoctor.probes.all_reduce import smoke_all_reduce

    return [*usual, *slow, smoke_all_reduce]


def _package_probes(examination: Examination) -> list[Probe[Any]]:
    if examination.depth == "quick" and examination.program == Program():
        return []
    from envdoctor.probes.imports import probe_imports

    return [probe_imports]


def _host_probes() -> list[Probe[Any]]:
    from envdoctor.probes.nvidia import probe_nvidia
    from envdoctor.probes.packages import probe_packages
    from envdoctor.probes.pci import probe_pci
    from envdoctor.probes.pytorch import probe_torch
    from envdoctor.probes.resources import probe_resources
    from envdoctor.probes.system import probe_system
    from envdoctor.probes.toolchain import probe_toolchain
    from envdoctor.probes.triton import probe_triton
    from envdoctor.probes.variables import probe_variables

    # Those that wait for children come first.
    return [
        probe_nvidia,
        probe_triton,
        probe_toolchain,
        probe_packages,
        probe_torch,
        probe_system,
        probe_resources,
        probe_variables,
        probe_pci,
        *(platform.facts for platform in platforms()),
    ]


def _plugin_fact(examination: Examination, probe: Probe[Json]) -> Json | Unknown:
    """Passed through JSON, so that a check sees the same value live as it would from a saved report."""
    result = examination.result_within(probe, examination.timeout)
    try:
        return result if isinstance(result, Unknown) else json.loads(json.dumps(result, allow_nan=False))
    except (TypeError, ValueError) as error:
        examination.crashes.append(Crash(f"probe {probe.name}", f"its result is not JSON: {error}"))
        return Unknown(f"the {probe.name} probe crashed")
