"""Runs every probe and gathers the snapshot.

Probes are imported where they are started, so that the slow work begins as early as it can: first the fork that reads
the binaries, then the smoke tests' children, then the rest.
"""

import json
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from envdoctor import catalogue
from envdoctor.errors import limit_reached
from envdoctor.model.fact import Json, Unknown, known
from envdoctor.model.imports import Program
from envdoctor.model.snapshot import Crash, Depth, Snapshot, has_typed_facts
from envdoctor.pack import Pack
from envdoctor.plugin import Probe
from envdoctor.probes.devices import probe_pci
from envdoctor.probes.examination import Examination
from envdoctor.probes.packs import SmokeProbe, facts_probe, is_awake, probe_torch, smoke_probe
from envdoctor.probes.system import probe_resources, probe_system, probe_variables

# By the snapshot's field that each fills, which is also its probe's name.
_Facts = dict[str, Any]
# With the probes' crashes, and the paths that were denied.
_BinaryFacts = tuple[_Facts, list[Crash], set[str]]


def collect(examination: Examination, plugin_probes: Sequence[Probe[Json]] = ()) -> Snapshot:
    return _snapshot(examination, lambda each: _collect(each, plugin_probes))


def collect_survey(examination: Examination) -> Snapshot:
    """The machine and the list of what is installed. The driver is not asked when there is a target."""
    return _snapshot(examination, _survey)


def _snapshot(examination: Examination, gather: Callable[[Examination], _Facts]) -> Snapshot:
    try:
        with closing(examination):
            facts = gather(examination)
    except Exception as error:
        if not (examination.side_by_side and limit_reached(error)):
            raise
        # One at a time, the probes need no thread and one child, which a limit that they reached together may allow.
        return _snapshot(replace(examination, side_by_side=False), gather)
    hindrances = examination.host.hindrances
    own = {name: facts.pop(name) for name, pack in catalogue.packs().items() if name in facts and has_typed_facts(pack)}
    snapshot = Snapshot(
        depth=examination.depth,
        target=examination.target,
        python=examination.python,
        crashes=tuple(dict.fromkeys(examination.crashes)),
        unanswered=tuple(dict.fromkeys(hindrances.unanswered)),
        packs=own,
        other_gpus=tuple(gpu for each in own.values() for gpu in getattr(each, "gpus", ())),
        **facts,
    )
    if not hindrances.denied:
        return snapshot
    from envdoctor.probes.unreadable import with_unreadable

    return with_unreadable(snapshot, examination.python, list(hindrances.denied))


def _collect(examination: Examination, plugin_probes: Sequence[Probe[Json]]) -> _Facts:
    with closing(_BinaryReader(examination)) as binaries:
        smoke_probes = _started(examination, _smoke_probes(examination.depth))
        package_probes = _started(examination, _package_probes(examination))
        host_probes = _started(examination, _host_probes())
        extra_probes = _started(examination, [*plugin_probes, *_pack_probes(built_in=False)])
        facts = _results(examination, host_probes)
        _import_checks()
        binary = examination.result_unless_stuck(Probe("binaries", binaries.result))
    if isinstance(binary, Unknown):
        facts |= {probe.name: binary for probe in _binary_probes()}
    else:
        binary_facts, crashes, denied = binary
        facts |= binary_facts
        examination.crashes += crashes
        examination.host.hindrances.denied |= denied
    smoke = tuple(result for each in _results(examination, smoke_probes).values() for result in known(each) or ())
    facts |= _results(examination, package_probes)
    asleep = [name for name, pack in catalogue.packs().items() if not is_awake(examination, pack)]
    plugins = {probe.name: _plugin_fact(examination, probe) for probe in extra_probes if probe.name not in asleep}
    return facts | {"smoke": smoke, "plugins": plugins}


def _survey(examination: Examination) -> _Facts:
    from envdoctor.probes.packages import probe_packages

    hardware = [probe for probe in _pack_probes(built_in=True) if catalogue.packs()[probe.name].vendor]
    hardware = [] if examination.target else [probe_pci, *hardware]
    return _results(examination, _started(examination, [*hardware, probe_system, probe_packages, probe_torch]))


def _started(examination: Examination, probes: Sequence[Probe[Any]]) -> Sequence[Probe[Any]]:
    for probe in probes:
        examination.start(probe)
    return probes


def _results(examination: Examination, probes: Sequence[Probe[Any]]) -> _Facts:
    return {probe.name: examination.result_unless_stuck(probe) for probe in probes}


def _pack_probes(*, built_in: bool) -> list[Probe[Any]]:
    packs = (pack for pack in catalogue.packs().values() if catalogue.is_built_in(pack) == built_in)
    return [facts_probe(pack.name) for pack in packs if pack.has("probe") and not _reads_binaries(pack)]


