"""How far a snapshot can be relied on: one that was pasted may be partial."""

from envdoctor.sdk.checking import Basis
from envdoctor.sdk.facts import Snapshot, known


def basis(snapshot: Snapshot) -> Basis:
    return "inspected" if snapshot.origin == "live" else "documented"


def is_absent(snapshot: Snapshot, *names: str) -> bool:
    packages = known(snapshot.packages)
    return packages is not None and packages.complete and not any(map(packages.get, names))
