"""What one message means, once its names and the snapshot's facts have been considered."""

from dataclasses import replace

from envdoctor.sdk.facts import Symptom, frozen


@frozen
class Reading:
    symptom: Symptom
    # Likeliest first. Empty when the message turns out to say nothing about the environment.
    causes: tuple[str, ...]
    meaning: str
    decide: str = ""
    # The distribution at fault, and the library's file name.
    package: str | None = None
    library: str | None = None
    # What the package was built against and no longer finds, if that is not torch: `CUDA`, `Python`.
    built_against: str | None = None
    # The program itself may be at fault, so this is no more than a warning.
    is_doubtful: bool = False

    @classmethod
    def of(cls, symptom: Symptom) -> "Reading":
        package = symptom.values.get("package", "").lower().replace("_", "-")
        return cls(symptom, symptom.causes, symptom.meaning, symptom.decide, package or None)

    @classmethod
    def about(cls, cause: str, package: str | None) -> "Reading":
        """For a cause that no known message gave, to have its advice."""
        return cls(Symptom("", ""), (cause,), "", package=package)

    def value(self, name: str) -> str:
        return self.symptom.values.get(name, "")

    def means(self, meaning: str, *causes: str, decide: str = "") -> "Reading":
        return replace(self, meaning=meaning, causes=causes, decide=decide)

    def preferring(self, cause: str) -> "Reading":
        return replace(self, causes=tuple(dict.fromkeys((cause, *self.causes))))

    def doubted(self) -> "Reading":
        return replace(
            self, is_doubtful=True, decide="the name's spelling, and the release that the code was written for"
        )

    def dismissed(self) -> "Reading":
        return replace(self, causes=())
