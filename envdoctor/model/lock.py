"""What a snapshot keeps of the lock file that it was made from."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Literal

from envdoctor.frozen import frozen
from envdoctor.model.fact import FilePath, Unknown

LockFormat = Literal[
    "uv.lock", "pylock.toml", "poetry.lock", "pixi.lock", "environment.yml", "pyproject.toml", "requirements"
]
CONDA_PLATFORMS = {
    "linux-x86_64": "linux-64",
    "linux-aarch64": "linux-aarch64",
    "windows-x86_64": "win-64",
    "macos-arm64": "osx-arm64",
    "macos-x86_64": "osx-64",
}
# It stands for the facts of which no such file has a word.
BEYOND_A_LOCK = Unknown("a lock file cannot show it; run `envdoctor check` on what it installs")


@frozen
class FileLine:
    file: FilePath
    # The first, where backslashes continue a line.
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@frozen
class LockFacts:
    path: FilePath
    format: LockFormat
    # Which of its entries these are: `linux-x86_64, Python 3.11 to 3.12, with cu126`.
    scope: str = ""
    # Where it names each package of the stack.
    places: Mapping[str, FileLine] = field(default_factory=dict)
    # How a version that it leaves open was chosen, and what else was judged.
    remarks: tuple[str, ...] = ()
    # Its torch has no wheel for that platform and Python.
    lacks_wheel: bool = False
    # It may as well install something that works, so what fails here is no error.
    has_sound_choice: bool = False

    def place_of(self, packages: Sequence[str] = ()) -> FileLine:
        """Of the first of these that it names. Whatever else is wrong comes with torch."""
        named = (self.places[name] for name in (*packages, "torch") if name in self.places)
        return next(named, FileLine(self.path, 1))
