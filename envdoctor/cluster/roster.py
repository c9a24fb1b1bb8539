"""What the nodes tell one another, and which of them are alive. All that arrives is untrusted."""

import contextlib
import time
from dataclasses import dataclass, field
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.codec import DecodeError, decode
from envdoctor.model.fact import Json
from envdoctor.probes.all_reduce import CollectiveBackend, RankResult

# A node speaks twice a second.
SILENCE_SECONDS = 20.0
_MOST_WORKERS = 1024


@frozen
class AllReducePlan:
    """An all-reduce. Nodes take their ranks in the order of their tokens."""

    backend: CollectiveBackend
    tokens: tuple[str, ...]
    workers: tuple[int, ...]
    seconds: float


@frozen
class Farewell:
    """The report is out, and the nodes with these tokens may end."""

    exit_code: int
    tokens: tuple[str, ...]


@frozen
class NodeStatus:
    # New in each attempt, since a launcher may keep its store when it restarts the workers.
    token: str
    host: str
    workers: int
    beat: int = 0
    phase: Literal["working", "signalled", "finished"] = "working"
    ranks: tuple[RankResult, ...] = ()
    # These two only from the node that reports.
    plan: AllReducePlan | None = None
    farewell: Farewell | None = None


@dataclass
class Roster:
    statuses: dict[int, NodeStatus] = field(default_factory=dict)
    _heard: dict[int, float] = field(default_factory=dict)
    _diagnoses: dict[int, dict[str, Json]] = field(default_factory=dict)

    def take(self, name: str, content: Json) -> None:
        kind, _, number = name.partition("-")
        if kind == "diagnosis" and isinstance(content, dict):
            self._diagnoses[int(number)] = content
        elif kind == "status":
            with contextlib.suppress(DecodeError, RecursionError):
                self._note(int(number), decode(NodeStatus, content))

    def _note(self, node: int, status: NodeStatus) -> None:
        if not 0 < status.workers <= _MOST_WORKERS:
            return
        # Only a change shows that it is not left over from an earlier attempt.
        if node in self.statuses and self.statuses[node] != status:
            self._heard[node] = time.monotonic()
        self.statuses[node] = status

    def has_joined(self, node: int) -> bool:
        return node in self._heard

    def loss(self, node: int) -> str | None:
        """How a node that had joined was lost."""
        if node not in self._heard:
            return None
        if self.statuses[node].phase == "signalled":
            return "joined, and was then ended by a signal"
        silent = time.monotonic() - self._heard[node] > SILENCE_SECONDS
        return "joined, and then fell silent: it died or hangs" if silent else None

    def is_alive(self, node: int) -> bool:
        return self.has_joined(node) and not self.loss(node)

    def diagnosis(self, node: int) -> dict[str, Json] | None:
        """Its `snapshot`, or the `failure` that kept it from taking one."""
        found = self._diagnoses.get(node, {})
        return found if self.has_joined(node) and found.get("token") == self.statuses[node].token else None
