"""What checks and probes are made of, the built-in ones too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic, TypeVar

from envdoctor.frozen import frozen
from envdoctor.model.capability import Capability
from envdoctor.model.fact import Json, Unknown
from envdoctor.model.finding import Finding
from envdoctor.model.fix import Fix
from envdoctor.model.snapshot import Snapshot

if TYPE_CHECKING:
    from envdoctor.matrix import Matrix
    from envdoctor.probes.examination import Examination

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class NotChecked(Exception):
    """Raised by a check that lacks its facts. Findings that it has yielded already are kept.

    It keeps a required capability from being met, unless `essential` is false: for what cannot be known from here,
    such as the driver of a target that names none.
    """

    def __init__(self, reason: str, *, essential: bool = True) -> None:
        super().__init__(reason)
        self.reason, self.essential = reason, essential


@frozen
class Context:
    """All that a check may look at."""

    snapshot: Snapshot
    matrix: Matrix
    required: tuple[Capability, ...] = ()

    def need(self, fact: T | Unknown) -> T:
        """The fact; if it is unknown, the check ends as not checked."""
        if isinstance(fact, Unknown):
            left_open = self.snapshot.target is not None and fact in (self.snapshot.gpus, self.snapshot.driver)
            raise NotChecked(fact.reason, essential=not left_open)
        return fact

    def table(self, name: str) -> Mapping[str, Mapping[str, Json]]:
        """The rows of a pack's table, by key, with the user's overlays."""
        return self.matrix.rows(name)

    def plugin_fact(self, name: str) -> Json:
        """What the plugin's probe of this name found; if it did not run, the check ends as not checked."""
        return self.need(self.snapshot.plugins.get(name, Unknown(f"the {name} probe did not run")))


Rule = Callable[[Context], Iterable[Finding]]


@frozen
class Check:
    """A rule and its description, from which `envdoctor checks` and the docs are made."""

    id: str
    rule: Rule
    what: str
    why: str
    fix: str
    sources: tuple[str, ...] = ()
    # The capabilities that cannot be vouched for without this check.
    guards: tuple[Capability, ...] = ()
    # Less specific ids. Their findings on the same subject are folded into this one's.
    outranks: tuple[str, ...] = ()
    # The causes that the further error messages of this one would suggest by themselves.
    leads_to: tuple[str, ...] = ()
    # What to advise when only a message shows the cause, if the words of `fix` will not do.
    advice: Fix | None = None

    def findings(self, context: Context) -> Iterator[Finding]:
        for finding in self.rule(context) or ():
            if not isinstance(finding, Finding):
                raise TypeError(f"it yielded a {type(finding).__name__}, not a Finding")
            yield finding if finding.id else replace(finding, id=self.id)


def check(
    id: str,
    *,
    what: str,
    why: str,
    fix: str,
    sources: tuple[str, ...] = (),
    guards: tuple[Capability, ...] = (),
    outranks: tuple[str, ...] = (),
    leads_to: tuple[str, ...] = (),
    advice: Fix | None = None,
) -> Callable[[Rule], Check]:
    """Make a check of a function that takes a `Context` and yields findings with this id."""
    return lambda rule: Check(id, rule, what, why, fix, sources, guards, outranks, leads_to, advice)


@dataclass(frozen=True, eq=False)
class Probe(Generic[T_co]):
    """Collects one fact. A plugin's probe returns plain JSON, which its checks get from `Context.plugin_fact`."""

    name: str
    collect: Callable[[Examination], T_co | Unknown]


def probe(name: str) -> Callable[[Callable[[Examination], T | Unknown]], Probe[T]]:
    """Make a probe of a function that takes an `Examination`."""
    return lambda collect: Probe(name, collect)


@frozen
class Plugin:
    """What an entry point of the group `envdoctor.checks` names."""

    checks: tuple[Check, ...] = ()
    probes: tuple[Probe[Json], ...] = ()
