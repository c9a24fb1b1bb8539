"""What one message means, once its names and the snapshot's facts have been considered."""

from dataclasses import replace
from typing import Any, Literal

from envdoctor.sdk.facts import Snapshot, Symptom, frozen, known
from envdoctor.sdk.messages import SIGNATURE_BY_ID, Signature
from envdoctor.sdk.tables import catalogue
from envdoctor.sdk.versions import minor, sm_number


@frozen
class Reading(Symptom):
    """It has no `causes` if the message turns out to say nothing about the environment."""

    # The distribution at fault, and the library's file name.
    package: str | None = None
    library: str | None = None
    # What the package was built against and no longer finds, if that is not torch: `CUDA`, `Python`.
    built_against: str | None = None
    # The program itself may be at fault, so this is no more than a warning.
    is_doubtful: bool = False

    @classmethod
    def about(cls, cause: str, package: str | None) -> "Reading":
        """For a cause that no known message gave, to have its advice."""
        return cls("", "", causes=(cause,), package=package)

    @property
    def row(self) -> Signature | None:
        """None for one that only the envdoctor which stored a report had."""
        return SIGNATURE_BY_ID.get(self.signature)

    @property
    def is_programs(self) -> bool:
        """Whether the failing line is the program's own, or was handed its name."""
        return any(map(self.value, ("script", "standard", "relayed")))

    def value(self, name: str) -> str:
        return self.values.get(name, "")

    def means(self, meaning: str, *causes: str, decide: str = "", **changes: Any) -> "Reading":
        return replace(self, meaning=meaning, causes=causes, decide=decide, **changes)

    def preferring(self, cause: str) -> "Reading":
        return replace(self, causes=tuple(dict.fromkeys((cause, *self.causes))))

    def doubted(self) -> "Reading":
        decide = "the name's spelling, and the release that the code was written for"
        return replace(self, is_doubtful=True, decide=decide)

    def dismissed(self) -> "Reading":
        return replace(self, causes=())


def from_packs(table: Literal["READERS", "REMEDIES", "FIXES"]) -> dict[str, Any]:
    """What the packs' `messages.py` add: readers and fixes by signature, and remedies by cause."""
    return {key: value for part in catalogue.parts("messages") for key, value in getattr(part, table, {}).items()}


def values(snapshot: Snapshot, name: str) -> list[str]:
    """What any message gave for this name."""
    return [symptom.values[name] for symptom in snapshot.symptoms if name in symptom.values]


def python_label(snapshot: Snapshot) -> str:
    version = snapshot.known_python.version
    return f"Python {minor(version)}" if version else "this Python"


def saw(snapshot: Snapshot, *signatures: str) -> bool:
    return any(symptom.signature in signatures for symptom in snapshot.symptoms)


def vendors(snapshot: Snapshot) -> set[str]:
    found = {gpu.vendor for gpu in known(snapshot.gpus) or ()} | ({"nvidia"} if known(snapshot.driver) else set())
    return found or ({"amd"} if saw(snapshot, "gfx-named", "amd-named", "amd-apu-named") else set())


def oldest_gpu(snapshot: Snapshot) -> int | None:
    return min(filter(None, (sm_number(gpu.arch) for gpu in known(snapshot.gpus) or ())), default=None)
