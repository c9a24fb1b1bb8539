"""What the checks of several packs share. It is no pack."""

from envdoctor.sdk.manifest import Basis, Snapshot, known


def basis(snapshot: Snapshot) -> Basis:
    return "inspected" if snapshot.origin == "live" else "documented"


def is_absent(snapshot: Snapshot, *names: str) -> bool:
    packages = known(snapshot.packages)
    return packages is not None and packages.complete and not any(map(packages.get, names))
