"""A report on many nodes."""

from envdoctor.frozen import frozen
from envdoctor.model.report import Report
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.snapshot import Snapshot


@frozen
class Deviation:
    """A fact in which a group differs from the largest."""

    fact: str
    value: str
    usual: str


@frozen
class Group:
    """Nodes whose environments differ in nothing that matters."""

    nodes: tuple[str, ...]
    snapshot: Snapshot
    deviations: tuple[Deviation, ...] = ()


@frozen
class Absence:
    """A node that did not see the job through, or a report that cannot be read."""

    name: str
    reason: str


@frozen
class ClusterReport(Report):
    """`snapshot` is that of the largest group, and each capability is at its worst."""

    # The largest comes last.
    groups: tuple[Group, ...] = ()
    expected: int | None = None
    missing: tuple[Absence, ...] = ()
    unreadable: tuple[Absence, ...] = ()
    # The nodes whose own diagnosis is incomplete.
    unfinished: tuple[str, ...] = ()
    all_reduce: SmokeResult | None = None

    @property
    def reported(self) -> int:
        return sum(len(group.nodes) for group in self.groups)

    @property
    def incomplete(self) -> bool:
        too_late = self.all_reduce is not None and self.all_reduce.outcome == "timeout"
        return bool(self.crashes or self.unreadable or self.unfinished or too_late)
