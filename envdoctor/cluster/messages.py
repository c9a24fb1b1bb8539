"""How the nodes find one another, what they tell, and which of them are alive. All that arrives is untrusted."""

import contextlib
import json
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

from envdoctor.errors import UsageError
from envdoctor.frozen import frozen
from envdoctor.model.codec import DecodeError, decode
from envdoctor.model.fact import Json
from envdoctor.probes.all_reduce import CollectiveBackend, RankResult
from envdoctor.probes.host import Host

_HOW = (
    "`cluster` runs under a launcher. On every node, run `torchrun --nnodes N --nproc-per-node gpu "
    "--rdzv-backend c10d --rdzv-endpoint HOST:29400 -m envdoctor cluster`. Where torchrun cannot start, run "
    "`envdoctor check --format json -o 'reports/{host}.json'` on each, and then `envdoctor diff reports/ --expect N`"
)
_MOST = 1_000_000
# A node speaks twice a second.
SILENCE_SECONDS = 20.0
_MOST_WORKERS = 1024


@frozen
class Launch:
    # Of the store.
    host: str
    port: int
    launcher_hosts_store: bool
    node: int
    nodes: int
    local_rank: int
    workers: int


def launch_from(environ: Mapping[str, str]) -> Launch:
    """A launcher that sets only RANK and WORLD_SIZE, as a plain PyTorchJob does, has one worker a node."""
    needed = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
    if unset := [name for name in needed if not environ.get(name)]:
        raise UsageError(_HOW if unset == list(needed) else f"{', '.join(unset)} not set: {_HOW}")

    def number(name: str, least: int, below: int, default: int = 0) -> int:
        text = environ.get(name, str(default))
        if not (text.isdecimal() and len(text) < 10 and least <= int(text) < below):
            raise UsageError(f"{name}={text} is not a number from {least} to {below - 1}")
        return int(text)

    size = number("WORLD_SIZE", 1, _MOST)
    rank, workers = number("RANK", 0, size), number("LOCAL_WORLD_SIZE", 1, size + 1, 1)
    nodes = number("GROUP_WORLD_SIZE", 1, size + 1, size // workers)
    return Launch(
        host=environ["MASTER_ADDR"],
        port=number("MASTER_PORT", 1, 65536),
        launcher_hosts_store=environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True",
        node=number("GROUP_RANK", 0, nodes, rank // workers),
        nodes=nodes,
        local_rank=number("LOCAL_RANK", 0, workers) if "LOCAL_WORLD_SIZE" in environ else 0,
        workers=workers,
    )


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


class Roster:
    def __init__(self) -> None:
        self.statuses: dict[int, NodeStatus] = {}
        self._heard: dict[int, float] = {}
        self._diagnoses: dict[int, dict[str, Json]] = {}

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


class Mailbox:
    """The job's store, by way of a folder and a child that imports torch: see `payloads/cluster_store.py`."""

    def __init__(self, python: str, launch: Launch, folder: Path, seconds: float, watched: Iterable[str]) -> None:
        self._folder = folder
        # Why the store is out of reach, once it is.
        self.failure: str | None = None
        (folder / "in").mkdir()
        (folder / "out").mkdir()
        self.watch(watched)
        threading.Thread(target=self._carry, args=(python, launch, seconds), daemon=True).start()

    def post(self, name: str, content: Json) -> None:
        self._write(self._folder / "out" / name, json.dumps(content))

    def watch(self, names: Iterable[str]) -> None:
        self._write(self._folder / "wanted", " ".join(names))

    def arrivals(self) -> Iterator[tuple[str, Json]]:
        """What has changed since the last call. Whatever is not JSON is dropped."""
        for path in list((self._folder / "in").iterdir()):
            opened = path.replace(self._folder / "opened")
            with contextlib.suppress(ValueError, RecursionError):
                yield path.name, json.loads(Host({}).read_bytes(str(opened)) or b"")

    def _write(self, path: Path, text: str) -> None:
        draft = self._folder / f"{path.name}.draft"
        draft.write_text(text, encoding="ascii")
        draft.replace(path)

    def _carry(self, python: str, launch: Launch, seconds: float) -> None:
        """Where the examined Python cannot connect, the doctor's own may."""
        serve = launch.node == 0 and not launch.launcher_hosts_store
        arguments = {"host": launch.host, "port": launch.port, "serve": serve, "seconds": seconds}
        arguments["scratch"] = str(self._folder)
        reasons = []
        for each in dict.fromkeys([python, sys.executable]):
            answer = Host().run_payload(each, "cluster_store", arguments, timeout=seconds)
            reasons.append((answer.last or {}).get("error") or f"Python {answer.process.failure or 'exited early'}")
            if {"connected": True} in answer.messages:
                self.failure = f"the store was lost: {reasons[-1]}"
                return
        self.failure = f"the store cannot be reached: {reasons[0]}"
