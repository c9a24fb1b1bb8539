"""Which checks there are, and which of them a snapshot wakes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from envdoctor import catalogue
from envdoctor.entry_points import failures, guarded, installed_plugins
from envdoctor.frozen import frozen
from envdoctor.model.fact import Json, known
from envdoctor.model.fix import Fix
from envdoctor.model.snapshot import Crash, Snapshot, has_typed_facts
from envdoctor.pack import Pack
from envdoctor.plugin import Check, Plugin, Probe


@frozen
class Registry:
    # Those of plain plugins, which are always awake.
    checks: tuple[Check, ...] = ()
    probes: tuple[Probe[Json], ...] = ()
    packs: tuple[Pack, ...] = ()

    @property
    def crashes(self) -> tuple[Crash, ...]:
        """Of what has been loaded so far."""
        return tuple(Crash(f"plugin {name}", reason) for name, reason in failures.items())

    @property
    def all_checks(self) -> list[Check]:
        return [*(check for pack in self.packs for check in checks_of(pack)), *self.checks]

    @property
    def ids(self) -> list[str]:
        return list(dict.fromkeys(check.id for check in self.all_checks))

    def checks_for(self, snapshot: Snapshot) -> list[Check]:
        return replace(self, packs=tuple(pack for pack in self.packs if _is_awake(pack, snapshot))).all_checks


def discover() -> Registry:
    checks: list[Check] = []
    probes: dict[str, Probe[Json]] = {}
    for entry, plugin in installed_plugins().items():
        with guarded(entry.name):
            if isinstance(plugin, Pack):
                continue
            if not isinstance(plugin, Plugin):
                raise TypeError(f"{entry.module}:{entry.attribute} is a {type(plugin).__name__}, not a Plugin")
            if not all(isinstance(probe, Probe) for probe in plugin.probes):
                raise TypeError("its probes must be made with @probe")
            if taken := probes.keys() & {probe.name for probe in plugin.probes}:
                raise ValueError(f"another plugin already has a probe named {min(taken)}")
            checks += _validated(plugin.checks)
            probes |= {probe.name: probe for probe in plugin.probes}
    return Registry(tuple(checks), tuple(probes.values()), tuple(catalogue.packs().values()))


def checks_of(pack: Pack) -> Sequence[Check]:
    if catalogue.is_built_in(pack):
        return _validated(pack.part("checks").CHECKS)
    with guarded(pack.name):
        return _validated(pack.part("checks").CHECKS) if pack.has("checks") else ()
    return ()


@cache
def check_named(id: str) -> Check | None:
    return next((check for check in discover().all_checks if check.id == id), None)


def advice_for(id: str) -> Fix:
    """The fix for a cause when nothing is known but a message."""
    check = check_named(id)
    if check is None:
        return Fix(f"see `envdoctor explain {id}`")
    return check.advice or Fix(check.fix[:1].lower() + check.fix[1:].removesuffix("."))


def _validated(checks: Sequence[Check]) -> Sequence[Check]:
    if not all(isinstance(check, Check) for check in checks):
        raise TypeError("its checks must be made with @check")
    return checks


def _is_awake(pack: Pack, snapshot: Snapshot) -> bool:
    """Text says too little to rule a pack out, and a message may name any cause."""
    if pack.when is None or snapshot.origin != "live" or snapshot.symptoms or pack.name in snapshot.plugins:
        return True
    if has_typed_facts(pack) and getattr(snapshot, pack.name) is not None:
        return True
    system = known(snapshot.system)
    return pack.is_woken_by(
        packages=[each.name for each in snapshot.distributions],
        backend=snapshot.backend,
        system=system.os if system else None,
        vendors=[gpu.vendor for gpu in known(snapshot.gpus) or ()],
    )