def import_probes() -> None:
    """Something to do while the examined interpreter starts."""
    _binary_probes()
    catalogue.packs()["torch"].part("probe")


def _import_checks() -> None:
    """Something to do while the fork reads the binaries."""
    for pack in catalogue.packs().values():
        if pack.when is None and catalogue.is_built_in(pack):
            pack.part("checks")


class _BinaryReader:
    """A fork of the doctor: on another core, and where a file that changes under a memory map cannot kill us.

    It starts at once. Where forking is not safe, the files are read in this process when the result is asked for.
    """

    def __init__(self, examination: Examination) -> None:
        self._child: tuple[int, int] | None = None
        with suppress(OSError):
            if examination.side_by_side and sys.platform == "linux" and _is_only_thread():
                self._child = _fork(examination)

    def result(self, examination: Examination) -> _BinaryFacts:
        if self._child is None:
            return _read_binaries(examination)
        with open(self._child[1], "rb", closefd=False) as pipe:
            answer = pipe.read()
        if not answer:
            raise ChildProcessError("the process that read the files died")
        result: _BinaryFacts = pickle.loads(answer)
        return result

    def close(self) -> None:
        if sys.platform == "linux" and self._child is not None:
            (pid, reading), self._child = self._child, None
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.close(reading)
                try:
                    # It may be stuck on a dead mount.
                    threading.Thread(target=os.waitpid, args=(pid, 0), daemon=True).start()
                except RuntimeError:
                    os.waitpid(pid, 0)


def _is_only_thread() -> bool:
    """A fork copies only the calling thread, and with it any lock that another holds, in a library too."""
    for _ in range(5):
        if len(os.listdir("/proc/self/task")) == 1:
            return True
        # The kernel lists a thread for a moment after it has been joined.
        time.sleep(0.001)
    return False


def _fork(examination: Examination) -> tuple[int, int]:
    reading, writing = os.pipe()
    pid = os.fork()
    if pid:
        os.close(writing)
        return pid, reading
    try:
        os.close(reading)
        with open(writing, "wb") as pipe:
            pipe.write(pickle.dumps(_read_binaries(examination)))
    finally:
        os._exit(0)


def _read_binaries(examination: Examination) -> _BinaryFacts:
    """In an examination of its own, since it may be in another process."""
    own = replace(examination, progress=lambda _name, _done: None, side_by_side=False)
    facts = {probe.name: own.result(probe) for probe in _binary_probes()}
    return facts, own.crashes, own.host.hindrances.denied


def _binary_probes() -> list[Probe[Any]]:
    from envdoctor.probes.extensions import probe_extensions
    from envdoctor.probes.gpu_code import probe_gpu_code
    from envdoctor.probes.integrity import probe_integrity
    from envdoctor.probes.loading import probe_loading

    of_packs = (facts_probe(name) for name, pack in catalogue.packs().items() if _reads_binaries(pack))
    return [probe_loading, probe_extensions, probe_integrity, probe_gpu_code, *of_packs]


def _reads_binaries(pack: Pack) -> bool:
    return pack.reads_binaries and has_typed_facts(pack)


def _smoke_probes(depth: Depth) -> list[SmokeProbe]:
    if depth == "quick":
        return []
    names = [name for name, pack in catalogue.packs().items() if pack.has("smoke") or pack.has("payload")]
    usual = [smoke_probe(name, "tests") for name in names]
    if depth != "deep":
        return usual
    from envdoctor.probes.all_reduce import smoke_all_reduce

    return [*usual, *(smoke_probe(name, "deep_tests") for name in names), smoke_all_reduce]


def _package_probes(examination: Examination) -> list[Probe[Any]]:
    if examination.depth == "quick" and examination.program == Program():
        return []
    from envdoctor.probes.imports import probe_imports

    return [probe_imports]


def _host_probes() -> list[Probe[Any]]:
    """Those that wait for children come first."""
    from envdoctor.probes.packages import probe_packages
    from envdoctor.probes.toolchain import probe_toolchain

    of_packs = _pack_probes(built_in=True)
    return [*of_packs, probe_toolchain, probe_packages, probe_system, probe_resources, probe_variables, probe_pci]


def _plugin_fact(examination: Examination, probe: Probe[Json]) -> Json | Unknown:
    """Passed through JSON, so that a check sees the same value live as it would from a saved report."""
    result = examination.result_in_time(probe)
    try:
        return result if isinstance(result, Unknown) else json.loads(json.dumps(result, allow_nan=False))
    except (TypeError, ValueError) as error:
        examination.crashes.append(Crash(f"probe {probe.name}", f"its result is not JSON: {error}"))
        return Unknown(f"the {probe.name} probe crashed")
